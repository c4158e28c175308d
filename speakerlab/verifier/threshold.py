"""Estimate the threshold for a false accept rate, from impostor trials of held-out speakers.

One method serves every system, group size and background. `benchmarks/thresholds.py` fits `PRIOR` and measures it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from speakerlab.systems.backend import SpeakerModels, TrainedBackend
from speakerlab.systems.base import Takes
from speakerlab.verifier.impostor_trials import ClientStatistics, ImpostorTrials, compute_median, measure_clients

MIN_SPEAKERS, MIN_TAKES = 3, 2
_TAIL_EXPONENT = 0.8  # of n scores, the highest n ** 0.8 are fitted
_GROUP_ODDS = 0.05  # of a mismatch within one group, relative to the fit's, in which half of the backgrounds differ
_MIN_TAKE_RATIO = 0.5  # a threshold is lowered no further for a client who has fewer takes than the background


class Prior(NamedTuple):
    """The fitted constants. Their units are the impostor deviation and `ImpostorTrials.separation`.

    Attributes
    ----------
    deviation : of impostor scores about their median, in separations; a compromise between the built-in systems
    fold_bias : impostors score this many deviations lower against a whole background than against a fold of it
    take_gain : the deviations that an impostor gains for each unit of the logarithm of a client's number of takes
    warp_weight, spectrum_weight, mismatch_bias : of a logistic model of the probability that a client's conditions
        differ from the background's, from the excess warp score and the logarithm of the spectrum distance
    warp_gain : under such a mismatch, the rise of the threshold for each unit of the excess warp score
    phrase_mean, phrase_deviation : of impostors who say a phrase that the backend lacks, against a model of one take,
        as fractions of `score_range`
    phrase_take_gain : `take_gain` for such a phrase, where no cohort is subtracted
    trial_weight : the weight of the trials against that prior; a background's few phrases say little about a new one
    sampling_variance, model_variance : the squared relative error is the first / the sample size, plus the second
    """

    deviation: float = 0.18
    fold_bias: float = 0.28
    take_gain: float = 0.74
    warp_weight: float = 11
    spectrum_weight: float = 6.6
    mismatch_bias: float = 3.6
    warp_gain: float = 1
    phrase_mean: float = 0.2
    phrase_deviation: float = 0.099
    phrase_take_gain: float = 1.2
    trial_weight: float = 0.033
    sampling_variance: float = 0.29
    model_variance: float = 0.012


PRIOR = Prior()


@dataclass(frozen=True)
class Threshold:
    """A normal model, with `mean` and `deviation`, of the upper tail of the impostor scores.

    The fields after `take_gain` describe the background's speakers, with whom `compute_offsets` compares a client.
    `warp_scale` converts the warp scores, which may be those of a reference system, to this system's scale.
    """

    mean: float
    deviation: float
    relative_error: float
    take_gain: float
    take_count: float
    warp_level: float
    separation: float
    warp_scale: float

    def get_value(self, false_accept_rate: float) -> float:
        """Return the lowest score that is accepted at `false_accept_rate`."""
        value = np.float32(self.mean - NormalDist().inv_cdf(false_accept_rate) * self.deviation)
        return float(np.nextafter(value, np.float32(np.inf)))

    def get_rate_interval(self, false_accept_rate: float) -> tuple[float, float]:
        """Return the 95% interval of this group's own rate, whose mean over groups is `false_accept_rate`."""
        quantile = NormalDist().inv_cdf(false_accept_rate)
        error = self.relative_error * math.sqrt(1 + quantile**2 / 2)
        centre = quantile * math.hypot(1, error)
        return NormalDist().cdf(centre - 1.96 * error), NormalDist().cdf(centre + 1.96 * error)

    def compute_offsets(
        self, clients: ClientStatistics, prior: Prior = PRIOR, is_mismatched: Sequence[bool] | bool = False
    ) -> np.ndarray:
        """Return the (clients,) offsets for the number of takes, and for conditions that the background lacks.

        The second is weighted by the probability of a mismatch, which is 1 for a client who `is_mismatched`.
        """
        mismatch = np.where(is_mismatched, 1, self.estimate_mismatch(clients, prior))
        excess = prior.warp_gain * self.warp_scale * np.fmax(self._compute_warp_excess(clients), 0)
        return self._compute_take_offsets(clients) + mismatch * excess

    def estimate_mismatch(self, clients: ClientStatistics, prior: Prior = PRIOR) -> np.ndarray:
        """Return the (clients,) probabilities that the recording conditions differ from the background's."""
        logits = prior.warp_weight * self._compute_warp_excess(clients) / self.separation - prior.mismatch_bias
        return (1 + np.tanh((logits + prior.spectrum_weight * np.log(clients.spectrum_distances + 1e-6)) / 2)) / 2

    def _compute_take_offsets(self, clients: ClientStatistics) -> np.ndarray:
        take_ratios = np.fmax(clients.take_counts / self.take_count, _MIN_TAKE_RATIO)
        return self.take_gain * self.deviation * np.log(take_ratios)

    def _compute_warp_excess(self, clients: ClientStatistics) -> np.ndarray:
        expected = self.warp_level + self._compute_take_offsets(clients) / (self.warp_scale or math.inf)
        return np.fmax(clients.warp_scores - expected, -self.separation)


def describe_missing_trials(take_counts: Sequence[int], false_accept_rate: float, has_background: bool) -> str:
    """Return why speakers with `take_counts` cannot support a threshold, and what would; empty if they can."""

    def count_trials(counts: Sequence[int]) -> int:
        return sum(counts) * (len(counts) - 1) if len(counts) >= MIN_SPEAKERS else 0

    required, trial_count = math.ceil(1 / false_accept_rate), count_trials(take_counts)
    min_takes = 1 if has_background else MIN_TAKES
    has_enough_takes = max(take_counts, default=0) >= min_takes
    if trial_count >= required and has_enough_takes:
        return ""
    take_count = max(min_takes, round(float(np.median(take_counts or [0]))))
    speaker_count = next(n for n in count(len(take_counts)) if count_trials([take_count] * n) >= required)
    remedies = [f"{speaker_count} speakers with {take_count} takes each"]
    if trial_count and speaker_count > len(take_counts):
        required_takes = math.ceil(required / count_trials([1] * len(take_counts)))
        remedies.append(f"{max(take_count, required_takes)} takes from each of these")
    if trial_count and has_enough_takes:
        remedies.append(f"a false_accept_rate of {math.ceil(1000 / trial_count) / 1000:g}")
    return (
        f"too few speakers or takes ({len(take_counts)} with {sum(take_counts)} in all) to set a threshold for a "
        f"false_accept_rate of {false_accept_rate:g}; it needs {', or '.join(remedies)}"
    )


def estimate_threshold(trials: ImpostorTrials, prior: Prior = PRIOR) -> Threshold:
    """Fit the upper tail of `trials.scores`, and shrink the fit towards `prior`."""
    scores = trials.scores[~np.isnan(trials.scores)]
    mean, deviation = fit_tail(scores)
    sample_size = len(trials.scores) / (1 + trials.has_background)  # a background's folds hold half as many pairs
    weight = 1 / (1 + (MIN_SPEAKERS / sample_size) ** 2)  # the number of pairs grows with the square
    mean = weight * mean + (1 - weight) * compute_median(scores)
    deviation = weight * deviation + (1 - weight) * prior.deviation * max(trials.separation, 0)
    bias = trials.has_background * prior.fold_bias * deviation
    error = math.sqrt(prior.sampling_variance / sample_size + prior.model_variance)
    mean, warp_score = mean - bias, trials.warp_score - bias
    take_fields = prior.take_gain, trials.take_count
    if trials.score_range:
        (low, high), weight = trials.score_range, min(prior.trial_weight, 1)
        mean = warp_score = weight * mean + (1 - weight) * (low + prior.phrase_mean * (high - low))
        deviation = weight * deviation + (1 - weight) * prior.phrase_deviation * (high - low)
        take_fields = prior.phrase_take_gain, trials.take_count**weight
    warp_fields = warp_score, max(trials.separation, 1e-6), 1.0
    if trials.reference:
        reference = estimate_threshold(trials.reference, prior)
        warp_fields = reference.warp_level, reference.separation, deviation / (reference.deviation or math.inf)
    return Threshold(mean, deviation, error, *take_fields, *warp_fields)


def estimate_client_offsets(
    threshold: Threshold,
    backend: TrainedBackend,
    background_spectrograms: Takes,
    models: SpeakerModels,
    client_spectrograms: Takes,
) -> np.ndarray:
    """Return what is added to `threshold` for each client of a background. They are the last speakers of `models`."""
    return threshold.compute_offsets(measure_clients(backend, background_spectrograms, models, client_spectrograms))


def estimate_group_offsets(
    threshold: Threshold, backend: TrainedBackend, spectrograms: Takes, is_mismatched: Sequence[bool]
) -> np.ndarray:
    """Return what is added to `threshold` for each speaker of `backend`, compared with the median speaker."""
    clients = measure_clients(backend, spectrograms, backend.get_training_models(), spectrograms)
    take_count, warp_level = (float(np.median(values)) for values in (clients.take_counts, clients.warp_scores))
    typical = replace(threshold, take_count=take_count, warp_level=warp_level)
    prior = PRIOR._replace(mismatch_bias=PRIOR.mismatch_bias - math.log(_GROUP_ODDS))
    return typical.compute_offsets(clients, prior, is_mismatched)


def fit_tail(scores: np.ndarray) -> tuple[float, float]:
    """Return the mean and deviation of the normal distribution whose quantiles fit the highest (trials,) `scores`.

    Without two finite scores the mean is infinite, so that nothing is accepted.
    """
    tail = np.sort(scores[np.isfinite(scores)])[::-1][: math.ceil(len(scores) ** _TAIL_EXPONENT)].astype(float)
    if len(tail) < 2:
        return math.inf, 0.0
    positions = (np.arange(len(tail)) + 0.625) / (len(scores) + 0.25)  # Blom's plotting positions
    quantiles = -np.array(list(map(NormalDist().inv_cdf, positions.tolist())))
    deviation = max((tail - tail.mean()) @ quantiles / (len(tail) * quantiles.var()), 0)
    return float(tail.mean() - deviation * quantiles.mean()), float(deviation)
