"""Align frames to HMM states: on the best path (Viterbi), or as posteriors (forward-backward)."""

from dataclasses import dataclass

import numpy as np

from speakerlab.models.batches import stack_recordings
from speakerlab.models.hmm import GmmHmm, compute_log_transitions
from speakerlab.models.kernels.hmm import (
    accumulate_statistics,
    compute_batch_posteriors,
    compute_densities,
    pack_gaussians,
    pad_transitions,
)
from speakerlab.models.kernels.lanes import WIDTH
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.jit import kernel


@dataclass(frozen=True, eq=False)
class Statistics:
    """The Baum-Welch statistics of a batch of recordings. gamma_t is the posterior of a Gaussian at frame t.

    Attributes
    ----------
    log_likelihood : (recordings,) forward totals; minus infinity for a recording that has no path
    counts : (states, mixtures) the sum of gamma_t
    sums, squares : (states, mixtures, dimensions) the sums of gamma_t (o_t - mean) and of gamma_t (o_t - mean) ** 2
    """

    log_likelihood: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray


class Aligner:
    """Aligns recordings to the states and Gaussians of one model.

    `acoustic_scale` multiplies the log densities. A value below 1 makes the posteriors more uniform.

    >>> model = GmmHmm(np.array([0.5, 1]), np.ones((2, 1)), np.array([[[0.0]], [[3]]]), np.ones((2, 1, 1)))
    >>> Aligner(model).best_path(np.array([[0.0], [1], [2], [3]])).tolist()
    [0, 0, 1, 1]
    """

    def __init__(self, model: GmmHmm, acoustic_scale: float = 1) -> None:
        self.model, self._state_count = model, len(model.stay)
        self._gaussians = pack_gaussians(model.weights, model.means, model.variances, acoustic_scale)
        self._chain = pad_transitions(compute_log_transitions(model.stay))

    def compute_statistics(self, frames: np.ndarray, bounds: np.ndarray) -> Statistics:
        """Return the Baum-Welch statistics of recordings joined by `stack_recordings`."""
        states, mixtures, dimensions = self.model.means.shape
        means = np.zeros((states, mixtures, dimensions + -dimensions % WIDTH), np.float32)
        means[..., :dimensions] = self.model.means
        totals, counts, sums, squares = accumulate_statistics(frames, bounds, self._gaussians, self._chain, means)
        return Statistics(totals, counts, sums[..., :dimensions], squares[..., :dimensions])

    def compute_posteriors(self, frames: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Return the (frames, mixtures * states) Gaussian posteriors of recordings joined by `stack_recordings`."""
        if frames.shape[1] != self.model.means.shape[-1]:
            raise SpeakerlabError(f"the model has {self.model.means.shape[-1]} dimensions, not {frames.shape[1]}")
        lengths = np.diff(bounds)
        if (lengths < self._state_count).any():  # such a recording has no path, so each of its frames is repeated
            repeats = np.repeat(np.where(lengths < self._state_count, self._state_count, 1), lengths)
            starts = np.append(0, repeats.cumsum())
            frames = stack_recordings([np.repeat(frames[: bounds[-1]], repeats, axis=0)])[0]
            return self.compute_posteriors(frames, starts[bounds])[starts[:-1] + repeats // 2]
        return compute_batch_posteriors(frames, bounds, self._gaussians, self._chain, self._state_count)

    def best_path(self, features: np.ndarray) -> np.ndarray:
        """Return the (frames,) state indices on the most likely path through (frames, dimensions) `features`."""
        frames, _ = stack_recordings([features], self.model.means.shape[-1])
        densities, _ = compute_densities(frames, 0, len(features), self._gaussians)
        return viterbi(np.hstack(list(densities))[:, : self._state_count], self.model.stay)


def viterbi(log_densities: np.ndarray, stay: np.ndarray) -> np.ndarray:
    """Return the (frames,) best path through (frames, states) `log_densities` that ends in the last state."""
    frames, states = log_densities.shape
    if frames < states:
        raise SpeakerlabError(f"{frames} frames cannot pass through {states} states; use fewer states")
    return run_viterbi(np.ascontiguousarray(log_densities, float), *compute_log_transitions(stay))


@kernel
def run_viterbi(densities: np.ndarray, stay: np.ndarray, enter: np.ndarray) -> np.ndarray:
    """Return the path of `viterbi` without input checks. `stay` and `enter` are log probabilities."""
    frames, states = densities.shape
    scores = np.empty(states)
    entered = np.zeros((frames, states), np.bool_)
    for s in range(states):
        scores[s] = -np.inf if s else densities[0, 0]
    for t in range(1, frames):
        for s in range(states - 1, -1, -1):
            entered[t, s] = s > 0 and scores[s - 1] + enter[s] > scores[s] + stay[s]
            scores[s] = densities[t, s] + (scores[s - 1] + enter[s] if entered[t, s] else scores[s] + stay[s])
    path = np.empty(frames, np.int64)
    state = states - 1
    for t in range(frames - 1, -1, -1):
        path[t] = state
        state -= entered[t, state]
    return path
