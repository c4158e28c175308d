"""Read delimited text as spreadsheets save it, and write CSV that spreadsheets can open safely.

Every cell is text, so `007` stays `007`. A cell that a spreadsheet would run as a formula is written after an
apostrophe, which `unescape_cell` removes again.
"""

import csv
import io
import json
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate, chain, compress, islice
from os import PathLike
from pathlib import Path

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path, write_atomically

type File = str | PathLike[str]

MAX_TITLE_LINES = 50
_CHUNK_ROWS = 300  # small enough for the CPU cache
_LINE_BREAK = re.compile(r"\r\n?|\n")
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Table:
    """Columns of text: `table["speaker"][row]` is on line `table.lines[row]` of the file.

    Column names are in lower case, and `original_names` maps each to its spelling in the file.
    """

    columns: dict[str, list[str]]
    lines: Sequence[int]
    separator: str
    original_names: dict[str, str]

    def __getitem__(self, name: str) -> list[str]:
        return self.columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __len__(self) -> int:
        return len(self.lines)


@dataclass(frozen=True)
class Header:
    """A header's line number (0 if the file has none), separator (" " for any whitespace) and cells."""

    line_number: int
    separator: str
    cells: list[str]

    @cached_property
    def names(self) -> list[str]:
        return _normalise_header(self.cells)


def read_lines(path: File) -> Iterator[str]:
    """Yield the lines of a Unicode file or pipe, with their line endings unchanged."""
    line_count = 0
    try:
        with (
            expand_path(path).open("rb") as file,
            io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), newline="") as text,
        ):
            for line in text:
                line_count += 1
                yield line
    except OSError as error:
        raise SpeakerlabError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line_number = line_count + error.object.count(b"\n", 0, error.start) + 1
        raise SpeakerlabError(
            f"{path}, line {line_number}: not UTF-8 text; save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8')"
        ) from None


def read_table(path: File, required: Sequence[str]) -> Table:
    """Read every named column of a CSV file, with the `required` columns first.

    The header is the first line that holds the required names, in any order and letter case, separated by commas,
    semicolons, tabs or bars. Empty rows, repeated headers and spaces around cells are dropped.
    """
    lines = read_lines(path)
    first_lines = list(islice(lines, MAX_TITLE_LINES))
    header = find_header(path, first_lines, required.__contains__)
    require_header_names(path, header, required)
    names = list(dict.fromkeys([*required, *filter(None, header.names)]))
    return join_chunks(read_chunks(path, chain(first_lines, lines), header, names))


def find_header(path: File, lines: list[str], is_known: Callable[[str], bool], separators: str = ",;\t|") -> Header:
    """Return the line and separator that give the most column names for which `is_known` is true."""
    headers = [
        Header(number, separator, split_line(line[:20_000], separator))
        for number, line in enumerate(lines, 1)
        if line.strip()
        for separator in separators
    ]
    if not headers:
        raise SpeakerlabError(f"{path}: the file is empty")
    return max(headers, key=lambda header: sum(map(is_known, set(header.names))))


def split_line(line: str, separator: str) -> list[str]:
    """Split one line into cells. The separator " " stands for any whitespace."""
    return line.split() if separator == " " else next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def require_header_names(path: File, header: Header, required: Sequence[str]) -> None:
    """Raise `SpeakerlabError` if `header` lacks one of the `required` names."""
    if missing := [name for name in required if name not in header.names]:
        raise SpeakerlabError(
            f"{path}: no column named {', '.join(missing)}; the header must name {', '.join(required)}, "
            f"but line {header.line_number} is {header.separator.join(header.cells)[:80]!r}"
        )


def read_chunks(path: File, lines: Iterable[str], header: Header, names: Sequence[str]) -> Iterator[Table]:
    """Yield the columns `names` of the rows below `header`, in one or more tables. Cells are not unescaped."""
    header_names, width = header.names, len(header.cells)
    if duplicates := [name for name in names if header_names.count(name) > 1]:
        raise SpeakerlabError(
            f"{path}, line {header.line_number}: two columns are named {duplicates[0]!r}; rename or delete one"
        )
    spellings = dict(zip(header_names, map(str.strip, header.cells), strict=True))
    for line_numbers, rows in _split_rows(path, lines, header):
        cells = list(chain.from_iterable(rows))
        first_cells = _normalise_header(list(set(cells[::width])))
        irregular_cells = {"", "#", header_names[0] if header.line_number else ""}
        if set(map(len, rows)) != {width} or not irregular_cells.isdisjoint(first_cells):
            rows = list(map(partial(_repair_row, path, header), line_numbers, rows, strict=False))
            line_numbers, cells = list(compress(line_numbers, rows)), list(chain.from_iterable(rows))
        columns = {name: cells[header_names.index(name) :: width] for name in names}
        yield Table(columns, line_numbers, header.separator, spellings)


def join_chunks(chunks: Iterable[Table]) -> Table:
    """Concatenate the tables of `read_chunks`, and unescape their cells."""
    columns: dict[str, list[str]] = {}
    line_numbers, unescape = array("q"), cache(unescape_cell)  # equal cells share one string
    for chunk in chunks:
        line_numbers.extend(chunk.lines)
        for name, cells in chunk.columns.items():
            columns.setdefault(name, []).extend(map(unescape, cells))
    return replace(chunk, columns=columns, lines=line_numbers)


def write_table(path: File, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a UTF-8 CSV file atomically. Numbers are written at full precision, and `None` as an empty cell."""
    escape = cache(lambda text: "'" + text if _needs_escape(text) else text)
    try:
        with write_atomically(Path(path)) as file:
            text = io.TextIOWrapper(file, "utf-8", errors="backslashreplace", newline="", write_through=True)
            csv.writer(text).writerows(
                [escape(cell) if isinstance(cell, str) else cell for cell in row] for row in chain([columns], rows)
            )
            text.detach()
    except OSError as error:
        raise SpeakerlabError(f"{path}: cannot be written: {error.strerror}") from None


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `write_table` adds, or else the spaces around `cell`."""
    return cell[1:] if cell.startswith("'") and _needs_escape(cell) else cell.strip()


def _split_rows(path: File, lines: Iterable[str], header: Header) -> Iterator[tuple[Sequence[int], list[list[str]]]]:
    """Yield the line numbers and the cells of the rows below `header`, in chunks. The last chunk is empty."""
    lines, last_line = islice(lines, header.line_number, None), header.line_number
    is_csv = header.separator != " "
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True) if is_csv else None
    while True:
        rows: list[list[str]] = []
        parse_error = None
        try:
            rows.extend(islice(reader or map(str.split, lines), _CHUNK_ROWS))
        except csv.Error as error:
            parse_error = error
        line_numbers: Sequence[int] = range(last_line, last_line + len(rows) + 1)
        if reader and header.line_number + reader.line_num != line_numbers[-1]:  # quoted cells hold line breaks
            line_counts = (1 + len(_LINE_BREAK.findall(" ".join(row))) for row in rows)
            line_numbers = list(accumulate(line_counts, initial=last_line))
        last_line = line_numbers[-1]
        if parse_error:
            raise SpeakerlabError(f"{path}, line {last_line + 1}: {parse_error}; look for a stray quotation mark")
        yield line_numbers[1:], rows
        if not rows:
            return


def _repair_row(path: File, header: Header, line_number: int, row: list[str]) -> list[str]:
    """Return `row` at the header's width, or no cells for an empty row, a repeated header or a comment."""
    width, is_csv = len(header.cells), header.separator != " "
    if not "".join(row).strip() or (header.line_number and _normalise_header(row) == header.names):
        return []
    if not is_csv and (row[0] == "#" or (row[0][0] == "#" and len(row) != width)):
        return []
    if not is_csv and len(row) != width:
        raise SpeakerlabError(
            f"{path}, line {line_number}: expected {width} fields, as in the lines before, not {' '.join(row)[:80]!r}"
        )
    if "".join(row[width:]).strip():
        raise SpeakerlabError(
            f"{path}, line {line_number}: {len(row)} cells under {width} column names; "
            f"put quotes around a cell that holds {header.separator!r}"
        )
    return (row + [""] * width)[:width]


def _normalise_header(cells: list[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _needs_escape(text: str) -> bool:
    bare = text.lstrip("'")
    return bare != bare.strip() or (bare.startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(bare))
