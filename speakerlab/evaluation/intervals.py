"""95% confidence intervals from a bootstrap over speakers.

Trials that share a speaker are not independent, so a resample draws speakers, with replacement. A trial's weight is
the number of draws of its speaker if claim and speaker are equal, and otherwise the product of the two numbers. The
draws depend only on the number of speakers, in name order, so tables with the same speakers share them.

A resample that lacks targets or impostors gives NaN and is excluded. Under `MIN_SPEAKERS`, both bounds are NaN.
"""

from collections.abc import Iterator
from copy import copy
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from speakerlab.evaluation.metrics import Costs, compute_hull_metrics, compute_log_loss, eer, find_roc_segments
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.jit import kernel
from speakerlab.trials.table import align_trials, encode_speakers, get_mask, split_scores

RESAMPLES = 1000
MIN_SPEAKERS = 3
_MAX_SEGMENTS = 16_384


class Difference(NamedTuple):
    """One EER minus another, with the bounds of its 95% interval, as fractions."""

    estimate: float
    low: float
    high: float


def eer_interval(trials: pd.DataFrame, *, resamples: int = RESAMPLES) -> tuple[float, float]:
    """Return the lower and upper bound of the EER's 95% interval, from a bootstrap over speakers.

    `trials` needs `claim`, `speaker`, `score` and `target`.
    """
    return compute_interval(Bootstrap(trials, resamples).resample_eers())


def eer_difference(trials_a: pd.DataFrame, trials_b: pd.DataFrame, *, resamples: int = RESAMPLES) -> Difference:
    """Return the EER of `trials_a` minus that of `trials_b`, with its paired interval. Negative favours `trials_a`.

    Both need `claim`, `speaker`, `score` and `target`, and the same trials in any order. See `keep_common_trials`.
    """
    align_trials(trials_a, trials_b)
    a, b = Bootstrap(trials_a, resamples), Bootstrap(trials_b, resamples)
    return Difference(a.eer - b.eer, *compute_interval(a.resample_eers() - b.resample_eers()))


def compute_interval(values: np.ndarray) -> tuple[float, float]:
    """Return the 2.5% and 97.5% quantiles of the finite `values`."""
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.025, 0.975]) if len(values) else (np.nan, np.nan)
    return round(float(low), 12) + 0.0, round(float(high), 12) + 0.0  # rounding errors would show as -0.00%


def with_ends(rate: float, low: float, high: float, *, sign: str = "") -> str:
    """Format `rate` and its interval in per cent, omitting NaN. `sign="+"` suits a difference.

    >>> with_ends(0.0034, -0.0014, 0.0085, sign="+")
    '+0.34 (-0.14 to +0.85)'
    """
    value, start, end = (f"{100 * number:{sign}z.2f}" for number in (rate, low, high))
    return "" if np.isnan(rate) else value if np.isnan(low) else f"{value} ({start} to {end})"


@lru_cache(maxsize=2)
def draw_speakers(speaker_count: int, resamples: int = RESAMPLES) -> np.ndarray:
    """Return how often each speaker is drawn, shape (speaker_count, resamples)."""
    counts = np.random.default_rng(0).multinomial(speaker_count, np.full(speaker_count, 1 / speaker_count), resamples)
    return counts.T.astype(float, order="C")


class Bootstrap:
    """The resamples of a table of trials. Each method returns one value per resample, along the last axis."""

    def __init__(self, trials: pd.DataFrame, resamples: int = RESAMPLES) -> None:
        if resamples < 1:
            raise SpeakerlabError(f"resamples must be 1 or more, not {resamples}")
        self._class_scores = split_scores(trials)
        self._scores, self._target = trials["score"].to_numpy(float, copy=True), get_mask(trials, "target")
        names, self._claims, self._speakers = encode_speakers(trials)
        # Trial i has the weight draws[claims[i]] * draws[speakers[i]]. The last row, all ones, serves where they agree.
        self._speakers[self._speakers == self._claims] = len(names)
        self._draws = np.vstack(
            [draw_speakers(len(names), resamples) * (len(names) >= MIN_SPEAKERS), np.ones(resamples)]
        )

    def replace_scores(self, scores: np.ndarray) -> Self:
        """Return the bootstrap of the same trials with other `scores`, without encoding their speakers again."""
        other = copy(self)
        other._scores, other._class_scores = scores.astype(float), (scores[self._target], scores[~self._target])
        return other

    @property
    def eer(self) -> float:
        """The EER without resampling."""
        return eer(*self._class_scores)

    def resample_eers(self) -> np.ndarray:
        """Return the EER of each resample, or NaN if it lacks targets or impostors."""
        scores, target = self._scores, self._target
        centre = np.sort(self._class_scores[0])[int(self.eer * (len(self._class_scores[0]) - 1))]
        totals = np.hstack(list(self._sum_bins(2 * ~target + (scores >= centre), 4)))
        # A resample's crossing is near the whole table's, so only a window of scores around that is sorted and
        # searched. The few resamples whose crossing lies outside are repeated with a wider window.
        eers = np.full(totals.shape[1], np.nan)
        pending = np.flatnonzero((totals[0] + totals[1] > 0) & (totals[2] + totals[3] > 0))
        grid = np.concatenate([[-np.inf], np.sort(scores[:: len(scores) // 4096 + 1]), [np.inf]])
        middle, radius = int(np.searchsorted(grid, centre)), 256
        while len(pending):
            low, high = grid[max(middle - radius, 0)], grid[min(middle + radius, len(grid) - 1)]
            rows = np.flatnonzero((scores >= low) & (scores <= high))
            rows = rows[np.argsort(scores[rows])]
            window = scores[rows], target[rows], self._claims[rows], self._speakers[rows]
            start = int(np.searchsorted(window[0], centre))
            eers[pending] = _search_crossings(*window, start, self._draws.T[pending], totals.T[pending])
            pending, radius = pending[np.isnan(eers[pending])], radius * 4
        return eers

    def resample_error_rates(self, accepted: np.ndarray) -> np.ndarray:
        """Return the false accept rate and the false reject rate of the decisions `accepted`."""
        sums = np.hstack(list(self._sum_bins(2 * self._target + (accepted != self._target), 4)))
        correct, errors = sums[::2], sums[1::2]
        return errors / np.where((correct + errors).all(axis=0), correct + errors, np.nan)

    def resample_metrics(self, costs: Costs) -> dict[str, np.ndarray]:
        """Return every metric, by name."""
        scores, impostor = self._scores, ~self._target
        starts, counts = find_roc_segments(*self._class_scores)
        starts = np.append(starts[0], starts[counts[0] > 0])  # no hull vertex is at the start of a run of impostors
        if len(starts) > _MAX_SEGMENTS:
            # Merging segments bounds the work per resample. Cosine spacing keeps the tails, where minDCF is decided.
            starts = starts[((len(starts) - 1) * np.sin(np.linspace(0, np.pi / 2, _MAX_SEGMENTS)) ** 2).astype(int)]
        starts = np.union1d(starts.astype(float), [costs.threshold])
        bins = np.searchsorted(starts, scores, "right") - 1 + len(starts) * impostor
        below_count = np.searchsorted(starts, costs.threshold)
        rows, sizes = [], []
        for block in self._sum_bins(bins, 2 * len(starts)):
            for counts in block.T.copy().reshape(-1, 2, len(starts)):
                size, row = counts.sum(axis=1), {}
                if size.all():
                    miss_rate, rejected_rate = counts[:, :below_count].sum(axis=1) / size
                    row = compute_hull_metrics(counts, costs)
                    row["actual_dcf"] = float(costs.compute_dcf(1 - rejected_rate, miss_rate))
                rows.append(row)
                sizes.append(size if row else size * np.nan)
        losses = np.hstack(list(self._sum_bins(impostor, 2, compute_log_loss(np.where(impostor, -scores, scores)))))
        values = {name: np.array([row.get(name, np.nan) for row in rows]) for name in max(rows, key=len)}
        return {"eer": self.resample_eers(), **values, "cllr": (losses / np.transpose(sizes)).mean(axis=0)}

    def _sum_bins(self, bins: np.ndarray, bin_count: int, values: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield the weighted sums of `values` (by default 1) in blocks of shape (bin_count, some resamples)."""
        size = len(self._draws)
        keys = (bins.astype(np.int64) * size + self._claims) * size + self._speakers
        # Trials with the same bin and speakers have the same weight, so they are summed first.
        if bin_count * size**2 <= 4 * len(keys):
            amounts = np.bincount(keys, values)
            keys = np.flatnonzero(amounts)
            amounts = amounts[keys]
        elif values is None:
            keys, amounts = np.unique(keys, return_counts=True)
        else:
            amounts = values
        indices = np.array(np.unravel_index(keys, (bin_count, size, size)), np.int32, order="C")
        amounts = amounts.astype(float)
        width = max(32, 2**17 // max(bin_count, size))  # keeps the draws and the sums in the CPU cache
        for first in range(0, self._draws.shape[1], width):
            yield _accumulate_weights(indices, amounts, self._draws[:, first : first + width].copy(), bin_count)


@kernel
def _accumulate_weights(indices: np.ndarray, amounts: np.ndarray, draws: np.ndarray, bin_count: int) -> np.ndarray:
    sums = np.zeros((bin_count, draws.shape[1]))
    for cell in range(len(amounts)):
        row, amount = sums[indices[0, cell]], amounts[cell]
        claim, speaker = draws[indices[1, cell]], draws[indices[2, cell]]
        for resample in range(draws.shape[1]):
            row[resample] += amount * claim[resample] * speaker[resample]
    return sums


@kernel
def _search_crossings(
    scores: np.ndarray,
    target: np.ndarray,
    claims: np.ndarray,
    speakers: np.ndarray,
    start: int,
    draws: np.ndarray,
    totals: np.ndarray,
) -> np.ndarray:
    """Return each resample's EER by moving its threshold from index `start`, or NaN if that leaves `scores`.

    `totals` holds the weights of the targets below and from `start`, then those of the impostors.
    """
    eers = np.full(len(draws), np.nan)
    for resample in range(len(draws)):
        counts, missed, accepted = draws[resample], totals[resample, 0], totals[resample, 3]
        targets, impostors = missed + totals[resample, 1], accepted + totals[resample, 2]
        gap = missed * impostors - accepted * targets
        step = 1 if gap <= 0 else -1
        index, last_missed, last_gap = (start if step > 0 else start - 1), missed, gap
        while 0 <= index < len(scores):
            weight = step * counts[claims[index]] * counts[speakers[index]]
            missed += weight * target[index]
            accepted -= weight * (not target[index])
            index += step
            if 0 <= index < len(scores) and scores[index] == scores[index - step]:
                continue
            gap = missed * impostors - accepted * targets
            if gap * step > 0:
                eers[resample] = (last_missed * gap - missed * last_gap) / (gap - last_gap) / targets
                break
            last_missed, last_gap = missed, gap
    return eers
