"""Measure the bandwidth of audio, and select the sample rate at which it is compared."""

import math
from functools import cache

import numpy as np

from speakerlab.corpus.audio import NARROW_RATE, WIDE_BAND, WIDE_RATE, Audio
from speakerlab.support.errors import UnusableAudioError
from speakerlab.support.jit import kernel

TELEPHONE_BAND = 3_000
_BAND_HZ = 250


def measure_bandwidth(audio: Audio) -> float:
    """Return the low-pass cutoff of `audio`, rounded up to 250 Hz, or the Nyquist frequency if it has none.

    A low-pass filter attenuates every frame, so it leaves a step in the mean log spectrum. Formant edges move between
    frames and average out. The spectral tilt of a room or a microphone is subtracted.
    """
    window = _make_window(4 * round(audio.rate / _BAND_HZ))
    frames = _extract_unclipped_frames(audio.samples, window)
    if len(frames) < 3:
        return audio.rate / 2
    spectra = np.fft.rfft(frames, norm="forward").view(np.float32)
    quantisation_db = 10 * math.log10(2**-30 / 12 * 1.5 / len(window))  # 16-bit quantisation noise in one band
    return float(_find_cutoff_band(spectra, quantisation_db) * _BAND_HZ) or audio.rate / 2


def select_sample_rate(audio: Audio) -> int:
    """Return the rate at which to compare `audio`. Raise `UnusableAudioError` below `TELEPHONE_BAND`."""
    bandwidth = measure_bandwidth(audio)
    if problem := describe_low_bandwidth(bandwidth):
        raise UnusableAudioError(problem)
    return WIDE_RATE if bandwidth >= WIDE_BAND else NARROW_RATE


def describe_low_bandwidth(bandwidth: float) -> str:
    """Return the error message for a `bandwidth` below `TELEPHONE_BAND`, and otherwise an empty string."""
    if bandwidth >= TELEPHONE_BAND:
        return ""
    return f"its bandwidth is about {bandwidth:.0f} Hz, less than a telephone's; use an unfiltered recording of speech"


@cache
def _make_window(length: int) -> np.ndarray:
    return np.hanning(length).astype(np.float32)


@kernel
def _extract_unclipped_frames(samples: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Return windowed frames, except all-zero frames and those at the peak, where clipping adds wide-band energy."""
    frames = samples[: len(samples) // len(window) * len(window)].reshape(-1, len(window))
    peaks, max_peak = np.zeros(len(frames), np.float32), np.float32(0)
    for frame in range(len(frames)):
        peak = np.float32(0)
        for n in range(len(window)):
            peak = max(peak, abs(frames[frame, n]))
        peaks[frame], max_peak = peak, max(max_peak, peak)
    windowed, kept_count = np.empty(frames.shape, np.float32), 0
    for frame in range(len(frames)):
        for n in range(len(window)):
            windowed[kept_count, n] = frames[frame, n] * window[n]
        kept_count += 0 < peaks[frame] < 0.98 * max_peak
    return windowed[:kept_count]


@kernel
def _find_cutoff_band(spectra: np.ndarray, quantisation_db: float) -> int:
    """Return the index of the first empty band, or 0. A band is four bins of interleaved real and imaginary parts."""
    mean, peak = np.zeros(spectra.shape[1] // 8), np.zeros(spectra.shape[1] // 8)  # in dB
    for band in range(len(mean)):
        first = second = third = -np.inf
        for frame in spectra:
            power = 1e-30
            for component in frame[8 * band : 8 * band + 8]:
                power += component * component
            level = 10 * math.log10(power)
            first, second, third = max(first, level), max(second, min(first, level)), max(third, min(second, level))
            mean[band] += level / len(spectra)
        peak[band] = third  # the third-highest level is robust to a click
    for band in range(4, len(mean) - 1):
        above = slice(band, max(band + 6, WIDE_BAND // _BAND_HZ))
        residual, near, far = max(peak[above]), mean[band : band + 3], mean[min(band + 3, len(mean) - 1) : band + 6]
        tilt = max(0, sum(near) / len(near) - sum(far) / len(far))
        step, depth = max(mean[band - 4 : band]) - max(mean[above]) - tilt, max(peak[1:]) - residual
        if band * _BAND_HZ < TELEPHONE_BAND:  # stricter limits, because this cutoff rejects the recording
            is_cutoff = depth > 66 and (step > 36 or max(peak[band - 3 : band]) - residual > 48)
        else:  # at a low level, quantisation noise masks the step
            is_masked = residual < quantisation_db + 8 < max(peak[band - 4 : band]) - 12
            is_cutoff = step > (18 if depth > 60 else 24) or (is_masked and quantisation_db < min(peak[above]))
        if is_cutoff:
            return band
    return 0
