"""`Benchmark`: the corpora and the trials of the listed protocol."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from speakerlab.corpus.recordings import ENROLMENT_TAKES, Corpus
from speakerlab.corpus.takes import ColumnFilter, LeftOut, Recording, TrialList, normalise_cell
from speakerlab.corpus.validation import check_audio
from speakerlab.support.errors import SpeakerlabError, make_unknown_name_error


@dataclass(frozen=True, repr=False, kw_only=True)
class Benchmark(Corpus):
    """The clients' `enrolment` corpus, a `background` of other speakers, the `tests`, and the `trials` over them.

    As a `Corpus` it is the union of the three. In `select`, `phrases` keeps the trials that claim those phrases,
    `where` applies to each list that has the column, and the tests' take indices start at `ENROLMENT_TAKES`.
    """

    enrolment: Corpus
    background: Corpus
    tests: Corpus
    trials: TrialList
    recordings: tuple[Recording, ...] = field(init=False)
    left_out: tuple[LeftOut, ...] = field(init=False)

    def __post_init__(self) -> None:
        recordings = chain(self.enrolment.recordings, self.background.recordings, self.tests.recordings)
        object.__setattr__(self, "recordings", tuple(sorted(recordings, key=lambda r: (r.speaker, r.phrase))))
        object.__setattr__(self, "left_out", self.enrolment.left_out + self.background.left_out + self.tests.left_out)

    @cached_property
    def phrases(self) -> tuple[str, ...]:
        """The enrolled phrases. A test may contain any other phrase."""
        return self.enrolment.phrases or super().phrases

    @property
    def protocols(self) -> tuple[str, ...]:
        return ("listed",)

    def part(self, role: str) -> Corpus:
        """Return the "enrol", "background" or "test" corpus, under the benchmark's name."""
        corpora = {"enrol": self.enrolment, "background": self.background, "test": self.tests}
        if role not in corpora:
            raise make_unknown_name_error("part", role, corpora)
        return replace(corpora[role], name=self.name)

    def require_disjoint_background(self) -> None:
        """Raise `SpeakerlabError` if the background shares a speaker or any measured audio with the enrolment."""
        speakers = {speaker.casefold() for speaker in self.background.speakers}
        if shared := [speaker for speaker in self.enrolment.speakers if speaker.casefold() in speakers]:
            raise SpeakerlabError(f"the speaker {shared[0]!r} is both a client and in the background; remove one")
        paths = {take.digest: take.path for take in self.background.all_recordings if take.digest}
        for take in self.enrolment.all_recordings:
            if path := paths.get(take.digest):
                raise SpeakerlabError(f"{take.path} is the same sound as the background's {path}; remove one")

    def _list_contents(self) -> list[object]:
        trials, corpora = self.trials, (self.enrolment, self.background, self.tests)
        paths = [trials.recordings[file].path for file in trials.files]
        return [*(corpus._list_contents() for corpus in corpora), trials.claims, trials.phrases, paths, trials.columns]

    def _collect_column_values(self) -> dict[str, set[str]]:
        columns = super()._collect_column_values()
        return columns | {name: {*cells, *columns.get(name, ())} for name, cells in self.trials.columns.items()}

    def _filter_columns(self, where: ColumnFilter) -> Self:
        def filter_manifest(part: Corpus) -> Corpus:
            return part._filter_columns({name: where[name] for name in part._collect_column_values().keys() & where})

        mask = np.ones(len(self.trials.claims), bool)
        for name in self.trials.columns.keys() & where:
            cells = self.trials.columns[name]
            mask &= np.isin(cells, [cell for cell in set(cells) if normalise_cell(name, cell) in where[name]])
        return self._select_trials(mask, filter_manifest)

    def _filter_phrases(self, phrases: set[str]) -> Self:
        return self._select_trials(np.isin(self.trials.phrases, [*phrases]), lambda part: part._filter_phrases(phrases))

    def _filter_recordings(self, predicate: Callable[[Recording], bool]) -> Self:
        tests = self.tests._filter_recordings(predicate)
        return self._replace_corpora(lambda part: part._filter_recordings(predicate), tests)

    def _map_recordings(self, function: Callable[[Recording], Recording]) -> Self:
        tests = self.tests._map_recordings(function)
        by_path = {take.path: take for take in tests.recordings}
        trials = replace(self.trials, recordings=tuple(by_path.get(take.path, take) for take in self.trials.recordings))
        return replace(self._replace_corpora(lambda part: part._map_recordings(function), tests), trials=trials)

    def _slice_takes(self, takes: slice) -> Self:
        """Indices below `ENROLMENT_TAKES` address the manifests, and the last of them includes any further takes."""
        start, stop, manifest_takes, test_takes = takes.start or 0, takes.stop, takes, takes
        if min(start, stop or 0) >= 0 and takes.step in (None, 1):
            manifest_stop = stop if stop is not None and stop < ENROLMENT_TAKES else None
            manifest_takes = slice(start, manifest_stop if start < ENROLMENT_TAKES else 0)
            test_takes = slice(max(start - ENROLMENT_TAKES, 0), stop and max(stop - ENROLMENT_TAKES, 0))
        tests = self.tests._slice_takes(test_takes)
        return self._replace_corpora(lambda part: part._slice_takes(manifest_takes), tests)

    def _exclude_invalid_recordings(self) -> Self:
        """Check each corpus. Tests may repeat each other, but a copy of a training recording is left out."""
        training = self.enrolment.validate_recordings().all_recordings
        training += self.background.validate_recordings().all_recordings
        originals = {(take.phrase, take.digest): take.path for take in reversed(training)}
        recordings, left_out = [], list(self.tests.left_out)
        for take in check_audio(self.tests.recordings):
            if not take.problem and (original := originals.get((take.phrase, take.digest))):
                left_out.append(LeftOut(take.path, f"a copy of the training take {original}", take))
            else:
                recordings.append(take)
        tests = replace(self.tests, recordings=tuple(recordings), left_out=tuple(left_out))
        return self._replace_corpora(Corpus.validate_recordings, tests)

    def _select_trials(self, mask: np.ndarray, filter_manifest: Callable[[Corpus], Corpus]) -> Self:
        trials = self.trials.select_rows(mask)
        paths = {take.path for take in trials.recordings}
        tests = self.tests._filter_recordings(lambda take: take.path in paths)
        return replace(self._replace_corpora(filter_manifest, tests), trials=trials)

    def _replace_corpora(self, function: Callable[[Corpus], Corpus], tests: Corpus) -> Self:
        return replace(self, enrolment=function(self.enrolment), background=function(self.background), tests=tests)
