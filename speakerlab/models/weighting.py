"""Paper B's reference pattern: the representative take and its state-dependent weights."""

from collections.abc import Sequence

import numpy as np

from speakerlab.models.dtw import ReferenceBank, warp


def representative(takes: Sequence[np.ndarray]) -> int:
    """Return the index of the take with the minimum total DTW distance to the other (frames, dimensions) takes.

    If some pairs have no path, only the takes with the most paths are candidates.
    """
    distances = ReferenceBank(takes).distances(takes)
    has_path = np.isfinite(distances)
    return int(np.lexsort([np.where(has_path, distances, 0).sum(axis=1), -has_path.sum(axis=1)])[0])


def state_weights(takes: Sequence[np.ndarray], states: Sequence[np.ndarray], chosen: int) -> np.ndarray:
    """Return the weight w(k), from 1 to 2, of each frame k of the representative take (equations 2 to 4).

    f(k) counts the frames of the other takes that match frame k and share its HMM state, s(i) is the sum of f over
    state i, and w(k) = f(k) / s(i) + 1.

    `takes` are (frames, dimensions), `states` holds their Viterbi paths, and `chosen` is the representative's index.
    """
    reference_states = states[chosen]
    f = np.zeros(len(reference_states))
    for index, (take, take_states) in enumerate(zip(takes, states, strict=True)):
        if index != chosen and len(path := warp(takes[chosen], take).path):
            f += np.bincount(path[reference_states[path] == take_states], minlength=len(reference_states))
    s = np.bincount(reference_states, weights=f)
    return f / np.maximum(s[reference_states], 1) + 1


def average_takes(takes: Sequence[np.ndarray], chosen: int) -> np.ndarray:
    """Return `takes[chosen]` with each frame replaced by the mean of all the takes' frames that align to it."""
    sums, counts = np.array(takes[chosen], float), np.ones(len(takes[chosen]))
    for index, take in enumerate(takes):
        if index != chosen and len(path := warp(takes[chosen], take).path):
            np.add.at(sums, path, take)
            np.add.at(counts, path, 1)
    return (sums / counts[:, None]).astype(np.float32)
