"""The front end: energy and cepstra with their deltas, and each paper's settings as a preset."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from speakerlab.corpus.audio import NARROW_RATE, WIDE_RATE, Audio
from speakerlab.models.endpoints import find_speech_frames
from speakerlab.models.kernels.frames import append_deltas, apply_cmvn
from speakerlab.models.spectra import compute_power_spectra, make_mel_bank
from speakerlab.support.errors import SpeakerlabError

ENERGY_FLOOR = 1e-8
"""Added to band energies, as a fraction of the loudest frame's, before the logarithm."""


@dataclass(frozen=True, kw_only=True)
class FrontEnd:
    """Converts audio to (frames, dimensions) features, which do not depend on the gain of the recording.

    Parameters
    ----------
    rate : audio above this rate is resampled to it; audio below it is analysed at its own rate
    frame_ms, hop_ms : frame length and step
    bands : the number of triangular mel bands
    cepstra : MFCCs 1 to `cepstra`, which follow the log energy (0 at the loudest frame)
    deltas : 0, 1 for deltas, or 2 for accelerations too
    normalise : cepstral mean and variance normalisation (CMVN): each dimension of a take gets mean 0 and variance 1
    endpoint : keep only the frames of speech (voice activity detection)

    >>> PAPER_A.dimensions, PAPER_B.dimensions
    (39, 13)
    >>> one_second = Audio(np.sin(np.arange(16_000, dtype=np.float32)), 16_000)
    >>> FrontEnd(cepstra=19, deltas=1, endpoint=False)(one_second).shape
    (98, 40)
    """

    rate: int = WIDE_RATE
    frame_ms: float = 25
    hop_ms: float = 10
    bands: int = 26
    cepstra: int = 12
    deltas: int = 2
    normalise: bool = False
    endpoint: bool = True

    def __post_init__(self) -> None:
        rules = {
            f"rate must be at least {NARROW_RATE}": self.rate >= NARROW_RATE,
            "hop_ms must be from 1 to 40, and frame_ms no shorter": 1 <= self.hop_ms <= min(40, self.frame_ms),
            "bands must be at least 4": self.bands >= 4,
            "cepstra must be from 1 to bands - 1": 0 < self.cepstra < self.bands,
            "deltas must be 0, 1 or 2": self.deltas in (0, 1, 2),
        }
        if violations := [message for message, is_valid in rules.items() if not is_valid]:
            raise SpeakerlabError(violations[0])

    @property
    def dimensions(self) -> int:
        """The length of one feature vector."""
        return (1 + self.cepstra) * (1 + self.deltas)

    def __call__(self, audio: Audio) -> np.ndarray:
        """Return the float32 (frames, dimensions) features of `audio`. Raise `AudioError` if it holds no speech."""
        bands = self.compute_band_energies(audio)
        return self.compute_features(bands[self.select_frames(bands)])

    def compute_band_energies(self, audio: Audio) -> np.ndarray:
        """Return the (frames, bands) mel energies of all frames of `audio`."""
        return self.apply_mel_bank(*self.compute_power(audio))

    def compute_power(self, audio: Audio) -> tuple[np.ndarray, int]:
        """Return the (frames, bins) power spectra of all frames of `audio`, and the sample rate of the analysis."""
        rate = min(self.rate, audio.rate)
        length, hop = round(self.frame_ms * rate / 1000), round(self.hop_ms * rate / 1000)
        return compute_power_spectra(audio.resample(rate).samples, length, hop), rate

    def apply_mel_bank(self, power: np.ndarray, rate: int) -> np.ndarray:
        """Return the (frames, bands) mel energies of (frames, bins) `power` at sample rate `rate`."""
        return power @ make_mel_bank(rate, power.shape[1], self.bands)

    def select_frames(self, bands: np.ndarray) -> np.ndarray:
        """Return the indices of the frames of `bands` that end-pointing keeps."""
        return find_speech_frames(bands, self.hop_ms / 1000) if self.endpoint else np.arange(len(bands))

    def compute_features(self, bands: np.ndarray) -> np.ndarray:
        """Return the (frames, dimensions) features of (frames, bands) energies: logarithm, DCT, deltas and CMVN."""
        energies = np.concatenate([bands.sum(axis=1, keepdims=True), bands], axis=1, dtype=np.float32)
        log_energies = np.log(energies / energies.max(initial=1e-30) + ENERGY_FLOOR)
        features = append_deltas(log_energies @ _make_cepstral_transform(self.bands, self.cepstra), self.deltas)
        return apply_cmvn(features) if self.normalise else features


PAPER_A = FrontEnd()
PAPER_B = FrontEnd(rate=NARROW_RATE, frame_ms=30, hop_ms=15, bands=20, deltas=0)


@cache
def make_dct_matrix(bands: int) -> np.ndarray:
    """Return the (bands, bands) orthonormal DCT-II matrix. Log band energies times this matrix are the cepstra."""
    basis = np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(bands)))
    return (basis / np.linalg.norm(basis, axis=0)).astype(np.float32)


@cache
def _make_cepstral_transform(bands: int, cepstra: int) -> np.ndarray:
    """Return the matrix that copies column 0 (log energy) and converts the other columns (log bands) to cepstra."""
    transform = np.zeros((1 + bands, 1 + cepstra), np.float32)
    transform[0, 0], transform[1:, 1:] = 1, make_dct_matrix(bands)[:, 1 : 1 + cepstra]
    return transform
