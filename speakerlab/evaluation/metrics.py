"""Detection metrics of two arrays: the scores of the target trials and the scores of the impostor trials.

A trial is accepted when its score is at or above the threshold. Infinite scores count like any other; NaN and an
empty class are errors. Rates are fractions. `actual_dcf` and `cllr` read scores as natural-log likelihood ratios;
every other metric depends only on the order of the scores. `costs` defaults to a prior of 0.01 and unit costs.
"""

import bisect
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from speakerlab.support.errors import SpeakerlabError
from speakerlab.trials.scores import check_scores


@dataclass(frozen=True)
class Costs:
    """The parameters of the detection cost function: the target prior and the cost of each kind of error."""

    prior: float = 0.01
    miss_cost: float = 1
    false_accept_cost: float = 1

    def __post_init__(self) -> None:
        if not 0 < self.prior < 1:
            raise SpeakerlabError(f"prior must be a fraction between 0 and 1, such as 0.01, not {self.prior}")
        for name in ("miss_cost", "false_accept_cost"):
            if not 0 < getattr(self, name) < math.inf:
                raise SpeakerlabError(f"{name} must be a number above 0, not {getattr(self, name)}")

    @property
    def threshold(self) -> float:
        """The Bayes threshold for log-likelihood ratios."""
        return math.log((1 - self.prior) * self.false_accept_cost / (self.prior * self.miss_cost))

    def compute_dcf(self, false_accept_rates: ArrayLike, miss_rates: ArrayLike) -> np.ndarray:
        """Return the expected cost, divided by the cost of the best decision that ignores the score."""
        weights = (1 - self.prior) * self.false_accept_cost, self.prior * self.miss_cost
        return (np.multiply(weights[0], false_accept_rates) + np.multiply(weights[1], miss_rates)) / min(weights)


def eer(targets: ArrayLike, impostors: ArrayLike) -> float:
    """Return the equal error rate: where the two error rates cross, interpolated linearly between distinct scores.

    Examples
    --------
    >>> eer([1, 3, 4, 5], [-1, 0, 0.5, 2])
    0.25
    """
    _, miss_rates, gaps = _find_crossing(*check_scores(targets, impostors))
    return float(np.interp(0, gaps, miss_rates))


def find_eer_threshold(targets: ArrayLike, impostors: ArrayLike) -> float:
    """Return a threshold next to the point where the two error rates cross. It never accepts minus infinity."""
    targets, impostors = check_scores(targets, impostors)
    score, miss_rates, gaps = _find_crossing(targets, impostors)
    if gaps[0] > 0:  # the crossing lies between this target score and the previous one
        rank = len(impostors) - max(1, round(miss_rates[0] * len(impostors)))
        return float(max(np.partition(impostors, rank)[rank], np.nextafter(targets[targets < score].max(), np.inf)))
    return float(score if -gaps[0] <= gaps[1] and score > -np.inf else np.nextafter(score, np.inf))


def det_points(targets: ArrayLike, impostors: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the false accept rates and the miss rates at the DET curve's vertices, by rising threshold."""
    return _compute_rates(find_roc_segments(targets, impostors)[1])


def hull_eer(targets: ArrayLike, impostors: ArrayLike) -> float:
    """Return the equal error rate of the ROC convex hull. It is never above `eer`, nor above 0.5."""
    return compute_hull_metrics(find_roc_segments(targets, impostors)[1], Costs())["hull_eer"]


def min_dcf(targets: ArrayLike, impostors: ArrayLike, *, costs: Costs | None = None) -> float:
    """Return the normalised detection cost at the best threshold."""
    return compute_hull_metrics(find_roc_segments(targets, impostors)[1], costs or Costs())["min_dcf"]


def min_cllr(targets: ArrayLike, impostors: ArrayLike) -> float:
    """Return the Cllr of the best monotonic calibration of these trials."""
    return compute_hull_metrics(find_roc_segments(targets, impostors)[1], Costs())["min_cllr"]


def actual_dcf(targets: ArrayLike, impostors: ArrayLike, *, costs: Costs | None = None) -> float:
    """Return the normalised detection cost at `costs.threshold`."""
    targets, impostors = check_scores(targets, impostors)
    costs = costs or Costs()
    threshold = np.float64(costs.threshold)
    return float(costs.compute_dcf(np.mean(impostors >= threshold), np.mean(targets < threshold)))


def cllr(targets: ArrayLike, impostors: ArrayLike) -> float:
    """Return the log-likelihood-ratio cost in bits: 0 is perfect, and 1 is the cost of a constant score of 0."""
    targets, impostors = check_scores(targets, impostors)
    return float(compute_log_loss(targets).mean() + compute_log_loss(-impostors).mean()) / 2


def compute_log_loss(log_odds: np.ndarray) -> np.ndarray:
    """Return the logistic loss in bits, given the `log_odds` of the true class."""
    return np.logaddexp(0, -log_odds, dtype=float) / math.log(2)


def compute_hull_metrics(counts: np.ndarray, costs: Costs) -> dict[str, float]:
    """Return `hull_eer`, `min_dcf` and `min_cllr` from the `counts` of `find_roc_segments`."""
    from scipy.optimize import isotonic_regression

    sizes = counts[0] + counts[1]
    non_empty = np.flatnonzero(sizes)
    blocks = isotonic_regression(counts[0][non_empty] / sizes[non_empty], weights=sizes[non_empty]).blocks
    pooled = np.add.reduceat(counts, non_empty[blocks[:-1]], axis=1)
    false_accept_rates, miss_rates = _compute_rates(pooled)
    masses = pooled / pooled.sum(axis=1, keepdims=True)
    totals = masses.sum(axis=0)
    return {
        "hull_eer": float(np.interp(0, miss_rates - false_accept_rates, miss_rates)),
        "min_dcf": float(costs.compute_dcf(false_accept_rates, miss_rates).min()),
        "min_cllr": float(np.sum(masses * np.log2(totals / np.where(masses > 0, masses, totals))) / 2),
    }


def find_roc_segments(targets: ArrayLike, impostors: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the ROC curve's straight segments, by rising score: runs of one class, and scores that both classes have.

    The first array holds each segment's lowest score. The second, of shape (2, segments), counts its targets and
    impostors.
    """
    targets, impostors = map(np.sort, check_scores(targets, impostors))
    levels = np.unique(targets)
    above = np.searchsorted(impostors, levels, "right")
    starts = np.union1d(levels, np.append(impostors[above[above < len(impostors)]], impostors[0]))
    counts = np.array([np.diff(np.searchsorted(scores, starts), append=len(scores)) for scores in (targets, impostors)])
    targets_only = counts[1] == 0
    first = np.flatnonzero(np.append(True, ~(targets_only[1:] & targets_only[:-1])))
    return starts[first], np.add.reduceat(counts, first, axis=1)


def _find_crossing(targets: np.ndarray, impostors: np.ndarray) -> tuple[np.floating, list[float], list[float]]:
    """Return the lowest target score above which the gap (miss rate minus false accept rate) is not negative.

    The two lists hold the miss rate and the gap, for thresholds at that score and just above it.
    """
    targets = np.sort(targets)

    def compute_gap(score: np.floating, *, above: bool = True) -> tuple[float, float]:
        miss_rate = int(targets.searchsorted(score, "right" if above else "left")) / len(targets)
        accepted = int(np.count_nonzero(impostors > score if above else impostors >= score))
        return miss_rate - accepted / len(impostors), miss_rate

    # The miss rate rises only at target scores, so bisecting those finds the crossing without sorting the impostors.
    score = targets[bisect.bisect_left(targets, 0.0, key=lambda score: compute_gap(score)[0])]
    (gap, miss_rate), (gap_above, miss_rate_above) = compute_gap(score, above=False), compute_gap(score)
    return score, [miss_rate, miss_rate_above], [gap, gap_above]


def _compute_rates(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    below = np.zeros((2, counts.shape[1] + 1))
    np.cumsum(counts, axis=1, out=below[:, 1:])
    return 1 - below[1] / below[1, -1], below[0] / below[0, -1]
