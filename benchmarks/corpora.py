"""Error rates on each corpus, beside bob's GMM-UBM and a network: `python -m benchmarks.corpora DATA`.

DATA is a directory with `asc-digits.csv`, `asc-commands.csv`, `fsdd/`, `speech-commands/` and `telephone/`.
"""

from collections.abc import Iterator
from pathlib import Path

import click
import pandas as pd

import speakerlab as sl
from benchmarks.peer_runner import peer_python_option, run_peer
from benchmarks.rates import format_decisions, format_eer, format_rate, split_trials
from benchmarks.timing import print_table

# The stated false accept rate of each corpus. A fold of FSDD has four clients, too few for 1%.
RATES = {
    "asc-digits.csv": 0.01,
    "asc-commands.csv": 0.01,
    "speech-commands": 0.01,
    "fsdd": 0.03,
    "telephone/one-call": 0.01,
    "telephone/two-calls": 0.01,
}
HELD_OUT_WORD = "wildfire"
HEADER = (
    *("corpus", "EER: default", "hybrid", "bob's GMM-UBM", "network, cosine", "clients rejected", "impostors accepted"),
    *("phrase check: clients rejected", "other words passed"),
)


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--model", required=True, help="A 3D-Speaker ONNX file, for hybrid and as a peer.")
@peer_python_option
def main(data: Path, model: str, peer_python: str) -> None:
    print_table(HEADER, (row for name in RATES for row in measure_corpus(data.absolute(), name, model, peer_python)))


def measure_corpus(data: Path, name: str, model: str, peer_python: str) -> Iterator[tuple[str, ...]]:
    corpus, directory = sl.load_corpus(data / name), data if name.endswith(".csv") else data / name
    default = sl.run_experiment(corpus)
    systems = [default.trials(), sl.run_experiment(corpus, sl.make_system("hybrid", model=model)).trials()]
    systems += [run_peer(default, directory, peer, peer_python)[0] for peer in ("gmm-ubm", model)]
    decisions = sl.held_out_trials(corpus, false_accept_rate=RATES[name]).trials
    yield name, *format_row(systems, decisions)
    if HELD_OUT_WORD in corpus.phrases:
        *systems, decisions = (trials[trials["phrase"] == HELD_OUT_WORD] for trials in (*systems, decisions))
        yield f"{name}, {HELD_OUT_WORD} only", *format_row(systems, decisions)


def format_row(systems: list[pd.DataFrame], decisions: pd.DataFrame) -> tuple[str, ...]:
    clients, _, wrong_phrases = split_trials(decisions)
    passes = decisions["phrase_score"] >= 0
    phrase_rates = format_rate(clients, ~passes), format_rate(wrong_phrases, passes)
    return *map(format_eer, systems), *format_decisions(decisions)[:2], *phrase_rates


main()
