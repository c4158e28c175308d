"""Itakura's recurrence, with one reference pattern in each lane."""

from collections.abc import Sequence

import numpy as np

from speakerlab.models.kernels.lanes import WIDTH, broadcast, load, minimum, sqrt, store
from speakerlab.models.kernels.layout import TILE, allocate_aligned, compute_squared_distances, pack_lanes
from speakerlab.support.jit import kernel


def pack_references(
    references: Sequence[np.ndarray], weights: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `scale, shift, lengths` for `run_itakura`. `references` are sorted by length, to keep lanes busy."""
    lengths = np.array([len(reference) for reference in references])
    scale, shift = np.zeros((2, len(lengths), *references[-1].shape), np.float32)
    for lane, (reference, weight) in enumerate(zip(references, weights, strict=True)):
        column = np.asarray(weight, np.float32)[:, None]
        scale[lane, : len(column)], shift[lane, : len(column)] = column, -column * reference
    return pack_lanes(scale), pack_lanes(shift), lengths


@kernel
def run_itakura(
    frames: np.ndarray, bounds: np.ndarray, scale: np.ndarray, shift: np.ndarray, lengths: np.ndarray, trace: np.ndarray
) -> np.ndarray:
    """Return the (references, tests) path costs. A non-empty `trace[m, n]` receives G(n, m) and M(n, m) of lane 0."""
    costs = np.full((len(lengths), len(bounds) - 1), np.inf)
    for g in range(len(scale)):
        lane_lengths = lengths[g * WIDTH : (g + 1) * WIDTH]
        for r in range(len(bounds) - 1):
            test_length = bounds[r + 1] - bounds[r]
            squares = allocate_aligned((test_length + TILE) * WIDTH).reshape(test_length + TILE, WIDTH)
            # The last three reference frames' rows; column n + 1 belongs to test frame n.
            rows = allocate_aligned(3 * (test_length + 1) * WIDTH).reshape(3, test_length + 1, WIDTH)
            for row in range(3):
                for n in range(test_length + 1):
                    store(rows, (row, n, 0), broadcast(np.inf))
            for m in range(min(lane_lengths[-1], 2 * test_length - 1)):
                row, previous_row, skipped_row = m % 3, (m + 2) % 3, (m + 1) % 3
                # Only test frames that lie on a complete path in some lane.
                stop = max(0, min(2 * m + 2, test_length - max(0, lane_lengths[0] - m) // 2))
                first = min(stop, max((m + 1) // 2, test_length - 2 * (lane_lengths[-1] - m)))
                compute_squared_distances(frames, bounds[r] + first, stop - first, scale[g, m], shift[g, m], squares)
                for n in range(max(0, first - 6), first):  # clears the values of reference frame m - 3
                    store(rows, (row, n + 1, 0), broadcast(np.inf))
                advanced = broadcast(np.inf)
                for n in range(first, stop):
                    distance = sqrt(load(squares, (n - first, 0)))
                    repeated = advanced + distance
                    predecessor = minimum(load(rows, (previous_row, n, 0)), load(rows, (skipped_row, n, 0)))
                    advanced = predecessor + distance if n else distance
                    if len(trace):
                        store(rows, (row, n + 1, 0), advanced)
                        trace[m, n, 1] = rows[row, n + 1, 0]
                    store(rows, (row, n + 1, 0), minimum(advanced, repeated))
                    if len(trace):
                        trace[m, n, 0] = rows[row, n + 1, 0]
                for lane in range(len(lane_lengths)):
                    if lane_lengths[lane] == m + 1:
                        costs[g * WIDTH + lane, r] = rows[row, test_length, lane]
    return costs


@kernel
def backtrack_path(trace: np.ndarray) -> np.ndarray:
    """Return the reference frame of each test frame, from the `trace` that `run_itakura` filled."""
    path = np.zeros(trace.shape[1], np.int64)
    m, must_advance = len(trace) - 1, False
    for n in range(len(path) - 1, 0, -1):
        path[n] = m
        must_advance = not must_advance and trace[m, n, 0] < trace[m, n, 1]
        if not must_advance:
            m -= 2 if m > 1 and trace[m - 2, n - 1, 0] < trace[m - 1, n - 1, 0] else 1
    return path
