"""The default system's front end: a high-resolution spectrogram and the feature streams computed from it.

A spectrogram is (frames, bands) energies, divided by the total energy of the loudest frame. The band spacing grows from
32 Hz to 150 Hz. Narrow-band audio has fewer bands.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from numbers import Integral

import numpy as np

from speakerlab.corpus.audio import WIDE_RATE, Audio
from speakerlab.models.features import PAPER_A, make_dct_matrix
from speakerlab.models.kernels.frames import append_deltas, apply_cmvn
from speakerlab.models.spectra import MEL_KNEE_HZ, USABLE_FRACTION, compute_band_edges, make_mel_bank
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.jit import kernel

_KNEE = 2000
BAND_EDGES = compute_band_edges(USABLE_FRACTION * WIDE_RATE / 2, 96, knee=_KNEE)
_ENERGY_FLOOR = 1e-7
_LEVEL_FLOOR = 0.3  # root compression divides a frame by its level plus this fraction of the recording's mean level
_HARMONIC_BANDS, _ENVELOPE_BANDS = 48, 4


@dataclass(frozen=True)
class Stream:
    """One kind of cepstral features. Calling it on a spectrogram returns (frames, dimensions) features.

    Attributes
    ----------
    bands, knee : the number of triangular filters, whose spacing is linear below `knee` Hz and logarithmic above
    cepstra : the number of coefficients; the log energy replaces the first
    deltas : 0, 1 for deltas, or 2 for accelerations too
    normalise : apply CMVN, which gives each dimension of each recording mean 0 and variance 1
    limit : unless it is 0, normalised features x become tanh(x / limit), which bounds outliers
    lags, lagged : for each lag in frames, append x[t + lag] - x[t] of the first `lagged` cepstra
    exponent : 0 takes the logarithm of the band energies. Otherwise they are raised to this power (root compression),
        and each band is divided by the square root of its mean, which removes half of the channel's response
    """

    bands: int
    knee: float
    cepstra: int
    deltas: int
    normalise: bool
    limit: float = 0
    lags: tuple[int, ...] = ()
    lagged: int = 0
    exponent: float = 0

    def __post_init__(self) -> None:
        if not 1 <= self.cepstra <= self.bands or min(self.deltas, self.limit, self.lagged, self.exponent) < 0:
            raise SpeakerlabError(
                "a stream's cepstra must be from 1 to its bands, and deltas, limit, lagged and exponent at least 0"
            )
        if not all(isinstance(lag, Integral) for lag in self.lags):
            raise SpeakerlabError(f"a stream's lags must be integers, not {self.lags}")
        object.__setattr__(self, "lags", tuple(map(int, self.lags)))

    def __call__(self, spectrogram: np.ndarray, warp: float = 1, bounds: np.ndarray | None = None) -> np.ndarray:
        """Return the features of `spectrogram`, with every frequency multiplied by `warp` (VTLP).

        With `bounds`, the input and the result are concatenated recordings, as `stack_recordings` returns them.
        """
        bounds = np.array([0, len(spectrogram)]) if bounds is None else bounds
        bank = _build_filter_bank(spectrogram.shape[1], self.bands, self.knee, warp)
        bands = _multiply_recordings(spectrogram, bank, bounds) + _ENERGY_FLOOR
        compressed = np.log(bands)
        if self.exponent:
            np.exp(self.exponent * compressed, out=compressed)
            _normalise_levels(compressed, bounds)
        cepstra = _multiply_recordings(compressed, make_dct_matrix(self.bands)[:, : self.cepstra], bounds)
        cepstra[:, 0] = np.log(np.einsum("tb->t", bands))
        features = _add_deltas(cepstra, bounds, self.deltas, self.normalise)
        if self.normalise and self.limit:
            np.tanh(features / self.limit, out=features)
        return _add_context(features, bounds, np.array(self.lags, np.int64), min(self.lagged, self.cepstra))


MEL_STREAM = Stream(64, MEL_KNEE_HZ, cepstra=26, deltas=2, normalise=True, limit=1.5, lags=(-4, 4, 10, 18), lagged=13)
LINEAR_STREAM = Stream(40, 1e6, cepstra=30, deltas=0, normalise=False, lags=(-9, -3, 3, 9), lagged=16, exponent=0.15)


def extract_harmonics(spectrogram: np.ndarray, warp: float, bounds: np.ndarray) -> np.ndarray:
    """Return the amplitudes of the low bands divided by their spectral envelope, which leaves the pitch harmonics."""
    warping, smoothing = _build_harmonic_banks(spectrogram.shape[1], warp)
    bands = _multiply_recordings(spectrogram, warping, bounds) + _ENERGY_FLOOR
    return np.sqrt(bands / (_multiply_recordings(bands, smoothing, bounds) + _ENERGY_FLOOR))


def compute_log_spectrogram(audio: Audio) -> np.ndarray:
    """Return the float16 logarithm of the spectrogram of the speech frames of `audio`."""
    power, rate = PAPER_A.compute_power(audio)
    speech_frames = PAPER_A.select_frames(PAPER_A.apply_mel_bank(power, rate))
    bands = power[speech_frames] @ _build_spectrogram_bank(rate, power.shape[1])
    return np.log(normalise_peak(bands) + 1e-12).astype(np.float16)


def convert_to_energies(log_energies: np.ndarray) -> np.ndarray:
    """Convert the result of `compute_log_spectrogram` to a float32 spectrogram."""
    return np.exp(log_energies, dtype=np.float32)


def normalise_peak(bands: np.ndarray) -> np.ndarray:
    """Divide (frames, bands) energies by the total energy of the loudest frame."""
    return bands / np.einsum("tb->t", bands).max()


def _multiply_recordings(frames: np.ndarray, matrix: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return `frames @ matrix` with one BLAS call for each recording, so that rounding is independent of the batch."""
    product = np.zeros((len(frames), matrix.shape[1]), np.float32)
    for start, end in pairwise(bounds.tolist()):
        np.matmul(frames[start:end], matrix, out=product[start:end])
    return product


@cache
def _build_spectrogram_bank(rate: int, bin_count: int) -> np.ndarray:
    edge_count = int(np.searchsorted(BAND_EDGES, USABLE_FRACTION * rate / 2 + 1))
    return make_mel_bank(rate, bin_count, edge_count - 2, top=BAND_EDGES[edge_count - 1], knee=_KNEE)


@cache
def _build_filter_bank(input_bands: int, bands: int, knee: float, warp: float) -> np.ndarray:
    """Return (input_bands, bands) weights. Frequencies that `warp` leaves empty repeat the last input band."""
    edges = BAND_EDGES[: input_bands + 2]
    frequencies = np.arange(0, edges[-1], 4)
    filters = make_mel_bank(2 * frequencies[-1], len(frequencies), bands, top=edges[-1], knee=knee)
    impulses = np.diag(1 / np.gradient(edges)[1:-1])
    density = np.array([np.interp(frequencies / warp, edges[1:-1], impulse) for impulse in impulses])
    return (4 * density @ filters).astype(np.float32)


@cache
def _build_harmonic_banks(input_bands: int, warp: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the (input_bands, low bands) warping weights and the (low bands, low bands) smoothing weights."""
    centres, indices = BAND_EDGES[1 : input_bands + 1], np.arange(min(input_bands, _HARMONIC_BANDS))
    warping = np.array([np.interp(centres[indices] / warp, centres, row) for row in np.eye(input_bands)], np.float32)
    smoothing = np.exp(-0.5 * ((indices[:, None] - indices) / _ENVELOPE_BANDS) ** 2) + 1e-20  # subnormals are slow
    return warping, (smoothing / smoothing.sum(axis=0)).astype(np.float32)


@kernel
def _normalise_levels(bands: np.ndarray, bounds: np.ndarray) -> None:
    """In each recording, divide each band by the square root of its mean, and then each frame by its floored level."""
    for r in range(len(bounds) - 1):
        frames, gains = bands[bounds[r] : bounds[r + 1]], np.zeros(bands.shape[1], np.float32)
        for t in range(len(frames)):
            for b in range(len(gains)):
                gains[b] += frames[t, b]
        floor = np.float32(0)
        for b in range(len(gains)):
            root_mean = np.sqrt(gains[b] / len(frames))
            gains[b], floor = 1 / root_mean, floor + np.float32(_LEVEL_FLOOR * root_mean)
        for t in range(len(frames)):
            level = floor
            for b in range(len(gains)):
                level += frames[t, b] * gains[b]
            scale = np.float32(len(gains)) / level
            for b in range(len(gains)):
                frames[t, b] *= gains[b] * scale


def _add_deltas(cepstra: np.ndarray, bounds: np.ndarray, order: int, normalise: bool) -> np.ndarray:
    """Return `cepstra` with deltas up to `order`, and with CMVN of each recording if `normalise` is true."""
    if not (order or normalise):
        return cepstra
    features = np.zeros((len(cepstra), cepstra.shape[1] * (1 + order)), np.float32)
    for start, end in pairwise(bounds.tolist()):
        recording = append_deltas(cepstra[start:end], order)
        features[start:end] = apply_cmvn(recording) if normalise else recording
    return features


@kernel
def _add_context(features: np.ndarray, bounds: np.ndarray, lags: np.ndarray, lagged: int) -> np.ndarray:
    """Append x[t + lag] - x[t] of the first `lagged` columns for each lag, with t + lag clamped to the recording."""
    width = features.shape[1]
    result = np.zeros((len(features), width + len(lags) * lagged), np.float32)
    for r in range(len(bounds) - 1):
        for t in range(bounds[r], bounds[r + 1]):
            current, row = features[t], result[t]
            for d in range(width):
                row[d] = current[d]
            for n in range(len(lags)):
                lagged_frame = features[min(max(t + lags[n], bounds[r]), bounds[r + 1] - 1)]
                context = row[width + n * lagged :]
                for d in range(lagged):
                    context[d] = lagged_frame[d] - current[d]
    return result
