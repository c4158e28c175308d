"""Run a protocol's trials through a `Verifier`, so that the results include its thresholds and its phrase check."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
import pandas as pd

from speakerlab.corpus.benchmark import Benchmark
from speakerlab.corpus.loading import load_corpus
from speakerlab.corpus.recordings import Corpus
from speakerlab.corpus.takes import Recording, TrialList
from speakerlab.evaluation.splits import Protocol, Split
from speakerlab.models.streams import compute_log_spectrogram
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.workers import map_steps
from speakerlab.systems.backend import map_recordings
from speakerlab.systems.base import System
from speakerlab.systems.catalogue import resolve_system
from speakerlab.verifier.verifier import Verifier


class HeldOut(NamedTuple):
    """Trials with `accepted`, `spoken` and `fold`, for `evaluate`, and a message for each item that was left out."""

    trials: pd.DataFrame
    left_out: list[str]


class _Trial(NamedTuple):
    claim: str
    phrase: str
    take: Recording
    is_target: bool


def held_out_trials(
    corpus: Corpus | str,
    system: System | str = "default",
    *,
    background: Corpus | str | None = None,
    false_accept_rate: float = 0.01,
) -> HeldOut:
    """Return a verifier's decisions on takes and impostors that it was not trained on.

    The trials are those of `run_experiment`. Under the open protocol, each client's test take is also tried as one of
    that client's other phrases. A phrase is left out of a fold in which it has no threshold.

    Parameters
    ----------
    corpus : Corpus, or anything that `load_corpus` reads
    system, background, false_accept_rate
        As for `Verifier.enroll`. A benchmark has its own background.
    """
    corpus, system = load_corpus(corpus), resolve_system(system)
    protocol = Protocol(corpus)
    background = corpus.background if isinstance(corpus, Benchmark) else load_corpus(background) if background else None

    def score_fold(number: int) -> tuple[list[pd.DataFrame], list[str]]:
        fold = [split for split in splits if split.number == number]
        takes = tuple(take for split in fold for takes in split.enrolment[split.background :] for take in takes)
        enrolment = Corpus(corpus.name, takes, synthetic=corpus.synthetic, phrase_info=corpus.phrase_info)
        try:
            verifier = Verifier.enroll(enrolment, system, background=background, false_accept_rate=false_accept_rate)
        except SpeakerlabError as error:
            return [], [f"fold {number}: {error}"]
        messages = [f"fold {number}: {message}" for message in verifier.shortages.values()]
        if not (trials := _list_trials([split for split in fold if split.phrase not in verifier.shortages])):
            return [], messages
        scores = verifier.score(trials=_build_trial_list(trials))
        messages += [f"{entry.path}: {entry.reason}" for entry in (*verifier.left_out, *scores.left_out)]
        return [scores.trials().assign(target=[trial.is_target for trial in trials], fold=number)], messages

    phrase_results = map_steps(partial(_split_phrase, protocol, corpus.rate), corpus.phrases)
    if not (splits := [split for phrase_splits, _ in phrase_results for split in phrase_splits]):
        raise SpeakerlabError(f"{corpus.name}: no takes to test; it needs {protocol.requirements}")
    fold_results = map_steps(score_fold, sorted({split.number for split in splits}), "Folds")
    left_out = list(dict.fromkeys(message for _, messages in (*fold_results, *phrase_results) for message in messages))
    if not (tables := [table for fold_tables, _ in fold_results for table in fold_tables]):
        cause = "" if corpus.trials else "a third of the speakers are held out as impostors. Among the others, in "
        raise SpeakerlabError(cause + left_out[0])
    table = pd.concat(tables, ignore_index=True)
    table.attrs["unreadable"] = sum(take.unreadable for take in corpus.unusable)
    return HeldOut(table, left_out)


def _split_phrase(protocol: Protocol, rate: int, phrase: str) -> tuple[list[Split], list[str]]:
    """Return the splits of `phrase`, in which a take without speech does not enrol, and what they leave out."""
    takes = protocol.list_recordings(phrase)
    results = map_recordings(lambda take: len(compute_log_spectrogram(take.read().declip_and_resample(rate))), takes)
    problems = {take: result for take, result in zip(takes, results, strict=True) if isinstance(result, str)}
    splits, left_out = protocol.split_phrase(phrase, problems)
    return splits, [f"{entry.path}: {entry.reason}" for entry in left_out]


def _list_trials(splits: Sequence[Split]) -> list[_Trial]:
    trials, counter = [], count()
    for split in splits:
        for row, column in np.argwhere(split.get_trial_mask(wrong_phrases=True)).tolist():
            trial = _Trial(split.clients[row], split.phrase, split.tests[column], bool(split.targets[row, column]))
            trials.append(trial)
            if trial.is_target and split.rows is None and not trial.take.problem:
                phrases = [other.phrase for other in splits if other is not split and trial.claim in other.clients]
                if phrases:
                    trials.append(trial._replace(phrase=phrases[next(counter) % len(phrases)], is_target=False))
    return trials


def _build_trial_list(trials: Sequence[_Trial]) -> TrialList:
    claims, phrases, takes, _ = map(list, zip(*trials, strict=True))
    indices = {take: index for index, take in enumerate(dict.fromkeys(takes))}
    columns = {"speaker": [take.speaker for take in takes], "spoken": [take.phrase for take in takes]}
    files = np.array([indices[take] for take in takes])
    return TrialList("the held-out trials", claims, phrases, files, tuple(indices), columns, range(len(trials)))
