"""Validate, encode and match tables of trials.

One row is one trial: the recording `path`, said by `speaker`, scored against the model of `claim` for `phrase`.
`score` is a float and `target` a bool. The optional columns are `fold`; `accepted` and `reason`, a verifier's decision;
`spoken`, the true phrase; `trial_type`, one of TC, TW, IC and IW; and `model`, the enrolment ID of a Kaldi list.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from speakerlab.support.errors import SpeakerlabError
from speakerlab.trials.names import normalise_name
from speakerlab.trials.scores import check_scores


def require_columns(trials: pd.DataFrame, *columns: str) -> None:
    """Raise `SpeakerlabError` unless `trials` is a DataFrame that has all `columns`."""
    if not isinstance(trials, pd.DataFrame):
        raise SpeakerlabError(f"trials must be a DataFrame with one row a trial, not a {type(trials).__name__}")
    if missing := [column for column in columns if column not in trials]:
        raise SpeakerlabError(f"the trials have no column {missing[0]!r}; this needs {', '.join(columns)}")


def validate_systems(systems: Mapping[str, pd.DataFrame]) -> Mapping[str, pd.DataFrame]:
    """Return `systems`, or raise `SpeakerlabError` if it is not a non-empty mapping."""
    if not isinstance(systems, Mapping) or not systems:
        raise SpeakerlabError("give the systems as a dict from each name to its trials, such as {'dtw': trials}")
    return systems


def get_mask(trials: pd.DataFrame, column: str) -> np.ndarray:
    """Return a column of True and False, or of 1 and 0, as a boolean array."""
    values = trials[column].to_numpy()
    if values.dtype != bool and not trials[column].isin([0, 1]).all():
        raise SpeakerlabError(f"the trials' column {column!r} must hold True or False in every row")
    return values.astype(bool, copy=False)


def split_scores(trials: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the validated target scores and impostor scores."""
    require_columns(trials, "score", "target")
    scores, target = trials["score"].to_numpy(), get_mask(trials, "target")
    return check_scores(scores[target], scores[~target])


def map_names(names: pd.Series | pd.Categorical, function: Callable[[str], str] = str) -> pd.Categorical:
    """Apply `function` once to each distinct value of a column, as text."""
    codes, values = pd.factorize(names, use_na_sentinel=False)
    new_codes, categories = pd.factorize(np.array([function(str(value)) for value in values.tolist()], object))
    return pd.Categorical.from_codes(new_codes.astype(np.int32)[codes], categories, validate=False)


def compare_names(first: pd.Series | pd.Categorical, second: pd.Series | pd.Categorical) -> np.ndarray:
    """Return the mask of the rows in which two columns are equal."""
    left, right = pd.Categorical(first), pd.Categorical(second)
    return left.categories.get_indexer(right.categories)[right.codes] == left.codes


def encode_speakers(trials: pd.DataFrame) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the sorted names under `claim` and `speaker`, and each trial's claim and speaker as indices into them."""
    require_columns(trials, "claim", "speaker")
    columns = {column: pd.factorize(trials[column].array) for column in ("claim", "speaker")}
    names = sorted({str(name) for _, values in columns.values() for name in values})
    indices, encoded = {name: index for index, name in enumerate(names)}, []
    for column, (codes, values) in columns.items():
        if codes.min(initial=0) < 0:
            raise SpeakerlabError(f"the trials' column {column!r} has empty cells; name the speaker in every row")
        encoded.append(np.array([indices[str(name)] for name in values], np.int32)[codes])
    return names, encoded[0], encoded[1]


def find_id_columns(*tables: pd.DataFrame) -> list[str]:
    """Return the columns that all `tables` have and that together identify a trial."""
    candidates = "fold", "model", "claim", "phrase", "path", "side"
    columns = [name for name in candidates if all(name in table for table in tables)]
    by_model = "model" in columns and any("phrase" in table and (table["phrase"] == "").all() for table in tables)
    return [name for name in columns if not (by_model and name in ("claim", "phrase"))]


def encode_rows(columns: Sequence[str], *tables: pd.DataFrame) -> list[np.ndarray]:
    """Return an integer for each row of each table. Rows get the same integer if they agree in `columns`."""
    keys, key_count = np.zeros(sum(map(len, tables)), np.int64), 1
    for column in columns:
        parts = [map_names(table[column], lambda name: normalise_name(name).replace("\\", "/")) for table in tables]
        joined = pd.api.types.union_categoricals(parts)
        if key_count * len(joined.categories) >= 2**63:
            keys, key_count = pd.factorize(keys)[0], len(keys)
        keys *= len(joined.categories)
        keys += joined.codes
        key_count *= len(joined.categories)
    return np.split(keys, np.cumsum([len(table) for table in tables[:-1]], dtype=int))


def align_trials(reference: pd.DataFrame, trials: pd.DataFrame, *, unique: bool = False) -> np.ndarray:
    """Return the row of `trials` for each row of `reference`. Raise `SpeakerlabError` if their trials differ.

    With `unique`, tables in different row orders must also have columns that identify every trial.
    """
    columns, rows = _find_match_columns(reference, trials), np.arange(len(trials))
    if len(reference) != len(trials) or not all(reference[name].array.equals(trials[name].array) for name in columns):
        expected, actual = encode_rows(columns, reference, trials)
        if not np.array_equal(np.sort(expected), np.sort(actual)):
            common_count = min(np.isin(expected, actual).sum(), np.isin(actual, expected).sum())
            raise SpeakerlabError(
                f"systems must be scored on the same trials, but tables of {len(reference):,} and {len(trials):,} rows "
                f"have {common_count:,} in common, by {', '.join(columns) or 'position'}; "
                "`sl.keep_common_trials({'a': trials_a, 'b': trials_b})` keeps those"
            )
        if unique and not np.array_equal(expected, actual) and not pd.Index(actual).is_unique:
            raise SpeakerlabError(
                f"fusion needs the same trials once each, but {', '.join(columns)} repeat; add `path`"
            )
        rows[np.argsort(expected, kind="stable")] = np.argsort(actual, kind="stable")
    return rows


def keep_common_trials(systems: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Keep only the trials that every system has, so that the systems can be compared or fused.

    `systems` and the result map each system's name to its table of trials.
    """
    tables = list(validate_systems(systems).values())
    keys = encode_rows(_find_match_columns(*tables), *tables)
    common = reduce(lambda left, right: left[np.isin(left, right)], keys)
    if not len(common):
        raise SpeakerlabError(f"{', '.join(systems)} have no trial in common; use one corpus and protocol for all")
    return {name: table[np.isin(key, common)] for name, table, key in zip(systems, tables, keys, strict=True)}


def _find_match_columns(*tables: pd.DataFrame) -> list[str]:
    """Return the ID columns, and `speaker` in place of a missing `path`."""
    for table in tables:
        require_columns(table, "score")
    columns = find_id_columns(*tables)
    return columns + ["speaker"] * ("path" not in columns and all("speaker" in table for table in tables))
