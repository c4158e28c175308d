"""Save a figure as a PDF file for a paper, with a new layout for the printed width."""

import copy
import os
import textwrap
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.transforms import offset_copy

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import write_atomically
from speakerlab.views.live import LiveFigure

_MIN_FONT_SIZE, _MAX_FONT_SIZE = 7, 8  # points
_SCALE = 0.8  # from matplotlib's default of 10 points
_CHARACTERS_PER_INCH = 16
_MIN_PANEL_WIDTH, _MAX_HEIGHT = 2.2, 9.0  # inches


def save_figure(figure: Figure | Axes | LiveFigure, path: str | os.PathLike[str], *, width: float = 3.3) -> None:
    """Save a copy of `figure` as a PDF with embedded TrueType fonts, to be printed without scaling.

    Text is set in 7 to 8 points, legends move below their panels, and panels that would be too narrow are stacked.

    Parameters
    ----------
    figure : Figure, the Axes that a plot function returns, or an explorer with its current control values
    path : a file name that ends in `.pdf`
    width : in inches. The default is one column of a two-column paper; both columns are about 7.
    """
    if Path(path).suffix.lower() != ".pdf":
        raise SpeakerlabError(f"{path}: a figure is saved as .pdf; for other formats, use matplotlib's savefig")
    with figure.add_overlay() if isinstance(figure, LiveFigure) else nullcontext():
        figure_copy: Any = copy.deepcopy(figure.figure)
    plt.close(figure_copy)  # pyplot registers the copy of a registered figure
    _apply_print_layout(figure_copy, width)
    with plt.rc_context({"pdf.fonttype": 42}), write_atomically(Path(path)) as file:
        figure_copy.savefig(file, format="pdf", dpi=300)


def _apply_print_layout(figure: Figure, width: float) -> None:
    panels: list[Any] = [ax for ax in figure.axes if ax.get_subplotspec() and ax.get_label() != "<colorbar>"]
    specs = list(dict.fromkeys(ax.get_subplotspec() for ax in panels))
    column_count = max((spec.get_geometry()[1] for spec in specs), default=1)
    height = _SCALE * figure.get_figheight()  # scaled like the text, so that rows of tick labels still fit
    if len(panels) == 1 and panels[0].get_aspect() != "auto":
        height = min(height, 0.9 * width)
    if column_count > 1 and width / column_count < _MIN_PANEL_WIDTH:
        heights = [min(height * len(spec.rowspan) / spec.get_geometry()[0], width) for spec in specs]
        grid, column_count, height = figure.add_gridspec(len(specs), 1, height_ratios=heights), 1, sum(heights)
        for ax in panels:
            ax.set_subplotspec(grid[specs.index(ax.get_subplotspec())])
            ax.tick_params(labelbottom=True, labelleft=ax.yaxis.get_label_position() == "left")  # shared axes hide them
    for text in figure.findobj(plt.Text):
        text.set_fontsize(np.clip(_SCALE * float(text.get_fontsize()), _MIN_FONT_SIZE, _MAX_FONT_SIZE))
    for ax in figure.axes:
        ax.tick_params(which="both", labelsize=_MIN_FONT_SIZE)
    legends = [(ax, ax.get_legend(), column_count) for ax in panels] + [(figure, item, 1) for item in figure.legends]
    for legend in figure.findobj(Legend):
        legend.set(visible=False, in_layout=False)
    figure.set_size_inches(width, height)
    figure.set_layout_engine("constrained")
    figure.draw_without_rendering()
    for text in figure.texts:
        _wrap_text(text, width)
    for ax in figure.axes:
        _fit_labels(ax, figure.get_size_inches())
    legend_height = sum(_move_legend(parent, item, width / count) / count for parent, item, count in legends if item)
    figure.set_figheight(min(height + legend_height, _MAX_HEIGHT))


def _fit_labels(ax: Axes, figure_size: np.ndarray) -> None:
    """Wrap the titles and axis labels of `ax`, and hide the tick labels that would overlap."""
    axes_width, axes_height = ax.get_position(original=True).size * figure_size
    titles = [text for text in ax.get_children() if isinstance(text, plt.Text) and text not in ax.texts]
    for text in (*titles, ax.xaxis.label):
        _wrap_text(text, axes_width + 0.1)
    _wrap_text(ax.yaxis.label, axes_height + 0.2)
    for axis, length in zip((ax.xaxis, ax.yaxis), ax.get_position().size * figure_size, strict=True):
        labels = axis.get_ticklabels()
        step = int(np.ceil(len(labels) * _MIN_FONT_SIZE / 72 / length))
        for label in (label for index, label in enumerate(labels) if index % step):
            label.set_visible(False)


def _move_legend(parent: Any, legend: Legend, width: float) -> float:
    """Redraw `legend` below `parent`, an axes or a figure of `width` inches. Return the legend's height in inches."""
    labels = [_wrap_text(text, width - 0.7) for text in legend.get_texts()]
    column_count = int(max(1, (width - 0.4) // (0.4 + max(map(len, labels), default=0) / (_CHARACTERS_PER_INCH + 2))))
    options: dict[str, Any] = {"loc": "outside lower center"}
    if not isinstance(parent, Figure):
        offset = 30 + 10 * parent.get_xlabel().count("\n") if parent.get_xlabel() else 16
        transform = offset_copy(parent.transAxes, parent.figure, y=-offset, units="points")
        options = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": transform, "borderaxespad": 0}
    options |= {"ncols": column_count, "fontsize": _MIN_FONT_SIZE, "frameon": False}
    new_legend = parent.legend(legend.legend_handles, labels, **options)
    new_legend.set_title(legend.get_title().get_text(), {"size": _MIN_FONT_SIZE})
    for text, old_text in zip(new_legend.get_texts(), legend.get_texts(), strict=True):
        text.set(fontfamily=old_text.get_fontfamily(), parse_math=old_text.get_parse_math())
    return 0.1 + 0.15 * np.ceil(sum(1 + label.count("\n") for label in labels) / column_count)


def _wrap_text(text: Any, width: float) -> str:
    """Wrap the artist `text` to `width` inches unless it contains a formula, and return its string."""
    if not (text.get_parse_math() and "$" in text.get_text()):
        line_length = max(12, int(width * _CHARACTERS_PER_INCH))
        text.set_text("\n".join(textwrap.fill(line, line_length) for line in text.get_text().split("\n")))
    return str(text.get_text())
