"""Features of the phrase check, and their alignment to a template: a (states, dimensions) array of unit vectors."""

from functools import cache

import numpy as np

from speakerlab.models.features import make_dct_matrix
from speakerlab.models.spectra import MEL_KNEE_HZ, compute_band_edges
from speakerlab.models.streams import BAND_EDGES
from speakerlab.support.jit import kernel

EPSILON = 1e-9
_BAND_COUNT, _CEPSTRUM_COUNT = 32, 15  # enough for the formants; higher cepstra describe the voice
_ROOT, _FLOOR = 0.2, 0.01  # unlike a logarithm, a root hardly depends on the weak bands that noise and echoes fill
_CONTEXT = 6  # frames to either side: about one phoneme
_SKIP_PENALTY = 0.5  # for a state that has no frame of its own
_FRAME_WEIGHT = 0.3  # the other 0.7 is spread evenly over the states, so that a sound cannot be squeezed out
_LOOP_WEIGHT, _LOOP_TEMPERATURE = 0.5, 0.1


def extract_features(energies: np.ndarray, cepstrum_count: int = _CEPSTRUM_COUNT) -> np.ndarray:
    """Return (frames, 4 * cepstrum_count) root cepstra, deltas and context of `energies`, after CMVN."""
    return _append_context(_compress_bands(energies) @ make_dct_matrix(_BAND_COUNT)[:, :cepstrum_count])


def measure_modulation(energies: np.ndarray) -> float:
    """Return the bands' modulation depth, which noise reduces, times their rate of change, which echoes reduce."""
    bands = _compress_bands(energies)
    changes = bands.take(np.arange(len(bands)) + _CONTEXT, axis=0, mode="clip") - bands
    deviations = bands - bands.sum(axis=0) / len(bands)
    return float(np.abs(deviations).sum() * np.abs(changes).sum() / bands.sum() ** 2)


def normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """Return float32 `vectors` with unit length along the last axis. A zero vector stays zero."""
    vectors = vectors.astype(np.float32, copy=False)
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + EPSILON)[..., None]


def average_by_state(values: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Return the mean of the rows of `values` for each index in the sorted `states`."""
    counts = np.bincount(states)
    return np.add.reduceat(values, counts.cumsum() - counts) / counts[:, None].astype(np.float32)


def resample_frames(features: np.ndarray, count: int) -> np.ndarray:
    """Return `count` evenly spaced rows of `features`."""
    return features[(2 * np.arange(count) + 1) * len(features) // (2 * count)]


def score_states(features: np.ndarray, templates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each state's weighted score and its weight, both (templates, states), for whitened `features`.

    A frame scores its cosine with the aligned state, less part of the soft maximum over all states and a filler.
    """
    lengths = np.sqrt(np.vecdot(features, features) + EPSILON)
    similarities = features / lengths[:, None] @ templates.mT
    state_weights = np.full(templates.shape[1], 1 / templates.shape[1], np.float32)
    loop = np.log1p(np.exp(similarities / _LOOP_TEMPERATURE) @ state_weights)
    totals, weights = np.zeros((2, *templates.shape[:2]))
    _accumulate_paths(similarities, _LOOP_WEIGHT * _LOOP_TEMPERATURE * loop, lengths, totals, weights)
    return totals, weights


@kernel
def _append_context(cepstra: np.ndarray) -> np.ndarray:
    """Return the centred cepstra, their deltas and those `_CONTEXT` frames to either side, at unit mean square."""
    last, width = len(cepstra) - 1, cepstra.shape[1]
    features, means, squares = np.empty((last + 1, 4 * width), np.float32), np.zeros(width), np.zeros(4 * width)
    for t in range(last + 1):
        for d in range(width):
            means[d] += cepstra[t, d] / (last + 1)
    for t in range(last + 1):
        for d in range(width):
            near = cepstra[min(t + 1, last), d] - cepstra[max(t - 1, 0), d]
            features[t, d] = cepstra[t, d] - means[d]
            features[t, width + d] = near + 2 * (cepstra[min(t + 2, last), d] - cepstra[max(t - 2, 0), d])
            features[t, 2 * width + d] = cepstra[max(t - _CONTEXT, 0), d] - means[d]
            features[t, 3 * width + d] = cepstra[min(t + _CONTEXT, last), d] - means[d]
        for d in range(4 * width):
            squares[d] += features[t, d] * features[t, d]
    for d in range(4 * width):
        scale = 1 / np.sqrt(squares[d] / (last + 1) + EPSILON)
        for t in range(last + 1):
            features[t, d] *= scale
    return features


@kernel
def _accumulate_paths(
    similarities: np.ndarray, loop: np.ndarray, lengths: np.ndarray, totals: np.ndarray, weights: np.ndarray
) -> None:
    """Add each step of each template's path to `totals` and `weights`. A frame counts by its length."""
    template_count, frame_count, state_count = similarities.shape
    for m in range(template_count):
        frames, states = align_states(similarities[m])
        frame_steps, state_steps = np.zeros(frame_count), np.zeros(state_count)
        for step in range(len(frames)):
            frame_steps[frames[step]] += frame_count
            state_steps[states[step]] += state_count
        for step in range(len(frames)):
            t, s = frames[step], states[step]
            weight = lengths[t] * (_FRAME_WEIGHT / frame_steps[t] + (1 - _FRAME_WEIGHT) / state_steps[s])
            totals[m, s] += weight * (similarities[m, t, s] - loop[m, t])
            weights[m, s] += weight


@kernel
def align_states(similarities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame and state indices on the best DTW path through (frames, states) `similarities`.

    The path visits every frame and every state, so a recording of any length has a path, and omits no sound.
    """
    frame_count, state_count = similarities.shape
    totals = np.empty((frame_count + 1, state_count + 1))
    steps = np.empty((frame_count, state_count), np.int8)
    for s in range(state_count + 1):
        totals[0, s] = -np.inf if s else 0.0
    for t in range(frame_count):
        totals[t + 1, 0] = -np.inf
        for s in range(state_count):
            best, step = totals[t, s] + similarities[t, s], 0
            if totals[t, s + 1] > best:
                best, step = totals[t, s + 1], 1
            if totals[t + 1, s] - _SKIP_PENALTY > best:
                best, step = totals[t + 1, s] - _SKIP_PENALTY, 2
            totals[t + 1, s + 1], steps[t, s] = best + similarities[t, s], step
    start, t, s = frame_count + state_count, frame_count - 1, state_count - 1
    frames, states = np.empty(start, np.int64), np.empty(start, np.int64)
    while t >= 0 and s >= 0:
        start -= 1
        frames[start], states[start] = t, s
        t, s = t - (steps[t, s] != 2), s - (steps[t, s] != 1)
    return frames[start:], states[start:]


def _compress_bands(energies: np.ndarray) -> np.ndarray:
    """Return the root of the mel energies, after removing half (in decibels) of their long-term spectrum.

    That spectrum is partly the channel and partly the phrase.
    """
    bands = energies @ _build_mel_bank(energies.shape[1])
    spectrum = bands.sum(axis=0) / len(bands)
    return (bands / np.sqrt(spectrum * spectrum.sum() / _BAND_COUNT) + _FLOOR) ** _ROOT


@cache
def _build_mel_bank(fine_band_count: int) -> np.ndarray:
    """Return the (fine bands, `_BAND_COUNT`) weights that average a spectrogram's bands in mel triangles."""
    centres, edges = (
        BAND_EDGES[1 : fine_band_count + 1],
        compute_band_edges(BAND_EDGES[fine_band_count + 1], _BAND_COUNT, knee=MEL_KNEE_HZ),
    )
    weights = np.column_stack([np.interp(centres, edges[b : b + 3], [0, 1, 0]) for b in range(_BAND_COUNT)])
    return (weights / weights.sum(axis=0)).astype(np.float32)
