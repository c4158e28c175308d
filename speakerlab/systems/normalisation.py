"""Score normalisation: rules from a `ScoreMatrix` to (models, tests) scores. Minus infinity is preserved."""

from collections.abc import Callable

import numpy as np

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.jit import kernel
from speakerlab.systems.matrix import ScoreMatrix, floored

_PRIOR_MEMBERS = 2  # a cohort's variance is shrunk towards the overall variance by this many pseudo-members


def best_of_cohort(matrix: ScoreMatrix, members: np.ndarray | None = None) -> np.ndarray:
    """Return the claimed model's score minus the highest in its cohort: paper A's equation 3.

    Row i of the (models, models) mask `members` marks the cohort of model i. The default is `matrix.others`.
    """
    scores = np.array(floored(matrix.tests, matrix.pool), order="C")
    return matrix.tests - _compute_cohort_maxima(scores, _validate_members(matrix, members))


def t_norm(matrix: ScoreMatrix, members: np.ndarray | None = None) -> np.ndarray:
    """Return T-norm scores: standardised by the cohort models' scores for the same test.

    Row i of the (models, models) mask `members` marks the cohort of model i. The default is `matrix.others`.
    """
    scores = floored(matrix.tests[: matrix.pool]).astype(float)
    scores, centre = scores - scores.mean(axis=0), scores.mean(axis=0)

    def compute_moments(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mask, size = mask[:, : matrix.pool], mask.sum(axis=1, keepdims=True)
        mean = mask @ scores / size
        return mean + centre, mask @ scores**2 / size - mean**2, size

    return _standardise_scores(matrix, members, compute_moments)


def z_norm(matrix: ScoreMatrix, members: np.ndarray | None = None) -> np.ndarray:
    """Return Z-norm scores: standardised by the claimed model's scores for the cohort speakers' enrolment takes.

    Row i of the (models, models) mask `members` marks the cohort of model i. The default is `matrix.others`.
    """
    scores = floored(matrix.enrolment, matrix.pool).astype(float)

    def compute_moments(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        take_mask = mask[:, matrix.owner]
        mean, variance = scores.mean(1, where=take_mask, keepdims=True), scores.var(1, where=take_mask, keepdims=True)
        return mean, variance, mask.sum(axis=1, keepdims=True)

    return _standardise_scores(matrix, members, compute_moments)


def s_norm(matrix: ScoreMatrix, members: np.ndarray | None = None) -> np.ndarray:
    """Return S-norm scores: the mean of Z-norm and T-norm.

    Row i of the (models, models) mask `members` marks the cohort of model i. The default is `matrix.others`.
    """
    return (z_norm(matrix, members) + t_norm(matrix, members)) / 2


def adaptive_s_norm(matrix: ScoreMatrix, top: int = 10) -> np.ndarray:
    """Return S-norm scores over the `top` other models that score each test highest, and that fraction of the takes."""
    others = _validate_members(matrix, None)
    if top < 2:
        raise SpeakerlabError(f"top must be at least 2, not {top}")
    top = min(top, matrix.pool - 1)
    impostor_scores = np.where(others[:, matrix.owner], floored(matrix.enrolment, matrix.pool), -np.inf).astype(float)
    take_count = top * np.count_nonzero(matrix.owner < matrix.pool) // matrix.pool
    highest = (-np.sort(-impostor_scores, axis=1))[:, :take_count]
    z_moments = [moment(highest, axis=1, where=np.isfinite(highest), keepdims=True) for moment in (np.mean, np.var)]
    moments = z_moments, _compute_top_moments(matrix.tests, top, matrix.pool)
    z_scores, t_scores = ((matrix.tests - mean) / _compute_deviation(variance) for mean, variance in moments)
    return (z_scores + t_scores) / 2


def subtract_adaptive_cohort(scores: np.ndarray, size: int, pool: int) -> np.ndarray:
    """Subtract from (models, tests) `scores` the mean of the `size` highest other scores in the first `pool` rows."""
    top = min(size, pool - 1)
    return scores - _compute_top_moments(scores, top, pool)[0] if top else scores


def _compute_top_moments(scores: np.ndarray, top_count: int, pool: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each model and test, the mean and variance of the `top_count` highest other scores in `pool` rows."""
    scores = floored(scores, pool).astype(float)
    highest = -np.partition(-scores[:pool], top_count, axis=0)[: top_count + 1]
    centre = highest[top_count]
    highest, excluded = highest - centre, np.maximum(scores - centre, 0)  # the model's own score, or 0
    excluded[pool:] = 0
    mean = (highest.sum(axis=0) - excluded) / top_count
    return mean + centre, ((highest**2).sum(axis=0) - excluded**2) / top_count - mean**2


def _validate_members(matrix: ScoreMatrix, members: np.ndarray | None) -> np.ndarray:
    if matrix.pool < 2:
        raise SpeakerlabError("a cohort needs at least 2 enrolled or background speakers of the phrase")
    others = matrix.others
    if members is None:
        return others
    if np.shape(members) != others.shape:
        raise SpeakerlabError(f"members must be a {others.shape} array of True and False, not {np.shape(members)}")
    members = np.asarray(members, bool) & others
    if not members.any(axis=1).all():
        raise SpeakerlabError("a cohort is empty; give every speaker at least one other member, as a lower limit does")
    return members


def _standardise_scores(matrix: ScoreMatrix, members: np.ndarray | None, compute_moments: Callable) -> np.ndarray:
    """Standardise `matrix.tests`. `compute_moments(mask)` returns each cohort's mean, variance and size."""
    mean, variance, size = compute_moments(_validate_members(matrix, members))
    variance = (size * variance + _PRIOR_MEMBERS * compute_moments(matrix.others)[1]) / (size + _PRIOR_MEMBERS)
    return (matrix.tests - mean) / _compute_deviation(variance)


def _compute_deviation(variance: np.ndarray) -> np.ndarray:
    """Return the standard deviation, or 1 where `variance` is zero, as for a single score."""
    return np.sqrt(np.where(variance > 1e-10, variance, 1))


@kernel
def _compute_cohort_maxima(scores: np.ndarray, members: np.ndarray) -> np.ndarray:
    maxima = np.empty_like(scores)
    for start in range(0, scores.shape[1], 2048):
        for i in range(len(scores)):
            row = maxima[i, start : start + 2048]
            row.fill(-np.inf)
            for j in range(len(scores)):
                if members[i, j]:
                    member_scores = scores[j, start : start + 2048]
                    for t in range(len(row)):
                        row[t] = member_scores[t] if member_scores[t] > row[t] else row[t]
    return maxima
