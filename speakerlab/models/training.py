"""Baum-Welch training that stays stable with very few takes. Notebook 2 has one step in plain NumPy.

A model starts as one Gaussian per state from equal time segments, and grows by splitting its largest components.
Variances and weights are floored at every step, and a component with no frames keeps its previous parameters.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from speakerlab.models.alignment import Aligner
from speakerlab.models.batches import stack_recordings
from speakerlab.models.hmm import GmmHmm
from speakerlab.support.errors import SpeakerlabError

VARIANCE_FLOOR = 0.5
"""No variance falls below this fraction of the takes' overall variance. Four takes are too few for a low floor."""

_MIN_COUNT = 1e-3
_MIN_STAY = 0.01


def train_hmm(
    takes: Sequence[np.ndarray], *, states: int, mixtures: int, iterations: int = 4, floor: float = VARIANCE_FLOOR
) -> GmmHmm:
    """Train a left-to-right model by Baum-Welch.

    Parameters
    ----------
    takes : (frames, dimensions) arrays. At least one must have as many frames as there are states.
    states, mixtures : the number of states, and of Gaussians in each
    iterations : Baum-Welch steps at the start, and again after each split of the Gaussians
    floor : the minimum variance, as a fraction of the variance of all the frames

    >>> ramp = np.repeat([[0.0], [10.0]], 5, axis=0)
    >>> train_hmm([ramp], states=2, mixtures=1, floor=0.01).means.round(2).ravel().tolist()
    [0.0, 10.0]
    """
    for step in iterate_training(takes, states=states, mixtures=mixtures, iterations=iterations, floor=floor):
        model, _ = step
    return model


def iterate_training(
    takes: Sequence[np.ndarray], *, states: int, mixtures: int, iterations: int = 4, floor: float = VARIANCE_FLOOR
) -> Iterator[tuple[GmmHmm, float]]:
    """Yield each intermediate model of `train_hmm`, with the log-likelihood per frame of the previous model."""
    if min(states, mixtures, iterations) < 1 or floor <= 0:
        raise SpeakerlabError("states, mixtures and iterations must be at least 1, and the variance floor above 0")
    frames, bounds = stack_recordings(takes)
    if (longest := np.diff(bounds).max()) < states:
        raise SpeakerlabError(f"the longest take has {longest} frames, too few for {states} states; lower `states`")
    min_variance = np.maximum(floor * frames[: bounds[-1]].var(axis=0, dtype=float), 1e-8)
    model = _initialise_model(frames, bounds, states, min_variance)
    while True:
        for _ in range(iterations):
            model, log_likelihood = reestimate_model(model, frames, bounds, min_variance)
            yield model, log_likelihood
        component_count = model.weights.shape[1]
        if component_count == mixtures:
            return
        model = _split_components(model, min(component_count, mixtures - component_count))


def reestimate_model(
    model: GmmHmm, frames: np.ndarray, bounds: np.ndarray, min_variance: np.ndarray
) -> tuple[GmmHmm, float]:
    """Run one Baum-Welch step on takes joined by `stack_recordings`. `min_variance` is the (dimensions,) floor.

    Return the new model, and the log-likelihood per frame under the old one.
    """
    statistics = Aligner(model).compute_statistics(frames, bounds)
    has_path = np.isfinite(statistics.log_likelihood)
    counts = np.maximum(statistics.counts, _MIN_COUNT)
    is_observed = (counts > _MIN_COUNT)[..., None]
    mean_shifts = statistics.sums / counts[..., None]
    variances = np.maximum(statistics.squares / counts[..., None] - mean_shifts**2, min_variance)
    occupancy = counts.sum(axis=1)
    updated = GmmHmm(
        stay=estimate_self_transitions(occupancy / has_path.sum()),
        weights=counts / occupancy[:, None],
        means=model.means + is_observed * mean_shifts,
        variances=np.where(is_observed, variances, model.variances),
    )
    return updated, statistics.log_likelihood[has_path].sum() / np.diff(bounds)[has_path].sum()


def adapted_means(aligner: Aligner, takes: Sequence[np.ndarray], relevance: float) -> np.ndarray:
    """Return the (states, mixtures, dimensions) means after maximum a posteriori (MAP) adaptation to `takes`.

    A Gaussian with `relevance` frames moves half way to their mean.
    """
    statistics = aligner.compute_statistics(*stack_recordings(takes))
    return aligner.model.means + statistics.sums / (statistics.counts[..., None] + relevance)


def estimate_self_transitions(frames_per_take: np.ndarray) -> np.ndarray:
    """Return each state's self-transition probability. A take leaves every state but the last exactly once."""
    return np.append(np.maximum(1 - 1 / frames_per_take[:-1], _MIN_STAY), 1.0)


def segment_uniformly(frames: int, states: int) -> np.ndarray:
    """Return the state of each frame when `frames` frames are divided into `states` equal segments."""
    return np.arange(frames) * states // frames


def _initialise_model(frames: np.ndarray, bounds: np.ndarray, states: int, min_variance: np.ndarray) -> GmmHmm:
    path = np.concatenate([segment_uniformly(length, states) for length in np.diff(bounds)])
    counts = np.bincount(path)
    weights, features = (np.arange(states)[:, None] == path) / counts[:, None], frames[: bounds[-1]].astype(float)
    means = weights @ features
    variances = np.maximum(weights @ features**2 - means**2, min_variance)
    stay = estimate_self_transitions(counts / (len(bounds) - 1))
    return GmmHmm(stay, np.ones((states, 1)), means[:, None], variances[:, None])


def _split_components(model: GmmHmm, split_count: int) -> GmmHmm:
    """Split each state's `split_count` largest-weight components in two, 0.2 standard deviations to either side."""
    largest = np.arange(len(model.stay))[:, None], np.argsort(-model.weights, axis=1, kind="stable")[:, :split_count]
    weights, means = model.weights.copy(), model.means.copy()
    step = 0.2 * np.sqrt(model.variances[largest])
    weights[largest] /= 2
    means[largest] -= step
    return GmmHmm(
        stay=model.stay,
        weights=np.hstack([weights, weights[largest]]),
        means=np.hstack([means, means[largest] + 2 * step]),
        variances=np.hstack([model.variances, model.variances[largest]]),
    )
