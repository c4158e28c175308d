"""The health table: a corpus's statistics, the files that it left out, and warnings about the others."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from statistics import median
from typing import TYPE_CHECKING

from speakerlab.corpus.audio import NARROW_RATE, WIDE_BAND
from speakerlab.corpus.bandwidth import TELEPHONE_BAND
from speakerlab.corpus.takes import Recording
from speakerlab.support.errors import fold_name

if TYPE_CHECKING:
    from speakerlab.corpus.recordings import Corpus

_MAX_CLIPPED_FRACTION = 0.001
_MIN_DYNAMIC_RANGE_DB = 6
_MAX_DURATION_RATIO = 2.5
_MAX_ROWS_PER_REASON = 20


@dataclass(frozen=True, repr=False)
class Health:
    """A printable report on a checked `corpus`. Speakers with at most `enrolment_takes` takes get a warning."""

    corpus: Corpus
    enrolment_takes: int

    @property
    def summary(self) -> dict[str, str]:
        """The rows of the table."""
        corpus = self.corpus
        seconds = [recording.seconds for recording in corpus.recordings] or [0.0]
        counts = [count for count in self._take_counts.values() if count] or [0]
        count_range = str(counts[0]) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
        return {
            "corpus": corpus.label,
            "speakers": f"{len(corpus.speakers)}: {_format_names(corpus.speakers)}",
            "phrases": f"{len(corpus.phrases)}: {_format_names(corpus.phrases, 10)}",
            "takes": f"{len(corpus.recordings):,}: {count_range} for each speaker and phrase",
            "durations": f"{min(seconds):.2f} to {max(seconds):.2f} s, median {median(seconds):.2f} s, "
            f"{sum(seconds) / 60:.1f} min in all",
            "compared at": f"{corpus.rate // 1000} kHz ({'narrow' if corpus.rate == NARROW_RATE else 'wide'} band)",
            "left out": str(len(corpus.left_out) or "nothing"),
        }

    @property
    def notes(self) -> list[str]:
        """The warnings about the recordings that are kept."""
        corpus, counts, takes = self.corpus, self._take_counts, self.corpus.recordings
        # If no speaker has more takes than the others, the corpus is for enrolment only.
        limit = min(self.enrolment_takes, max(counts.values(), default=0) - 1)
        sparse = [f"{s} has {n} of {p!r}" for (s, p), n in counts.items() if 0 < n <= limit]
        missing = [f"{s} lacks {p!r}" for (s, p), n in counts.items() if not n and not corpus.trials]
        most_clipped = sorted(takes, key=lambda r: -r.clipped_fraction)
        clipped = [r.path for r in most_clipped if r.clipped_fraction > _MAX_CLIPPED_FRACTION]
        noisy = [r.path for r in takes if 0 < r.dynamic_range < _MIN_DYNAMIC_RANGE_DB]
        outliers = [r.path for r in takes if self._compute_duration_ratio(r) > _MAX_DURATION_RATIO]
        narrow = [r.path for r in takes if r.is_narrow_band and corpus.rate != NARROW_RATE]
        filtered = [r.path for r in takes if 0 < r.bandwidth < TELEPHONE_BAND]
        low_rate = [r.path for r in takes if r.has_low_rate]
        digest_counts = Counter(r.digest for r in takes if r.digest)
        spellings = [(names, Counter(map(fold_name, names))) for names in (corpus.speakers, corpus.phrases)]
        similar = [name for names, folded in spellings for name in names if folded[fold_name(name)] > 1]
        findings = {
            f"Too few takes to test, since the first {self.enrolment_takes} enrol": sparse,
            "Missing phrases": missing,
            "Clipped takes, kept": clipped,
            "Takes that barely rise above their background, kept": noisy,
            "Takes far longer or shorter than the rest, kept": outliers,
            "Dull or narrow-band takes in a wide-band corpus, which may score badly": narrow,
            "Takes that end under 3 kHz, which an experiment uses but a verifier refuses": filtered,
            "Files whose sample rate holds the whole corpus to narrow band": low_rate * (len(low_rate) < len(takes)),
            "The same sound under several phrases": [r.path for r in takes if digest_counts[r.digest] > 1],
            "Names that differ only in letter case, leading zeros or the like, kept apart": similar,
        }
        return [*corpus.notes, *map(corpus.shorten_paths, format_notes(findings))]

    def worst(self, count: int = 5) -> list[tuple[Recording, str]]:
        """Return the `count` usable takes with the most severe defects, worst first, each with a description."""
        defects = [(*self._find_worst_defect(take), take) for take in self.corpus.recordings]
        return [(take, description) for _, description, take in sorted(defects, key=lambda d: -d[0])[:count]]

    def __repr__(self) -> str:
        lines = [f"{name:<12} {value}" for name, value in self.summary.items()]
        lines += [f"  {path}: {reason}" for path, reason in self._list_left_out()]
        # Escape control characters, so that a file name cannot send commands to the terminal.
        return "\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines + self.notes)

    def _repr_html_(self) -> str:
        style = 'style="text-align: left"'
        rows = "".join(
            f"<tr><{tag} {style}>{escape(name)}</{tag}><td {style}>{escape(value)}</td></tr>"
            for tag, pairs in (("th", list(self.summary.items())), ("td", self._list_left_out()))
            for name, value in pairs
        )
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{rows}</table><ul>{notes}</ul></div>'

    @cached_property
    def _median_seconds(self) -> dict[str, float]:
        durations = defaultdict(list)
        for recording in self.corpus.recordings:
            durations[recording.phrase].append(recording.seconds)
        return {phrase: median(seconds) for phrase, seconds in durations.items()}

    @cached_property
    def _take_counts(self) -> dict[tuple[str, str], int]:
        return {(s, p): len(self.corpus.takes(s, p)) for s in self.corpus.speakers for p in self.corpus.phrases}

    def _compute_duration_ratio(self, take: Recording) -> float:
        """Return the factor, at least 1, between the duration of `take` and the median of its phrase."""
        shorter, longer = sorted((take.seconds, self._median_seconds[take.phrase]))
        return longer / shorter if shorter else 1

    def _find_worst_defect(self, take: Recording) -> tuple[float, str]:
        """Return the highest severity and its description. A severity of 1 is the limit for a warning."""
        duration = f"lasts {take.seconds:.2f} s, where {self._median_seconds[take.phrase]:.2f} s is usual"
        defects = [
            (take.clipped_fraction / _MAX_CLIPPED_FRACTION, f"{take.clipped_fraction:.1%} of its samples are clipped"),
            ((self._compute_duration_ratio(take) - 1) / (_MAX_DURATION_RATIO - 1), duration),
        ]
        if decibels := take.dynamic_range:
            defects.append((_MIN_DYNAMIC_RANGE_DB / decibels, f"rises {decibels:.0f} dB above its background"))
        if take.is_narrow_band and self.corpus.rate != NARROW_RATE:
            defects.append((WIDE_BAND / take.bandwidth, f"holds little above {take.bandwidth:.0f} Hz"))
        return max(defects)

    def _list_left_out(self) -> list[tuple[str, str]]:
        """List every excluded recording. Other files are limited to `_MAX_ROWS_PER_REASON` rows for each reason."""
        rows, counts = [], Counter[str]()
        for entry in sorted(self.corpus.left_out, key=lambda entry: (entry.recording is None, entry.path)):
            counts[entry.reason] += entry.recording is None
            if counts[entry.reason] <= _MAX_ROWS_PER_REASON:
                rows.append((self.corpus.shorten_paths(entry.path), self.corpus.shorten_paths(entry.reason)))
        omitted = {reason: count - _MAX_ROWS_PER_REASON for reason, count in counts.items()}
        return rows + [(f"{n} more, listed in corpus.left_out", reason) for reason, n in omitted.items() if n > 0]


def format_notes(findings: Mapping[str, Sequence[str]]) -> list[str]:
    """Format each non-empty finding as a sentence with its title, its count and its first cases."""
    return [f"{title} ({len(cases)}): {_format_names(cases)}." for title, cases in findings.items() if cases]


def _format_names(names: Sequence[str], limit: int = 5) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
