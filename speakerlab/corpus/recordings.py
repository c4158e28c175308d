"""`Corpus`: labelled recordings, each with a function that reads its audio."""

import hashlib
import json
import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self, cast

import numpy as np

from speakerlab.corpus.audio import NARROW_RATE, WIDE_RATE, Audio
from speakerlab.corpus.health import Health
from speakerlab.corpus.takes import (
    ColumnFilter,
    LeftOut,
    Recording,
    TransformedReader,
    TrialList,
    find_names,
    normalise_cell,
)
from speakerlab.corpus.validation import check_audio, find_duplicates
from speakerlab.support.errors import SpeakerlabError, make_unknown_name_error
from speakerlab.support.settings import parse_setting

ENROLMENT_TAKES = 4
TEST_TAKES = slice(ENROLMENT_TAKES, None)
DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_ENGLISH_PHONEME_COUNTS = (4, 3, 2, 3, 3, 3, 4, 5, 2, 3)

type Transform = Callable[[np.ndarray, int], np.ndarray | Audio]


@dataclass(frozen=True)
class Phrase:
    """A phrase with its digit count and phoneme count, where they are known."""

    text: str
    digits: int | None = None
    phonemes: int | None = None


def parse_digits(phrase: str) -> str:
    """Return the digits that `phrase` spells, such as "25" for "two five", or an empty string."""
    words = [str(DIGIT_WORDS.index(w)) if w in DIGIT_WORDS else w for w in re.split(r"[\s_-]+", phrase.casefold())]
    return "".join(words) if all(word.isascii() and word.isdecimal() for word in words) else ""


def describe_english_digits(text: str) -> Phrase:
    """Return the `Phrase` for a digit string such as "2580", with its English phoneme count."""
    digits = parse_digits(text)
    return Phrase(text, len(digits) or None, sum(_ENGLISH_PHONEME_COUNTS[int(digit)] for digit in digits) or None)


@dataclass(frozen=True, repr=False)
class Corpus:
    """The usable `recordings`, sorted by speaker, phrase and take. One that has a `problem` moves to `left_out`.

    `phrase_info` holds the source's phrase metadata, and `notes` its remarks for the health table.

    Examples
    --------
    >>> from speakerlab import load_corpus
    >>> load_corpus("demo").select(speakers=["s01", "s02"], takes=slice(4))
    <Corpus demo (synthetic speech): 2 speakers, 2 phrases, 16 recordings, 0 left out>
    """

    name: str
    recordings: tuple[Recording, ...]
    left_out: tuple[LeftOut, ...] = ()
    synthetic: bool = False
    phrase_info: Mapping[str, Phrase] = field(default_factory=dict, hash=False)
    notes: tuple[str, ...] = ()

    trials = cast(TrialList | None, None)  # not a field: only a `Benchmark` has trials

    def __post_init__(self) -> None:
        recordings = sorted(self.recordings, key=lambda recording: recording.sort_key)
        failed = [LeftOut(r.path, r.problem, r) for r in recordings if r.problem]
        object.__setattr__(self, "recordings", tuple(r for r in recordings if not r.problem))
        object.__setattr__(self, "left_out", (*self.left_out, *failed))

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.label}: {len(self.speakers)} speakers, {len(self.phrases)} phrases, "
            f"{len(self.recordings)} recordings, {len(self.left_out)} left out>"
        )

    @property
    def label(self) -> str:
        """The display name, which marks synthetic speech."""
        return f"{self.name} (synthetic speech)" if self.synthetic else self.name

    @cached_property
    def speakers(self) -> tuple[str, ...]:
        return tuple(sorted({speaker for speaker, _ in self._take_index}))

    @cached_property
    def phrases(self) -> tuple[str, ...]:
        return tuple(sorted({phrase for _, phrase in self._take_index}))

    @property
    def protocols(self) -> tuple[str, ...]:
        """The applicable evaluation protocols, with the default first."""
        return "open", "closed"

    @property
    def all_recordings(self) -> tuple[Recording, ...]:
        """The usable recordings, followed by those in `left_out`."""
        return *self.recordings, *(entry.recording for entry in self.left_out if entry.recording)

    @property
    def unusable(self) -> tuple[Recording, ...]:
        """The recordings that have a `problem`. Those that are not `unreadable` count as rejections."""
        return tuple(recording for recording in self.all_recordings if recording.problem)

    @cached_property
    def digest(self) -> str:
        """A hash of the audio and its labels, independent of the file locations."""
        return hashlib.sha256(json.dumps(self.validate_recordings()._list_contents()).encode()).hexdigest()[:32]

    @cached_property
    def rate(self) -> int:
        """The comparison sample rate: `NARROW_RATE` if any file has a low rate, or if most audio is narrow band."""
        recordings = self.validate_recordings().recordings
        mostly_narrow = 2 * sum(recording.is_narrow_band for recording in recordings) > len(recordings)
        return NARROW_RATE if mostly_narrow or any(recording.has_low_rate for recording in recordings) else WIDE_RATE

    def about(self, phrase: str) -> Phrase:
        """Return the metadata of `phrase`. Digit words count as digits; a numeral does not, as it may be an ID."""
        (text,) = find_names("phrase", phrase, self.phrases)
        info = self.phrase_info.get(text, Phrase(text))
        word_count = 0 if re.search(r"\d", text) else len(parse_digits(text))
        return replace(info, digits=info.digits or word_count or None)

    def takes(self, speaker: str, phrase: str) -> list[Recording]:
        """Return the usable takes of `phrase` by `speaker`, in numeric order. The list may be empty."""
        if (speaker, phrase) not in self._take_index and not (speaker in self.speakers and phrase in self.phrases):
            (speaker,) = find_names("speaker", speaker, self.speakers)
            (phrase,) = find_names("phrase", phrase, self.phrases)
        return list(self._take_index.get((speaker, phrase), ()))

    def select(
        self,
        *,
        speakers: Iterable[str] | None = None,
        phrases: Iterable[str] | None = None,
        takes: slice | None = None,
        where: Mapping[str, object] | str | None = None,
    ) -> Self:
        """Return a subset of the corpus.

        Parameters
        ----------
        takes : slice, optional
            Indices into each speaker's usable takes of a phrase: `slice(4)` enrols and `slice(4, None)` tests.
        where : mapping or str, optional
            Column values, such as `{"session": ["may", "june"]}` or `"take=1"`. It applies before `takes`.
        """
        if not isinstance(takes, slice | None):
            raise SpeakerlabError(f"takes must be a slice, such as slice(4) for the first four, not {takes!r}")
        corpus = filtered = self._filter_columns(self.parse_filter(where)) if where else self
        if phrases is not None:
            corpus = corpus._filter_phrases(set(find_names("phrase", phrases, filtered.phrases)))
        if speakers is not None:
            names = set(find_names("speaker", speakers, filtered.speakers))
            corpus = corpus._filter_recordings(lambda recording: recording.speaker in names)
        return corpus if takes is None else corpus._slice_takes(takes)

    def parse_filter(self, where: Mapping[str, object] | str) -> ColumnFilter:
        """Parse `where`. Raise `SpeakerlabError` for a column or a value that the corpus lacks."""
        columns, allowed = self._collect_column_values(), defaultdict(set)
        for name, _, value in (pair.partition("=") for pair in parse_setting("where", where)):
            if name not in columns:
                names = ", ".join(sorted(columns))
                raise SpeakerlabError(f"{self.name} has no column or layout field {name!r}; it has {names}")
            if normalise_cell(name, value) not in {normalise_cell(name, cell) for cell in columns[name]}:
                raise make_unknown_name_error(name, value, sorted(columns[name]))
            allowed[name].add(normalise_cell(name, value))
        return allowed

    def transformed(self, function: Transform, *, takes: slice | None = None, name: str = "") -> Self:
        """Return the corpus with `function(samples, rate)` applied to `takes` (by default, all) when they are read.

        `function` returns mono samples, or an `Audio` if it changes the rate. `name` is appended to the corpus's name.
        """
        transform = partial(_apply_transform, function)
        name = name or getattr(function, "__name__", "").removeprefix("<lambda>") or "transformed"
        return self.map_takes(lambda take: replace(take, read=TransformedReader(take.read, transform)), takes, name)

    def map_takes(self, function: Callable[[Recording], Recording], takes: slice | None, name: str) -> Self:
        """Return the checked corpus with `function` applied to the recordings in `takes`, and `name` appended."""
        selected = set(self.validate_recordings().select(takes=takes).recordings)
        corpus = self.validate_recordings()._map_recordings(lambda take: function(take) if take in selected else take)
        return replace(corpus, name=f"{self.name}, {name}").validate_recordings()

    def validate_recordings(self) -> Self:
        """Return the corpus with every recording measured, and the duplicates and unusable files left out."""
        if "_checked" not in vars(self):
            corpus = self._exclude_invalid_recordings()
            vars(self)["_checked"] = vars(corpus)["_checked"] = corpus
        return vars(self)["_checked"]

    def health(self, *, for_testing: bool = True) -> Health:
        """Return a printable report. Without `for_testing`, it omits the warning about too few takes to test."""
        return Health(self.validate_recordings(), ENROLMENT_TAKES if for_testing and not self.trials else 0)

    def shorten_paths(self, text: str) -> str:
        """Remove the common directory of a manifest's absolute paths from `text`, since it may name the user."""
        return text.replace(self._path_prefix, f"...{os.sep}") if self._path_prefix else text

    @cached_property
    def _path_prefix(self) -> str:
        paths = filter(os.path.isabs, (*(r.path for r in self.recordings), *(entry.path for entry in self.left_out)))
        try:
            prefix = os.path.commonpath(list(map(os.path.dirname, paths)))
        except ValueError:  # no absolute path, or several drives
            return ""
        return prefix + os.sep if Path(prefix).name else ""

    @cached_property
    def _take_index(self) -> dict[tuple[str, str], list[Recording]]:
        index: dict[tuple[str, str], list[Recording]] = {}
        for recording in self.recordings:
            index.setdefault((recording.speaker, recording.phrase), []).append(recording)
        return index

    def _list_contents(self) -> list[object]:
        usable = [(r.speaker, r.phrase, r.take, r.digest, dict(r.columns)) for r in self.recordings]
        unusable = sorted((r.speaker, r.phrase, r.take, r.unreadable) for r in self.unusable)
        return [usable, unusable, [vars(self.about(phrase)) for phrase in self.phrases]]

    def _collect_column_values(self) -> dict[str, set[str]]:
        columns = defaultdict(set)
        for recording in self.recordings:
            for name, value in recording.fields.items():
                columns[name].add(value)
        return columns

    def _filter_columns(self, where: ColumnFilter) -> Self:
        return self._filter_recordings(lambda recording: recording.matches_filter(where))

    def _filter_phrases(self, phrases: set[str]) -> Self:
        return self._filter_recordings(lambda recording: recording.phrase in phrases)

    def _filter_recordings(self, predicate: Callable[[Recording], bool]) -> Self:
        left_out = tuple(entry for entry in self.left_out if entry.recording is None or predicate(entry.recording))
        return replace(self, recordings=tuple(filter(predicate, self.recordings)), left_out=left_out)

    def _map_recordings(self, function: Callable[[Recording], Recording]) -> Self:
        return replace(self, recordings=tuple(map(function, self.recordings)))

    def _slice_takes(self, takes: slice) -> Self:
        def is_selected(recording: Recording) -> bool:
            """An excluded recording has the index of the next usable take."""
            usable = self._take_index.get((recording.speaker, recording.phrase), [])
            index = bisect_left(usable, recording.sort_key, key=lambda take: take.sort_key)
            return index in range(max(len(usable), index + 1))[takes]

        left_out = tuple(entry for entry in self.left_out if entry.recording is None or is_selected(entry.recording))
        recordings = tuple(take for group in self._take_index.values() for take in group[takes])
        return replace(self, recordings=recordings, left_out=left_out)

    def _exclude_invalid_recordings(self) -> Self:
        unlabelled = [LeftOut(r.path, "has no speaker") for r in self.recordings if not r.speaker]
        recordings = check_audio([recording for recording in self.recordings if recording.speaker])
        duplicates = list(find_duplicates([recording for recording in recordings if not recording.problem]))
        excluded = {id(entry.recording) for entry in duplicates}
        recordings = tuple(recording for recording in recordings if id(recording) not in excluded)
        return replace(self, recordings=recordings, left_out=(*self.left_out, *unlabelled, *duplicates))


def _apply_transform(function: Transform, audio: Audio) -> Audio:
    result = function(audio.samples.copy(), audio.rate)
    samples, rate = (result.samples, result.rate) if isinstance(result, Audio) else (result, audio.rate)
    if not isinstance(samples, np.ndarray) or samples.ndim != 1 or not samples.size or not np.isfinite(samples).all():
        raise SpeakerlabError("a transform must return finite mono samples, shape (samples,), or an Audio of them")
    return Audio(samples.astype(np.float32), rate)
