"""Plots of the front end, from the waveform to the cepstra. The time axis always spans the whole recording."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from librosa.display import specshow, waveshow
from matplotlib.axes import Axes

from speakerlab.evaluation.examples import Take
from speakerlab.models.features import ENERGY_FLOOR, make_dct_matrix
from speakerlab.models.spectra import USABLE_FRACTION, compute_band_edges
from speakerlab.views.style import IMPOSTOR, NEUTRAL, TARGET, prepare_axes, render_text_literally

_GREY_SCALE = {"cmap": "gray_r", "vmin": -70}  # dB


def plot_waveform(take: Take, *, ax: Axes | None = None) -> Axes:
    """Plot the samples of `take`, and shade the frames that end-pointing keeps."""
    ax = prepare_axes(ax, size=(9, 2))
    waveshow(take.audio.samples, sr=take.audio.rate, max_points=2000, axis="s", color="0.15", linewidth=0.4, ax=ax)
    half_hop = take.front.hop_ms / 2000
    for run in np.split(take.kept, np.flatnonzero(np.diff(take.kept) > 1) + 1):
        ax.axvspan(take.times[run[0]] - half_hop, take.times[run[-1]] + half_hop, color=TARGET, alpha=0.15, linewidth=0)
    return _label_time_axes(take, "amplitude", ax)


def plot_spectrogram(take: Take, *, ax: Axes | None = None) -> Axes:
    """Plot the power spectrum of each frame of `take` after pre-emphasis, from white to black over the top 70 dB."""
    power, rate = take.front.compute_power(take.audio)
    frequencies_khz = np.linspace(0, rate / 2000, power.shape[1])
    return _plot_frames(take, _convert_to_db(power), frequencies_khz, "frequency (kHz)", ax, **_GREY_SCALE)


def plot_bands(take: Take, *, ax: Axes | None = None) -> Axes:
    """Plot the log energy in each mel band of each frame of `take`, on the spectrogram's grey scale."""
    band_numbers = np.arange(1, take.front.bands + 1)
    return _plot_frames(take, _convert_to_db(take.bands), band_numbers, "mel band", ax, **_GREY_SCALE)


def plot_cepstra(take: Take, *, ax: Axes | None = None) -> Axes:
    """Plot the cepstra of the speech frames of `take`, each scaled by its peak: red is positive and blue negative."""
    cepstrum_count = take.front.cepstra
    cepstra = np.full((len(take.bands), cepstrum_count), np.nan)
    speech_cepstra = take.features[:, 1 : 1 + cepstrum_count]
    cepstra[take.kept] = speech_cepstra / np.abs(speech_cepstra).max(axis=0)
    return _plot_frames(take, cepstra, np.arange(1, cepstrum_count + 1), "cepstrum", ax, cmap="RdBu_r", vmin=-1, vmax=1)


def plot_envelope(take: Take, frame: int, cepstra: int, *, ax: Axes | None = None) -> Axes:
    """Plot the mel bands at index `frame` of `take`, and their reconstruction from the first `cepstra` coefficients."""
    ax = prepare_envelope_axes(take, ax=ax)
    error = draw_envelope(take, frame, cepstra, ax)
    ax.set_title(f"{cepstra} cepstra: error {error:.1f} dB", fontsize="medium")
    return ax


def prepare_envelope_axes(take: Take, *, ax: Axes | None = None) -> Axes:
    """Return empty axes whose limits fit the envelope of every speech frame of `take`."""
    limits = {"xlim": (0, take.audio.rate / 2000), "ylim": (_convert_to_db(take.bands)[take.kept].min() - 5, 5)}
    return prepare_axes(ax, xlabel="band centre (kHz)", ylabel="level (dB)", **limits)


def draw_envelope(take: Take, frame: int, cepstrum_count: int, ax: Axes) -> float:
    """Draw the bands at index `frame` and their reconstruction. Return the root mean square error in dB."""
    levels, basis = _convert_to_db(take.bands)[frame], make_dct_matrix(take.front.bands)[:, : 1 + cepstrum_count]
    envelope = levels @ basis @ basis.T
    ax.plot(_get_band_centres(take), levels, "o", color=NEUTRAL, markersize=4)
    ax.plot(_get_band_centres(take), envelope, color=TARGET)
    return float(np.sqrt(np.mean((levels - envelope) ** 2)))


def plot_voices(voices: Mapping[str, Sequence[Take]], *, ax: Axes | None = None) -> Axes:
    """Plot the spectral envelope of each take's mean cepstrum. `voices` maps two speakers' names to their takes."""
    ax = prepare_axes(ax, xlabel="band centre (kHz)", ylabel="level about the mean (dB)")
    lines = []
    for takes, colour in zip(voices.values(), (TARGET, IMPOSTOR), strict=True):
        basis = make_dct_matrix(takes[0].front.bands)[:, 1 : 1 + takes[0].front.cepstra]
        envelopes = 10 / np.log(10) * basis @ np.transpose([take.mean_cepstrum for take in takes])
        lines.append(ax.plot(_get_band_centres(takes[0]), envelopes, color=colour, alpha=0.6, linewidth=1)[0])
    ax.legend(lines, [f"speaker {name}" for name in voices], frameon=False)
    return render_text_literally(ax)


def _plot_frames(take: Take, values: np.ndarray, y: np.ndarray, ylabel: str, ax: Axes | None, **options: Any) -> Axes:
    ax = prepare_axes(ax, size=(9, 2.4))
    specshow(values.T, x_coords=take.times, y_coords=y, x_axis="s", y_axis="frames", ax=ax, **options)
    ax.locator_params(axis="y", integer=True, nbins=5)
    return _label_time_axes(take, ylabel, ax)


def _label_time_axes(take: Take, ylabel: str, ax: Axes) -> Axes:
    ax.xaxis.set_major_formatter("{x:g}")
    return prepare_axes(ax, xlabel="time (s)", ylabel=ylabel, xlim=(0, take.audio.seconds))


def _convert_to_db(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power / power.max() + ENERGY_FLOOR)


def _get_band_centres(take: Take) -> np.ndarray:
    return compute_band_edges(USABLE_FRACTION * take.audio.rate / 2, take.front.bands)[1:-1] / 1000
