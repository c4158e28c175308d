"""The command line. Each command is a thin call to a public function, imported only when the command runs."""

import atexit
import gc
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import speakerlab as sl
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path
from speakerlab.support.settings import SYSTEM_NAMES, parse_setting

if TYPE_CHECKING:
    from speakerlab.corpus.takes import LeftOut
    from speakerlab.workbook.results import Results

type Pairs = Iterable[tuple[str, str]]

_CORPUS_SETTINGS = ("layout", "phrases", "join", "where", "sample_rate")

_settings_option = click.option("-p", "pairs", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a parameter.")
_system_option = click.option("--system", metavar="NAME", help=f"One of {', '.join(SYSTEM_NAMES)}.")


class _CommandGroup(click.Group):
    """Exits with status 2 on every error, because status 1 means a rejected claim or a failed run."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException, click.exceptions.Exit:
            raise
        except KeyboardInterrupt:
            click.echo("speakerlab: interrupted", err=True)
            ctx.exit(130)
        except SpeakerlabError as error:
            click.echo(f"speakerlab: {error}", err=True)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error
            click.echo(f"speakerlab: {cause}", err=True)
        except Exception:
            traceback.print_exc()
        ctx.exit(2)


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(sl.__version__, prog_name="speakerlab")
def main() -> None:
    """A workbook for text-dependent speaker verification.

    A CORPUS is demo, demo-80, asc, fsdd, audiomnist, a directory, a Kaldi data directory or a manifest. An error ends
    any command with status 2.
    """
    gc.set_threshold(100_000)  # imports create many objects and no garbage
    atexit.register(gc.freeze)  # skips the garbage collection at exit, which takes a seventh of `verify`'s time


def _add_batch_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--audio", is_flag=True, help="Keep the notebooks' audio in the report."),
        click.option("--timeout", type=int, metavar="SECONDS", help="The time limit of one cell. [default: 3600]"),
        click.option("--jobs", "-j", type=int, metavar="N", help="Concurrent runs. [default and maximum: all cores]"),
    ):
        command = option(command)
    return command


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, metavar="[DIR] [JUPYTERLAB OPTIONS]", type=click.UNPROCESSED)
@click.option("--update", is_flag=True, help="Move older copies to DIR/earlier, and copy the new notebooks.")
def lab(arguments: tuple[str, ...], update: bool) -> None:
    """Open the notebooks in JupyterLab.

    Those that DIR (by default, notebooks) lacks are copied there, and none is overwritten. Options such as
    --no-browser go to JupyterLab.
    """
    directory_count = 1 if arguments and not arguments[0].startswith("-") else 0
    sl.open_lab(*arguments[:directory_count], update=update, options=arguments[directory_count:])


@main.command()
@click.argument("notebooks", nargs=-1, metavar="[NOTEBOOK]...")
@click.option("--corpus", metavar="CORPUS", help="The same as -p corpus CORPUS.")
@_settings_option
@click.option("--out", metavar="DIR", help="The output directory. [default: results/workbook]")
@click.option("--scheduler", metavar="ADDRESS", help="Run the notebooks' experiments on this Dask cluster.")
@_add_batch_options
def run(notebooks: tuple[str, ...], corpus: str | None, pairs: Pairs, **options: Any) -> None:
    """Execute notebooks and write a report.

    A NOTEBOOK is a number such as 05, a name or a path; with none, the whole workbook runs. The status is 1 if any
    of them fails.
    """
    _run_batch(sl.run_notebooks, notebooks, options | {"parameters": _merge_settings(pairs, corpus=corpus)})


@main.command()
@click.argument("grid", metavar="GRID.yaml")
@click.option("--out", metavar="DIR", help="The output directory. [default: results/GRID]")
@click.option("--scheduler", metavar="ADDRESS", help="Run the points on this Dask cluster.")
@_add_batch_options
def sweep(grid: str, **options: Any) -> None:
    """Execute a notebook for each point of a grid.

    Writes results.csv and a report. The same command resumes after an interruption. The status is 1 if any point
    fails.
    """
    from speakerlab.workbook import batch

    _run_batch(batch.sweep, grid, options)


@main.command()
@click.argument("corpus")
@click.option("--out", required=True, metavar="VOICES", type=Path, help="The verifier to write.")
@click.option("--background", metavar="CORPUS", help="Other speakers, who train the backends and set the thresholds.")
@_system_option
@_settings_option
def enroll(corpus: str, out: Path, background: str | None, system: str | None, pairs: Pairs) -> None:
    """Enrol every recording of a corpus, and save the verifier.

    -p sets layout, phrases, join, where, sample_rate, false_accept_rate, and the system's settings such as states.
    """
    from speakerlab.corpus.benchmark import Benchmark
    from speakerlab.systems.catalogue import serialise_system
    from speakerlab.verifier.storage import check_verifier_path

    corpus_settings, options = _parse_training_settings(pairs, system)
    serialise_system(options["system"])  # a system that cannot be saved is refused before the training
    check_verifier_path(out)
    clients = sl.load_corpus(corpus, check=False, **corpus_settings)
    if background := background or (corpus if isinstance(clients, Benchmark) else None):
        # `phrases` and `where` select clients only, and a layout without a speaker describes one client's directory.
        shared = {"sample_rate": corpus_settings.get("sample_rate")}
        shared |= {"layout": corpus_settings["layout"]} if "{speaker}" in (corpus_settings.get("layout") or "") else {}
        shared |= {"join": corpus_settings["join"], "phrases": clients.phrases} if corpus_settings.get("join") else {}
        options["background"] = sl.load_corpus(background, check=False, **shared)
    verifier = sl.Verifier.enroll(clients, **options)
    verifier.save(out)
    _print_summary(verifier, out)


@main.command()
@click.argument("voices", type=Path)
@click.argument("corpus")
@_settings_option
def add(voices: Path, corpus: str, pairs: Pairs) -> None:
    """Add the recordings of a corpus to a saved verifier: new speakers, or more takes of enrolled ones."""
    with sl.Verifier.editing(voices) as verifier:
        verifier.add(sl.load_corpus(corpus, check=False, **_parse_settings(pairs, _CORPUS_SETTINGS)))
    _print_summary(verifier, voices)


@main.command()
@click.argument("voices", type=Path)
@click.argument("speaker")
def remove(voices: Path, speaker: str) -> None:
    """Remove a speaker from a saved verifier."""
    with sl.Verifier.editing(voices) as verifier:
        verifier.remove(speaker)
    _print_summary(verifier, voices)


@main.command()
@click.argument("voices", type=Path)
@click.argument("speaker")
@click.argument("phrase")
@click.argument("audio")
@_settings_option
def verify(voices: Path, speaker: str, phrase: str, audio: str, pairs: Pairs) -> None:
    """Check that AUDIO is SPEAKER saying PHRASE, which may be a prompt of enrolled words.

    The exit status is 0 if the claim is accepted, 1 if it is rejected, and 2 on an error.
    """
    recording = _create_recording(audio, **_parse_settings(pairs, ["sample_rate"]))
    _exit_with_result(sl.Verifier.load(voices).verify(speaker, phrase, recording))


@main.command()
@click.argument("voices", type=Path)
@click.argument("phrase")
@click.argument("audio")
@_settings_option
def identify(voices: Path, phrase: str, audio: str, pairs: Pairs) -> None:
    """Name the enrolled speaker who says PHRASE in AUDIO, and list the best candidates.

    The exit status is 0 with the name on the first line, 1 for nobody, and 2 on an error.
    """
    recording = _create_recording(audio, **_parse_settings(pairs, ["sample_rate"]))
    _exit_with_result(sl.Verifier.load(voices).identify(recording, phrase))


@main.command()
@click.argument("a")
@click.argument("b")
@click.option("--background", required=True, metavar="CORPUS", help="Other speakers, who may say any words.")
@_system_option
@_settings_option
def compare(a: str, b: str, background: str, system: str | None, pairs: Pairs) -> None:
    """Check that the recordings A and B, of the same words, are of one speaker. This is not forensic evidence.

    The exit status is 0 for the same speaker, 1 otherwise, and 2 on an error.
    """
    corpus_settings, options = _parse_training_settings(pairs, system)
    first, second = (_create_recording(path, corpus_settings.get("sample_rate")) for path in (a, b))
    background_corpus = sl.load_corpus(background, check=False, **corpus_settings)
    _exit_with_result(sl.compare_recordings(first, second, background=background_corpus, **options))


@main.command()
@click.argument("voices", type=Path)
@click.argument("corpus", required=False)
@click.option("--trials", metavar="LIST", help="A CSV file with claim,phrase,path, or a Kaldi or VoxCeleb trial list.")
@click.option("--out", required=True, metavar="SCORES.csv", type=Path, help="The score file to write.")
@_settings_option
def score(voices: Path, corpus: str | None, trials: str | None, out: Path, pairs: Pairs) -> None:
    """Score each recording of CORPUS against every model of its phrase, or the trials of a list.

    With both, CORPUS holds the recordings that the list names.
    """
    from speakerlab.verifier.decisions import check_score_path

    check_score_path(out)
    settings = _parse_settings(pairs, _CORPUS_SETTINGS)
    if not corpus and (unused := settings.keys() - {"sample_rate"}):
        raise SpeakerlabError(f"{min(unused)} applies to a CORPUS, and none is given")
    verifier, tests = sl.Verifier.load(voices), sl.load_corpus(corpus, check=False, **settings) if corpus else None
    scores = verifier.score(tests, trials=trials, sample_rate=settings.get("sample_rate"))
    scores.write(out)
    _print_exclusions(scores.left_out)
    _print_missing_thresholds(verifier)
    click.echo(f"{tests.label if tests else trials}: {scores}\nWritten to {out}")


@main.command()
@click.argument("scores")
@click.option("--trials", metavar="FILE", help="The key: a labelled trial list, for all scores or a subset.")
@click.option("--by", metavar="COLUMN", help="Add a row for each value of this column of the scores or the key.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with rates as fractions.")
@click.option("--prior", default=0.01, show_default=True, help="The prior probability of a target, for DCF.")
@click.option("--miss-cost", default=1.0, show_default=True, help="The cost of rejecting a target.")
@click.option("--false-accept-cost", default=1.0, show_default=True, help="The cost of accepting an impostor.")
@click.option("--kaldi", nargs=2, metavar="SCORES TRIALS", help="Also write these two new files in Kaldi's format.")
def evaluate(
    scores: str, trials: str | None, by: str | None, as_json: bool, kaldi: tuple[str, str] | None, **costs: float
) -> None:
    """Print the EER, DCF, Cllr and identification accuracy of a score file.

    SCORES is a CSV file from `speakerlab score`, or a score file of Kaldi, WeSpeaker, 3D-Speaker, SpeechBrain, bob,
    NIST SRE, RedDots or ASVspoof, with up to 20 million trials. Labels in the file or the key say which trials are
    targets. Without labels, a target is a trial whose claim equals its speaker.
    """
    from speakerlab.evaluation import figures, summary
    from speakerlab.trials import score_files

    if existing := [path for path in kaldi or () if os.path.lexists(expand_path(path))]:
        raise SpeakerlabError(f"{existing[0]} exists already; give --kaldi the names of two new files")
    table = score_files.read_scores(scores, trials)
    evaluation = summary.evaluate(table, by=by, **costs)
    if kaldi:
        score_files.write_kaldi(table, *kaldi)
    click.echo(json.dumps(evaluation.as_dict()) if as_json else evaluation)
    if as_json and evaluation.looks_reversed:
        click.echo(figures.REVERSED_SCORES_WARNING, err=True)


def _run_batch(function: Callable[..., Results], source: object, options: dict[str, Any]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # like Ctrl-C: end the kernels, write the report
    # jsonschema's optional IRI parser takes 1.4 s to import, and no notebook schema uses it.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    results = function(source, **{name: value for name, value in options.items() if value is not None})
    if results.failed:
        click.echo(f"{len(results.failed)} of {len(results.runs)} failed; the report gives each cause", err=True)
    click.echo(f"The results are in {results.directory}. Open {results.report.absolute()}")
    if results.failed:
        raise click.exceptions.Exit(1)


def _merge_settings(pairs: Pairs, **options: str | None) -> dict[str, str]:
    """Merge the values of `-p` with the equivalent `options`, by name. Two values for one name are an error."""
    values = {name: value for name, value in options.items() if value is not None}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise SpeakerlabError(f"{name} is given twice, as {values[name]!r} and as {value!r}; keep one")
    return values


def _parse_training_settings(pairs: Pairs, system: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the keywords of `load_corpus`, and `system` and `false_accept_rate` as keywords."""
    settings = {name: parse_setting(name, value) for name, value in _merge_settings(pairs, system=system).items()}
    corpus_settings = {name: settings.pop(name) for name in _CORPUS_SETTINGS if name in settings}
    options = {"false_accept_rate": settings.pop("false_accept_rate")} if "false_accept_rate" in settings else {}
    return corpus_settings, options | {"system": sl.make_system(settings.pop("system", "default"), **settings)}


def _parse_settings(pairs: Pairs, allowed: Iterable[str]) -> dict[str, Any]:
    settings = {name: parse_setting(name, value) for name, value in _merge_settings(pairs).items()}
    if unsupported := settings.keys() - allowed:
        raise SpeakerlabError(f"{min(unsupported)} cannot be set here; a saved verifier keeps the settings of `enroll`")
    return settings


def _create_recording(path: str, sample_rate: int | None = None) -> sl.Recording:
    return sl.Recording("", "", "", path, partial(sl.read_audio, path, name=path, sample_rate=sample_rate))


def _exit_with_result(result: object) -> None:
    click.echo(result)
    if not result:
        raise click.exceptions.Exit(1)


def _print_exclusions(left_out: Iterable[LeftOut]) -> None:
    for entry in left_out:
        click.echo(f"{entry.path}: {entry.reason}", err=True)


def _print_missing_thresholds(verifier: sl.Verifier) -> None:
    for message in verifier.shortages.values():
        click.echo(f"speakerlab: nobody can be accepted for {message}", err=True)


def _print_summary(verifier: sl.Verifier, path: Path) -> None:
    if health := verifier.health:
        click.echo(health)
        _print_exclusions(verifier.left_out[len(health.corpus.left_out) :])  # the background's
    click.echo("\n".join([str(verifier), *verifier.notes, f"Saved to {path}"]))
    _print_missing_thresholds(verifier)
