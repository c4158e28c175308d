"""Plots for paper B: warping paths, state-dependent weights, one speaker's threshold, and the effect of weighting."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.spatial.distance import cdist

from speakerlab.evaluation.examples import Take
from speakerlab.models.dtw import warp
from speakerlab.papers.paper_b import MEASURES, WEIGHTINGS, Table2, fit_speaker_threshold, load_published_rates
from speakerlab.trials.table import split_scores
from speakerlab.views.hmm_plots import get_state_colours
from speakerlab.views.style import IMPOSTOR, LEGEND_AT_RIGHT, NEUTRAL, SYSTEMS, TARGET, prepare_axes


def plot_warp(reference: np.ndarray, test: np.ndarray, *, target: bool = True, ax: Axes | None = None) -> Axes:
    """Plot the local distances of `reference` and `test`, each (frames, dimensions), with the best path and its bounds.

    Darker is a larger distance. The grey scale depends only on `reference`, so panels that share it are comparable.
    """
    alignment, (last_n, last_m) = warp(reference, test), (len(test) - 1, len(reference) - 1)
    ax = prepare_axes(ax, size=(4.5, 4), xlabel="test frame", ylabel="reference frame")
    max_distance = cdist(reference, reference).max() or 1
    ax.imshow(cdist(reference, test), origin="lower", aspect="auto", cmap="gray_r", vmin=0, vmax=max_distance)
    if len(alignment.path):
        n = np.arange(len(test))
        upper_bound = np.minimum(2 * n, last_m - (last_n - n) // 2)
        lower_bound = np.maximum(n // 2, last_m - 2 * (last_n - n))
        ax.plot(alignment.path, color=TARGET if target else IMPOSTOR, linewidth=2.5)
        ax.plot(n, np.transpose([lower_bound, upper_bound]), "--", color="black", linewidth=0.7)
    result = f"distance {alignment.distance:.1f}" if len(alignment.path) else "no path"
    ax.set_title(f"{'the same' if target else 'another'} speaker: {result}", fontsize="medium")
    ax.locator_params(integer=True)
    return ax


def plot_recurrence(reference: np.ndarray, test: np.ndarray, accumulate: Callable, *, ax: Axes | None = None) -> Axes:
    """Plot the sums and best path of a student's DTW recurrence `accumulate`, with the package's path for comparison.

    `accumulate` maps (test frames, reference frames) local distances to the minimum path sums of the same shape.
    """
    distances, alignment, columns = cdist(test, reference), warp(reference, test), np.arange(len(reference))
    sums, path = accumulate(distances), []
    # The final sum depends only on cells of the best path. Perturbing one row therefore reveals the path's column.
    for row in 1e-8 * np.eye(len(test))[:, :, None] if np.isfinite(sums[-1, -1]) else ():
        changes = [accumulate(distances + row * factor)[-1, -1] - sums[-1, -1] for factor in (columns, 1)]
        path.append(round(changes[0] / changes[1]) if changes[1] else np.nan)
    ax = prepare_axes(ax, size=(9, 3.8), xlabel="test frame n", ylabel="reference frame k", facecolor="0.8")
    image = ax.imshow(sums.T / np.arange(1, len(test) + 1), origin="lower", aspect="auto", cmap="Blues")
    ax.figure.colorbar(image, ax=ax, label="G(n, k) / n")
    ax.plot(path, color=IMPOSTOR, linewidth=3, label=f"your path: distance {sums[-1, -1] / len(test):.3f}")
    ax.plot(alignment.path, "--", color="black", linewidth=1, label=f"speakerlab: distance {alignment.distance:.3f}")
    ax.legend(loc="upper left")
    return ax


def plot_weights(take: Take, path: np.ndarray, weights: np.ndarray, *, ax: Axes | None = None) -> Axes:
    """Plot the `weights` of the speech frames of `take`, each in the colour of its state in `path`."""
    ax = prepare_weight_axes(take, ax=ax)
    draw_weights(take, path, weights, ax)
    return ax


def prepare_weight_axes(take: Take, *, ax: Axes | None = None) -> Axes:
    """Return empty axes whose limits fit all possible weights of `take`."""
    limits = {"xlim": (0, take.audio.seconds), "ylim": (0.97, 2.05)}
    return prepare_axes(ax, size=(9, 2.4), xlabel="time (s)", ylabel="weight w(k)", **limits)


def draw_weights(take: Take, path: np.ndarray, weights: np.ndarray, ax: Axes) -> None:
    """Draw a stem from 1 to each value in `weights`."""
    times, colours = take.times[take.kept], get_state_colours(path)
    ax.vlines(times, 1, weights, colors=colours, linewidth=2)
    ax.scatter(times, weights, s=14, c=colours)


def plot_threshold(trials: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot FA and FR of one model's `trials` against the DTW distance threshold, and mark the paper's threshold."""
    targets, impostors = split_scores(trials)
    ax = prepare_axes(ax, xlabel="threshold (DTW distance)", ylabel="error rate (%)", ylim=(-3, 103))
    distances = -trials["score"].to_numpy()[np.isfinite(trials["score"])]
    thresholds = np.unique(np.concatenate([0.9 * np.sort(distances)[:1], distances]))
    true_accepts, false_accepts = (
        100 * np.searchsorted(np.sort(-scores), thresholds, "right") / len(scores) for scores in (targets, impostors)
    )
    ax.step(thresholds, 100 - true_accepts, where="post", color=TARGET, label=f"FR, of {len(targets)} own takes")
    ax.step(thresholds, false_accepts, where="post", color=IMPOSTOR, label=f"FA, of {len(impostors)} impostors' takes")
    if np.isfinite(threshold := fit_speaker_threshold(targets, impostors)):
        ax.axvline(-threshold, color="black", linestyle="--", linewidth=1, label="the paper's threshold")
        rates = 100 * np.mean(targets < threshold), 100 * np.mean(impostors >= threshold)
        ax.scatter([-threshold] * 2, rates, c=[TARGET, IMPOSTOR], zorder=3)
    ax.legend(**LEGEND_AT_RIGHT)
    return ax


def plot_weighting_changes(table: Table2, *, ax: Axes | None = None) -> Axes:
    """Plot each weighting's change in each error rate of `table`, with paired 95% intervals and the paper's values."""
    ax = prepare_axes(ax, size=(9, 3.2), xlabel="change from no weighting (percentage points); left is better")
    rows = np.arange(len(MEASURES))
    for index, name in enumerate(("features", "distance")):
        results, y, colour = 100 * table.figures.loc[name], rows + 0.2 * index, SYSTEMS[3 + index]
        ax.hlines(y, results["change_low"], results["change_high"], color=colour)
        ax.plot(results["change"], y, "o", color=colour, label=WEIGHTINGS[name])
    changes = 100 * load_published_rates().diff().loc["features"].to_numpy()
    ax.plot(changes, rows[: len(changes)] - 0.2, "D", color=NEUTRAL, fillstyle="none", label="the paper, on its corpus")
    ax.axvline(0, color="0.8", zorder=0)
    ax.set_yticks(rows, MEASURES.values())
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.legend(**LEGEND_AT_RIGHT)
    return ax
