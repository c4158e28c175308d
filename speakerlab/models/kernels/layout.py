"""The memory layout of models in vector lanes, and the distance loop that HMMs and DTW share."""

import numpy as np
from numba.core.codegen import get_host_cpu_features

from speakerlab.models.kernels.lanes import WIDTH, Lanes, broadcast, inline, load, store
from speakerlab.support.jit import kernel

TILE = 6
"""The maximum frames per step of `compute_squared_distances`, which may read and write this many rows past the end."""

_STEP = TILE if "+avx512f" in get_host_cpu_features() else 3  # the number of accumulators that fit in the registers


def pack_lanes(values: np.ndarray) -> np.ndarray:
    """Return (items, ...) `values` as zero-padded float32 (groups, ..., WIDTH), with item i in lane i % WIDTH."""
    group_count = -(-len(values) // WIDTH)
    padded = np.zeros((group_count * WIDTH, *values.shape[1:]), np.float32)
    padded[: len(values)] = values
    packed = allocate_aligned(padded.size).reshape(group_count, *values.shape[1:], WIDTH)
    packed[...] = np.moveaxis(padded.reshape(group_count, WIDTH, *values.shape[1:]), 1, -1)
    return packed


@kernel
def allocate_aligned(size: int) -> np.ndarray:
    """Return `size` uninitialised float32 values that start on a cache line, so that no vector load spans two."""
    memory = np.empty(size + WIDTH, np.float32)
    offset = (WIDTH - np.int64(memory.ctypes.data) // 4 % WIDTH) % WIDTH
    return memory[offset : offset + size]


@kernel
def compute_squared_distances(
    frames: np.ndarray, start: int, row_count: int, scale: np.ndarray, shift: np.ndarray, output: np.ndarray
) -> None:
    """Set `output[t]` to the squared norm of `frames[start + t] * scale + shift`, for each t below `row_count`.

    `scale` and `shift` are (dimensions, WIDTH), with one Gaussian or reference frame in each lane. This needs two
    multiply-adds per dimension, as a matrix product with [x, x ** 2] does, and avoids its cancellation in float32.
    """
    for t in range(0, row_count, _STEP):
        row = np.uint64(start + t)
        first_sums = second_sums = broadcast(0), broadcast(0), broadcast(0)
        for d in range(np.uint64(frames.shape[1])):
            a, b = load(scale, (d, 0)), load(shift, (d, 0))
            first_sums = _add_three_squares(first_sums, a, b, frames, row, d)
            if _STEP > 3:
                second_sums = _add_three_squares(second_sums, a, b, frames, row + np.uint64(3), d)
        for offset in range(3):
            store(output, (t + offset, 0), first_sums[offset])
            if _STEP > 3:
                store(output, (t + 3 + offset, 0), second_sums[offset])


@inline
def _add_three_squares(sums: Lanes, scale: Lanes, shift: Lanes, frames: np.ndarray, row: np.uint64, d: int) -> Lanes:
    x = scale * frames[row, d] + shift
    y = scale * frames[row + np.uint64(1), d] + shift
    z = scale * frames[row + np.uint64(2), d] + shift
    return sums[0] + x * x, sums[1] + y * y, sums[2] + z * z
