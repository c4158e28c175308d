"""Round a table of results, and display it or save it as a LaTeX or CSV file."""

import os
import re
from collections.abc import Hashable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from IPython.display import display

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import write_atomically
from speakerlab.support.tables import write_table
from speakerlab.support.units import attach_units, get_unit
from speakerlab.views.notebook import escape_dollars, say

_HEADER_WORDS = {"eer": "EER", "dcf": "DCF", "cllr": "Cllr", "fa": "FA", "fr": "FR", "ms": "(ms)"}
_LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, LaTeX would parse these two as options of the preceding line break
    "*": "{*}",
    "\n": " ",
}
_NUMBER = re.compile(r"([-+]?(?:\d[\d,]*|inf))((?:\.\d+)?(?:e[-+]\d+)?)")  # the integer part, and the remainder


def show_table(
    table: pd.DataFrame, caption: str = "", *, percent: Iterable[Hashable] = (), points: Iterable[Hashable] = ()
) -> None:
    """Display `caption` and every row of `table`. Markup in either stays literal.

    Parameters
    ----------
    table : the package's tables carry their units; other tables are only rounded. An index of row numbers is omitted
    percent, points : columns of fractions to display in per cent, and of differences to display in percentage points
    """
    cells = format_table(table, percent=percent, points=points)
    if caption:
        say(caption)
    markup = escape_dollars(cells.to_html(index=False, border=0))
    display({"text/plain": cells.to_string(index=False), "text/html": markup}, raw=True)


def save_table(
    table: pd.DataFrame,
    path: str | os.PathLike[str],
    *,
    percent: Iterable[Hashable] = (),
    points: Iterable[Hashable] = (),
) -> None:
    """Save `table` with the headers and rounding of `show_table`, which also describes `percent` and `points`.

    `path` ends in `.csv`, or in `.tex` for a `tabular` with aligned decimal points that needs only `booktabs`.
    """
    cells, suffix = format_table(table, percent=percent, points=points), Path(path).suffix.lower()
    if suffix == ".csv":
        write_table(path, list(cells.columns), cells.to_numpy().tolist())
    elif suffix == ".tex":
        with write_atomically(Path(path)) as file:
            file.write(_format_latex_table(cells).encode())
    else:
        raise SpeakerlabError(f"{path}: a table is saved as .tex or .csv")


def format_table(
    table: pd.DataFrame, *, percent: Iterable[Hashable] = (), points: Iterable[Hashable] = ()
) -> pd.DataFrame:
    """Return `table` with its cells formatted as text. If it carries units, its headers become words with units.

    >>> format_table(pd.DataFrame({"mean_size": [4.8], "paper_eer": [0.0092]}), percent=["paper_eer"]).to_dict("list")
    {'mean size': ['4.80'], 'paper EER (%)': ['0.92']}
    """
    if not isinstance(table, pd.DataFrame):
        hint = "call its .table()" if hasattr(table, "table") else "put it in pandas.DataFrame(...)"
        raise SpeakerlabError(f"a table must be a DataFrame, not {type(table).__name__}; {hint}")
    if percent or points:
        table = attach_units(table, percent=percent, points=points)
    index = table.index
    is_row_numbers = index.names == [None] and set(index) == set(range(len(index)))
    levels = [] if is_row_numbers else [index.get_level_values(level).to_series() for level in range(index.nlevels)]
    headers, columns = [], []
    for values in [*levels, *(values for _, values in table.items())]:
        parts = values.name if isinstance(values.name, tuple) else [values.name]
        header = " ".join(str(part) for part in parts if part is not None).strip()
        if "units" in table.attrs:
            header = " ".join(_HEADER_WORDS.get(word, word) for word in header.split("_"))
        unit = get_unit(table, values)
        headers.append(f"{header} ({unit})" if unit else header)
        columns.append(_format_column(100 * values.astype(float), "z.2f") if unit else _format_column(values))
    return pd.DataFrame(zip(*columns, strict=True), columns=headers, dtype=object)


def _format_column(values: pd.Series, format_spec: str = "") -> list[str]:
    """Format `values`. The default has at least two decimals, two digits in the smallest and three in the largest."""
    if not format_spec:
        floats = [abs(float(value)) for value in values if isinstance(value, float | np.floating)]
        exponents = [np.floor(np.log10(value)) for value in floats if 0 < value < np.inf] or [0]
        decimal_count = max(2, 1 - min(exponents), 2 - max(exponents))
        format_spec = f"z.{decimal_count:.0f}f" if decimal_count <= 5 else ".3g"
    return [
        "" if is_missing else format(value, format_spec) if isinstance(value, float | np.floating) else str(value)
        for value, is_missing in zip(values, values.isna(), strict=True)
    ]


def _format_latex_table(cells: pd.DataFrame) -> str:
    alignments, columns = "", []
    for name, values in cells.items():
        is_numeric = all(map(_NUMBER.fullmatch, filter(None, values)))
        alignments += "r" if is_numeric else "l"
        body = _align_decimals(values) if is_numeric else map(_escape_latex, values)
        columns.append([_escape_latex(str(name)), *body])
    header, *rows = (" & ".join(row) + r" \\" for row in zip(*columns, strict=True))
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _align_decimals(values: pd.Series) -> list[str]:
    """Return LaTeX for the numbers `values`, in which every part after the integer has the width of the longest."""
    parts = [match.groups() if (match := _NUMBER.fullmatch(value)) else ("", "") for value in values]
    longest = max((remainder for _, remainder in parts), key=len, default="")
    cells = []
    for integer, remainder in parts:
        if integer and re.sub(r"\d", "0", remainder) != re.sub(r"\d", "0", longest):
            remainder = rf"\rlap{{{remainder}}}\phantom{{{longest}}}"
        cells.append(integer.replace("-", "$-$").replace("inf", r"$\infty$") + remainder)
    return cells


def _escape_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX_ESCAPES))
