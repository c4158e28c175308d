"""Data augmentation of spectrograms with simulated noise, rooms and microphones.

The random generator is seeded from the spectrogram, so the same recording always gives the same copy.
"""

from functools import cache

import numpy as np

from speakerlab.models.spectra import PRE_EMPHASIS, USABLE_FRACTION
from speakerlab.models.streams import BAND_EDGES, normalise_peak
from speakerlab.support.jit import kernel

_TABLE_FRAMES = 1024  # the length of the precomputed tables of random numbers
_ECHO_CORRELATION = 0.8  # between consecutive frames
_MIN_FADING_GAIN = 0.02


def add_noise(spectrogram: np.ndarray) -> np.ndarray:
    """Return `spectrogram` with stationary noise of a random spectrum, at a random SNR from 5 to 20 dB."""
    generator, (frequencies, widths, emphasis) = _seed_generator(spectrogram, 0), _describe_bands(spectrogram.shape[1])
    noise = widths * (frequencies + 0.02) ** -generator.uniform(0, 2) * _draw_response(len(widths), 4, generator)
    speech_level = spectrogram.mean(axis=0) @ (1 / emphasis)
    noise *= emphasis * speech_level * 10 ** (-generator.uniform(5, 20) / 10) / noise.sum()
    rows = generator.integers(_TABLE_FRAMES) + np.arange(len(spectrogram))
    return normalise_peak(spectrogram + noise.astype("f4") * _build_noise_table(len(widths)).take(rows, 0, mode="wrap"))


def add_reverberation(spectrogram: np.ndarray, echo_db: tuple[float, float] = (-5, 7)) -> np.ndarray:
    """Return `spectrogram` in a random room and through a random microphone, extended by the audible echo.

    The reverberation time is 0.4 to 1.4 s, and shorter at high frequencies. `echo_db` is the range of the
    reverberant-to-direct energy ratio.
    """
    generator, frequencies = _seed_generator(spectrogram, 1), _describe_bands(spectrogram.shape[1])[0]
    seconds = generator.uniform(0.4, 1.4) * generator.uniform(0.5, 1) ** frequencies
    start, echo_gain = int(generator.integers(_TABLE_FRAMES)), np.float32(10 ** (generator.uniform(*echo_db) / 10))
    result = np.zeros((len(spectrogram) + round(40 * seconds[0]), len(frequencies)), np.float32)
    result[: len(spectrogram)] = spectrogram
    _add_echo(result, (10 ** (-0.06 / seconds)).astype("f4"), echo_gain, _build_fading_table(len(frequencies)), start)
    result = normalise_peak(result * _draw_response(len(frequencies), 8, generator).astype("f4"))
    return result[: max(len(spectrogram), np.flatnonzero(np.einsum("tb->t", result) > 0.002)[-1] + 3)]


@kernel
def _add_echo(frames: np.ndarray, decay: np.ndarray, gain: np.float32, fading: np.ndarray, start: int) -> None:
    """Add in place `gain` times the energy of earlier frames, which falls by the factor `decay` in each frame.

    The echo and the direct sound add as complex amplitudes, so they can cancel (Rician fading).
    """
    echo = np.zeros(len(decay), np.float32)
    for t in range(len(frames)):
        factors = fading[(start + t) % len(fading)]
        for b in range(len(decay)):
            direct, late = frames[t, b], gain * echo[b]
            mixed = direct + late * factors[0, b] + np.sqrt(np.float32(2) * direct * late) * factors[1, b]
            frames[t, b] = max(mixed, np.float32(_MIN_FADING_GAIN) * (direct + late))
            echo[b] = direct + decay[b] * (echo[b] - direct)


def _seed_generator(spectrogram: np.ndarray, stream_id: int) -> np.random.Generator:
    """Seed from the length and peak positions. A checksum would depend on the last bit, which differs by machine."""
    peaks = np.einsum("tb->t", spectrogram).argmax(), spectrogram.sum(axis=0).argmax(), spectrogram.argmax()
    return np.random.default_rng(np.array([stream_id, len(spectrogram), *peaks], np.uint32))


def _draw_response(band_count: int, deviation_db: float, generator: np.random.Generator) -> np.ndarray:
    """Return a smooth random power gain for each band."""
    return np.exp(generator.normal(0, deviation_db * np.log(10) / 10, 6) @ _build_response_basis(band_count))


@cache
def _build_response_basis(band_count: int) -> np.ndarray:
    order = np.arange(1, 7)[:, None]
    return np.cos(np.pi * order * _describe_bands(band_count)[0] ** 0.6) / order**0.5


@cache
def _build_noise_table(band_count: int) -> np.ndarray:
    """Return (frames, bands) noise energies with mean 1."""
    shape = _count_independent_bins(band_count)
    return np.random.default_rng(0).gamma(shape, 1 / shape, (_TABLE_FRAMES, band_count)).astype(np.float32)


@cache
def _build_fading_table(band_count: int) -> np.ndarray:
    """Return (frames, 2, bands): an echo's energy, with mean 1, and its amplitude in phase with the direct sound."""
    amplitudes = np.random.default_rng(0).normal(size=(_TABLE_FRAMES, 2, band_count))
    for t in range(1, len(amplitudes)):
        amplitudes[t] = _ECHO_CORRELATION * amplitudes[t - 1] + (1 - _ECHO_CORRELATION**2) ** 0.5 * amplitudes[t]
    deviation = _count_independent_bins(band_count) ** -0.5
    energy = 1 + deviation * ((amplitudes**2).mean(axis=1) - 1)
    return np.stack([energy, deviation * amplitudes[:, 0]], axis=1).astype(np.float32)


def _count_independent_bins(band_count: int) -> np.ndarray:
    """Return the number of independent spectral values that each band averages."""
    return np.maximum(_describe_bands(band_count)[1] / 50, 1)


@cache
def _describe_bands(band_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each band's frequency as a fraction of the highest, its width in Hz, and its pre-emphasis gain."""
    frequencies = BAND_EDGES[1 : 1 + band_count] / BAND_EDGES[band_count]
    widths = np.gradient(BAND_EDGES)[1 : 1 + band_count]
    return frequencies, widths, 1 + PRE_EMPHASIS**2 - 2 * PRE_EMPHASIS * np.cos(np.pi * USABLE_FRACTION * frequencies)
