"""Label each trial as a target or a non-target. Trial lists, score files and verifiers share this one rule.

A label column decides, if there is one. Otherwise a trial is a target if `claim` equals `speaker`, and `spoken` is
empty, absent or equal to `phrase`. Only `add_target_column` needs pandas, so commands that score do not import it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from speakerlab.support.errors import SpeakerlabError, fold_name
from speakerlab.trials.names import normalise_name

if TYPE_CHECKING:
    import pandas as pd

TRIAL_TYPES = frozenset({"tc", "tw", "ic", "iw"})
"""Target speaker or impostor, with the correct or a wrong phrase. Only TC is a target trial."""
# Spreadsheets save True and False in their locale's language, and 1 and 0 in their column's format.
_TRUE = "true 1 1.0 1,0 1.00 1,00 yes y wahr vrai verdadero vero waar target tgt tc"
_FALSE = "false 0 0.0 0,0 0.00 0,00 no n falsch faux falso onwaar nontarget non-target impostor imposter imp tw ic iw"
LABELS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
"""The boolean value of each spelling of a label or a decision, in lower case."""
CLASS_NAMES = TRIAL_TYPES | {"target", "nontarget", "non-target", "impostor", "imposter", "tgt", "imp", "spoof"}
"""The labels that identify a label column under any header."""
NAME_COLUMNS = ("claim", "phrase", "path", "speaker", "spoken", "model", "enrol", "test")


@dataclass(frozen=True)
class TrialLabels:
    """The labels that the text columns of a trial list imply.

    `columns` maps lower-case names to lists or Categoricals. Error messages cite the file `source` and its `lines`.
    """

    columns: Mapping[str, Any]
    source: object = "the trials"
    lines: Sequence[int] | np.ndarray = range(1, 2**62)
    _encoded: dict[str, tuple[np.ndarray, list[str]]] = field(default_factory=dict, init=False)

    def find_targets(self) -> np.ndarray | None:
        """Return the target mask, or None if there is no label column and some row names no `speaker`."""
        if column := self.find_label_column():
            return self.parse_booleans(column)
        if "claim" not in self.columns or "speaker" not in self.columns or "" in self._encode_column("speaker")[1]:
            return None
        self._check_spellings("claim", "speaker")
        return self._compare_columns("claim", "speaker") & ~self._find_spoken_mismatches()

    def find_wrong_phrases(self, target: np.ndarray) -> np.ndarray:
        """Return the mask of the non-target trials whose recording holds another phrase than the claimed one."""
        wrong = self._find_spoken_mismatches()
        if not (column := self.find_trial_type_column() or self.find_label_column()):
            return wrong
        wrong |= self._map_column(column, lambda label: label.casefold() in ("tw", "iw"))
        if "speaker" in self.columns:  # a non-target by the claimed speaker
            wrong |= self._compare_columns("claim", "speaker")
        if "spoken" not in self.columns:  # a file that is a target under another phrase
            (files, paths), (phrases, _) = self._encode_column("path"), self._encode_column("phrase")
            file_phrases = np.full(len(paths), -1)
            file_phrases[files[target]] = phrases[target]
            wrong |= (file_phrases[files] >= 0) & (file_phrases[files] != phrases)
        return wrong & ~target

    def find_label_column(self) -> str | None:
        """Return `target`, or else the name of the first column that holds labels only."""
        if "target" in self.columns and self._encode_column("target")[1] != [""]:
            return "target"
        return self._find_column(lambda name: {*LABELS, "spoof"} if name in ("label", "key") else CLASS_NAMES)

    def find_trial_type_column(self) -> str | None:
        """Return the name of the first column that holds `TRIAL_TYPES` only."""
        return self._find_column(lambda _: TRIAL_TYPES)

    def parse_booleans(self, column: str) -> np.ndarray:
        """Convert a column of `LABELS` to booleans. Raise `SpeakerlabError` at the first other value."""
        if (invalid := self._map_column(column, lambda label: label.casefold() not in LABELS)).any():
            row, (codes, values) = int(invalid.argmax()), self._encode_column(column)
            raise SpeakerlabError(
                f"{self.source}, line {self.lines[row]}: found {values[codes[row]][:40]!r}, but `{column}` must be "
                "true or false, 1 or 0, or target or nontarget"
            )
        return self._map_column(column, lambda label: LABELS[label.casefold()])

    def _find_column(self, get_allowed: Callable[[str], set[str] | frozenset[str]]) -> str | None:
        for name in self.columns:
            if name not in NAME_COLUMNS and set(map(str.casefold, self._encode_column(name)[1])) <= get_allowed(name):
                return name
        return None

    def _find_spoken_mismatches(self) -> np.ndarray:
        if "spoken" not in self.columns or "phrase" not in self.columns:
            return np.zeros(len(self.columns["claim"]), bool)
        self._check_spellings("phrase", "spoken")
        return ~self._compare_columns("phrase", "spoken") & self._map_column("spoken", bool)

    def _check_spellings(self, claimed: str, actual: str) -> None:
        """Raise `SpeakerlabError` if two columns spell one name in two ways, which would mislabel a target."""
        claimed_names, actual_names = set(self._encode_column(claimed)[1]), set(self._encode_column(actual)[1])
        if actual == "spoken":  # an empty cell stands for the claimed phrase
            (codes, phrases), is_filled = self._encode_column(claimed), self._map_column(actual, bool)
            actual_names |= {phrases[code] for code in np.unique(codes[~is_filled])}
        spellings: dict[str, str] = {}
        for name in sorted(claimed_names | actual_names):
            other = spellings.setdefault(fold_name(name), name)
            if other != name and not {name, other} <= claimed_names & actual_names:  # each in both columns: two people
                raise SpeakerlabError(
                    f"{self.source}: {other!r} and {name!r} under `{claimed}` and `{actual}` differ only in letter "
                    "case, leading zeros or the like; spell them alike or, if they are not the same, add a `target` "
                    "column"
                )

    def _compare_columns(self, first: str, second: str) -> np.ndarray:
        codes, values = self._encode_column(first)
        indices = {value: index for index, value in enumerate(values)}
        return self._map_column(second, lambda value: indices.get(value, -1)) == codes

    def _map_column(self, column: str, function: Callable[[str], int]) -> np.ndarray:
        codes, values = self._encode_column(column)
        return np.array(list(map(function, values)) or [False])[codes]

    def _encode_column(self, column: str) -> tuple[np.ndarray, list[str]]:
        """Return each row's index into the column's distinct normalised values, and those values."""
        if column not in self._encoded:
            cells = self.columns[column]
            if hasattr(cells, "categories"):
                codes, raw_values = cells.codes, cells.categories.tolist()
            else:
                raw_values = {value: index for index, value in enumerate(dict.fromkeys(cells))}
                codes = np.fromiter(map(raw_values.__getitem__, cells), np.int32, len(cells))
            values: dict[str, int] = {}
            indices = [values.setdefault(normalise_name(value), len(values)) for value in raw_values]
            self._encoded[column] = np.array(indices, np.min_scalar_type(-len(values) - 1))[codes], list(values)
        return self._encoded[column]


def add_target_column(trials: pd.DataFrame) -> pd.DataFrame:
    """Return a table of text columns with a boolean `target`. It is unchanged if its labels are absent or invalid."""
    columns = {name: trials[name].tolist() for name in trials.columns if not name.endswith(("score", "accepted"))}
    labels = TrialLabels(columns)
    column = labels.find_label_column()
    if column and any(normalise_name(label).casefold() not in LABELS for label in set(columns[column])):
        return trials
    target = labels.find_targets()
    return trials if target is None else trials.assign(target=target)
