"""Plots of one claim: the scores behind its decision or, with no verifier, its distances from a speaker's takes."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import ipywidgets as widgets
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.takes import Recording
from speakerlab.models.dtw import ReferenceBank
from speakerlab.models.features import PAPER_A, PAPER_B
from speakerlab.models.streams import BAND_EDGES
from speakerlab.support.errors import SpeakerlabError
from speakerlab.verifier.decisions import Decision
from speakerlab.verifier.explanation import Explanation
from speakerlab.verifier.verifier import Verifier
from speakerlab.views.dtw_plots import plot_warp
from speakerlab.views.live import SEPARATOR, DrawOverlay, LiveFigure
from speakerlab.views.style import (
    IMPOSTOR,
    LEGEND_AT_RIGHT,
    NEUTRAL,
    TARGET,
    prepare_axes,
    render_text_literally,
    set_title,
)

NO_RATE = "No false-accept rate can be given, because this phrase has no threshold yet."
_FRAME_SECONDS = PAPER_A.hop_ms / 1000


def plot_explanation(decision: Decision, *, axes: Sequence[Axes] | None = None) -> Sequence[Axes]:
    """Plot why `decision` was made, on four `axes`, and return them. `decision.plot()` calls this function.

    They show the score among held-out scores, the spectrogram, and each segment's voice term and phrase score.
    """
    explanation = decision.explain()
    if axes is None:
        axes = list(plt.subplots(4, figsize=(8, 7.5), layout="constrained", height_ratios=(3, 3, 2, 2))[1])
    distribution_axes, spectrogram_axes, voice_axes, phrase_axes = axes
    _plot_held_out_scores(decision, explanation.client_scores, explanation.impostor_scores, distribution_axes)
    if len(set(explanation.words)) > 1:
        distribution_axes.set_xlabel("voice score (the histograms are of single words)")
    outcome = re.sub(": .*?(;|$)", r"\1", str(decision), count=1)  # without the scores
    title = f"Claim: {decision.speaker}, {decision.phrase}{' (synthetic speech)' * explanation.is_synthetic}\n{outcome}"
    distribution_axes.set_title(title, fontsize="medium", loc="left")
    _plot_spectrogram(explanation, spectrogram_axes)

    starts, stops = explanation.bounds.T * _FRAME_SECONDS
    bars = {"x": starts, "width": stops - starts, "align": "edge", "edgecolor": "white"}
    prepare_axes(voice_axes, ylabel="part of the\nvoice score")
    if explanation.voice_scores is None:
        voice_axes.text(0.5, 0.5, "This system's score has no parts.", ha="center", transform=voice_axes.transAxes)
    else:
        voice_axes.bar(height=explanation.voice_scores, color=TARGET, label=f"sum {decision.score:.2f}", **bars)
        voice_axes.legend(**LEGEND_AT_RIGHT)
    prepare_axes(phrase_axes, xlabel="time in the speech (s)", ylabel="phrase score", ymargin=0.15)
    phrase_axes.use_sticky_edges = False
    phrase_axes.bar(height=explanation.phrase_scores, color=NEUTRAL, **bars)
    phrase_axes.axhline(0, color="black", linestyle="--", linewidth=1, label="phrase limit")
    if spans := np.column_stack([starts, stops - starts])[explanation.phrase_scores < 0].tolist():
        outline: dict[str, Any] = {"facecolor": "none", "edgecolor": IMPOSTOR, "linewidth": 2.5}
        for ax in (spectrogram_axes, phrase_axes):
            ax.broken_barh(spans, (0, 1), transform=ax.get_xaxis_transform(), label="failing segment", **outline)
    phrase_axes.legend(**LEGEND_AT_RIGHT)
    for ax in (spectrogram_axes, voice_axes, phrase_axes):
        ax.set_xlim(0, stops[-1])
    return [render_text_literally(ax) for ax in axes]


def _plot_held_out_scores(decision: Decision, clients: np.ndarray, impostors: np.ndarray, ax: Axes | None) -> Axes:
    """Plot the score and threshold of `decision` over histograms of the scores `clients` and `impostors`."""
    ax = prepare_axes(ax, size=(7, 2.6), xlabel="voice score", ylabel="trials of the class (%)")
    clients, impostors = clients[np.isfinite(clients)], impostors[np.isfinite(impostors)]
    edges = np.histogram_bin_edges(np.concatenate([clients, impostors]), 30)
    for scores, colour, name in ((impostors, IMPOSTOR, "impostors"), (clients, TARGET, "clients")):
        percentages = 100 * np.histogram(scores, edges)[0] / max(len(scores), 1)
        ax.stairs(percentages, edges, fill=True, color=colour, alpha=0.6, label=f"{name} ({len(scores):,} trials)")
    ax.axvline(decision.threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    if np.isfinite(decision.score):
        ax.axvline(decision.score, color="black", linewidth=2.5, label="this claim")
    ax.legend(**LEGEND_AT_RIGHT)
    return ax


def plot_decision(verifier: Verifier, decision: Decision, *, ax: Axes | None = None) -> Axes:
    """Plot the score and threshold of `decision` among the held-out client and impostor scores of `verifier`."""
    ax = _plot_held_out_scores(decision, *verifier.held_out_scores(decision.phrase), ax)
    return set_title(ax, f"Phrase {decision.phrase}" + ", synthetic speech" * verifier.synthetic)


def explore_own_takes(takes: Sequence[Recording], new: Audio) -> LiveFigure:
    """Return an explorer of the DTW distances and path from `new` to one speaker's `takes`, with a threshold slider.

    `takes` has two or more takes of one phrase. There are no impostor trials, so no false-accept rate can be given.
    """
    if len(takes) < 2:
        raise SpeakerlabError(f"a comparison needs two earlier takes of this speaker and phrase, not {len(takes)}")
    signals = [*(take.read() for take in takes), new]
    rate = min(audio.rate for audio in signals)
    *references, test = (PAPER_B(audio.declip_and_resample(rate)) for audio in signals)
    distances = ReferenceBank(references).distances([*references, test])  # (takes, takes + 1)
    np.fill_diagonal(distances, np.inf)
    min_distances, has_path = distances.min(axis=0), np.isfinite(distances)
    axis_limit = 1.25 * distances[has_path].max(initial=1)

    def draw_background(figure: Figure) -> DrawOverlay:
        distance_ax, path_ax = figure.subplots(1, 2, width_ratios=[1.6, 1])
        prepare_axes(distance_ax, xlabel="DTW distance from each other take; the large dot is the nearest")
        for row, colour in enumerate([*[TARGET] * len(takes), "black"]):
            distance_ax.plot(distances[:, row], [row] * len(takes), ".", min_distances[row], row, "o", color=colour)
        distance_ax.set_yticks(range(len(signals)), [*(f"take {take.take}" for take in takes), "new take"])
        distance_ax.set(xlim=(0, axis_limit), ylim=(len(takes) + 0.5, -0.5))
        set_title(distance_ax, f"{takes[0].speaker} saying {takes[0].phrase}")
        nearest = int(distances[:, -1].argmin())
        set_title(plot_warp(references[nearest], test, ax=path_ax), f"The path along take {takes[nearest].take}")

        def draw_overlay(threshold: float) -> str:
            distance_ax.axvline(threshold, color="black", linestyle="--", linewidth=1)
            side = "within" if min_distances[-1] <= threshold else "beyond"
            result = f"The new take lies at {min_distances[-1]:.2f}, {side} the threshold."
            if not has_path[:, -1].any():
                result = "The new take has no path: it is over twice as long as the others, or under half."
            accepted_count = (min_distances[:-1] <= threshold).sum()
            return f"{result}{SEPARATOR}{accepted_count} of the {len(takes)} own takes lie within it."

        return draw_overlay

    initial = distances[:, :-1][has_path[:, :-1]].max(initial=0) + 0.005
    slider = widgets.FloatSlider(initial, max=axis_limit, step=0.01, description="threshold", layout={"width": "420px"})
    return LiveFigure(draw_background, sliders={"threshold": slider}, size=(9, 3.2))


def _plot_spectrogram(explanation: Explanation, ax: Axes) -> None:
    frame_count, band_count = explanation.spectrogram.shape
    times, frequencies = np.arange(frame_count + 1) * _FRAME_SECONDS, BAND_EDGES[: band_count + 1] / 1000
    levels = explanation.spectrogram.T.astype(float)
    ax.pcolormesh(times, frequencies, levels, cmap="Greys", vmin=levels.max() - 14, rasterized=True)
    prepare_axes(ax, ylabel="frequency (kHz)")
    for index, (word, segments) in enumerate(groupby(enumerate(explanation.words), lambda pair: pair[1])):
        start = explanation.bounds[next(segments)[0], 0] * _FRAME_SECONDS
        ax.axvline(start, color="black", linewidth=0.8)
        offset = 0, 3 + 11 * (index % 2)  # two rows, because the alignment can make a missing word very short
        ax.annotate(word, (start, 1), xycoords=("data", "axes fraction"), xytext=offset, textcoords="offset points")
