"""Gaussian densities, the forward and backward recursions, and the Baum-Welch statistics, in the log domain.

Scoring puts one model in each lane. Alignment has only one model, so it puts one state in each lane. In both layouts
the states are blocks of WIDTH values, so both use `_step_forward`. `frames` and `bounds` follow `batches.py`.
"""

import numpy as np

from speakerlab.models.kernels.lanes import (
    LOG_ZERO,
    WIDTH,
    Lanes,
    broadcast,
    exp,
    inline,
    load,
    log,
    log_add,
    maximum,
    store,
)
from speakerlab.models.kernels.layout import TILE, allocate_aligned, compute_squared_distances, pack_lanes
from speakerlab.support.jit import kernel

type Gaussians = tuple[np.ndarray, np.ndarray, np.ndarray]
"""(scale, shift, peak) by block and component: a weighted log density is peak - sum((x * scale + shift) ** 2)."""

_CHUNK_FRAMES = 10 * TILE  # the densities of this many frames fit in the L1 cache
_MIN_POSTERIOR = 1e-7  # nearly all (frame, Gaussian) pairs have a lower posterior, and are skipped


def pack_gaussians(
    weights: np.ndarray, means: np.ndarray, variances: np.ndarray, acoustic_scale: float = 1
) -> Gaussians:
    """Pack the first axis (models or states) into lanes. `acoustic_scale` multiplies the log densities."""
    scale = np.sqrt(0.5 / variances)
    peak = np.log(np.maximum(weights, 1e-300)) + np.log(scale).sum(-1) - means.shape[-1] / 2 * np.log(np.pi)
    scale *= acoustic_scale**0.5
    return pack_lanes(scale), pack_lanes(-means * scale), pack_lanes(peak * acoustic_scale)


def pack_transitions(transitions: np.ndarray) -> np.ndarray:
    """Pack (models, 2, states) log probabilities of staying and of entering into (groups, 2, states * WIDTH)."""
    return pack_lanes(np.maximum(transitions, LOG_ZERO)).reshape(-1, 2, transitions.shape[-1] * WIDTH)


def pad_transitions(transitions: np.ndarray) -> np.ndarray:
    """Pad (2, states) log probabilities of staying and of entering to whole blocks, with unreachable states."""
    states = transitions.shape[1]
    padded = np.full((2, states + -states % WIDTH + 1), LOG_ZERO, np.float32)
    padded[:, :states] = np.maximum(transitions, LOG_ZERO)
    return padded


@inline
def _step_forward(
    alpha: np.ndarray, old: int, new: int, stride: int, chain: np.ndarray, densities: np.ndarray, t: int, offset: Lanes
) -> Lanes:
    """Compute alpha_t(j) = (alpha_t-1(j) a_jj + alpha_t-1(j - 1) a_j-1,j) b_j(o_t), from row `old` into row `new`.

    In a row, consecutive states are `stride` values apart, and the first `stride` values are the entry state.
    `offset` is subtracted to keep `alpha` accurate in float32. Return the maximum new value of each lane.
    """
    max_alpha = broadcast(LOG_ZERO)
    for block in range(len(densities) - 1, -1, -1):  # in reverse, so that `new` may equal `old`
        j = block * WIDTH
        stayed = load(alpha, (old, j + stride)) + load(chain, (0, j))
        entered = load(alpha, (old, j)) + load(chain, (1, j))
        value = log_add(stayed, entered) - offset + load(densities, (block, t, 0))
        store(alpha, (new, j + stride), value)
        max_alpha = maximum(max_alpha, value)
    return max_alpha


@kernel
def _evaluate_mixture(
    frames: np.ndarray, start: int, length: int, mixture: Gaussians, components: np.ndarray, output: np.ndarray
) -> None:
    """Write the log densities of `length` frames to `output`, and those of component m to `components[m]`."""
    scale, shift, peak = mixture
    mixtures = len(peak)
    for m in range(mixtures):
        compute_squared_distances(frames, start, length, scale[m], shift[m], components[m])
    for t in range(length):
        peak_density = broadcast(LOG_ZERO)
        for m in range(mixtures):
            density = load(peak, (m, 0)) - load(components, (m, t, 0))
            store(components, (m, t, 0), density)
            peak_density = maximum(peak_density, density)
        store(output, (t, 0), peak_density)
    for t in range(length):  # three short loops, so that the processor can overlap the work of several frames
        peak_density, total = load(output, (t, 0)), broadcast(0)
        for m in range(mixtures):
            total = total + exp(load(components, (m, t, 0)) - peak_density)
        store(components, (mixtures, t, 0), total)  # an extra row, used as a buffer
    for t in range(length):
        store(output, (t, 0), load(output, (t, 0)) + log(load(components, (mixtures, t, 0))))


@kernel
def run_forward(frames: np.ndarray, bounds: np.ndarray, gaussians: Gaussians, chains: np.ndarray) -> np.ndarray:
    """Return the (groups * WIDTH, recordings) forward log-likelihoods, with one model in each lane."""
    scale, shift, peak = gaussians
    groups, states, mixtures, _ = peak.shape
    log_likelihoods = np.zeros((groups * WIDTH, len(bounds) - 1))
    components = allocate_aligned((mixtures + 1) * (_CHUNK_FRAMES + TILE) * WIDTH).reshape(mixtures + 1, -1, WIDTH)
    densities = allocate_aligned(states * _CHUNK_FRAMES * WIDTH).reshape(states, -1, WIDTH)
    alpha, offset = allocate_aligned((states + 1) * WIDTH).reshape(1, -1), allocate_aligned(WIDTH)
    for g in range(groups):
        chain = chains[g]
        for r in range(len(bounds) - 1):
            total = np.zeros(WIDTH)  # the offsets, in float64, so that long recordings lose no precision
            for s in range(states + 1):
                store(alpha, (0, s * WIDTH), broadcast(LOG_ZERO if s else 0.0))
            store(offset, (0,), broadcast(0))
            for start in range(bounds[r], bounds[r + 1], _CHUNK_FRAMES):
                length = min(_CHUNK_FRAMES, bounds[r + 1] - start)
                for s in range(states):  # no path is in state s during the first s or the last states - 1 - s frames
                    first, stop = max(0, bounds[r] + s - start), min(length, bounds[r + 1] - (states - 1 - s) - start)
                    for t in range(length if stop - first < length else 0):
                        store(densities, (s, t, 0), broadcast(LOG_ZERO))
                    mixture = scale[g, s], shift[g, s], peak[g, s]
                    _evaluate_mixture(frames, start + first, stop - first, mixture, components, densities[s][first:])
                for t in range(length):
                    for lane in range(WIDTH):
                        total[lane] += offset[lane]
                    store(offset, (0,), _step_forward(alpha, 0, 0, WIDTH, chain, densities, t, load(offset, (0,))))
                    store(alpha, (0, 0), broadcast(LOG_ZERO))
            for lane in range(WIDTH):
                value = total[lane] + alpha[0, states * WIDTH + lane]
                log_likelihoods[g * WIDTH + lane, r] = value if value > LOG_ZERO / 2 else -np.inf
    return log_likelihoods


@kernel
def compute_densities(
    frames: np.ndarray, start: int, length: int, gaussians: Gaussians
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (blocks, length, WIDTH) log densities with one state in each lane, and those of each component."""
    scale, shift, peak = gaussians
    blocks, rows = len(peak), peak.shape[1] + 1
    densities = allocate_aligned(blocks * length * WIDTH).reshape(blocks, length, WIDTH)
    components = allocate_aligned(blocks * rows * (length + TILE) * WIDTH).reshape(blocks, rows, length + TILE, WIDTH)
    for b in range(blocks):
        _evaluate_mixture(frames, start, length, (scale[b], shift[b], peak[b]), components[b], densities[b])
    return densities, components


@kernel
def _run_forward_backward(
    frames: np.ndarray, start: int, length: int, gaussians: Gaussians, chain: np.ndarray, states: int
) -> tuple[np.ndarray, float]:
    """Return the (length, mixtures, blocks * WIDTH) Gaussian posteriors of one recording, and its log-likelihood."""
    blocks, mixtures, _ = gaussians[2].shape
    densities, components = compute_densities(frames, start, length, gaussians)
    width = blocks * WIDTH
    alpha = np.empty((length + 1, width + 1), np.float32)  # [t + 1, s + 1] belongs to frame t and state s
    beta = np.empty((2, width + 1), np.float32)  # row 1 includes the emission
    for s in range(width + 1):
        alpha[0, s] = beta[0, s] = beta[1, s] = LOG_ZERO
    alpha[0, 0], offsets, total = 0, np.zeros(length + 1, np.float32), 0.0
    for t in range(length):
        _step_forward(alpha, t, t + 1, np.intp(1), chain, densities, t, broadcast(offsets[t]))
        alpha[t + 1, 0], max_alpha = LOG_ZERO, np.float32(LOG_ZERO)
        for s in range(max(0, states - length + t), states):  # the states from which the last state is reachable
            max_alpha = max(max_alpha, alpha[t + 1, s + 1])
        total += offsets[t]
        offsets[t + 1] = max_alpha
    beta[0, states - 1] = -alpha[length, states]
    posteriors = np.empty((length, mixtures, width), np.float32)
    for t in range(length - 1, -1, -1):
        for b in range(blocks):
            s, density = b * WIDTH, load(densities, (b, t, 0))
            log_weight = load(alpha, (t + 1, s + 1)) + load(beta, (0, s)) - density
            store(beta, (1, s), load(beta, (0, s)) + density - broadcast(offsets[t]))
            for m in range(mixtures):
                posterior = exp(log_weight + load(components, (b, m, t, 0)))
                store(posteriors, (t, m, s), maximum(posterior - _MIN_POSTERIOR, 0.0))
        for s in range(0, width, WIDTH):
            stayed = load(beta, (1, s)) + load(chain, (0, s))
            store(beta, (0, s), log_add(stayed, load(beta, (1, s + 1)) + load(chain, (1, s + 1))))
    return posteriors, total + alpha[length, states]


@kernel
def compute_batch_posteriors(
    frames: np.ndarray, bounds: np.ndarray, gaussians: Gaussians, chain: np.ndarray, states: int
) -> np.ndarray:
    """Return the (frames, mixtures * states) Gaussian posteriors. Each recording needs at least `states` frames."""
    mixtures = gaussians[2].shape[1]
    posteriors = np.empty((bounds[-1], mixtures * states), np.float32)
    for r in range(len(bounds) - 1):
        padded, _ = _run_forward_backward(frames, bounds[r], bounds[r + 1] - bounds[r], gaussians, chain, states)
        for t in range(len(padded)):
            for m in range(mixtures):
                for s in range(states):
                    posteriors[bounds[r] + t, m * states + s] = padded[t, m, s]
    return posteriors


@kernel
def accumulate_statistics(
    frames: np.ndarray, bounds: np.ndarray, gaussians: Gaussians, chain: np.ndarray, means: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the fields of `Statistics`. The last axis of `means` is padded to a multiple of WIDTH."""
    states, mixtures, dimensions = len(means), means.shape[1], frames.shape[1]
    log_likelihood, counts = np.zeros(len(bounds) - 1), np.zeros((states, mixtures))
    sums, squares = np.zeros(means.shape, np.float32), np.zeros(means.shape, np.float32)
    for r in range(len(bounds) - 1):
        start, length = bounds[r], bounds[r + 1] - bounds[r]
        if length < states:
            log_likelihood[r] = -np.inf
            continue
        posteriors, log_likelihood[r] = _run_forward_backward(frames, start, length, gaussians, chain, states)
        rows, weights = np.empty(length, np.uint64), np.empty(length, np.float32)
        for s in range(states):
            for m in range(mixtures):
                row_count = 0
                for t in range(length):
                    rows[row_count], weights[row_count] = start + t, posteriors[t, m, s]
                    row_count += weights[row_count] > 0
                for i in range(row_count):
                    counts[s, m] += weights[i]
                for d in range(0, dimensions, WIDTH):  # lanes past the last dimension write to the padding
                    mean, first_order, second_order = load(means, (s, m, d)), broadcast(0), broadcast(0)
                    for i in range(row_count):
                        x = load(frames, (rows[i], d)) - mean
                        first_order, second_order = first_order + x * weights[i], second_order + x * x * weights[i]
                    store(sums, (s, m, d), load(sums, (s, m, d)) + first_order)
                    store(squares, (s, m, d), load(squares, (s, m, d)) + second_order)
    return log_likelihood, counts, sums, squares
