"""Paper A: one GMM-HMM per speaker, with the threshold set by a cohort of similar speakers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.recordings import Phrase, parse_digits
from speakerlab.models.features import PAPER_A, FrontEnd
from speakerlab.models.hmm import GmmHmm, HmmBank
from speakerlab.models.training import VARIANCE_FLOOR, train_hmm
from speakerlab.support.settings import check_fields
from speakerlab.support.workers import map_parallel
from speakerlab.systems.base import Arrays, System, Takes, estimate_state_count
from speakerlab.systems.cohorts import Cohort
from speakerlab.systems.matrix import ScoreMatrix

STATES_PER_DIGIT = 3
_SECONDS_PER_STATE = 0.16
_HMM_FIELDS = [field.name for field in fields(GmmHmm)]


@dataclass(frozen=True, kw_only=True)
class HmmCohort(System):
    """`score` gives log-likelihoods per frame, and `rule` subtracts the best in the cohort.

    Attributes
    ----------
    states : by default three per digit, or one per 0.16 s of speech where the phrase is not known to be digits
    mixtures, floor : the Gaussians of a state, and their variance floor
    cohort : the normalisation rule, which does not affect training
    numerals : the digit count of a phrase name such as 31. It sets `states` only if the speech duration matches
    """

    front: FrontEnd = PAPER_A
    states: int | None = None
    mixtures: int = 6
    floor: float = VARIANCE_FLOOR
    cohort: Cohort = Cohort()  # noqa: RUF009  (it is frozen)
    numerals: int = 0

    def __post_init__(self) -> None:
        check_fields(self)

    @property
    def is_independent(self) -> bool:
        return self.states is not None

    def for_phrase(self, phrase: Phrase) -> HmmCohort:
        if phrase.digits:
            return replace(self, states=self.states or STATES_PER_DIGIT * phrase.digits)
        return replace(self, numerals=len(parse_digits(phrase.text)))

    def features(self, audio: Audio) -> np.ndarray:
        return self.front(audio)

    def state_count(self, takes: Takes) -> int:
        """Return `states`, or its default for `takes`."""
        estimate = estimate_state_count(takes, 1000 * _SECONDS_PER_STATE / self.front.hop_ms)
        digit_states = STATES_PER_DIGIT * self.numerals
        return self.states or (digit_states if digit_states / 3 <= estimate < 1.5 * digit_states else estimate)

    def enrol(self, takes: Takes) -> Arrays:
        train = partial(train_hmm, states=self.state_count(takes), mixtures=self.mixtures, floor=self.floor)
        models = map_parallel(train, takes, "Training")
        return {name: np.array([getattr(model, name) for model in models]) for name in _HMM_FIELDS}

    def extend(self, models: Arrays, takes: Takes) -> Arrays:
        new_models = replace(self, states=models["stay"].shape[1]).enrol(takes)
        return {name: np.concatenate([models[name], new_models[name]]) for name in _HMM_FIELDS}

    def score(self, models: Arrays, tests: Sequence[np.ndarray]) -> np.ndarray:
        return _build_bank(models, range(len(models["stay"]))).score(tests)

    def rule(self, matrix: ScoreMatrix) -> np.ndarray:
        return matrix.apply_rule(self.cohort)

    def score_claim(self, models: Arrays, enrolment_matrix: ScoreMatrix, row: int, test: np.ndarray) -> float | None:
        """Score only the model in `row` and its cohort, which gives the cost reduction that the paper reports."""
        if not self.cohort.is_standard:
            return None
        members = enrolment_matrix.get_cached(self.cohort, partial(self.cohort.members_of, enrolment_matrix))
        scores = _build_bank(models, [row, *np.flatnonzero(members[row])]).score([test])[:, 0].astype(np.float32)
        return float(scores[0] - scores[1:].max()) if np.isfinite(scores[0]) else -np.inf


def _build_bank(models: Arrays, rows: Sequence[int]) -> HmmBank:
    return HmmBank([GmmHmm(*(models[name][row] for name in _HMM_FIELDS)) for row in rows])
