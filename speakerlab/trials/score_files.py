"""Read a score file and its key as a table of trials, and write a table in Kaldi's format.

While a file is being read, its table is indexed by line number, so that an error can name the line.
"""

import re
from array import array
from collections import defaultdict
from contextlib import suppress
from itertools import count

import numpy as np
import pandas as pd

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path, write_atomically
from speakerlab.support.tables import File, Table, unescape_cell
from speakerlab.trials.id_columns import ID_COLUMNS, format_ids, match_ids, parse_ids
from speakerlab.trials.labels import TrialLabels
from speakerlab.trials.names import normalise_name
from speakerlab.trials.scores import parse_score
from speakerlab.trials.table import encode_rows, find_id_columns, get_mask, map_names, split_scores
from speakerlab.trials.trial_lists import TRIAL_COLUMNS, read_trial_chunks

_SYSTEM_COLUMNS = ["score", "accepted", "phrase_score", "reason"]
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")


def read_scores(path: File, trials: File | None = None) -> pd.DataFrame:
    """Read a score file as a table of trials.

    Parameters
    ----------
    path : path
        A CSV file with `claim,phrase,path,score` and any other columns, or another toolkit's score file.
    trials : path, optional
        The key, in any order. Its columns are joined to the scores. Each of its trials needs a score.

    Returns
    -------
    DataFrame
        One row a trial. `target` comes from the labels, or else is whether `claim` equals `speaker`. `attrs` counts the
        rows that were dropped: `left_aside`, the scores that the key lacks, and `spoofs`.
    """
    key = None if trials is None else _read_frame(trials, scored=False)
    scored = _read_frame(path, scored=True, key=key)
    table = scored if trials is None or key is None else _join_key(path, scored, trials, key)
    counts = {"left_aside": len(scored) - len(table), "spoofs": int(table["_spoof"].sum()) if "_spoof" in table else 0}
    del scored, key
    if "_spoof" in table:
        table = table[~table.pop("_spoof")]
    if "target" not in table:
        table["target"] = _label_by_names(trials or path, table)
    for class_name, label in (("target", True), ("impostor", False)):
        if not (table["target"] == label).any():
            raise SpeakerlabError(
                f"{trials or path}: no {class_name} trials among {len(table):,}; error rates need both classes "
                "(without a label, a target is a row whose claim equals its speaker)"
            )
    if "enrol" in table and "test" in table:
        same_speaker = table["trial_type"].isin(["TC", "TW"]) if "trial_type" in table else table["target"]
        names = parse_ids(table, same_speaker.to_numpy())
        table = pd.DataFrame(names | dict(table.drop(columns=ID_COLUMNS).items()), table.index)
    table = table.rename(columns={"enrol": "model", "test": "path"})
    if "speaker" in table and ("claim" not in table or (table["speaker"] == "").any()):
        del table["speaker"]  # blind trials
    table.attrs |= counts
    return table.reset_index(drop=True)


def write_kaldi(trials: pd.DataFrame, scores_path: File, trials_path: File) -> None:
    """Write a table of trials as Kaldi's two files, from which `read_scores` reads the same trials.

    Parameters
    ----------
    trials : DataFrame
        The enrolment ID is `claim/phrase`, then `/fold` if there are folds, and the test ID is `speaker/path`.
        Spaces are escaped as in a URL. Trials from a Kaldi list keep their IDs.
    scores_path, trials_path : path
        The outputs, for lines of `enrol test score` and of `enrol test target|nontarget`.
    """
    split_scores(trials)
    scores_path, trials_path = expand_path(scores_path), expand_path(trials_path)
    if scores_path.resolve() == trials_path.resolve():
        raise SpeakerlabError(f"{scores_path}: the scores and the trial list need a file each")
    ids = format_ids(trials)
    if (duplicated := ids.duplicated()).any():
        raise SpeakerlabError(f"the trial {' '.join(ids[duplicated].iloc[0])!r} is doubled; a list holds each once")
    labels = np.array(["nontarget", "target"], object)[get_mask(trials, "target").astype(int)]
    try:
        with write_atomically(scores_path) as scores_file, write_atomically(trials_path) as trials_file:
            for file, values in ((scores_file, trials["score"]), (trials_file, labels)):
                rows = zip(ids["enrol"].tolist(), ids["test"].tolist(), values.tolist(), strict=True)
                file.writelines("{} {} {}\n".format(*row).encode(errors="backslashreplace") for row in rows)
    except OSError as error:
        raise SpeakerlabError(f"{scores_path} and {trials_path} cannot be written: {error.strerror}") from None


def _read_frame(path: File, *, scored: bool, key: pd.DataFrame | None = None) -> pd.DataFrame:
    """Read a file's non-empty columns: scores as floats, labels and decisions as booleans, the rest as categories."""
    key_ids = {} if key is None else {name: set(key[name].cat.categories) for name in ID_COLUMNS if name in key}
    frame = _read_columns(path, scored, key_ids)
    for name in {"claim", "path", "fold", *ID_COLUMNS}.intersection(frame):
        _require_filled(path, frame[name])
    if "target" in frame and set(frame["target"].cat.categories) <= {"1", "-1"}:  # bob.measure's labels
        frame["target"] = map_names(frame["target"], lambda label: label.replace("-1", "0"))
    labels = _get_labels(path, frame)
    if column := labels.find_trial_type_column():
        frame["trial_type"] = map_names(frame[column], str.upper)
    for name in {"accepted", "unscorable"}.intersection(frame):
        frame[name] = labels.parse_booleans(name)
    if column := labels.find_label_column():
        frame["_spoof"] = np.asarray(map_names(frame[column], str.casefold) == "spoof")
        frame["target"] = map_names(frame[column], lambda label: "false" if label.casefold() == "spoof" else label)
        frame["target"] = _get_labels(path, frame).parse_booleans("target")
    if "spoken" in frame and "phrase" in frame and (blank := frame["spoken"] == "").any():
        frame["spoken"] = pd.Categorical(np.where(blank, frame["phrase"], frame["spoken"]))
    if "path" in frame:
        _require_unique(path, frame[find_id_columns(frame)])
    elif "enrol" in frame and "test" in frame:
        _require_unique(path, frame.filter([*ID_COLUMNS, "side"]))
    return frame


def _read_columns(path: File, scored: bool, key_ids: dict[str, set[str]]) -> pd.DataFrame:
    """Encode the file one chunk at a time, so that each distinct name is held in memory once."""
    vocabularies: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(count().__next__))
    buffers: dict[str, array] = {}
    line_numbers, parser = array("i"), _ScoreParser(path)
    for chunk in read_trial_chunks(path, scored=scored, key_ids=key_ids):
        line_numbers.extend(chunk.lines)
        for name, cells in chunk.columns.items():
            if name in _SYSTEM_COLUMNS and not scored:
                continue
            if name in ("score", "phrase_score"):
                values = parser.parse_chunk(chunk) if name == "score" else _parse_floats(cells)
            else:
                values = np.fromiter(map(vocabularies[name].__getitem__, cells), np.intc, len(cells))
            buffers.setdefault(name, array(values.dtype.char)).frombytes(values.tobytes())
    parser.check_decimal_mark()
    columns = {}
    for name in list(buffers):
        column = np.asarray(buffers.pop(name))
        if name not in vocabularies:
            columns[name] = column
            continue
        names = [normalise_name(unescape_cell(cell)) for cell in vocabularies[name]]
        if any(names) or name in TRIAL_COLUMNS:
            columns[name] = pd.Categorical(names, list(dict.fromkeys(names)))[column]
    return pd.DataFrame(columns, np.asarray(line_numbers), copy=False)


class _ScoreParser:
    """Parse the score column, and check that the whole file uses one decimal mark."""

    def __init__(self, path: File) -> None:
        self._path, self._has_point, self._has_decimal_comma = path, False, False
        self._first_comma: tuple[int, str] | None = None

    def parse_chunk(self, chunk: Table) -> np.ndarray:
        cells, text = chunk["score"], "".join(chunk["score"])
        self._has_point |= "." in text
        if "," in text:
            rows = [row for row, cell in enumerate(cells) if "," in cell]
            self._first_comma = self._first_comma or (chunk.lines[rows[0]], cells[rows[0]])
            self._has_decimal_comma |= chunk.separator == ";" or not all(_THOUSANDS.fullmatch(cells[r]) for r in rows)
        scores = _parse_floats(cells)
        if len(invalid := np.flatnonzero(np.isnan(scores))):
            cell = cells[invalid[0]].strip()
            cause = "is NaN" if "nan" in cell.casefold() else f"{cell[:40]!r} is not a number" if cell else "is missing"
            raise SpeakerlabError(
                f"{self._path}, line {chunk.lines[invalid[0]]}: the score {cause}; "
                "score the trial again, or write -inf to count it as a rejection"
            )
        return scores

    def check_decimal_mark(self) -> None:
        if self._first_comma and (self._has_point or not self._has_decimal_comma):
            raise SpeakerlabError(
                f"{self._path}, line {self._first_comma[0]}: the comma in {self._first_comma[1]!r} may mark decimals "
                "or thousands; write every score with one kind of decimal mark and no thousands separator"
            )


def _parse_floats(cells: list[str]) -> np.ndarray:
    if "_" not in "".join(cells):
        with suppress(ValueError):  # plain numbers are several times faster
            return np.fromiter(map(float, cells), float, len(cells))
    return np.fromiter(map(parse_score, cells), float, len(cells))


def _join_key(path: File, scored: pd.DataFrame, key_path: File, key: pd.DataFrame) -> pd.DataFrame:
    """Return the key's trials with their scores. Where both files have a column, the key's is kept."""
    for file, table in ((path, scored), (key_path, key)):
        if "path" not in table and not ("enrol" in table and "test" in table):
            raise SpeakerlabError(f"{file}: has no `enrol` and `test` IDs by which to match scores to a key; add them")
    if "path" in scored and "path" in key:
        scored_ids, key_ids = (table[find_id_columns(scored, key)] for table in (scored, key))
    else:
        scored_ids, key_ids = match_ids(scored, key)
    available, expected = encode_rows(list(key_ids), scored_ids, key_ids)
    _require_unique(path, scored_ids, available)
    _require_unique(key_path, key_ids, expected)
    rows = slice(None) if np.array_equal(available, expected) else pd.Index(available).get_indexer(expected)
    if isinstance(rows, np.ndarray) and len(missing := np.flatnonzero(rows < 0)):
        raise SpeakerlabError(
            f"{key_path}, line {key.index[missing[0]]}: the trial {' '.join(key_ids.iloc[missing[0]])!r} is "
            f"missing from {path} ({len(missing):,} missing in all); every trial of the key needs a score"
        )
    overridden = [*key, *(["trial_type", "_spoof"] if "target" in key else [])]
    table = pd.concat([key, scored.drop(columns=overridden, errors="ignore").iloc[rows].set_axis(key.index)], axis=1)
    return table.drop(columns=ID_COLUMNS, errors="ignore") if "path" in table else table


def _label_by_names(path: File, table: pd.DataFrame) -> np.ndarray:
    if "speaker" in table:
        _require_filled(path, table["speaker"])
    if (target := _get_labels(path, table).find_targets()) is None:
        raise SpeakerlabError(
            f"{path}: nothing says which trials are targets; add a `target` or a `speaker` column, or "
            "give their trial list with its labels (--trials)"
        )
    return target


def _get_labels(path: File, frame: pd.DataFrame) -> TrialLabels:
    columns = {name: frame[name].array for name in frame.select_dtypes("category")}
    return TrialLabels(columns, path, frame.index.to_numpy())


def _require_unique(path: File, ids: pd.DataFrame, keys: np.ndarray | None = None) -> None:
    """Raise `SpeakerlabError` if two rows of `ids` are equal. `keys` is their `encode_rows`, if known."""
    keys = encode_rows(list(ids), ids)[0] if keys is None else keys
    if duplicate_count := np.count_nonzero(np.diff(np.sort(keys)) == 0):
        first, second = ids.index[keys == keys[pd.Index(keys).duplicated().argmax()]][:2]
        raise SpeakerlabError(
            f"{path}, lines {first} and {second}: the trial {' '.join(ids.loc[first])!r} is doubled "
            f"({duplicate_count:,} in all); keep one of each"
        )


def _require_filled(path: File, names: pd.Series) -> None:
    if (empty := names == "").any():
        raise SpeakerlabError(f"{path}, line {empty.idxmax()}: the {names.name} is empty; fill it in or delete the row")
