"""End-pointing, or voice activity detection: find the frames that hold the phrase.

A frame is active when its energy exceeds the noise, band by band, and is within a fixed range of the speech peak.
Levels must be sustained, which excludes clicks. Active frames with short gaps form a segment, and a segment is kept
only if it holds a vowel, which excludes breaths. The noise is estimated near the speech, and digital silence is
ignored, so padding does not change the result.
"""

import numpy as np

from speakerlab.support.errors import AudioError
from speakerlab.support.jit import kernel

# Power ratios.
_ACTIVE_SNR = 10 ** (8 / 10)
_MIN_SNR = 10 ** (2.5 / 10)
_ACTIVE_LEVEL = 10 ** (-27 / 10)
_VOWEL_LEVEL = 10 ** (-20 / 10)
_STRONG_VOWEL_LEVEL = 10 ** (-10 / 10)
_DIGITAL_SILENCE = 10 ** (-90 / 10)
# Durations in seconds.
_MIN_SOUND, _MIN_VOWEL, _MAX_GAP, _MARGIN, _NOISE_CONTEXT = 0.04, 0.07, 0.15, 0.03, 0.35


def find_speech_frames(bands: np.ndarray, hop_seconds: float) -> np.ndarray:
    """Return the indices of the speech frames in (frames, bands) mel energies. Raise `AudioError` if there are none."""
    is_speech = np.zeros(len(bands), bool)
    _mark_speech(bands, hop_seconds, is_speech)
    if not is_speech.any():
        raise AudioError("no speech: only silence, clicks or steady noise")
    return np.flatnonzero(is_speech)


@kernel
def _erode_levels(levels: np.ndarray, length: int) -> tuple[np.ndarray, float]:
    """Return the minimum of `levels` over the `length` frames that start at each frame, and the largest minimum."""
    minima, peak = np.zeros(len(levels)), 0.0
    for t in range(len(levels) - length + 1):
        minimum = levels[t]
        for offset in range(1, length):
            minimum = min(minimum, levels[t + offset])
        minima[t], peak = minimum, max(peak, minimum)
    return minima, peak


@kernel
def _estimate_noise(bands: np.ndarray, levels: np.ndarray, is_candidate: np.ndarray, frame_count: float) -> np.ndarray:
    """Return the mean spectrum of the `frame_count` candidate frames with the lowest `levels`, ranked in 1 dB bins."""
    bins, counts = np.zeros(len(levels), np.int64), np.zeros(1000, np.int64)
    for t in range(len(levels)):
        if is_candidate[t]:
            bins[t] = 500 + int(np.floor(10 * np.log10(levels[t])))
            counts[bins[t]] += 1
    last_bin, count_below, noise = 0, 0, np.zeros(bands.shape[1])
    while count_below + counts[last_bin] < frame_count:
        count_below += counts[last_bin]
        last_bin += 1
    for t in range(len(levels)):
        if is_candidate[t] and bins[t] <= last_bin:
            weight = (1.0 if bins[t] < last_bin else (frame_count - count_below) / counts[last_bin]) / frame_count
            for b in range(len(noise)):
                noise[b] += weight * bands[t, b]
    # If even those frames are speech, each band still falls to the noise level in some window of four frames.
    for t in range(len(levels) - 3):
        if is_candidate[t] and is_candidate[t + 3]:
            for b in range(len(noise)):
                noise[b] = min(noise[b], 2 * (bands[t, b] + bands[t + 1, b] + bands[t + 2, b] + bands[t + 3, b]))
    return noise


@kernel
def _mark_speech(bands: np.ndarray, hop: float, is_speech: np.ndarray) -> None:
    frame_count, band_count = bands.shape
    sound_frames, vowel_frames = round(_MIN_SOUND / hop), round(_MIN_VOWEL / hop)
    gap_frames, context_frames = round(_MAX_GAP / hop), round(_NOISE_CONTEXT / hop)
    voiced_bands = range(1, band_count * 3 // 5)  # above mains hum and below fricatives

    # 1. The level of the loudest vowel.
    total, voiced = np.zeros(frame_count), np.zeros(frame_count)
    for t in range(frame_count):
        for b in range(band_count):
            total[t] += bands[t, b]
        for b in voiced_bands:
            voiced[t] += bands[t, b]
    vowel_levels, max_level = _erode_levels(voiced, vowel_frames)
    if not 1e-30 < max_level < 1e30:
        return

    # 2. The noise, from the quietest frames near the strong vowels. A tightly trimmed word has few such frames.
    is_candidate, stop, candidate_count, weak_count = np.zeros(frame_count, np.bool_), 0, 0, 0
    for t in range(frame_count):
        total[t] /= max_level
    for t in range(frame_count):
        if vowel_levels[t] > _STRONG_VOWEL_LEVEL * max_level:
            start, stop = max(stop, t - context_frames), min(frame_count, t + vowel_frames + context_frames)
            for frame in range(start, stop):
                is_candidate[frame] = _DIGITAL_SILENCE < total[frame] < 1e30
                candidate_count += is_candidate[frame]
                weak_count += is_candidate[frame] and voiced[frame] < _STRONG_VOWEL_LEVEL * max_level
    noise = _estimate_noise(bands, total, is_candidate, max(weak_count / 3, candidate_count / 20))

    # 3. Each frame's signal-to-noise ratio, and its energy above the noise.
    whitening, snr, excess, voiced_noise = np.zeros(band_count), np.zeros(frame_count), np.zeros(frame_count), 0.0
    for b in range(band_count):
        whitening[b] = 1 / (band_count * (noise[b] + _DIGITAL_SILENCE * max_level))
    for b in voiced_bands:
        voiced_noise += noise[b]
    for t in range(frame_count):
        for b in range(band_count):
            snr[t] += bands[t, b] * whitening[b]
            excess[t] += max(bands[t, b] - noise[b], 0.0)
    snr, peak_snr = _erode_levels(snr, sound_frames)
    if peak_snr < _MIN_SNR:
        return
    excess, voiced = _erode_levels(excess, sound_frames)[0], _erode_levels(voiced, sound_frames)[0]
    peak = max_level - voiced_noise
    min_snr, min_vowel = min(_ACTIVE_SNR, peak_snr**0.4), voiced_noise + _VOWEL_LEVEL * peak

    # 4. The segments that hold a vowel. The margin grows with the fraction of the active range that noise masks.
    margin = round((_MARGIN + max(0.0, 1 + np.log(peak_snr) / np.log(_ACTIVE_LEVEL)) * _MAX_GAP) / hop)
    first, last, has_vowel = -1, -1, False
    for t in range(frame_count + gap_frames + sound_frames):
        if t < frame_count and snr[t] > min_snr and excess[t] > _ACTIVE_LEVEL * peak:
            first, last, has_vowel = t if first < 0 else first, t + sound_frames, has_vowel or voiced[t] >= min_vowel
        elif first >= 0 and t >= last + gap_frames:
            if has_vowel and last - first > sound_frames:
                for frame in range(max(0, first - margin), min(frame_count, last + margin)):
                    is_speech[frame] = total[frame] > _DIGITAL_SILENCE
            first, has_vowel = -1, False
