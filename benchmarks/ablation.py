"""The default system without each component in turn: `python -m benchmarks.ablation CORPUS`.

One run of the protocol makes too few errors to show a small gain. So the enrolment takes also start at the
fourth and the seventh take, and the trials of all three runs are pooled. A corpus with lists runs once, as listed.
"""

from collections.abc import Iterator
from dataclasses import replace

import click
import pandas as pd

import speakerlab as sl
from benchmarks.timing import print_table
from speakerlab.corpus.recordings import Corpus
from speakerlab.evaluation.comparison import ABLATIONS
from speakerlab.support.settings import parse_setting
from speakerlab.systems.base import System


@click.command(help=__doc__)
@click.argument("corpus")
@click.option("--phrases", help="A comma-separated list of phrases.")
def main(corpus: str, phrases: str | None) -> None:
    source = sl.load_corpus(corpus, phrases=parse_setting("phrases", phrases))
    conditions = {
        "as recorded": [source] if source.trials else [_rotate_takes(source, first_index) for first_index in (0, 3, 6)],
        "white noise at 10 dB": [sl.with_noise(source, 10)],
    }
    print_table(("without", *conditions), _compute_rows(list(conditions.values())))


def _compute_rows(conditions: list[list[Corpus]]) -> Iterator[tuple[str, ...]]:
    baselines = [_collect_trials(corpora, sl.make_system()) for corpora in conditions]
    yield "nothing: EER, %", *(f"{100 * sl.eer(t.score[t.target], t.score[~t.target]):.2f}" for t in baselines)
    for component, system in ABLATIONS.items():
        changes = [
            sl.eer_difference(_collect_trials(each, system), baseline)
            for each, baseline in zip(conditions, baselines, strict=True)
        ]
        yield component, *("{:+.2f} ({:+.2f} to {:+.2f})".format(*(100 * end for end in change)) for change in changes)


def _collect_trials(corpora: list[Corpus], system: System) -> pd.DataFrame:
    return pd.concat([sl.run_experiment(corpus, system).trials() for corpus in corpora], ignore_index=True)


def _rotate_takes(corpus: Corpus, first_index: int) -> Corpus:
    """Return `corpus` with each speaker's takes renumbered cyclically, starting at `first_index`."""
    groups = [corpus.takes(speaker, phrase) for speaker in corpus.speakers for phrase in corpus.phrases]
    rotated = [
        replace(take, take=str((n - first_index) % len(takes))) for takes in groups for n, take in enumerate(takes)
    ]
    return replace(corpus, recordings=tuple(rotated))


main()
