"""Plots of the distances between speakers. Each neighbour's marker is at its true distance."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox
from scipy.cluster.hierarchy import leaves_list, linkage

from speakerlab.papers.neighbourhoods import Neighbourhood
from speakerlab.systems.cohorts import Cohort
from speakerlab.views.cohort_plots import FIXED_COLOURS
from speakerlab.views.style import (
    FIXED,
    NEUTRAL,
    VARIABLE,
    prepare_axes,
    render_text_literally,
    set_figure_title,
    set_title,
    shorten_name,
)

_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))  # this angle between consecutive neighbours separates their markers
_MAX_TICK_LABELS = 45
_MAX_NEIGHBOUR_LABELS = 25
_AXIS_MARGIN = 1.1  # the axis limit of `plot_neighbours`, as a multiple of `max_distance`
_POINTS_PER_RADIUS = 105  # the smallest size at which that plot is displayed
_MEMBER_STYLE: dict[str, Any] = {"marker": "o", "color": VARIABLE}
_ADDED_STYLE: dict[str, Any] = {"marker": "D", "color": VARIABLE, "markerfacecolor": "white", "markeredgewidth": 1.6}
_FIXED_STYLE: dict[str, Any] = {"marker": "o", "markerfacecolor": "none", "markeredgewidth": 1.8}


def plot_distances(near: Neighbourhood, *, title: str = "", ax: Axes | None = None) -> Axes:
    """Plot the distance matrix of the cohort candidates in `near`, in clustering order, with a blank diagonal."""
    speaker_count = near.fold.matrix.pool
    pairs = near.distances[np.triu_indices(speaker_count, 1)]
    order = leaves_list(linkage(pairs - pairs.min(), "average", optimal_ordering=speaker_count <= 200))
    matrix = np.where(np.eye(speaker_count), np.nan, near.distances[np.ix_(order, order)])
    kind = "background speaker" if near.fold.matrix.background else "speaker"
    ax = prepare_axes(ax, size=(7.2, 6.2), xlabel=kind, ylabel=kind, title=title)
    image = ax.imshow(matrix, cmap="magma", vmax=np.quantile(pairs, 0.98), interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="distance (nats per frame)", extend="max", shrink=0.8)
    positions, names = _select_ticks(near.fold.clients, order)
    ax.set_xticks(positions, names, rotation=90, fontsize="x-small")
    ax.set_yticks(positions, names, fontsize="x-small")
    return render_text_literally(ax)


def plot_neighbours(neighbourhood: Neighbourhood, speaker: str, *, max_distance: float, ax: Axes | None = None) -> Axes:
    """Plot `speaker` at the origin and the neighbours up to `max_distance` around it. The angles have no meaning."""
    row = neighbourhood.get_index(speaker)
    distances = neighbourhood.apart[row]
    max_distance = max(max_distance, distances[:3].max(), 1e-3)
    visible_count = int((distances <= max_distance).sum())
    suffix = f"; {len(distances) - visible_count} more lie further out" if visible_count < len(distances) else ""
    limits = (-_AXIS_MARGIN * max_distance, _AXIS_MARGIN * max_distance)
    ax = prepare_axes(ax, size=(5, 5), xticks=[], yticks=[], aspect="equal", frame_on=False, xlim=limits, ylim=limits)
    ax.set_xlabel(f"rings: distance (nats per frame){suffix}", fontsize="small", color=NEUTRAL)
    points, scale = _get_polar_points(distances)[:visible_count], _POINTS_PER_RADIUS / max_distance
    occupied = [Bbox([scale * point - 3, scale * point + 3]) for point in [np.zeros(2), *points[:100]]]
    for radius in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(0, max_distance):
        if 0 < radius <= 1.05 * max_distance:
            ax.add_artist(Circle((0, 0), radius, fill=False, color="0.85", linewidth=0.8))
            _add_label(ax, f"{radius:g}", radius * np.array([-0.26, -0.97]), scale, occupied, NEUTRAL)
    ax.plot(*points.T, "o", color="0.62", markersize=5 if visible_count < 100 else 2)
    for index, point in zip(neighbourhood.nearest[row, :_MAX_NEIGHBOUR_LABELS], points, strict=False):
        _add_label(ax, shorten_name(neighbourhood.fold.clients[index]), point, scale, occupied, "0.25")
    ax.plot(0, 0, "*", color="black", markersize=12)
    return render_text_literally(ax)


def draw_cohort(ax: Axes, neighbourhood: Neighbourhood, speaker: str, cohort: Cohort) -> str:
    """Draw the members and the radius of `speaker`'s `cohort` on `plot_neighbours`, and return a text summary."""
    row = neighbourhood.get_index(speaker)
    members, distances = neighbourhood.members(cohort)[row], neighbourhood.apart[row]
    is_visible = members & (distances / (1 + 1e-9) <= ax.get_xlim()[1] / _AXIS_MARGIN)
    summary = f"{members.sum()} member{'s' * int(members.sum() > 1)}"
    if cohort.has_radius:
        radius = neighbourhood.radius(cohort)
        ax.add_artist(Circle((0, 0), max(radius, 0), linewidth=1.6, facecolor=(VARIABLE, 0.1), edgecolor=VARIABLE))
        summary += f" at D = {radius:.1f}"
    _draw_members(ax, neighbourhood, cohort, _get_polar_points(distances)[is_visible], distances[is_visible], 7)
    hidden_count = members.sum() - is_visible.sum()
    return f"{summary}, {hidden_count} outside the picture" if hidden_count else summary


def plot_crowding(neighbourhood: Neighbourhood, *, radii: tuple[float, float], title: str, ax: Axes) -> Axes:
    """Plot each client's neighbours in a row, with the most crowded client on top. The x limits include `radii`."""
    ax = prepare_axes(ax, xlabel="distance to the neighbour (nats per frame)", ylabel="speaker", title=title)
    low, high = min(radii[0], neighbourhood.apart.min()), max(radii[1], neighbourhood.apart[:, 0].max())
    margin = (high - low) / 30 or 1
    ax.set(xlim=(low - margin, high + margin), ylim=(len(neighbourhood.names) - 0.3, -0.7))
    points = _get_row_points(neighbourhood).reshape(-1, 2)
    ax.plot(*points.T, "o", color="0.7", markersize=_get_marker_size(neighbourhood) * 0.7)
    ax.set_yticks(*_select_ticks(neighbourhood.names, neighbourhood.by_crowding), fontsize="x-small")
    return render_text_literally(ax)


def draw_all_cohorts(ax: Axes, neighbourhood: Neighbourhood, cohort: Cohort) -> np.ndarray:
    """Draw every client's variable `cohort` on `plot_crowding`, and return the (clients, candidates) member mask."""
    members = neighbourhood.members(cohort)
    if cohort.has_radius:
        ax.axvline(neighbourhood.radius(cohort), color=VARIABLE, linewidth=1.4)
    points, distances = _get_row_points(neighbourhood)[members], neighbourhood.apart[members]
    _draw_members(ax, neighbourhood, cohort, points, distances, _get_marker_size(neighbourhood))
    return members


def add_cohort_legend(figure: Figure, *cohorts: Cohort) -> None:
    """Add a legend for the markers of `cohorts` below the axes of `figure`."""
    styles = (item for cohort in cohorts for item in _get_marker_styles(cohort).items())
    handles = [Line2D([], [], linestyle="", label=label, **style) for label, style in styles]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def plot_crowded_and_lonely(near: Neighbourhood, cohort: Cohort, *, label: str = "") -> Figure:
    """Plot paper A's Figure 1 or 2: the `cohort` of the most crowded and of the loneliest speaker, on one scale."""
    figure, axes = plt.subplots(1, 2, figsize=(9, 5), layout="constrained")
    rows = near.by_crowding[[0, -1]]
    visible = near.members(cohort)[rows] | (np.arange(near.apart.shape[1]) < 5)
    max_distance = max(near.apart[rows][visible].max(), near.radius(cohort) if cohort.has_radius else 0)
    for ax, kind, speaker in zip(axes, ("crowded", "lonely"), (near.crowded, near.lonely), strict=True):
        summary = draw_cohort(plot_neighbours(near, speaker, max_distance=max_distance, ax=ax), near, speaker, cohort)
        set_title(ax, f"{shorten_name(speaker)}, {kind}: {summary}")
    add_cohort_legend(figure, cohort)
    set_figure_title(figure, label)
    return figure


def plot_rivals(near: Neighbourhood, *, title: str = "", ax: Axes | None = None) -> Axes:
    """Plot how often a test take's best competing model is among its speaker's K nearest, and the chance level."""
    fractions = near.rivals_within()
    sizes = np.arange(1, len(fractions) + 1)
    ylabel = "test takes whose best competing\nmodel is a cohort member (%)"
    ax = prepare_axes(ax, xlabel="K", ylabel=ylabel, ylim=(0, 104), title=title)
    ax.plot(sizes, 100 * fractions, "o-", color=FIXED, markersize=3, label="the K nearest speakers")
    ax.plot(sizes, 100 * sizes / len(sizes), ":", color=NEUTRAL, label="K speakers taken at random")
    ax.locator_params("x", integer=True)
    ax.legend(frameon=False, loc="lower right")
    return render_text_literally(ax)


def _add_label(ax: Axes, text: str, point: np.ndarray, scale: float, occupied: list[Bbox], colour: str) -> None:
    """Write `text` on the first side of `point` that overlaps no `occupied` box, if any. `scale` converts to points."""
    half_size = np.array([sum(2.3 if character.isascii() else 3.6 for character in text), 4])
    for direction in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        offset = (half_size + 7) * direction
        box = Bbox([scale * point + offset - half_size, scale * point + offset + half_size])
        if not box.count_overlaps(occupied):
            options: dict[str, Any] = {"ha": "center", "va": "center", "size": "x-small", "color": colour}
            ax.annotate(text, tuple(point), tuple(offset), textcoords="offset points", in_layout=False, **options)
            occupied.append(box)
            return


def _get_marker_styles(cohort: Cohort) -> dict[str, dict[str, Any]]:
    if cohort.cohort_size:
        return {f"K {cohort.selection}": _FIXED_STYLE | {"color": FIXED_COLOURS[cohort.selection]}}
    if cohort.selection == "covering":
        return {"variable, covering": _MEMBER_STYLE}
    return {"within D": _MEMBER_STYLE, "added by the lower limit": _ADDED_STYLE}


def _draw_members(
    ax: Axes, neighbourhood: Neighbourhood, cohort: Cohort, points: np.ndarray, distances: np.ndarray, size: float
) -> None:
    styles, size = _get_marker_styles(cohort).values(), size * (1.8 if cohort.cohort_size else 0.95)
    style_indices = (distances > neighbourhood.radius(cohort)) * (len(styles) - 1)
    for index, style in enumerate(styles):
        ax.plot(*points[style_indices == index].T, linestyle="", markersize=size, **style)


def _get_polar_points(distances: np.ndarray) -> np.ndarray:
    angles = 0.5 + _GOLDEN_ANGLE * np.arange(len(distances))
    return np.maximum(distances, 0)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def _get_row_points(neighbourhood: Neighbourhood) -> np.ndarray:
    return np.stack(np.broadcast_arrays(neighbourhood.apart, np.argsort(neighbourhood.by_crowding)[:, None]), axis=-1)


def _get_marker_size(neighbourhood: Neighbourhood) -> float:
    return float(np.clip(220 / len(neighbourhood.names), 1, 7))


def _select_ticks(names: Sequence[str], order: np.ndarray) -> tuple[range, list[str]]:
    positions = range(0, len(order), -(-len(order) // _MAX_TICK_LABELS))
    return positions, [shorten_name(names[order[position]]) for position in positions]
