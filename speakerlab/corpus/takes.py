"""The records that a corpus consists of: a recording, an excluded file and a list of trials. None holds audio."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from speakerlab.corpus.audio import WIDE_BAND, Audio
from speakerlab.support.errors import make_unknown_name_error
from speakerlab.trials.names import normalise_name

type ColumnFilter = Mapping[str, set[str]]  # the allowed values of each column, after `normalise_cell`


@lru_cache(maxsize=4096)
def make_natural_sort_key(text: str) -> tuple[Any, ...]:
    """Return a natural sort key, which puts `take2` before `take10`."""
    return tuple(int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"(\d+)", text)))


def normalise_cell(column: str, value: str) -> str:
    """Return `value` as a `ColumnFilter` compares it: case-folded, and a take without leading zeros."""
    value = normalise_name(value).casefold()
    return str(int(value)) if column == "take" and value.isdecimal() else value


def find_names(kind: str, requested: str | int | Iterable[str | int], names: Sequence[str]) -> list[str]:
    """Resolve each `requested` name in `names`. "7" resolves to "007" if no other name has that number."""
    resolved, exact = [], set(names)
    for name in map(normalise_name, [requested] if isinstance(requested, str | int) else requested):
        numeric_matches = (other for other in names if name.isdecimal() and other.lstrip("0") == name.lstrip("0"))
        if len(matches := [name] if name in exact else list(numeric_matches)) != 1:
            raise make_unknown_name_error(kind, name, names)
        resolved += matches
    return resolved


@dataclass(frozen=True)
class Recording:
    """One take of one phrase by one speaker. Checking a corpus fills in `digest` and the other measurements.

    Attributes
    ----------
    path : str
        The name that is displayed and written to score files.
    read : callable
        Returns the `Audio`, or raises `AudioError`. It is picklable.
    seconds, rate, bandwidth, clipped_fraction, dynamic_range : float
        Duration, sample rate and cutoff in Hz, clipped fraction, and peak level over the noise floor in dB.
    problem, unreadable : str, bool
        The reason why the recording is unusable, if it is, and whether decoding failed.
    columns, session_rank : mapping of str to str, int
        A manifest's other columns or a layout's other fields, and the session's chronological rank (0 if none).
    measured_by, decoded : callable, bool
        The `read` that the measurements describe, and whether they were computed from its samples.
    """

    speaker: str
    phrase: str
    take: str
    path: str
    read: Callable[[], Audio] = field(compare=False, repr=False)
    digest: str = ""
    seconds: float = 0.0
    rate: int = 0
    bandwidth: float = 0.0
    clipped_fraction: float = 0.0
    dynamic_range: float = 0.0
    problem: str = ""
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)
    session_rank: int = 0
    unreadable: bool = False
    measured_by: Callable[[], Audio] | None = field(default=None, compare=False, repr=False)
    decoded: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        for label in ("speaker", "phrase", "take"):
            object.__setattr__(self, label, normalise_name(getattr(self, label)))
        if self.digest and self.measured_by is None:
            object.__setattr__(self, "measured_by", self.read)

    @property
    def is_measured(self) -> bool:
        """Whether the measurements exist and describe the current `read`."""
        return bool(self.digest) and self.read is self.measured_by

    @property
    def sort_key(self) -> tuple[Any, ...]:
        """The sort key within a corpus."""
        return self.speaker, self.phrase, self.session_rank, make_natural_sort_key(self.take), self.take, self.path

    @property
    def has_low_rate(self) -> bool:
        """Whether the Nyquist frequency is below `WIDE_BAND`."""
        return 0 < self.rate < 2 * WIDE_BAND

    @property
    def is_narrow_band(self) -> bool:
        """Whether the measured bandwidth is below `WIDE_BAND`."""
        return 0 < self.bandwidth < WIDE_BAND

    @property
    def fields(self) -> dict[str, str]:
        """The values that `where` and `enrol_on` can filter by: `columns` and `take`."""
        return {**self.columns, "take": self.take}

    def matches_filter(self, where: ColumnFilter) -> bool:
        """Return whether each column in `where` has one of its allowed values."""
        return all(normalise_cell(name, self.fields.get(name, "")) in values for name, values in where.items())


@dataclass(frozen=True)
class LeftOut:
    """A file that a corpus excludes, with the reason. `recording` is set if its speaker and phrase are known."""

    path: str
    reason: str
    recording: Recording | None = None


@dataclass(frozen=True)
class TransformedReader:
    """A picklable reader that applies `function` to the result of `read`."""

    read: Callable[[], Audio]
    function: Callable[[Audio], Audio]

    def __call__(self) -> Audio:
        return self.function(self.read())


@dataclass(frozen=True, eq=False, repr=False)
class TrialList:
    """Trials in file order: row r claims that `recordings[files[r]]` is `claims[r]` saying `phrases[r]`.

    `columns` holds the other columns under lower-case names, `original_names` their spelling, and `lines` each row's
    line number in `source`.
    """

    source: str
    claims: list[str]
    phrases: list[str]
    files: np.ndarray
    recordings: tuple[Recording, ...]
    columns: dict[str, list[str]]
    lines: Sequence[int]
    original_names: dict[str, str] = field(default_factory=dict)

    def select_rows(self, mask: np.ndarray) -> TrialList:
        """Return the rows where `mask` is True, with only the recordings that they use."""
        used, files = np.unique(self.files[mask], return_inverse=True)
        claims, phrases = list(compress(self.claims, mask)), list(compress(self.phrases, mask))
        recordings, lines = tuple(self.recordings[file] for file in used.tolist()), list(compress(self.lines, mask))
        columns = {name: list(compress(cells, mask)) for name, cells in self.columns.items()}
        return TrialList(self.source, claims, phrases, files, recordings, columns, lines, self.original_names)
