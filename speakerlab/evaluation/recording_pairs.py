"""Decide whether two recordings of the same words are of one speaker. The result is not forensic evidence."""

import math
from dataclasses import dataclass, replace
from itertools import chain
from statistics import NormalDist

import numpy as np
import pandas as pd

from speakerlab.corpus.recordings import Corpus
from speakerlab.evaluation.calibration import fit_calibration
from speakerlab.support.errors import AudioError, SpeakerlabError
from speakerlab.support.settings import parse_setting
from speakerlab.support.workers import map_parallel
from speakerlab.systems.adapter import adapt_system
from speakerlab.systems.backend import score_held_out
from speakerlab.systems.base import System
from speakerlab.systems.catalogue import resolve_system
from speakerlab.verifier.decisions import CheckResult
from speakerlab.verifier.enrolment import add_corpus, create_registry
from speakerlab.verifier.groups import Group
from speakerlab.verifier.phrase_verifier import get_features
from speakerlab.verifier.preprocessing import extract_takes
from speakerlab.verifier.verifier import AudioSource, CorpusSource, Verifier, convert_to_recording, load_part

_SPEAKER, _PHRASE = "the compared speaker", "the compared words"  # labels that no background has


@dataclass(frozen=True)
class PairDecision(CheckResult):
    """The result of `compare_recordings`. Its truth value is `accepted`.

    Attributes
    ----------
    score, threshold, phrase_score : float
        As in `Decision`, each the mean of the two directions.
    llr : float
        The natural logarithm of the likelihood ratio of "same speaker" to "different speakers", for recordings of the
        same words. It is bounded by what the background's trials support.
    """

    llr: float

    def __str__(self) -> str:
        return (
            f"{super().__str__()}\n"
            f"log-likelihood ratio {self.llr:+.2f} (likelihood ratio {math.exp(self.llr):.3g}), if both recordings "
            "hold the same words. This is not forensic evidence."
        )


def compare_recordings(
    a: AudioSource,
    b: AudioSource,
    *,
    background: CorpusSource,
    system: System | str = "default",
    false_accept_rate: float = 0.01,
) -> PairDecision:
    """Decide whether `a` and `b`, which hold the same words, are of the same speaker. Their order does not matter.

    Each recording is enrolled against a phrase-independent backend, and the other is verified.

    Parameters
    ----------
    a, b : Audio, Recording, path or bytes
    background : Corpus, or anything that `load_corpus` reads
        Other speakers, who may say any words. Some must have two takes of one phrase.
    system, false_accept_rate
        As for `Verifier.enroll`.

    Returns
    -------
    PairDecision
    """
    system, rate = resolve_system(system), parse_setting("false_accept_rate", false_accept_rate)
    pair = [replace(convert_to_recording(audio), speaker=_SPEAKER, phrase=_PHRASE) for audio in (a, b)]
    if not system.for_any_phrase():
        raise SpeakerlabError("this system has no phrase-independent backend; use the default system")
    for recording in pair:
        if left_out := extract_takes(adapt_system(system), Corpus("compare", (recording,)))[0].left_out:
            raise AudioError(f"{left_out[0].path}: {left_out[0].reason}")
    empty, _ = create_registry(system, rate, load_part(background, "background"))
    verifiers: list[Verifier] = []
    for recording in pair:
        trained = verifiers[0].registry.verifiers if verifiers else {}
        verifiers.append(Verifier(add_corpus(replace(empty, verifiers=trained), Corpus("compare", (recording,)))[0]))
    groups = verifiers[0].registry.store.groups
    if (group := groups[min(groups)]).shortage:
        raise SpeakerlabError(f"the background has {group.shortage}")
    decisions = [verifier.verify(_SPEAKER, _PHRASE, test) for verifier, test in zip(verifiers, pair[::-1], strict=True)]
    if any(decision.is_enrolment_take for decision in decisions):
        raise SpeakerlabError(f"{pair[0].path} and {pair[1].path} are copies of one recording; give two recordings")
    score, threshold, phrase_score = np.mean(
        [(d.score, d.threshold, d.phrase_score) for d in decisions], axis=0
    ).tolist()
    trials = _score_background_pairs(group)
    impostors = trials["score"][~trials["target"]]
    # The held-out backends have fewer speakers, so scores are aligned at their thresholds.
    aligned = score - threshold + impostors.mean() + NormalDist().inv_cdf(1 - rate) * impostors.std()
    llr = fit_calibration(trials).apply(pd.DataFrame({"score": [aligned]}))["score"].iloc[0]
    return PairDecision(score, threshold, phrase_score, float(llr))


def _score_background_pairs(group: Group) -> pd.DataFrame:
    """Return `score` and `target` of one-take models of each half of the background, under the other half's backend."""
    takes, phrase_ids = get_features(group.training_takes), group.phrase_ids or []

    def score_half(half: int) -> pd.DataFrame:
        held_out = list(chain(*takes[half::2]))
        labels = np.array([(row, phrase) for row in range(half, len(takes), 2) for phrase in phrase_ids[row]])
        enrolled = np.unique(labels, axis=0, return_index=True)[1]
        training = (takes[1 - half :: 2] * 2)[: max(2, len(takes[1 - half :: 2]))]  # a cohort needs two rows
        scores = score_held_out(group.system, training, held_out, [[held_out[index]] for index in enrolled])
        same_speaker, same_phrase = (labels[enrolled, None] == labels).transpose(2, 0, 1)
        is_trial = (same_phrase | ~(same_phrase & ~same_speaker).any() & ~same_speaker) & (
            enrolled[:, None] != range(len(labels))
        )
        return pd.DataFrame({"score": scores[is_trial], "target": same_speaker[is_trial]})

    trials = pd.concat(map_parallel(score_half, [0, 1]), ignore_index=True)
    if trials["target"].nunique() < 2:
        raise SpeakerlabError("the background needs 4 or more speakers, and some with two takes of one phrase")
    return trials
