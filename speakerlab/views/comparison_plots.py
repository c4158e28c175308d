"""Plots that compare systems: an ablation, and the EER as the conditions or the session change."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from speakerlab.views.style import (
    LEGEND_AT_RIGHT,
    NEUTRAL,
    TARGET,
    get_system_style,
    prepare_axes,
    render_text_literally,
    set_title,
)

_AXIS_LABELS = {"takes": "enrolment takes", "snr_db": "noise added to the tests (signal-to-noise ratio, dB)"}


def plot_ablation(rows: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot each component's change in EER with its interval, from the `rows` of `ablation` for one test condition."""
    baseline, components = rows.iloc[0], rows.iloc[1:]
    ax = prepare_axes(ax, xlabel="rise in EER without the component (points)")
    names = components["without"]
    colours = [TARGET if finding in ("helps", "hurts") else NEUTRAL for finding in components["finding"]]
    ax.axvline(0, color="black", linewidth=0.8)
    ax.hlines(names, 100 * components["eer_change_low"], 100 * components["eer_change_high"], colors=colours)
    ax.scatter(100 * components["eer_change"], names, color=colours, zorder=3)
    ax.set_ylim(len(components) - 0.5, -0.5)
    return set_title(ax, f"{baseline['tests']}: EER {baseline['eer']:.2%} with all components")


def plot_curves(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot a `table` from `by_takes` or `by_noise`: a line for each system, with its 95% interval as a band."""
    column = table.columns[1]
    ax = prepare_axes(ax, xlabel=_AXIS_LABELS[column], ylabel="EER (%)")
    ax.set_yscale("symlog", linthresh=1, linscale=0.5)
    for index, (name, rows) in enumerate(table.groupby("system", sort=False)):
        style, x = get_system_style(index), rows[column].astype(str)
        ax.plot(x, 100 * rows["eer"], marker="o", markersize=4, label=name, clip_on=False, **style)
        ax.fill_between(x, 100 * rows["eer_low"], 100 * rows["eer_high"], color=style["color"], alpha=0.12, lw=0)
    ticks = [0, 0.5, 1, 2, 5, 10, 20, 50]
    ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_ylim(0, max(60, 110 * table["eer"].max()))
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, columnspacing=1)
    return render_text_literally(ax)


def plot_sessions(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot a `table` from `compare_sessions`: each system's EER and 95% interval for each group of target trials."""
    ax = prepare_axes(ax, size=(9, 3.6), ylabel="EER (%)")
    systems, groups = table["system"].unique(), table.groupby("tests", sort=False)
    for index, (name, rows) in enumerate(groups):
        x = np.arange(len(systems)) + 0.8 * ((index + 0.5) / len(groups) - 0.5)
        label = f"{name}\n({rows['targets'].iloc[0]:,} target trials)"
        ax.bar(x, 100 * rows["eer"], 0.75 / len(groups), color=get_system_style(index)["color"], label=label)
        ax.vlines(x, 100 * rows["eer_low"], 100 * rows["eer_high"], color="black", linewidth=1)
    ax.set_xticks(range(len(systems)), systems)
    ax.legend(**LEGEND_AT_RIGHT)
    return render_text_literally(ax)
