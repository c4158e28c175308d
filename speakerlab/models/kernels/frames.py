"""Front-end steps for which NumPy's call overhead would dominate the time of one short recording."""

import numpy as np

from speakerlab.support.jit import kernel


@kernel
def window_frames(samples: np.ndarray, emphasis: float, window: np.ndarray, hop: int, fft_size: int) -> np.ndarray:
    """Return (frames, `fft_size`) pre-emphasised, windowed and zero-padded frames, `hop` samples apart."""
    total, nonzero_count = 0.0, 0
    for n in range(len(samples)):
        total += samples[n]
        nonzero_count += samples[n] != 0
    # Pre-emphasis leaves 3% of a DC offset, which can dominate the lowest band. Digital silence has no offset.
    offset, factor = np.float32((1 - emphasis) * total / max(nonzero_count, 1)), np.float32(emphasis)
    emphasised = np.zeros(len(samples), np.float32)
    for n in range(len(samples) - 1):
        emphasised[n + 1] = samples[n + 1] - factor * samples[n] - (offset if samples[n] else np.float32(0))
    frames = np.zeros((1 + (len(samples) - len(window)) // hop, fft_size), np.float32)
    for t in range(len(frames)):
        segment = emphasised[t * hop :]
        for n in range(len(window)):
            frames[t, n] = segment[n] * window[n]
    return frames


@kernel
def append_deltas(static: np.ndarray, orders: int) -> np.ndarray:
    """Append `orders` orders of deltas to `static`: regression slopes over five frames, with edge frames repeated."""
    frame_count, width = static.shape
    features = np.empty((frame_count, width * (1 + orders)), np.float32)
    for t in range(frame_count):
        for d in range(width):
            features[t, d] = static[t, d]
    for order in range(orders):
        for t in range(frame_count):
            lag_1, lag_2 = features[max(t - 1, 0)], features[max(t - 2, 0)]
            lead_1, lead_2 = features[min(t + 1, frame_count - 1)], features[min(t + 2, frame_count - 1)]
            for d in range(np.uint64(order * width), np.uint64((order + 1) * width)):
                slope = lead_1[d] - lag_1[d] + np.float32(2) * (lead_2[d] - lag_2[d])
                features[t, d + np.uint64(width)] = np.float32(0.1) * slope
    return features


@kernel
def apply_cmvn(features: np.ndarray) -> np.ndarray:
    """Return (frames, dimensions) `features` with mean 0 and variance 1 in each dimension."""
    frame_count, width = features.shape
    mean, scale, normalised = np.zeros(width), np.zeros(width), np.empty(features.shape, features.dtype)
    for t in range(frame_count):
        for d in range(width):
            mean[d] += features[t, d]
            scale[d] += np.float64(features[t, d]) * features[t, d]
    for d in range(width):
        mean[d] /= frame_count
        scale[d] = 1 / np.sqrt(max(scale[d] / frame_count - mean[d] * mean[d], 1e-10))
    for t in range(frame_count):
        for d in range(width):
            normalised[t, d] = (features[t, d] - mean[d]) * scale[d]
    return normalised
