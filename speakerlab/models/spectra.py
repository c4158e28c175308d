"""Power spectra and mel filter banks. Frame t covers samples t * hop to t * hop + length, with no padding."""

from functools import cache

import numpy as np

from speakerlab.models.kernels.frames import window_frames
from speakerlab.support.errors import AudioError

PRE_EMPHASIS = 0.97
LOWEST_HZ = 20.0
MEL_KNEE_HZ = 700.0
"""The knee of HTK's mel scale, in Hz."""
USABLE_FRACTION = 0.95
"""Bands end at this fraction of the Nyquist frequency, because resamplers and codecs differ above it."""


def compute_power_spectra(samples: np.ndarray, length: int, hop: int) -> np.ndarray:
    """Return the (frames, bins) power of pre-emphasised, Hamming-windowed frames, zero-padded to a power of two."""
    if len(samples) < length:
        raise AudioError(f"too short: {len(samples)} samples do not fill one frame")
    fft_size = 1 << (length - 1).bit_length()
    window = _make_window(length, fft_size)
    frames = window_frames(np.ascontiguousarray(samples, np.float32), PRE_EMPHASIS, window, hop, fft_size)
    spectra = np.fft.rfft(frames, norm="forward")  # with the default `norm`, NumPy computes in float64
    return np.square(spectra.real) + np.square(spectra.imag)


def compute_band_edges(top: float, bands: int, *, knee: float = MEL_KNEE_HZ) -> np.ndarray:
    """Return the `bands` + 2 corner frequencies of the filters up to `top` Hz, evenly spaced in log(`knee` + Hz)."""
    return np.geomspace(knee + LOWEST_HZ, knee + top, bands + 2) - knee


@cache
def make_mel_bank(
    rate: float, bins: int, bands: int, *, top: float | None = None, knee: float = MEL_KNEE_HZ
) -> np.ndarray:
    """Return (bins, bands) triangular filters of height 1, for bins from 0 Hz to half of `rate`.

    The bands end at `top` Hz. Their spacing is linear below `knee` Hz and logarithmic above. With the default `knee`
    these are librosa's HTK filters, without the one-second import of `librosa.filters`.
    """
    frequencies = np.linspace(0, rate / 2, bins)
    edges = compute_band_edges(top or USABLE_FRACTION * rate / 2, bands, knee=knee)
    return np.column_stack([np.interp(frequencies, edges[b : b + 3], [0, 1, 0]) for b in range(bands)]).astype("f4")


@cache
def _make_window(length: int, fft_size: int) -> np.ndarray:
    """Return a Hamming window, multiplied by `fft_size` to cancel the scaling of the FFT."""
    return fft_size * np.hamming(length).astype(np.float32)
