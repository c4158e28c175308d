"""Dynamic time warping (DTW) under Itakura's local rule.

Each test frame advances the reference by 0, 1 or 2 frames, never by 0 twice in a row, from first frame to last. With
d(n, k) the Euclidean distance between test frame n and reference frame k, G is the minimum cost of a path that ends at
(n, k), and M the minimum among the paths whose last step advanced:

    M(n, k) = d(n, k) + min(G(n - 1, k - 1), G(n - 1, k - 2))
    G(n, k) = min(M(n, k), d(n, k) + M(n - 1, k))

The distance is G(N, K) / N, for N test and K reference frames. A path exists only when ceil(N / 2) <= K <= 2N - 1;
otherwise the distance is infinite. Notebook 3 has the recurrence in plain NumPy.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speakerlab.models.batches import stack_recordings
from speakerlab.models.kernels.dtw import backtrack_path, pack_references, run_itakura
from speakerlab.support.errors import SpeakerlabError


@dataclass(frozen=True, eq=False)
class Warp:
    """The best alignment of a test to a reference. If there is none, `distance` is infinite and `path` is empty.

    `distance` is the mean local distance on `path`, which holds the reference frame of each test frame.
    """

    distance: float
    path: np.ndarray


class ReferenceBank:
    """Reference patterns, packed once for comparison with any number of tests.

    Parameters
    ----------
    references : (frames, dimensions) arrays, of any lengths
    weights : for each reference, a (frames,) array that multiplies the local distance; by default, ones

    >>> ReferenceBank([np.zeros((3, 1)), np.ones((9, 1))]).distances([np.full((4, 1), 2)]).tolist()
    [[2.0], [inf]]
    """

    def __init__(self, references: Sequence[np.ndarray], weights: Sequence[np.ndarray] | None = None) -> None:
        frames, bounds = stack_recordings(references)
        lengths = np.diff(bounds)
        if weights is None:
            weights = [np.ones(length) for length in lengths]
        if [len(weight) for weight in weights] != lengths.tolist():
            raise SpeakerlabError("weights must hold one value for each frame of each reference")
        self.dimensions = frames.shape[1]
        order = np.argsort(lengths, kind="stable")
        self._rows = np.argsort(order)
        sorted_references = [frames[bounds[r] : bounds[r + 1]] for r in order]
        self._references = pack_references(sorted_references, [weights[r] for r in order])

    def distances(self, tests: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (references, tests) matrix of DTW distances for (frames, dimensions) `tests`."""
        return self._compute_distances(tests, np.empty((0, 0, 2), np.float32))

    def _compute_distances(self, tests: Sequence[np.ndarray], trace: np.ndarray) -> np.ndarray:
        frames, bounds = stack_recordings(tests, self.dimensions)
        return run_itakura(frames, bounds, *self._references, trace)[self._rows] / np.diff(bounds)


def warp(reference: np.ndarray, test: np.ndarray) -> Warp:
    """Align `test` to `reference`. Both are (frames, dimensions) arrays, of any lengths.

    >>> warp(np.array([[0.0], [1], [2]]), np.array([[0.0], [0], [2]])).path.tolist()
    [0, 0, 2]
    """
    trace = np.full((len(reference), len(test), 2), np.inf, np.float32)
    distance = float(ReferenceBank([reference])._compute_distances([test], trace)[0, 0])
    return Warp(distance, backtrack_path(trace) if np.isfinite(distance) else np.empty(0, int))
