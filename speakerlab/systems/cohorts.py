"""Paper A's cohorts: the K nearest speakers, or all speakers within a distance, with a minimum cohort size."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.settings import check_fields
from speakerlab.systems.covering import compute_covering_order
from speakerlab.systems.matrix import ScoreMatrix
from speakerlab.systems.normalisation import best_of_cohort

type Norm = Callable[[ScoreMatrix, np.ndarray], np.ndarray]
"""Converts a matrix and the members of each cohort to final scores."""

_COVERING_DEPTH = 25  # covering members are chosen this many at a time, and an automatic size is never larger


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """A rule that normalises each score by the claimed speaker's cohort: `cohort(matrix)` gives the final scores.

    Parameters
    ----------
    distance : the radius D. A cohort has as many members as there are speakers within D. With "auto", the nearest
        selection uses `advised_distance`, and a covering cohort grows while a new member gains `least_gain`
    lower_limit : the minimum number of members. Above the number of other speakers it means all of them
    cohort_size : K. If it is set, the size is fixed, and `distance` and `lower_limit` are ignored
    selection : "nearest", as in the paper, or "covering", for the members that `systems.covering` selects
    measure : "ratio" or "cross", as in `ScoreMatrix.distances`
    least_gain : the minimum decrease in the covering cost for which a member is added
    norm : the normalisation by the members' scores. The paper subtracts their maximum

    >>> distances = np.array([[0, 1, 9], [1, 0, 2], [9, 2, 0]])
    >>> Cohort(distance=2, lower_limit=1).members(distances).sum(axis=1).tolist()
    [1, 2, 1]
    """

    distance: float | str = "auto"
    lower_limit: int = 2
    cohort_size: int | None = None
    selection: str = "nearest"
    measure: str = "ratio"
    least_gain: float = 0.02
    norm: Norm = best_of_cohort

    def __post_init__(self) -> None:
        check_fields(self)

    def __call__(self, matrix: ScoreMatrix) -> np.ndarray:
        return matrix.apply_rule(self.norm, self.members_of(matrix))

    @property
    def is_standard(self) -> bool:
        """Whether this is the paper's rule, with no subclass and no other `norm`."""
        return type(self) is Cohort and self.norm is best_of_cohort

    @property
    def has_radius(self) -> bool:
        """Whether the size follows from a radius, and not from `cohort_size` or `least_gain`."""
        return not self.cohort_size and (self.selection, self.distance) != ("covering", "auto")

    def radius(self, distances: np.ndarray, background: int = 0) -> float:
        """Return `distance` as a number, for (speakers, speakers) distances that start with `background` speakers."""
        return advised_distance(distances, background) if isinstance(self.distance, str) else self.distance

    def members(self, distances: np.ndarray, background: int = 0) -> np.ndarray:
        """Apply equation 4 to (speakers, speakers) `distances`: `members[i, j]` is True if j is in i's cohort.

        If the first `background` speakers are a background set, only they can be members.
        """
        if self.selection != "nearest":
            raise SpeakerlabError("distances are not enough to choose a covering cohort; call members_of(matrix)")
        return _build_member_mask(sort_neighbours(distances, background)[0], self._compute_sizes(distances, background))

    def members_of(self, matrix: ScoreMatrix) -> np.ndarray:
        """Return the (models, models) member mask under either selection. The members' order is cached in `matrix`."""
        distances = matrix.distances(self.measure)
        if self.selection == "nearest":
            cache_key = "nearest", self.measure
            order = matrix.get_cached(cache_key, lambda: sort_neighbours(distances, matrix.background)[0])
            return _build_member_mask(order, self._compute_sizes(distances, matrix.background))
        is_automatic = not self.cohort_size and not self.has_radius
        sizes = np.array(self.lower_limit) if is_automatic else self._compute_sizes(distances, matrix.background)
        if sizes.min() >= min(matrix.pool, len(distances) - 1):
            return matrix.others
        depth = min(math.ceil(sizes.max() / _COVERING_DEPTH) * _COVERING_DEPTH, matrix.pool)
        order, gains = matrix.get_cached(("covering", depth), lambda: np.array(compute_covering_order(matrix, depth)))
        if is_automatic:
            sizes = np.maximum(np.cumprod(gains[:, :_COVERING_DEPTH] >= self.least_gain, axis=1).sum(axis=1), sizes)
        return _build_member_mask(order.astype(int), sizes)

    def _compute_sizes(self, distances: np.ndarray, background: int) -> np.ndarray:
        if self.cohort_size:
            return np.array(self.cohort_size)
        is_within = _get_candidate_distances(distances, background) <= self.radius(distances, background)
        return np.maximum(is_within.sum(axis=1), self.lower_limit)


def sort_neighbours(distances: np.ndarray, background: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return each speaker's candidates, nearest first, and their distances: two (speakers, candidates) arrays.

    The candidates are the other speakers, or the first `background`. A background speaker is last in their own row.
    """
    candidate_distances = _get_candidate_distances(distances, background)
    nearest = np.argsort(candidate_distances, axis=1, kind="stable")[:, : background or len(distances) - 1]
    return nearest, np.take_along_axis(candidate_distances, nearest, axis=1)


def advised_distance(distances: np.ndarray, background: int = 0) -> float:
    """Return the paper's advice for D: the mean distance to the nearest neighbour, within any `background`."""
    return float(_get_candidate_distances(distances, background)[: background or None].min(axis=1).mean())


def _get_candidate_distances(distances: np.ndarray, background: int) -> np.ndarray:
    return np.where(np.eye(len(distances), dtype=bool), np.inf, distances)[:, : background or None]


def _build_member_mask(order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    members = np.zeros((len(order), len(order)), bool)
    np.put_along_axis(members, order, np.arange(order.shape[1]) < sizes.reshape(-1, 1), axis=1)
    np.fill_diagonal(members, False)
    return members
