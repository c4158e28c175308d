"""Discrete left-to-right HMMs over codeword indices, trained by hmmlearn."""

import logging
import warnings
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np

from speakerlab.models.alignment import viterbi
from speakerlab.models.hmm import make_transition_matrix
from speakerlab.models.training import estimate_self_transitions, segment_uniformly
from speakerlab.support.errors import SpeakerlabError

if TYPE_CHECKING:
    from hmmlearn.hmm import CategoricalHMM

_PSEUDO_COUNT = 0.1

# hmmlearn logs a warning when parameters outnumber frames, and when the likelihood decreases. Pseudo-counts make the
# first harmless and cause the second, so these records are filtered during `train_discrete_hmm`.
_is_training = ContextVar("is_training", default=False)
logging.getLogger("hmmlearn.base").addFilter(lambda record: not _is_training.get())


def train_discrete_hmm(
    takes: Sequence[np.ndarray], *, states: int, symbols: int, iterations: int = 8
) -> CategoricalHMM:
    """Train by Baum-Welch from equal time segments. Pseudo-counts keep every symbol and allowed transition possible.

    `takes` are (frames,) codeword indices below `symbols`, from `quantise`. `iterations` is the maximum step count.
    """
    from hmmlearn.hmm import CategoricalHMM

    lengths = [len(take) for take in takes]
    if min(lengths) < states:
        raise SpeakerlabError(f"a take has {min(lengths)} frames, too few for {states} states; lower `states`")
    codewords, path = np.concatenate(takes), np.concatenate([segment_uniformly(length, states) for length in lengths])
    counts = np.full((states, symbols), _PSEUDO_COUNT)
    np.add.at(counts, (path, codewords), 1)
    model = CategoricalHMM(
        states,
        n_features=symbols,
        n_iter=iterations,
        params="te",
        init_params="",
        transmat_prior=1 + _PSEUDO_COUNT,
        emissionprob_prior=1 + _PSEUDO_COUNT,
        implementation="scaling",
    )
    model.startprob_ = np.eye(states)[0]
    model.transmat_ = make_transition_matrix(estimate_self_transitions(np.bincount(path) / len(takes)))
    model.emissionprob_ = counts / counts.sum(axis=1, keepdims=True)
    # hmmlearn 0.3.3 assigns to `shape`, which NumPy 2.5 deprecates. `catch_warnings` is not thread-safe.
    warnings.filterwarnings("ignore", "Setting the shape", DeprecationWarning, r"hmmlearn\.utils")
    with _is_training.set(True):
        return model.fit(codewords[:, None], lengths)


def discrete_states(model: CategoricalHMM, take: np.ndarray) -> np.ndarray:
    """Return the (frames,) Viterbi path of the codeword indices `take`. Unlike `decode`, it ends in the last state."""
    return viterbi(np.log(model.emissionprob_.T[take]), np.diag(model.transmat_))
