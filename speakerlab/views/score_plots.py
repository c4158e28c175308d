"""Plots of trials: DET and CMC curves, score distributions and errors per speaker."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtr, ndtri

from speakerlab.evaluation.metrics import det_points, eer, find_eer_threshold
from speakerlab.evaluation.summary import compute_cmc, errors_per_speaker
from speakerlab.support.errors import SpeakerlabError
from speakerlab.trials.table import split_scores, validate_systems
from speakerlab.views.style import (
    IMPOSTOR,
    LEGEND_AT_RIGHT,
    NEUTRAL,
    TARGET,
    get_system_style,
    prepare_axes,
    render_text_literally,
    shorten_name,
)

_DET_TICKS = np.array([0.001, 0.01, 0.1, 0.5, 2, 5, 10, 20, 40, 60, 80, 95, 99])


def plot_det(systems: Mapping[str, pd.DataFrame], *, ax: Axes | None = None) -> Axes:
    """Plot a DET curve for each named table of trials in `systems`, with a dot at its EER. The legend is sorted by EER.

    Both axes are in per cent on the probit scale, where normally distributed scores give a straight line.
    """
    scores = {name: split_scores(trials) for name, trials in validate_systems(systems).items()}
    eers = {name: 100 * eer(*pair) for name, pair in scores.items()}
    ax = prepare_axes(ax, size=(8, 4.8), xlabel="false accepts (%)", ylabel="false rejects (%)")
    ax.set_xscale("function", functions=(_convert_to_probit, _convert_to_percent))
    ax.set_yscale("function", functions=(_convert_to_probit, _convert_to_percent))

    # The limits include every EER, and extend down to the resolution that the number of trials allows.
    resolution = max(100 / max(len(impostors) for _, impostors in scores.values()), min(0.1, min(eers.values()) / 5))
    low = _DET_TICKS[max(0, bisect_right(_DET_TICKS, min(resolution, 2)) - 1)]
    high = _DET_TICKS[min(bisect_left(_DET_TICKS, max(40, max(eers.values()) + 15)), len(_DET_TICKS) - 1)]
    ticks = _DET_TICKS[(low <= _DET_TICKS) & (high >= _DET_TICKS)]
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set(xlim=(low, high), ylim=(low, high), box_aspect=1)
    ax.grid(color="0.9")
    ax.plot([low, high], [low, high], color=NEUTRAL, linewidth=0.6)

    lines = {}
    for index, (name, pair) in enumerate(scores.items()):
        style = get_system_style(index)
        (lines[name],) = ax.plot(*_interpolate_det_curve(*pair), linewidth=1.5, **style)
        ax.plot(eers[name], eers[name], "o", markersize=4, color=style["color"])
    ranking = sorted(eers, key=eers.__getitem__)
    labels = [f"{name}: {eers[name]:.2f}%" for name in ranking]
    ax.legend([lines[name] for name in ranking], labels, title="EER", **LEGEND_AT_RIGHT)
    return render_text_literally(ax)


def plot_cmc(systems: Mapping[str, pd.DataFrame], *, max_rank: int = 20, ax: Axes | None = None) -> Axes:
    """Plot the cumulative match characteristic of each named table of trials, up to `max_rank`. Return the axes."""
    curves = {name: 100 * compute_cmc(trials)[:max_rank] for name, trials in validate_systems(systems).items()}
    if incomplete := [name for name, curve in curves.items() if not len(curve)]:
        raise SpeakerlabError(
            f"{incomplete[0]}: a CMC curve needs each client's recording scored against every model of its phrase; "
            'use protocol="closed", or the output of `speakerlab score VOICES CORPUS`'
        )
    ax = prepare_axes(ax, xlabel="rank", ylabel="identification accuracy (%)")
    lines = [
        ax.plot(np.arange(1, len(curve) + 1), curve, marker=".", **get_system_style(index))[0]
        for index, curve in enumerate(curves.values())
    ]
    ax.locator_params("x", integer=True)
    lowest = min(99, *(curve[0] for curve in curves.values()))
    ax.set_ylim(lowest - (100 - lowest) / 20, 100 + (100 - lowest) / 20)
    ax.legend(lines, [f"{name}: {curve[0]:.2f}%" for name, curve in curves.items()], title="rank 1", frameon=False)
    return render_text_literally(ax)


def plot_scores(trials: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot histograms of the target and impostor scores of `trials`, in per cent of each class, with the EER threshold.

    Infinite scores and far outliers are outside the axis limits, and the legend counts them.
    """
    classes = split_scores(trials)
    finite_classes = [scores[np.isfinite(scores)].astype(float) for scores in classes]
    quantiles = [np.quantile(scores, [0.005, 0.995], method="nearest") for scores in finite_classes if len(scores)]
    limits = np.concatenate(quantiles or [np.zeros(1)])
    margin = np.ptp(limits) / 4 or 0.5
    edges = np.linspace(limits.min() - margin, limits.max() + margin, 81)

    ax = prepare_axes(ax, xlabel="score", ylabel="trials of the class (%)")
    for index, (name, colour) in enumerate((("targets", TARGET), ("impostors", IMPOSTOR))):
        counts, trial_count = np.histogram(finite_classes[index], edges)[0], len(classes[index])
        outside_count = trial_count - counts.sum()
        label = f"{trial_count:,} {name}" + (f" ({outside_count:,} off the axis)" if outside_count else "")
        ax.stairs(100 * counts / trial_count, edges, fill=True, alpha=0.55, color=colour, label=label)
    if edges[0] <= (threshold := find_eer_threshold(*classes)) <= edges[-1]:
        ax.axvline(threshold, ymax=0.78, color="black", linestyle="--", linewidth=1, label=f"EER {eer(*classes):.2%}")
    ax.set_ylim(0, ax.get_ylim()[1] * 1.3)
    ax.legend(loc="upper right", frameon=False, fontsize="small")
    return ax


def plot_speaker_errors(trials: pd.DataFrame, *, most: int = 40, ax: Axes | None = None) -> Axes:
    """Plot the false reject and false accept rates in `trials` of the `most` speakers with the highest rates."""
    all_speakers = errors_per_speaker(trials).query("targets + impostors > 0")
    table = all_speakers.head(most)
    subset = f" (the worst {len(table)} of {len(all_speakers)})" if len(table) < len(all_speakers) else ""
    condition = "as decided" if "accepted" in trials else "at the EER threshold"
    ax = prepare_axes(ax, size=(8, 3.8), xlabel=f"claimed speaker{subset}", ylabel=f"errors {condition} (%)")
    positions = np.arange(len(table))
    ax.bar(positions - 0.2, 100 * table["false_reject_rate"].fillna(0), 0.4, color=TARGET, label="false rejects")
    ax.bar(positions + 0.2, 100 * table["false_accept_rate"].fillna(0), 0.4, color=IMPOSTOR, label="false accepts")
    names = [shorten_name(name, 20) for name in table.index]
    rotation = 90 if len(names) * (max(map(len, names)) + 2) > 70 else 0
    ax.set_xticks(positions, names, rotation=rotation, fontsize="small")
    ax.set(xlim=(-0.7, len(table) - 0.3), ylim=(0, max(1, ax.get_ylim()[1])))
    ax.legend(frameon=False)
    return render_text_literally(ax)


def _interpolate_det_curve(targets: np.ndarray, impostors: np.ndarray) -> np.ndarray:
    """Return the DET points in per cent, with extra points where tied scores give a segment that the axes bend."""
    false_accepts, misses = det_points(targets, impostors)
    vertices = np.arange(len(misses), dtype=float)
    ties = vertices[:-1][(np.diff(misses) != 0) & (np.diff(false_accepts) != 0)]
    positions = np.union1d(vertices, ties[:, None] + ndtr(np.linspace(-4, 4, 2 + 400 // max(len(ties), 1))))
    return 100 * np.array([np.interp(positions, vertices, rates) for rates in (false_accepts, misses)])


def _convert_to_probit(percent: np.ndarray) -> np.ndarray:
    return ndtri(np.clip(percent / 100, 1e-9, 1 - 1e-9))


def _convert_to_percent(probit: np.ndarray) -> np.ndarray:
    return 100 * ndtr(probit)
