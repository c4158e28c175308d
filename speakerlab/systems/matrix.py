"""The score matrix of one phrase. Cohorts and normalisation are pure functions of it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.provenance import is_builtin
from speakerlab.support.settings import parse_setting


@dataclass(frozen=True, eq=False)
class ScoreMatrix:
    """Every model's score for every recording.

    The arrays are read-only. A user's rule receives a writable copy.

    Parameters
    ----------
    tests : (models, tests) raw scores of the test takes
    enrolment : (models, takes) raw scores of the enrolment takes of the same speakers
    owner : (takes,) the index of the model that each enrolment take trained, in ascending order
    background : the number of leading models that belong to background speakers. If above 0, cohorts hold only those
    normalised : (models, tests) scores after the system's built-in normalisation, if it has one

    >>> ScoreMatrix.from_enrolment(np.array([[-10, -14], [-16, -12]]), [1, 1]).distances()
    array([[0., 4.],
           [4., 0.]])
    """

    tests: np.ndarray
    enrolment: np.ndarray
    owner: np.ndarray
    background: int = 0
    normalised: np.ndarray | None = None
    _cache: dict[Hashable, np.ndarray] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self._convert_arrays(make_read_only)

    def __reduce__(self) -> tuple[Any, ...]:
        return ScoreMatrix, (self.tests, self.enrolment, self.owner, self.background, self.normalised)

    @classmethod
    def from_enrolment(cls, scores: np.ndarray, take_counts: Sequence[int], background: int = 0) -> ScoreMatrix:
        """Build a matrix without tests from the enrolment takes' `scores` and each speaker's number of takes."""
        return cls(scores[:, :0], scores, np.repeat(np.arange(len(take_counts)), take_counts), background)

    @property
    def pool(self) -> int:
        """The number of leading models that can be cohort members: the background's, or else all."""
        return self.background or len(self.tests)

    @property
    def others(self) -> np.ndarray:
        """A (models, models) mask: `others[i, j]` is True where model j can be in the cohort of model i."""
        rows = np.arange(len(self.tests))
        return (rows != rows[:, None]) & (rows < self.pool)

    def select_models(self, mask: np.ndarray) -> ScoreMatrix:
        """Return the matrix of the models where `mask` is True, with only their enrolment takes."""
        take_mask = mask[self.owner]
        return ScoreMatrix(
            self.tests[mask],
            self.enrolment[mask][:, take_mask],
            (np.cumsum(mask) - 1)[self.owner[take_mask]],
            int(mask[: self.background].sum()),
            None if self.normalised is None else self.normalised[mask],
        )

    def with_tests(self, tests: np.ndarray, normalised: np.ndarray | None = None) -> ScoreMatrix:
        """Return a matrix of the same models with other (models, tests) scores."""
        return replace(self, tests=tests.astype(np.float32), normalised=normalised)

    def get_cached(self, key: Hashable, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Return a copy of `compute()`, which runs once for these enrolment scores and must not read `tests`."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key].copy()

    def distances(self, measure: str = "ratio") -> np.ndarray:
        """Return paper A's symmetric (models, models) distance matrix, computed from the enrolment takes.

        `cross` is the negated mean score of i's takes under j's model and j's under i's. `ratio` adds the mean of
        their scores under their own models, so its diagonal is zero.
        """
        measure = parse_setting("measure", measure)

        def compute_distances() -> np.ndarray:
            scores, take_counts = floored(self.enrolment, self.pool).astype(float), np.bincount(self.owner)
            mean = np.add.reduceat(scores, np.cumsum(take_counts) - take_counts, axis=1) / take_counts
            loss = (np.diag(mean) if measure == "ratio" else 0) - mean
            return (loss + loss.T) / 2

        return self.get_cached(measure, compute_distances)

    def apply_rule(self, rule: Callable[..., np.ndarray], members: np.ndarray | None = None) -> np.ndarray:
        """Return the (models, tests) result of `rule(matrix)`, or of `rule(matrix, members)`.

        A user's rule receives a copy. With a background, it receives one client at a time, so that no score can
        depend on another client.
        """
        if not callable(rule):
            raise SpeakerlabError(f"a rule is a function of the score matrix, such as sl.s_norm, not {rule!r}")
        matrix, rows = self, np.arange(len(self.tests))
        if not is_builtin(rule):
            if 0 < self.background < len(rows) - 1:
                masks = ((rows < self.background) | (rows == client) for client in rows[self.background :])
                results = (
                    self.select_models(mask).apply_rule(rule, None if members is None else members[mask][:, mask])
                    for mask in masks
                )
                return np.vstack([next(results), *(scores[-1].copy() for scores in results)])
            matrix, members = replace(self, _cache=dict(self._cache)), None if members is None else members.copy()
            matrix._convert_arrays(np.copy)
        return validate_scores(rule(matrix) if members is None else rule(matrix, members), self.tests.shape, "a rule")

    def _convert_arrays(self, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        for name in ("tests", "enrolment", "owner", "normalised"):
            if (array := getattr(self, name)) is not None:
                object.__setattr__(self, name, convert(array))


type Rule = Callable[[ScoreMatrix], np.ndarray]
"""Converts a matrix to the final (models, tests) scores, which are compared with the threshold."""


def raw(matrix: ScoreMatrix) -> np.ndarray:
    """Return the (models, tests) scores without any normalisation: paper A's fixed threshold, equation 2."""
    return matrix.tests


def floored(scores: np.ndarray, pool: int | None = None) -> np.ndarray:
    """Replace each minus infinity in `scores` by that recording's lowest finite score in the first `pool` rows."""
    is_finite = np.isfinite(scores)
    if is_finite.all():
        return scores
    highest = scores[:pool].max(where=is_finite[:pool], initial=0)
    return np.where(is_finite, scores, scores[:pool].min(axis=0, where=is_finite[:pool], initial=highest))


def validate_scores(scores: np.ndarray, shape: tuple[int, ...], source: str) -> np.ndarray:
    """Return `scores` as an array. Raise an error that names `source` unless they are real numbers of this `shape`."""
    array = np.asarray(scores)
    if array.shape != shape:
        actual = "nothing" if scores is None else array.shape
        raise SpeakerlabError(f"{source} must return (speakers, tests) = {shape} scores, not {actual}")
    if array.dtype.kind not in "fiub":
        raise SpeakerlabError(f"{source} must return real numbers, not {array.dtype}")
    if np.isnan(array).any():
        raise SpeakerlabError(f"{source} returned NaN; give minus infinity to a trial that cannot be scored")
    return array


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view of `array`."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view
