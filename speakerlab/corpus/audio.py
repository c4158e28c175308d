"""Audio in memory: mono float32 samples with full scale at 1."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import soxr

from speakerlab.support.errors import SpeakerlabError, UnusableAudioError

WIDE_RATE = 16_000
NARROW_RATE = 8_000
WIDE_BAND = 6_500
"""The minimum bandwidth, in Hz, of audio that is compared at `WIDE_RATE`."""
_MIN_CLIPPED_SAMPLES = 10  # fewer equal samples at the peak occur by chance


@dataclass(frozen=True, eq=False)
class Audio:
    """Mono float32 `samples`, shape (samples,), with full scale at 1, and their sample `rate` in Hz.

    Integer PCM is scaled to that range. Of a 2-D array, in either orientation, the speech channel is kept.

    Examples
    --------
    >>> Audio(np.array([16_384, -32_768], np.int16), 16_000).samples.tolist()
    [0.5, -1.0]
    """

    samples: np.ndarray
    rate: int

    def __post_init__(self) -> None:
        samples = np.asarray(self.samples)
        if samples.ndim not in (1, 2) or samples.dtype.kind not in "fiu":
            actual = f"{samples.dtype} of shape {samples.shape}"
            raise SpeakerlabError(f"samples must be numbers of shape (samples,) or (samples, channels), not {actual}")
        if not isinstance(self.rate, Real) or self.rate < 1 or self.rate % 1:
            raise SpeakerlabError(f"rate must be a positive integer in Hz, such as 16000, not {self.rate!r}")
        if samples.dtype.kind != "f":
            samples = _scale_integers(samples)
        if samples.ndim == 2:
            samples = _select_channel(min(samples, samples.T, key=len), int(self.rate))
        object.__setattr__(self, "samples", np.ascontiguousarray(samples, np.float32))
        object.__setattr__(self, "rate", int(self.rate))

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    @property
    def clipped_fraction(self) -> float:
        """The fraction of the samples that repeat the peak amplitude."""
        at_peak = self._find_peak_samples()
        return int(np.count_nonzero(at_peak[1:] & at_peak[:-1])) / max(len(at_peak), 1)

    def resample(self, rate: int) -> Audio:
        """Resample to `rate`. The samples equal `librosa.resample`'s, without its import time."""
        return self if rate == self.rate else Audio(soxr.resample(self.samples, self.rate, rate), rate)

    def declip_and_resample(self, rate: int) -> Audio:
        """Replace each clipped run with a cubic Hermite spline, then resample to `rate`."""
        if self.clipped_fraction * len(self.samples) < _MIN_CLIPPED_SAMPLES:
            return self.resample(rate)
        at_peak = self._find_peak_samples()
        x, indices = np.pad(self.samples, 2, "edge"), np.arange(len(at_peak)) + 2
        left = np.maximum.accumulate(np.where(at_peak, 1, indices))[at_peak]
        right = np.minimum.accumulate(np.where(at_peak, len(at_peak) + 2, indices)[::-1])[::-1][at_peak]
        width, peaks = right - left, self.samples[at_peak]
        t, rise, fall = (indices[at_peak] - left) / width, x[left] - x[left - 1], x[right + 1] - x[right]
        curve = x[left] + (x[right] - x[left]) * t**2 * (3 - 2 * t) + width * t * (1 - t) * (rise * (1 - t) - fall * t)
        declipped = self.samples.copy()
        declipped[at_peak] = peaks * np.clip(curve / peaks, 1, 4)
        return Audio(declipped, self.rate).resample(rate)

    def _find_peak_samples(self) -> np.ndarray:
        magnitude = np.abs(self.samples)
        return magnitude > 0.999 * magnitude.max(initial=0)


def _scale_integers(samples: np.ndarray) -> np.ndarray:
    """Convert integer PCM to floats. A wider dtype whose values fit in 16 bits is 16-bit PCM."""
    full_scale = 2.0 ** (8 * samples.itemsize - 1)
    signed = samples - full_scale * (samples.dtype.kind == "u")
    return signed / min(full_scale, 2**15 if np.abs(signed).max(initial=0) <= 2**15 else 2**31)


def _select_channel(channels: np.ndarray, rate: int) -> np.ndarray:
    """Return the row of `channels` whose level varies most. Raise `UnusableAudioError` if rows hold two talkers.

    A downmix would include an unused channel's hum, or cancel an inverted channel.
    """
    frame_length = max(1, rate // 50)
    frame_count = channels.shape[1] // frame_length
    if len(channels) < 2 or frame_count < 5:
        return channels[:1].ravel()
    levels = channels[:, : frame_count * frame_length].reshape(len(channels), -1, frame_length).std(axis=2)
    best = int(levels.std(axis=1).argmax())
    floors, peaks = np.sort(levels)[:, [frame_count // 10, -5]].T
    has_speech = (peaks > 3 * floors) & (peaks > peaks[best] / 20)  # 10 dB over its floor, within 26 dB of the best
    for other in np.flatnonzero(has_speech).tolist():
        pair = [best, other]  # the levels of alternating talkers are uncorrelated, even with crosstalk
        if other != best and (np.corrcoef(levels[pair])[0, 1] < 0.3 or _measure_coherence(channels[pair], rate) < 0.13):
            raise UnusableAudioError(
                f"channels {min(pair)} and {max(pair)} hold different talkers; save one of them as mono audio, "
                "or name it in the fifth field of a Kaldi `segments` file"
            )
    return channels[best]


def _measure_coherence(pair: np.ndarray, rate: int) -> float:
    """Return the mean magnitude-squared coherence of two channels from 100 to 3500 Hz, minus its estimation bias."""
    length = min(rate // 25, pair.shape[1] // 2)
    frames = np.lib.stride_tricks.sliding_window_view(pair, length, axis=1)[:, :: length // 2]
    a, b = np.fft.rfft(frames * np.hanning(length))[..., 100 * length // rate : 3500 * length // rate]
    cross, powers = np.abs((a * b.conj()).sum(axis=0)) ** 2, (np.abs(a) ** 2).sum(axis=0) * (np.abs(b) ** 2).sum(axis=0)
    return float(np.mean(cross / (powers + 1e-300))) - 1 / len(a)
