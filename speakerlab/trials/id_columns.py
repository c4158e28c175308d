"""Convert between a trial table's name columns and Kaldi's `enrol` and `test` ID columns."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from urllib.parse import unquote

import numpy as np
import pandas as pd

from speakerlab.trials.kaldi_ids import EXTENSION, format_id, list_model_ids, parse_model_id
from speakerlab.trials.table import compare_names, encode_rows, map_names, require_columns

ID_COLUMNS = ["enrol", "test"]
_strip_extension = partial(EXTENSION.sub, "")


def format_ids(trials: pd.DataFrame) -> pd.DataFrame:
    """Return each trial's `claim/phrase[/fold]` and `speaker/path`, or the IDs of the list that it came from."""
    require_columns(trials, "claim", "phrase", "path")
    if "model" in trials and not trials.duplicated(["model", "path"]).any():
        enrol, test = _map_rows(trials, ["model"], lambda model: format_id(path=model)), ["path"]
    else:
        enrol, test = _map_rows(trials, ["claim", "phrase", "fold"], format_id), ["speaker", "path"]
    return pd.DataFrame(
        {"enrol": enrol, "test": _map_rows(trials, test, lambda *row: format_id(*row[:-1], path=row[-1]))}
    )


def match_ids(scores: pd.DataFrame, key: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the ID columns of both tables, in the spellings that give the two the most IDs in common."""
    matched: tuple[dict[str, pd.Categorical], ...] = {}, {}
    for column in ID_COLUMNS:
        best_count = -1
        for pair in product(_list_spellings(scores, column), _list_spellings(key, column)):
            if (count := pair[1].categories.isin(pair[0].categories).sum()) > best_count:
                best_count, (matched[0][column], matched[1][column]) = count, pair
            if count == len(pair[1].categories):
                break
    if "side" in scores and "side" in key:
        matched[0]["side"], matched[1]["side"] = (map_names(table["side"], str.lower) for table in (scores, key))
    return pd.DataFrame(matched[0], scores.index), pd.DataFrame(matched[1], key.index)


def parse_ids(ids: pd.DataFrame, same_speaker: np.ndarray) -> dict[str, pd.Categorical]:
    """Return the name columns that `enrol` and `test` imply, given the mask of the trials within one speaker."""

    def extract_group(column: str, pattern: str) -> pd.Categorical:
        return map_names(ids[column], lambda name: unquote(match[1]) if (match := re.match(pattern, name)) else "")

    paths = map_names(ids["test"], unquote)
    if "claim" not in ids and all(map(parse_model_id, ids["enrol"].unique())):
        claims, phrases, folds = (map_names(ids["enrol"], lambda name: parse_model_id(name)[i]) for i in range(3))  # noqa: B023
        columns = {"claim": claims, "phrase": phrases} | ({"fold": folds} if any(folds.categories) else {})
        speakers, relative_paths = extract_group("test", "([^/]*)/"), extract_group("test", "[^/]*/(.*)")
        if not compare_names(claims, speakers)[same_speaker].all():
            return columns | {"path": paths}
        if len(relative_paths.categories) == len(paths.categories):
            return columns | {"path": relative_paths, "speaker": speakers}
    models, phrases = map_names(ids["enrol"], unquote), pd.Categorical([""]).repeat(len(ids))
    columns = {"model": models, "claim": models, "phrase": phrases, "path": paths}
    for prefix in () if "speaker" in ids else ("(.[^-_/]*)", "(.[^-/]*)", "(.[^/]*)"):
        claims, speakers = extract_group("enrol", prefix), extract_group("test", prefix)
        if np.array_equal(compare_names(claims, speakers), same_speaker):
            return columns | {"claim": claims, "speaker": speakers}
    return columns


def _list_spellings(table: pd.DataFrame, column: str) -> Iterator[pd.Categorical]:
    """Yield the ways to spell a table's `enrol` or `test` IDs, the literal one first."""
    ids = table[column] if column in table else format_ids(table)[column]
    yield ids.array
    yield (unescaped := map_names(table["path"] if column == "test" and "path" in table else ids, unquote))
    yield map_names(unescaped, _strip_extension)
    if column == "enrol" and column not in table:
        for index in range(len(list_model_ids("", ""))):
            yield _map_rows(table, ["claim", "phrase"], lambda *model: list_model_ids(*model)[index])  # noqa: B023


def _map_rows(table: pd.DataFrame, columns: list[str], function: Callable[..., str]) -> pd.Categorical:
    """Apply `function` once to each distinct combination of those `columns` that `table` has."""
    columns = [name for name in columns if name in table]
    codes, keys = pd.factorize(encode_rows(columns, table)[0])
    rows = np.empty(len(keys), int)
    rows[codes] = np.arange(len(codes))
    combinations = zip(*(map(str, table[name].iloc[rows].tolist()) for name in columns), strict=True)
    return pd.Categorical([function(*names) for names in combinations])[codes]
