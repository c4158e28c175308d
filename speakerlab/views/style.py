"""Shared plot style: colours, new axes, and fonts that render users' names literally.

The colours are from Okabe and Ito's colour-blind-safe palette. Nothing here changes matplotlib's `rcParams`.
"""

import unicodedata
from functools import cache
from typing import Any

import matplotlib.pyplot as plt
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.ft2font import FT2Font

TARGET = "#0072B2"
IMPOSTOR = "#D55E00"
FIXED = "#E69F00"
VARIABLE = "#009E73"
NEUTRAL = "#767676"
SYSTEMS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#000000", "#E69F00", "#56B4E9")
LEGEND_AT_RIGHT: dict[str, Any] = {"frameon": False, "loc": "upper left", "bbox_to_anchor": (1, 1)}

_LINE_STYLES = ("-", "--", ":", "-.")


def prepare_axes(ax: Axes | None = None, *, size: tuple[float, float] = (6.4, 3.6), **properties: Any) -> Axes:
    """Return `ax`, or the axes of a new figure of `size` inches, after `Axes.set(**properties)`."""
    if ax is None:
        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(**properties)
    return ax


def panels(rows: int, columns: int, title: str, *, size: tuple[float, float] = (9, 3.4), **options: Any) -> Any:
    """Create a figure of `size` inches with a literal `title`, and return the axes of `plt.subplots(**options)`."""
    figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", **options)
    set_figure_title(figure, title)
    for ax in figure.axes:
        prepare_axes(ax)
    return grid


def set_figure_title(figure: Any, title: str, **properties: Any) -> None:
    """Set a `title` that may contain users' names above all axes of `figure`."""
    figure.suptitle(unicodedata.normalize("NFC", title), **plain_text(title), **properties)


def set_title(ax: Axes, title: str) -> Axes:
    """Set the `title` of `ax`, apply `render_text_literally`, and return `ax`."""
    ax.set_title(title, fontsize="medium")
    return render_text_literally(ax)


def get_system_style(index: int) -> dict[str, Any]:
    """Return the `color` and `linestyle` of the system at `index` in a comparison. The first 28 are distinct."""
    line_index, colour_index = divmod(index, len(SYSTEMS))
    return {"color": SYSTEMS[colour_index], "linestyle": _LINE_STYLES[line_index % len(_LINE_STYLES)]}


def shorten_name(name: str, max_length: int = 14) -> str:
    """Return `name`, with its middle replaced by an ellipsis if it has more than `max_length` characters."""
    return name if len(name) <= max_length else f"{name[: max_length // 2 - 1]}…{name[-max_length // 2 :]}"


def render_text_literally(ax: Axes) -> Axes:
    """Apply `plain_text` to the titles, labels, annotations and legend of `ax`. Call it last in a plot with names.

    Numeric tick labels are skipped, so the powers of ten on a logarithmic axis remain formulas.
    """
    legend = ax.get_legend()
    texts = [child for child in ax.get_children() if isinstance(child, plt.Text)]
    texts += legend.findobj(plt.Text) if legend else []
    for axis in (ax.xaxis, ax.yaxis):
        texts.append(axis.label)
        if not isinstance(axis.get_major_formatter(), plt.ScalarFormatter | plt.LogFormatter):
            names = [label.get_text() for label in axis.get_ticklabels()]
            if not all(unicodedata.is_normalized("NFC", name) for name in names):  # each draw resets the tick labels
                axis.set_ticklabels([unicodedata.normalize("NFC", name) for name in names])
            texts += axis.get_ticklabels()
    for text in texts:
        text.set(text=unicodedata.normalize("NFC", text.get_text()), **plain_text(text.get_text()))
    return ax


def plain_text(text: str = "김中あ") -> dict[str, Any]:
    """Return matplotlib text properties that disable formulas and add installed fonts for the characters of `text`.

    The default `text` selects fonts for Korean, Chinese and Japanese.
    """
    characters = (character for character in unicodedata.normalize("NFC", text) if not character.isascii())
    families = dict.fromkeys([*plt.rcParams["font.family"], *map(_find_font_family, characters)])
    return {"parse_math": False, "usetex": False, "fontfamily": sorted(families, key=_is_placeholder_font)}


@cache
def _find_font_family(character: str) -> str:
    """Return an installed family with a glyph for `character`, preferring regular sans-serif fonts.

    matplotlib's Last Resort font has a placeholder for every character, and causes no warning when it is named.
    """
    fonts = [font for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400)]
    fonts.sort(key=lambda font: (_is_placeholder_font(font.name), "Sans" not in font.name, font.name))
    return next(font.name for font in fonts if _has_glyph(font.fname, character))


def _has_glyph(font_path: str, character: str) -> bool:
    try:
        return bool(FT2Font(font_path).get_char_index(ord(character)))
    except OSError:  # matplotlib's font list also holds fonts that were uninstalled later
        return False


def _is_placeholder_font(family: str) -> bool:
    return family.replace(" ", "").lstrip(".").startswith("LastResort")
