"""Plots of HMMs: learning curves, state alignments and emission probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from speakerlab.evaluation.examples import Take
from speakerlab.views.sound_plots import plot_spectrogram
from speakerlab.views.style import NEUTRAL, TARGET, prepare_axes

_STATE_COLOURS = ("#56B4E9", "#CC79A7")
_LIKELIHOOD_LABEL = "log-likelihood per frame"


def plot_learning(curve: pd.DataFrame, *, held_out: bool = True, ax: Axes | None = None) -> Axes:
    """Plot the `curve` from `learning_curve` in sections by mixture count, with the later takes if `held_out`."""
    ax = prepare_axes(ax, xlabel="Baum-Welch step", ylabel=_LIKELIHOOD_LABEL)
    ax.plot(curve["enrolment"], "o-", color=NEUTRAL, markersize=3, label="enrolment takes")
    if held_out:
        ax.plot(curve["held_out"], "o-", color=TARGET, markersize=3, label="later takes")
        ax.legend(loc="upper left", edgecolor="none", framealpha=1)
    sections = curve.groupby("mixtures").groups
    for steps in list(sections.values())[1:]:
        ax.axvline(steps[0] - 0.5, color="0.85", zorder=0)
    top_axis = ax.secondary_xaxis("top", xlabel="Gaussians per state")
    top_axis.set_ticks([np.mean(steps) for steps in sections.values()], map(str, sections))
    top_axis.tick_params(length=0)
    ax.locator_params("x", integer=True)
    return ax


def plot_discrete_learning(model: Any, frames: int, *, ax: Axes | None = None) -> Axes:
    """Plot the log-likelihood before each step of `train_discrete_hmm` for its `model`, divided by `frames`."""
    ax = prepare_axes(ax, xlabel="Baum-Welch steps done", ylabel=_LIKELIHOOD_LABEL)
    ax.plot(np.divide(model.monitor_.history, frames), "o-", color=NEUTRAL, markersize=3)
    ax.locator_params("x", integer=True)
    return ax


def plot_emissions(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the probability of each codeword in each state of a `model` from `train_discrete_hmm`."""
    ax = prepare_axes(ax, xlabel="codeword", ylabel="state")
    state_count, symbol_count = model.emissionprob_.shape
    edges = np.arange(symbol_count + 1) - 0.5, np.arange(state_count + 1) + 0.5
    ax.figure.colorbar(ax.pcolormesh(*edges, model.emissionprob_, cmap="Blues", vmin=0), ax=ax, label="probability")
    ax.locator_params("y", integer=True, min_n_ticks=1)
    return ax


def plot_states(take: Take, path: np.ndarray, *, ax: Axes | None = None) -> Axes:
    """Plot the spectrogram of `take` with its states, numbered from 1. `path` has each speech frame's state index."""
    ax = plot_spectrogram(take, ax=ax)
    draw_states(take, path, ax)
    return ax


def draw_states(take: Take, path: np.ndarray, ax: Axes) -> None:
    """Shade the speech frames of each state in `path`, and label the states whose numbers do not overlap."""
    times, half_hop = take.times[take.kept], take.front.hop_ms / 2000
    boundaries = np.flatnonzero((np.diff(path) != 0) | (np.diff(take.kept) > 1)) + 1
    runs = np.split(np.arange(len(path)), boundaries)
    spans = [(times[run[0]] - half_hop, times[run[-1]] - times[run[0]] + 2 * half_hop) for run in runs]
    colours, transform = get_state_colours([path[run[0]] for run in runs]), ax.get_xaxis_transform()
    ax.broken_barh(spans, (0, 1), transform=transform, facecolors=colours, alpha=0.3)
    previous_centre = -np.inf
    for run, (start, width) in zip(runs, spans, strict=True):
        if (centre := start + width / 2) - previous_centre > take.audio.seconds / 45:
            label, previous_centre = str(path[run[0]] + 1), centre
            ax.text(centre, 0.97, label, size="small", weight="bold", transform=transform, ha="center", va="top")


def get_state_colours(path: Sequence[int] | np.ndarray) -> list[str]:
    """Return a colour for each state index in `path`. Two colours alternate, so that adjacent states differ."""
    return [_STATE_COLOURS[state % 2] for state in path]
