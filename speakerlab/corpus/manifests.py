"""List the recordings of a CSV manifest or a Kaldi data directory, without decoding them or running any command."""

import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.layouts import DEFAULT_PHRASE
from speakerlab.corpus.reading import read_audio
from speakerlab.corpus.recordings import Corpus, Phrase
from speakerlab.corpus.sessions import rank_sessions
from speakerlab.corpus.takes import LeftOut, Recording, make_natural_sort_key
from speakerlab.support.errors import AudioError, SpeakerlabError
from speakerlab.support.files import make_absolute
from speakerlab.support.tables import read_lines, read_table
from speakerlab.trials.names import normalise_name


def list_manifest(manifest: Path, sample_rate: int | None = None) -> Corpus:
    """List the rows of a CSV file with `path,speaker,phrase`, and optionally `take`, `phonemes` and other columns."""
    table = read_table(manifest, ("path", "speaker", "phrase"))
    directories, normalise = [str(make_absolute(manifest).parent)], cache(normalise_name)
    has_takes = any(table.columns.get("take", ()))
    recordings, left_out, phrase_info = [], [], dict[str, Phrase]()
    for line, path, *cells in zip(table.lines, *table.columns.values(), strict=True):
        row = dict(zip(list(table.columns)[1:], map(normalise, cells), strict=True))
        speaker, phrase, take, phonemes = (row.pop(name, "") for name in ("speaker", "phrase", "take", "phonemes"))
        if not path or not phrase:
            left_out.append(LeftOut(path or manifest.name, f"line {line} has no {'phrase' if path else 'path'}"))
            continue
        if has_takes and not take:
            raise SpeakerlabError(f"{manifest}, line {line}: {path} has no take; fill it in, or delete the take column")
        if phonemes:
            match = re.fullmatch(r"0*([1-9]\d?)([.,]0*)?", phonemes)
            info = Phrase(phrase, phonemes=int(match[1])) if match else None
            if not info or phrase_info.setdefault(phrase, info) != info:
                raise SpeakerlabError(
                    f"{manifest}, line {line}: phonemes must be a number from 1 to 99, the same in every row of "
                    f"{phrase!r}, not {phonemes!r}"
                )
        take = unicodedata.normalize("NFKC", take)  # full-width digits
        if re.fullmatch(r"\d+[.,](0+|\d+[eE]\+?0?\d)", take):  # a column formatted as 2.00 or 2.0E+00
            take = f"{float(take.replace(',', '.')):.0f}"
        read = partial(read_listed_audio, path, directories, name=path, sample_rate=sample_rate)
        recordings.append(Recording(speaker, phrase, take, path, read, columns=row))
    notes: tuple[str, ...] = ()
    # Take numbers that are unique across sessions define the order; otherwise the session names do.
    if "session" in table and len({(r.speaker, r.phrase, r.take) for r in recordings if r.take}) < len(recordings):
        ranks, notes = rank_sessions((r.columns["session"],) for r in recordings)
        recordings = [replace(r, session_rank=ranks[r.columns["session"],]) for r in recordings]
    if not has_takes:
        recordings = _number_takes(recordings)
        notes += ("The take column is empty, so takes are numbered in the order of their paths.",) * ("take" in table)
    return Corpus(manifest.stem, tuple(recordings), tuple(left_out), phrase_info=phrase_info, notes=notes)


def list_kaldi_directory(directory: Path, sample_rate: int | None = None) -> Corpus:
    """List the utterances of `wav.scp` and `utt2spk`, with `text` and `segments` if those files exist."""
    optional = [name for name in ("text", "segments") if (directory / name).exists()]
    tables = {name: _read_kaldi_table(directory / name) for name in ("wav.scp", "utt2spk", *optional)}
    segments, files = tables.get("segments"), tables.pop("wav.scp") if "segments" in tables else tables["wav.scp"]
    # Relative paths start at the recipe's working directory, which is usually two levels above data/train.
    root = make_absolute(directory)
    directories = [str(base) for base in (root, root.parent, root.parent.parent, Path.cwd())]
    recordings, left_out = [], []
    for utterance in sorted(set().union(*tables.values())):
        if missing := [name for name, table in tables.items() if not table.get(utterance)]:
            left_out.append(LeftOut(utterance, f"has no entry in {' or '.join(missing)}"))
            continue
        file_id, options = _parse_segment(directory, utterance, segments[utterance]) if segments else (utterance, {})
        options |= {"name": utterance, "sample_rate": sample_rate}
        read = partial(_read_kaldi_audio, files.get(file_id, ""), directories, **options)
        phrase = tables["text"][utterance] if "text" in tables else DEFAULT_PHRASE
        recordings.append(Recording(tables["utt2spk"][utterance], phrase, "", utterance, read))
    if segments is not None:
        used_ids = {normalise_name(entry.split()[0]) for entry in segments.values() if entry}
        left_out += [LeftOut(file_id, "has no entry in segments") for file_id in files if file_id not in used_ids]
    notes = () if "text" in tables else (f"There is no `text` file, so all takes are one phrase, {DEFAULT_PHRASE!r}.",)
    return Corpus(root.name, tuple(_number_takes(recordings)), tuple(left_out), notes=notes)


def read_listed_audio(path: str, directories: Sequence[str], *, name: str, **options: Any) -> Audio:
    """Read `path` from the first of `directories` that has it. It may use backslashes or another Unicode form."""
    portable = os.path.expanduser(path.replace("\\", "/"))  # noqa: PTH111  (pathlib raises for a name such as ~1.wav)
    spellings = (path, portable, unicodedata.normalize("NFC", portable), unicodedata.normalize("NFD", portable))
    for directory in directories:
        for spelling in spellings:
            if os.path.isfile(candidate := os.path.join(directory, spelling)):  # noqa: PTH113, PTH118  (for speed)
                return read_audio(candidate, name=name, **options)
    file_name = Path(portable).name
    raise AudioError(f"{name}: no such file as {file_name} at the listed path; relative paths start beside the list")


def _read_kaldi_table(path: Path) -> dict[str, str]:
    if not path.exists():
        raise SpeakerlabError(f"{path}: no such file; a Kaldi data directory needs wav.scp and utt2spk")
    table: dict[str, str] = {}
    for number, line in enumerate("".join(read_lines(path)).splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            key, value, *_ = *line.strip().split(maxsplit=1), ""
            if table.setdefault(normalise_name(key), value) != value:
                raise SpeakerlabError(f"{path}, line {number}: {key!r} is listed twice; give each line its own id")
    return table


def _parse_segment(directory: Path, utterance: str, entry: str) -> tuple[str, dict[str, Any]]:
    """Return the recording ID, and `span` and `channel` for `read_audio`. Kaldi writes -1 for an unset value."""
    file_id, *fields = entry.split()
    with suppress(ValueError):
        (start, end), (channel,) = map(float, fields[:2]), map(int, fields[2:] or ["-1"])
        if math.isfinite(start + end) and start >= 0 and channel >= -1:
            span = start, None if end == -1 else max(start, end)
            return normalise_name(file_id), {"span": span, "channel": None if channel == -1 else channel}
    raise SpeakerlabError(
        f"{directory / 'segments'}: {utterance!r} needs a recording, a start and an end in seconds, and optionally a "
        f"channel counted from 0, such as 'call1 0.5 1.75 0', not {entry!r}"
    )


def _number_takes(recordings: list[Recording]) -> list[Recording]:
    """Number each speaker's takes of a phrase from 1, in the order of their sessions and paths."""
    counts, numbered = Counter[tuple[str, str]](), []
    for recording in sorted(recordings, key=lambda r: (r.session_rank, make_natural_sort_key(r.path), r.path)):
        counts[recording.speaker, recording.phrase] += 1
        numbered.append(replace(recording, take=str(counts[recording.speaker, recording.phrase])))
    return numbered


def _read_kaldi_audio(entry: str, directories: Sequence[str], *, name: str, **options: Any) -> Audio:
    if not entry:
        raise AudioError(f"{name}: its recording has no entry in wav.scp")
    if "|" in entry or entry == "-":
        raise AudioError(f"{name}: its wav.scp entry is a shell command, which is never run; list an audio file there")
    if re.search(r"\.ark:\d+$", entry):
        raise AudioError(f"{name}: its wav.scp entry points into an archive; list an audio file there")
    return read_listed_audio(entry.strip('"'), directories, name=name, **options)
