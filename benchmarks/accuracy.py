"""EER and time beside the outside peers, on the same files and trials: `python -m benchmarks.accuracy CORPUS`.

The protocol is open, or listed for a directory with the three lists.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import click
import pandas as pd

import speakerlab as sl
from benchmarks.peer_runner import peer_python_option, run_peer
from benchmarks.rates import format_eer
from benchmarks.timing import format_duration, print_table, time_command, time_process
from speakerlab.corpus.takes import Recording
from speakerlab.evaluation.experiment import Experiment
from speakerlab.support.settings import parse_setting
from speakerlab.support.tables import write_table

PEERS = {"gmm-ubm": "bob.learn.em 3.3.1 GMM-UBM", "resemblyzer": "Resemblyzer 0.1.4 (pretrained)"}
HEADER = ("system", "EER, % (95% interval)", "default's EER as a fraction", "whole processes")

type Rows = Iterator[tuple[str, pd.DataFrame, float]]


@click.command(help=__doc__)
@click.argument("corpus")
@click.option("--phrases", help="Use only these comma-separated phrases.")
@click.option("--join", type=int, help="Join isolated digits into phrases of this many.")
@click.option("--peer", "peers", multiple=True, default=list(PEERS), type=click.Choice(list(PEERS)))
@click.option("--model", help="A 3D-Speaker ONNX file: it is one more peer, and adds pretrained and hybrid.")
@peer_python_option
def main(
    corpus: str, phrases: str | None, join: int | None, peers: list[str], model: str | None, peer_python: str
) -> None:
    os.environ |= {"SPEAKERLAB_CACHE_GB": "0", "TQDM_DISABLE": "1"}
    source = sl.load_corpus(corpus, phrases=parse_setting("phrases", phrases), join=join)
    if source.trials and phrases:
        raise click.UsageError("a directory with the three lists cannot be limited with --phrases")
    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        corpus_directory = (
            Path(corpus).absolute() if source.trials else sl.write_corpus(source, temporary_directory / source.name)
        )
        experiment = sl.run_experiment(sl.load_corpus(corpus_directory))
        print(experiment)
        titles = {peer: PEERS[peer] for peer in peers} | ({model: f"{Path(model).name}, cosine"} if model else {})
        rows = chain(
            _run_experiments(corpus_directory, temporary_directory, model),
            _run_commands(experiment, corpus_directory, temporary_directory),
            ((title, *run_peer(experiment, corpus_directory, peer, peer_python)) for peer, title in titles.items()),
        )
        print_table(HEADER, (_format_row(experiment, *row) for row in rows))


def _run_experiments(corpus_directory: Path, temporary_directory: Path, model: str | None) -> Rows:
    for name, model_path in {"default": None, **({"pretrained": model, "hybrid": model} if model else {})}.items():
        expression = f"sl.run_experiment({str(corpus_directory)!r}, sl.make_system({name!r}, model={model_path!r}))"
        cost = time_process(
            "-c", f"import speakerlab as sl; {expression}.trials().to_pickle({str(temporary_directory / 'trials')!r})"
        )
        yield f"speakerlab {name}", pd.read_pickle(temporary_directory / "trials"), cost.seconds


def _run_commands(experiment: Experiment, corpus_directory: Path, temporary_directory: Path) -> Rows:
    """Run the default system with one `enroll` and one `score` for each set of clients."""

    def write_manifest(name: str, takes: Sequence[Recording]) -> Path:
        rows = [(corpus_directory / take.path, take.speaker, take.phrase) for take in takes]
        write_table(temporary_directory / name, ("path", "speaker", "phrase"), rows)
        return temporary_directory / name

    tables, seconds, is_listed = [], 0.0, experiment.protocol == "listed"
    for number in sorted({fold.number for fold in experiment.folds}):
        folds = [fold for fold in experiment.folds if fold.number == number]
        enrolment = (
            corpus_directory
            if is_listed
            else write_manifest("enrol.csv", [t for f in folds for speaker_takes in f.enrolment for t in speaker_takes])
        )
        tests = (
            corpus_directory
            if is_listed
            else write_manifest("tests.csv", [take for fold in folds for take in fold.tests])
        )
        voices, scores = temporary_directory / f"{number}.voices", temporary_directory / f"{number}.csv"
        seconds += time_command("enroll", enrolment, "--out", voices).seconds
        seconds += time_command("score", voices, tests, "--out", scores).seconds
        table = pd.read_csv(scores, dtype={"claim": str, "speaker": str}).eval("target = claim == speaker")
        if is_listed:
            tables.append(table[table.get("spoken", table["phrase"]) == table["phrase"]])
        else:
            tables.append(table[table["target"] | ~table["speaker"].isin(table["claim"])])
    yield f"the default as {len(tables)} `enroll` and {len(tables)} `score`", pd.concat(tables), seconds


def _format_row(default: Experiment, title: str, trials: pd.DataFrame, seconds: float) -> tuple[str, ...]:
    eer = sl.eer(trials["score"][trials["target"]], trials["score"][~trials["target"]])
    return title, format_eer(trials), f"{default.eer() / eer:.2f}" if eer else "", format_duration(seconds)


main()
