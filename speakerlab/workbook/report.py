"""A batch's index page: the table of figures, with a plot from each notebook or plots over a sweep's grid."""

import base64
import io
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from speakerlab.views.notebook import format_result
from speakerlab.workbook.pages import render_page
from speakerlab.workbook.results import Results, Run, format_cell

_MAX_PLOTS = 12
_MAX_PLOTTED_FIGURES = 4


def write_report(results: Results) -> None:
    """Write `index.html`, with its plots embedded."""
    runs, is_sweep = results.runs, bool(results.swept_names)
    for run in runs:
        if not run.files and not is_sweep:  # the other notebooks' pages link to this one
            page = render_page("notebook.html", title=run.title, result={"cause": run.cause or "it was interrupted"})
            results.store_run(run, {}, {".html": page})
    finished = [run for run in runs if run.status == "done"]
    names = sorted(_deduplicate(name for run in finished for name in run.figures), key=lambda name: name != "eer")
    # A figure that is equal at every point is stated once, and gets neither a column nor a plot.
    values = {name: _deduplicate(run.figures.get(name) for run in finished) for name in names if name != "eer"}
    constant_figures = {name: values[name][0] for name in values if len(values[name]) == 1 < len(finished) and is_sweep}
    names = [name for name in names if name not in constant_figures]
    rates = {name for run in finished for name in run.rates}
    ranked = [run for run in finished if is_sweep and isinstance(run.figures.get("eer"), int | float)]
    constants = {
        name: value for run in runs for name, value in run.parameters.items() if name not in results.swept_names
    }
    constants = {
        key: value for key, value in constants.items() if all(run.parameters.get(key, value) == value for run in runs)
    }
    page = render_page(
        "index.html",
        **vars(results),
        figure_names=names,
        constant_figures=constant_figures,
        rates=rates,
        format_parameter=_format_parameter,
        best=min(ranked, key=lambda run: run.figures["eer"]) if len(ranked) > 1 else None,
        plots=list(itertools.islice(_plot_figures(runs, names, rates), _MAX_PLOTS)),
        headlines=[]
        if is_sweep
        else [(run, _read_headline(results.directory / f"{run.name}.ipynb")) for run in finished],
        corpora=_deduplicate(run.corpus for run in runs if run.corpus),
        version_sets=_deduplicate(run.versions for run in runs if run.versions),
        fixed=constants,
    )
    results.write_file("index.html", page)


def _read_headline(notebook_path: Path) -> str:
    """Return the PNG from an executed notebook's cell tagged `headline`, or else its first PNG."""
    cells = json.loads(notebook_path.read_bytes())["cells"]
    cells.sort(key=lambda cell: "headline" not in cell["metadata"].get("tags", ()))
    images = (output.get("data", {}).get("image/png") for cell in cells for output in cell.get("outputs", ()))
    return "".join(next(filter(None, images), ""))


def _plot_figures(runs: list[Run], names: list[str], rates: set[str]) -> Iterator[tuple[str, str]]:
    """Yield descriptions and images: a curve or bars for one axis, and heat maps of the last two for more."""
    axes = {axis: _deduplicate(run.coordinates[axis] for run in runs) for axis in runs[0].coordinates}
    varied = [axis for axis, values in axes.items() if len(values) > 1]
    outer, inner = varied[:-2], {axis: axes[axis] for axis in varied[-2:]}
    runs = [run for run in runs if run.status == "done"]
    names = [name for name in names if any(isinstance(run.figures.get(name), int | float) for run in runs)]
    names = [name for name in names if not name.endswith(("_low", "_high"))]  # the bounds of an interval
    note = ["synthetic speech"] if any(run.corpus.get("synthetic") for run in runs) else []
    for name in names[:_MAX_PLOTTED_FIGURES] if varied else ():
        for position in itertools.product(*(axes[axis] for axis in outer)):
            values = {
                tuple(axes[axis].index(run.coordinates[axis]) for axis in inner): float(value)
                for run in runs
                if isinstance(value := run.figures.get(name), int | float)
                and position == tuple(map(run.coordinates.get, outer))
            }
            if values:
                labels = (f"{axis} = {_format_label(value)}" for axis, value in zip(outer, position, strict=True))
                title = ", ".join([name, *labels, *note])
                description = f"{'Heat map' if len(inner) == 2 else 'Plot'} of {title}, by {' and '.join(inner)}"
                yield description, _draw_plot(name, values, inner, title, name in rates)


def _draw_plot(name: str, values: dict[Any, float], axes: dict[str, list[Any]], title: str, is_rate: bool) -> str:
    import numpy as np
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    from speakerlab.views.style import TARGET, render_text_literally

    is_percent = is_rate and all(0 <= value <= 1 for value in values.values())
    table, label = np.full(list(map(len, axes.values())), np.nan), f"{name} (%)" if is_percent else name
    for index, value in values.items():
        table[index] = 100 * value if is_percent else value
    figure = Figure(figsize=(5.6, 4), layout="constrained")
    ax = figure.subplots()
    (row_name, row_values), *columns = axes.items()
    if columns:
        image = ax.imshow(table, aspect="auto", cmap="viridis")
        figure.colorbar(image, label=label.replace("$", r"\$"))
        ax.set(xlabel=columns[0][0], ylabel=row_name)
        _set_tick_labels(ax.xaxis, columns[0][1])
        _set_tick_labels(ax.yaxis, row_values)
        if table.shape[0] <= 16 and table.shape[1] <= 8:
            for (row, column), value in values.items():
                colour = "white" if np.less(image.norm(table[row, column]), 0.6) else "black"
                ax.text(column, row, format_result(value, is_rate), ha="center", va="center", color=colour, fontsize=8)
    elif all(isinstance(value, int | float) and not isinstance(value, bool) for value in row_values):
        ax.plot(np.sort(row_values), table[np.argsort(row_values)], "o-", color=TARGET)
        ax.xaxis.set_major_locator(MaxNLocator(integer=all(isinstance(value, int) for value in row_values)))
        ax.set(xlabel=row_name, ylabel=label)
    else:
        ax.barh(range(len(table)), table, color=TARGET)
        ax.set(xlabel=label, ylabel=row_name, ylim=(len(table) - 0.5, -0.5))
        _set_tick_labels(ax.yaxis, row_values)
    ax.set_title(title, fontsize=11)
    render_text_literally(ax)
    figure.savefig(file := io.BytesIO(), format="png", dpi=160)
    return base64.b64encode(file.getvalue()).decode()


def _set_tick_labels(axis: Any, values: list[Any]) -> None:
    indices = range(0, len(values), 1 + len(values) // 21)
    labels = [_format_label(values[index]) for index in indices]
    would_overlap = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 40
    axis.set_ticks(indices, labels, **({"rotation": 45, "ha": "right"} if would_overlap else {}))


def _format_parameter(value: object) -> str:
    return "auto" if value is None else str(format_cell(value)).removesuffix(".0" if isinstance(value, float) else "")


def _format_label(value: object) -> str:
    lines = _format_parameter(value).split("; ")
    return "\n".join(line if len(line) <= 32 else "…" + line[-31:] for line in lines)


def _deduplicate(items: Iterable[Any]) -> list[Any]:
    return list({repr(item): item for item in items}.values())
