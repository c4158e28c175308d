"""Split a corpus into enrolment takes, tests and trials under a protocol. Each phrase is split separately.

closed: every speaker is a client. open: fold f holds out `speakers[f::3]` as impostors. listed: a `Benchmark` decides.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from statistics import median_low

import numpy as np

from speakerlab.corpus.audio import NARROW_RATE
from speakerlab.corpus.benchmark import Benchmark
from speakerlab.corpus.lists import label_trials
from speakerlab.corpus.recordings import ENROLMENT_TAKES, Corpus
from speakerlab.corpus.takes import LeftOut, Recording
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.settings import parse_setting
from speakerlab.systems.matrix import make_read_only

FOLDS = 3
type _Enrolment = dict[str, tuple[Recording, ...]]


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """One phrase with one set of `clients` and their `enrolment` takes.

    `targets` and `impostors` are (clients, tests) masks. Under the listed protocol, the first `background` clients are
    background speakers without trials, and `rows` holds each trial's row in the list, or -1.
    """

    phrase: str
    number: int
    closed: bool
    clients: tuple[str, ...]
    enrolment: tuple[tuple[Recording, ...], ...]
    tests: tuple[Recording, ...]
    targets: np.ndarray
    impostors: np.ndarray
    background: int = 0
    rows: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name in ("targets", "impostors", "rows"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, make_read_only(getattr(self, name)))

    def get_trial_mask(self, *, wrong_phrases: bool = False) -> np.ndarray:
        """Return the (clients, tests) mask of the trials, optionally with a list's wrong-phrase trials."""
        return self.rows >= 0 if wrong_phrases and self.rows is not None else self.targets | self.impostors


class Protocol:
    """The rule that splits one corpus. The arguments are those of `run_experiment`."""

    def __init__(
        self,
        corpus: Corpus,
        name: str = "auto",
        takes: int | None = None,
        enrol_on: Mapping[str, object] | str | None = None,
    ) -> None:
        name = parse_setting("protocol", name)
        self.corpus, self.takes = corpus, parse_setting("takes", takes)
        self.name = corpus.protocols[0] if name == "auto" else name
        if self.name not in corpus.protocols:
            cause = "comes with its own lists" if corpus.trials else "has no enrol.csv, background.csv and trials.csv"
            choices = " or ".join(corpus.protocols)
            raise SpeakerlabError(f"{corpus.name} {cause}, so protocol must be {choices}, not {name}")
        self.enrol_on = corpus.parse_filter(enrol_on) if enrol_on else {}
        self._benchmark = corpus if isinstance(corpus, Benchmark) else None
        if benchmark := self._benchmark:
            benchmark.require_disjoint_background()
            if missing := sorted(set(benchmark.enrolment.phrases).difference(benchmark.background.phrases)):
                raise SpeakerlabError(f"the background has no recording of {missing[0]!r}; add some, or set `phrases`")
            self._labels, self._claimed_phrases = label_trials(benchmark.trials), np.array(benchmark.trials.phrases)
            self._tests = {take.path: take for take in (*benchmark.tests.recordings, *benchmark.tests.unusable)}

    @cached_property
    def reserved_take_count(self) -> int:
        """The number of initial takes that are never tests. It is four if possible, so that `takes` changes no test."""
        enrolment = self._benchmark.enrolment if self._benchmark else self.corpus
        counts = Counter((take.speaker, take.phrase) for take in enrolment.recordings)
        available = median_low(counts.values() or [0]) - (not self._benchmark)  # a benchmark has separate tests
        return max(self.takes or ENROLMENT_TAKES, min(ENROLMENT_TAKES, available))

    @cached_property
    def rates(self) -> list[int]:
        """The comparison sample rates, highest first. In a benchmark, a narrow file affects only its own trials."""
        if not (benchmark := self._benchmark):
            return [self.corpus.rate]
        has_narrow = any(take.has_low_rate for take in benchmark.recordings)
        has_narrow |= any(take.is_narrow_band for take in benchmark.enrolment.recordings)
        return sorted({benchmark.background.rate, *[NARROW_RATE] * has_narrow}, reverse=True)

    @property
    def requirements(self) -> str:
        """The minimum corpus content for this protocol, as part of an error message."""
        if self._benchmark:
            return f"target trials of clients with {self.takes or 1} usable takes, and 2 background speakers"
        count = self.reserved_take_count + 1
        takes = "takes both inside and outside enrol_on" if self.enrol_on else f"{count} usable takes"
        return f"{2 if self.name == 'closed' else 3} speakers with {takes} of one phrase, or a lower `takes`"

    def list_recordings(self, phrase: str) -> list[Recording]:
        """Return the usable recordings that may be enrolled or tested under `phrase`."""
        if not (benchmark := self._benchmark):
            return [take for take in self.corpus.recordings if take.phrase == phrase]
        training = [r for r in benchmark.enrolment.recordings + benchmark.background.recordings if r.phrase == phrase]
        tests = [take for take in self._find_listed_tests(benchmark, phrase).values() if not take.problem]
        return sorted(training, key=lambda take: take.speaker) + tests

    def split_phrase(
        self, phrase: str, problems: Mapping[Recording, str], rate: int | None = None
    ) -> tuple[list[Split], list[LeftOut]]:
        """Return the folds of `phrase`, limited to the trials at `rate` if given, and what they leave out.

        A take in `problems` is never enrolled, and is rejected as a test.
        """
        benchmark, explicit = self._benchmark, bool(self._benchmark or self.enrol_on)
        suffix = "; it cannot enrol, and as a test it is rejected"
        left_out = [LeftOut(take.path, problem + suffix, take) for take, problem in problems.items()]
        minimum = (self.takes or 1) if explicit else self.reserved_take_count
        maximum = self.takes if explicit else self.takes or minimum
        enrolment, tests = {}, list[Recording]()
        for speaker, takes in _group_takes(benchmark.enrolment if benchmark else self.corpus, phrase, problems).items():
            eligible = tuple(take for take in takes if take.matches_filter(self.enrol_on))
            if (count := len(eligible)) >= minimum:
                enrolment[speaker] = eligible[:maximum]
                tests += [take for take in takes if take not in eligible] if explicit else takes[minimum:]
            else:
                left_out.append(LeftOut(f"{speaker}, {phrase}", f"{count} usable takes, where {minimum} must enrol"))
        if benchmark:
            background = {s: t for s, t in _group_takes(benchmark.background, phrase, problems).items() if t}
            if len(background) < 2:
                return [], [*left_out, LeftOut(phrase, "it has fewer than 2 usable background speakers and is skipped")]
            return self._build_listed_split(benchmark, phrase, background | enrolment, len(background), rate), left_out
        for take in (*problems, *(take for take in self.corpus.unusable if not take.unreadable)):
            is_enrolment = explicit and take.matches_filter(self.enrol_on)
            tests += [take] if take.phrase == phrase and take.speaker in enrolment and not is_enrolment else []
        splits, closed = [], self.name == "closed"
        for fold, held_out in enumerate([()] if closed else [self.corpus.speakers[f::FOLDS] for f in range(FOLDS)]):
            clients = {speaker: takes for speaker, takes in enrolment.items() if speaker not in held_out}
            if len(clients) < 2:
                left_out.append(LeftOut(phrase, f"fold {fold} has fewer than 2 clients and is skipped"))
            elif tests:
                targets = np.array(list(clients))[:, None] == [take.speaker for take in tests]
                masks = targets, ~targets & (closed | ~targets.any(axis=0))
                splits.append(Split(phrase, fold, closed, (*clients,), (*clients.values(),), (*tests,), *masks))
        return splits, left_out

    def _build_listed_split(
        self, benchmark: Benchmark, phrase: str, models: _Enrolment, background_count: int, rate: int | None
    ) -> list[Split]:
        trials, phrase_rows = benchmark.trials, np.flatnonzero(self._claimed_phrases == phrase).tolist()
        tests = {file: take for file, take in self._find_listed_tests(benchmark, phrase).items() if not take.unreadable}
        model_index, test_index = ({key: index for index, key in enumerate(keys)} for keys in (models, tests))
        rows = np.full((len(models), len(tests)), -1, np.int32)
        for row, file in zip(phrase_rows, trials.files[phrase_rows].tolist(), strict=True):
            if (claim := trials.claims[row]) in models and file in tests:
                if (previous := rows[model_index[claim], test_index[file]]) >= 0:
                    lines = f"lines {trials.lines[previous]} and {trials.lines[row]}"
                    raise SpeakerlabError(f"{trials.source}, {lines}: the trial is doubled; keep one")
                rows[model_index[claim], test_index[file]] = row
        if rate and len(self.rates) > 1:
            narrow_models = np.array([Corpus("", takes).rate == NARROW_RATE for takes in models.values()])
            narrow = narrow_models[:, None] | np.array([take.has_low_rate for take in tests.values()], bool)
            rows[narrow != (rate == NARROW_RATE)] = -1
        listed, (target, wrong_phrase) = rows >= 0, (labels[rows] for labels in self._labels)
        members = tuple(models), tuple(models.values()), tuple(tests.values())
        masks = listed & target, listed & ~target & ~wrong_phrase
        return [Split(phrase, 0, False, *members, *masks, background_count, rows)] if listed.any() else []

    def _find_listed_tests(self, benchmark: Benchmark, phrase: str) -> dict[int, Recording]:
        """Return the available test recordings of the trials that claim `phrase`, by their file index."""
        files = np.unique(benchmark.trials.files[self._claimed_phrases == phrase]).tolist()
        return {file: take for file in files if (take := self._tests.get(benchmark.trials.recordings[file].path))}


def _group_takes(corpus: Corpus, phrase: str, problems: Mapping[Recording, str]) -> _Enrolment:
    """Return the takes without `problems` of each speaker who said `phrase`."""
    groups = groupby((take for take in corpus.recordings if take.phrase == phrase), lambda take: take.speaker)
    return {speaker: tuple(take for take in takes if take not in problems) for speaker, takes in groups}
