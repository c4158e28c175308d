"""Plots of paper A's experiments: EER against cohort size, and who gains or loses from a variable cohort."""

from collections.abc import Iterable
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from speakerlab.evaluation.paper_a import paper_table
from speakerlab.evaluation.verdict import Verdict
from speakerlab.papers.cohort_study import CohortStudy
from speakerlab.views.style import FIXED, NEUTRAL, SYSTEMS, VARIABLE, prepare_axes, set_title

FIXED_COLOURS = {"nearest": FIXED, "covering": SYSTEMS[3]}
_TITLE_LINE_LENGTH = 42


def plot_sizes(
    nearest: pd.DataFrame, baseline: float, covering: pd.DataFrame | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot `eer` against `mean_size` for the `nearest` and `covering` cohorts, and the `baseline` EER of no cohort."""
    curves = {"nearest": nearest} | ({} if covering is None else {"covering": covering})
    max_eer = pd.Series([baseline, *(curve["eer"].max() for curve in curves.values())]).max()
    ax = _prepare_size_axes(ax, nearest["mean_size"].max(), max_eer)
    ax.axhline(100 * baseline, color=NEUTRAL, linestyle="--", linewidth=1, label="no cohort")
    for selection, curve in curves.items():
        _draw_curve(ax, curve, "o-", FIXED_COLOURS[selection], f"K {selection}")
    ax.legend(fontsize="small")
    return ax


def plot_tables(study: CohortStudy, table_2: pd.DataFrame, table_3: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot Table 1 of `study`, `table_2` and `table_3` as curves of EER against mean cohort size."""
    ax = plot_sizes(study.fixed_curve, study.baseline, ax=ax)
    ax.set_ylim(top=max(ax.get_ylim()[1], 105 * table_2["eer"].max(), 105 * table_3["eer"].max()))
    return _draw_variable_curves(ax, table_2, table_3, study.label)


def plot_paper_tables(*, ax: Axes | None = None) -> Axes:
    """Plot the curves of `plot_tables` from the values that the paper prints."""
    table_1, table_2, table_3 = map(paper_table, (1, 2, 3))
    ax = _prepare_size_axes(ax, table_3["mean_size"].max(), table_1["eer"].max())
    _draw_curve(ax, table_1.rename(columns={"cohort_size": "mean_size"}), "o-", FIXED, "K nearest")
    return _draw_variable_curves(ax, table_2, table_3, "the paper: its own corpus, closed protocol")


def plot_verdict(verdict: Verdict, *, ax: Axes | None = None) -> Axes:
    """Plot the variable cohort's EER minus the fixed cohort's at each size, and the two means that decide `verdict`."""
    ax = prepare_axes(ax, xlabel="mean cohort size", ylabel="EER, variable minus fixed (points)")
    ax.axhline(0, color=FIXED, linewidth=1.2)
    if verdict.pairs.empty:
        ax.text(0.5, 0.7, "too few speakers to compare", ha="center", transform=ax.transAxes)
        return set_title(ax, fill(verdict.label, _TITLE_LINE_LENGTH))
    sizes = verdict.pairs["cohort_size"].unique().tolist()
    positions = np.array([*sizes, sizes[-1] + 1.5])
    for (limit, mean), offset, face in zip(verdict.changes.items(), (-0.15, 0.15), (VARIABLE, "white"), strict=True):
        rows = verdict.pairs[verdict.pairs["lower_limit"] == limit].filter(like="eer_change")
        change, low, high = 100 * np.vstack([rows, mean]).T
        ax.vlines(positions + offset, low, high, colors=[VARIABLE] * len(sizes) + ["black"])
        ax.plot(positions + offset, change, "o", color=VARIABLE, markerfacecolor=face, label=f"lower limit {limit}")
    ax.set_xticks(positions, [*map(str, sizes), "mean"])
    ax.legend(fontsize="small")
    return set_title(ax, fill(verdict.label, _TITLE_LINE_LENGTH))


def plot_by_size(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the curves in a `table` from `crowding.by_size`, with their intervals as bands."""
    sizes = table["cohort_size"].unique()
    ax = prepare_axes(ax, xlabel="cohort size", ylabel="mean EER of a speaker (%)", xticks=sizes)
    for (name, rows), colour in zip(table.groupby("speakers"), (SYSTEMS[4], SYSTEMS[6]), strict=True):
        ax.plot(rows["cohort_size"], 100 * rows["eer"], "o-", color=colour, markersize=3.5, label=f"{name} third")
        ax.fill_between(rows["cohort_size"], 100 * rows["eer_low"], 100 * rows["eer_high"], color=(colour, 0.15), lw=0)
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False)
    return ax


def plot_pairs(table: pd.DataFrame, title: str, *, ax: Axes | None = None) -> Axes:
    """Plot `fixed_eer` and `variable_eer` against the first column of `table`, the mean cohort size of all clients."""
    ax = prepare_axes(ax, xlabel="everyone's mean cohort size", ylabel="EER (%)")
    for kind, style, colour in (("fixed", "o-", FIXED), ("variable", "s-", VARIABLE)):
        ax.plot(table.iloc[:, 0], 100 * table[f"{kind}_eer"], style, color=colour, ms=3.5, label=kind, clip_on=False)
    ax.set_ylim(0, max(ax.get_ylim()[1], 1))
    ax.locator_params("x", integer=True)
    ax.legend(fontsize="small")
    return set_title(ax, fill(title, _TITLE_LINE_LENGTH))


def plot_protocols(studies: Iterable[CohortStudy], *, ax: Axes | None = None) -> Axes:
    """Plot the fixed-cohort curve of each of `studies`, which use one corpus under different protocols."""
    studies = list(studies)
    max_eer = max(study.fixed_curve["eer"].max() for study in studies)
    ax = _prepare_size_axes(ax, max(study.others for study in studies), max_eer)
    for study in studies:
        protocol = study.experiment.protocol
        _draw_curve(ax, study.fixed_curve, "s:" if protocol == "closed" else "o-", FIXED, f"K nearest, {protocol}")
    ax.legend(frameon=False)
    return set_title(ax, fill(studies[0].experiment.corpus.label, _TITLE_LINE_LENGTH))


def _prepare_size_axes(ax: Axes | None, max_size: float, max_eer: float) -> Axes:
    ax = prepare_axes(ax, xlabel="mean cohort size", ylabel="EER (%)", xscale="log")
    steps = [1, 2, 5] if max_size > 5 else [1, 2, 3, 4, 5]
    ticks = [tick for tick in np.outer([1, 10, 100, 1000], steps).ravel() if tick <= max(max_size, 2)]
    ax.set_xticks(ticks, map(str, ticks))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set(xlim=(0.9, 1.1 * max(max_size, 2)), ylim=(0, np.fmax(115 * max_eer, 1)))
    return ax


def _draw_curve(ax: Axes, table: pd.DataFrame, style: str, colour: str, label: str) -> None:
    ax.plot(table["mean_size"], 100 * table["eer"], style, color=colour, markersize=3.5, label=label, clip_on=False)


def _draw_variable_curves(ax: Axes, table_2: pd.DataFrame, table_3: pd.DataFrame, title: str) -> Axes:
    _draw_curve(ax, table_3, "s-", VARIABLE, "variable, as D grows")
    _draw_curve(ax, table_2, "x:", VARIABLE, "variable, as the lower limit grows")
    ax.legend(fontsize="small")
    return set_title(ax, fill(title, _TITLE_LINE_LENGTH))
