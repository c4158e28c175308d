"""Read trial lists, keys and score files as columns of text, each named by its role."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path
from speakerlab.support.tables import (
    MAX_TITLE_LINES,
    File,
    Header,
    Table,
    find_header,
    join_chunks,
    read_chunks,
    read_lines,
    require_header_names,
    split_line,
)
from speakerlab.trials.labels import TrialLabels
from speakerlab.trials.roles import assign_by_content, assign_by_header, find_role

MAX_TRIALS = 20_000_000
TRIAL_COLUMNS = ("claim", "phrase", "path")
_SAMPLE_CHUNKS = 50
_ONE_HOT_TYPES = {"YNNN": "TC", "NYNN": "TW", "NNYN": "IC", "NNNY": "IW"}


def read_trial_list(path: File) -> Table:
    """Read a trial list in any layout that a key may have.

    The table has `claim`, `phrase`, `path` and the other columns of a CSV file. Otherwise it has `enrol`, `test` and,
    if the list has labels, `target` as text.
    """
    table = join_chunks(read_trial_chunks(path, scored=False, key_ids={}))
    if "path" not in table or "claim" not in table:
        if "enrol" not in table or "test" not in table:
            raise SpeakerlabError(f"{path}: expected a CSV header with claim, phrase, path, or lines of `enrol test`")
        if "target" in table:
            TrialLabels(table.columns, path, table.lines).parse_booleans("target")
    return table


def read_trial_chunks(path: File, *, scored: bool, key_ids: Mapping[str, set[str]]) -> Iterator[Table]:
    """Yield the rows of a file in chunks. The first chunks decide the roles, as in `assign_by_content`."""
    _check_size(path, _count_lines(expand_path(path)))
    lines = read_lines(path)
    first_lines = list(islice(lines, MAX_TITLE_LINES))
    header = _detect_header(path, first_lines)
    if is_native := len({*TRIAL_COLUMNS} & {*header.names}) > 1 or "claim" in header.names:
        require_header_names(path, header, [*TRIAL_COLUMNS, *["score"] * scored])
    chunks = filter(len, read_chunks(path, chain(first_lines, lines), header, list(filter(None, header.names))))
    if not (first_chunks := list(islice(chunks, _SAMPLE_CHUNKS))):
        raise SpeakerlabError(f"{path}: holds no trials")
    sample = join_chunks(first_chunks)
    one_hot = [] if is_native else _find_one_hot_columns(sample)
    first_rows = _merge_one_hot(sample, one_hot)
    if is_native:
        roles = {name: name for name in sample.columns}
    elif header.line_number:
        roles = assign_by_header(path, first_rows)
    else:
        roles = assign_by_content(path, first_rows, scored=scored, key_ids=key_ids)
    if scored and "score" not in roles.values():
        require_header_names(path, header, ["score"])
    for chunk in chain(first_chunks, chunks):
        _check_size(path, chunk.lines[-1])
        columns = _merge_one_hot(chunk, one_hot).columns
        yield replace(chunk, columns={role: columns[name] for name, role in roles.items()})


def _detect_header(path: File, lines: list[str]) -> Header:
    """Return the header or, if there is none, one that numbers the columns of the first row from 1."""
    uncommented = ["" if line.startswith("# ") else line for line in lines]
    header = find_header(path, uncommented, lambda name: bool(find_role(name)), ",;\t| ")
    roles = set(map(find_role, header.names)) - {""}
    if len(roles) > 1 and (roles & {"score", "claim", "phrase"} or roles >= {"enrol", "test"}):
        return header
    rows = [line for line in lines if line.strip()]
    row = next((line for line in rows if not line.lstrip().startswith("#")), rows[-1]).strip()
    # Whitespace beside a comma, semicolon or bar separates nothing, and a single comma may be a decimal mark.
    word_count = len(re.split(r"(?<![,;|\s])\s+(?![,;|\s])", row))
    separator = next((mark for mark in ";|," if word_count < 3 and row.count(mark) >= word_count), " ")
    width = len(split_line(row.rstrip(separator), separator))
    return Header(0, separator, [str(number + 1) for number in range(width)])


def _find_one_hot_columns(sample: Table) -> list[str]:
    """Return the names of RedDots' four final Y/N columns, if the file has them."""
    names = list(sample.columns)[2:][-4:]
    values = {cell.strip().upper() for name in names for cell in set(sample[name])}
    return names if len(names) == 4 and values <= {"Y", "N"} else []


def _merge_one_hot(chunk: Table, names: list[str]) -> Table:
    """Replace the Y/N columns `names` by one `target` column of TC, TW, IC and IW."""
    if not names:
        return chunk
    patterns = ("".join(cells).replace(" ", "").upper() for cells in zip(*map(chunk.__getitem__, names), strict=True))
    columns = {name: cells for name, cells in chunk.columns.items() if name not in names}
    return replace(chunk, columns=columns | {"target": [_ONE_HOT_TYPES.get(flags, flags) for flags in patterns]})


def _count_lines(path: Path) -> int:
    """Count the lines of a large regular file, and stop early once they are too many. Return 0 for other files."""
    line_count = 0
    with suppress(OSError):  # `read_lines` reports it
        if path.is_file() and path.stat().st_size > MAX_TRIALS:
            with path.open("rb") as file:
                while line_count <= MAX_TRIALS + MAX_TITLE_LINES and (block := file.read(2**22)):
                    line_count += block.count(b"\n")
    return line_count


def _check_size(path: File, line_count: int) -> None:
    if line_count > MAX_TRIALS + MAX_TITLE_LINES:
        raise SpeakerlabError(
            f"{path}: has more than {MAX_TRIALS:,} trials, which is the limit; split it by condition, or keep every "
            "target trial and a random sample of the others"
        )
