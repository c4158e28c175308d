"""Left-to-right hidden Markov models (HMMs) with diagonal Gaussian mixtures, and their forward scores.

A path starts in the first state, stays or advances by one at each frame, and must end in the last state. The forward
recursion sums over all such paths. Notebook 2 has it in plain NumPy.

    alpha_t(j) = (alpha_t-1(j) a_jj + alpha_t-1(j - 1) a_j-1,j) b_j(o_t)

A recording with fewer frames than states has no path, and scores minus infinity.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from speakerlab.models.batches import stack_recordings
from speakerlab.models.kernels.hmm import pack_gaussians, pack_transitions, run_forward
from speakerlab.support.errors import SpeakerlabError

if TYPE_CHECKING:
    from hmmlearn.hmm import GMMHMM


@dataclass(frozen=True, eq=False)
class GmmHmm:
    """One model, as `train_hmm` returns it. With a single state it is a plain Gaussian mixture model (GMM).

    Parameters
    ----------
    stay : (states,) a_jj, the probability of staying in each state; 1 in the last
    weights : (states, mixtures)
    means, variances : (states, mixtures, dimensions)

    >>> standard_normal = GmmHmm(np.ones(1), np.ones((1, 1)), np.zeros((1, 1, 1)), np.ones((1, 1, 1)))
    >>> round(standard_normal.score(np.zeros((5, 1))), 3)
    -0.919
    """

    stay: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def score(self, features: np.ndarray) -> float:
        """Return the forward log-likelihood per frame of one (frames, dimensions) recording."""
        return float(HmmBank([self]).score([features])[0, 0])

    def to_hmmlearn(self) -> GMMHMM:
        """Export to hmmlearn, whose `score` is a total, not per frame, and lets a path end in any state."""
        from hmmlearn.hmm import GMMHMM

        states, mixtures, dimensions = self.means.shape
        model = GMMHMM(states, mixtures, covariance_type="diag", init_params="")
        model.n_features = dimensions
        model.startprob_, model.transmat_ = np.eye(states)[0], make_transition_matrix(self.stay)
        model.weights_, model.means_, model.covars_ = self.weights.copy(), self.means.copy(), self.variances.copy()
        return model


class HmmBank:
    """Models of equal shape, packed once for scoring any number of recordings.

    >>> models = [GmmHmm(np.ones(1), np.ones((1, 1)), np.full((1, 1, 1), mean), np.ones((1, 1, 1))) for mean in (0, 2)]
    >>> HmmBank(models).score([np.zeros((5, 1))]).round(3).tolist()
    [[-0.919], [-2.919]]
    """

    def __init__(self, models: Sequence[GmmHmm]) -> None:
        if len({model.means.shape for model in models}) != 1:
            raise SpeakerlabError("a bank needs at least one model, all with the same states, mixtures and dimensions")
        self.size, self.dimensions = len(models), models[0].means.shape[-1]
        weights, means, variances = zip(*((hmm.weights, hmm.means, hmm.variances) for hmm in models), strict=True)
        self._gaussians = pack_gaussians(np.array(weights), np.array(means), np.array(variances))
        self._chains = pack_transitions(np.array([compute_log_transitions(model.stay) for model in models]))

    def score(self, recordings: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (models, recordings) forward log-likelihoods per frame of (frames, dimensions) `recordings`."""
        frames, bounds = stack_recordings(recordings, self.dimensions)
        return run_forward(frames, bounds, self._gaussians, self._chains)[: self.size] / np.diff(bounds)


def make_transition_matrix(stay: np.ndarray) -> np.ndarray:
    """Return the (states, states) matrix a_ij of a left-to-right HMM whose diagonal is `stay`."""
    return np.diag(stay) + np.diag(1 - stay[:-1], k=1)


def compute_log_transitions(stay: np.ndarray) -> np.ndarray:
    """Return the (2, states) log probabilities of staying in each state, and of entering it from the previous one."""
    with np.errstate(divide="ignore"):
        return np.log([stay, np.concatenate([[1], 1 - stay[:-1]])])
