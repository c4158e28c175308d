"""List the recordings under a directory, without decoding them."""

import os
import unicodedata
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from speakerlab.corpus.layouts import DEFAULT_LAYOUT, EXTENSION, Layout, detect_layout
from speakerlab.corpus.reading import read_audio
from speakerlab.corpus.recordings import Corpus
from speakerlab.corpus.sessions import rank_sessions
from speakerlab.corpus.takes import LeftOut, Recording
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import make_absolute
from speakerlab.trials.names import escape_undecodable

SYNTHETIC_MARKER = "SYNTHETIC.txt"
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
_HIDDEN = "hidden"


def list_directory(directory: Path, pattern: str | None, sample_rate: int | None = None) -> Corpus:
    """List the audio files under `directory`, labelled by the layout `pattern` or else by the detected layout."""
    root = make_absolute(directory)
    layout = Layout(pattern, escape_undecodable(root.name)) if pattern else None
    entries = sorted(_walk_directory(str(directory), "", (os.path.realpath(directory),)))
    files = [path for path, reason in entries if not reason]
    ignored = [(path, reason) for path, reason in entries if reason not in ("", _HIDDEN) and path != SYNTHETIC_MARKER]
    if not files:
        contents = f", only {_format_examples([path for path, _ in ignored])}" if ignored else ""
        raise SpeakerlabError(f"{directory}: holds no audio files{contents}; give a directory of them or a manifest")

    stems = [unicodedata.normalize("NFC", escape_undecodable(path).rpartition(".")[0]) for path in files]
    layout = layout or detect_layout(stems)
    results = layout.parse_paths(stems)
    ranks, notes = rank_sessions(labels[3:] for labels in results if not isinstance(labels, str))
    recordings, left_out = [], [LeftOut(escape_undecodable(path), reason) for path, reason in ignored]
    for path, name, labels in zip(files, map(escape_undecodable, files), results, strict=True):
        if isinstance(labels, str):
            left_out.append(LeftOut(name, labels))
            continue
        read = partial(read_audio, f"{root}/{path}", name=name, sample_rate=sample_rate)
        columns, rank = dict(zip(layout.extra_fields, labels[3:], strict=True)), ranks[labels[3:]]
        recordings.append(Recording(labels[0], labels[1], labels[2], name, read, columns=columns, session_rank=rank))
    if not recordings:
        if layout.find_parses(stems[0]):
            raise SpeakerlabError(f"{directory}: {escape_undecodable(files[0])} {results[0]}")
        raise SpeakerlabError(
            f"{directory}: no file fits the layout {layout.pattern}; its paths are like {_format_examples(files)}.\n"
            "Set `layout` to such a path with {speaker}, {phrase} and {take} in place of the parts that vary: "
            "ann/open_3.wav is {speaker}/{phrase}_{take}, and one speaker's own folder is {phrase}/{take}."
        )
    if hidden := [path for path, reason in entries if reason == _HIDDEN]:
        notes = (f"Hidden and system files were passed over ({len(hidden)}): {_format_examples(hidden)}.", *notes)
    if layout.pattern != DEFAULT_LAYOUT:
        notes = (f"Paths were read as {layout.pattern}.", *notes)
    synthetic = (directory / SYNTHETIC_MARKER).exists()
    return Corpus(escape_undecodable(root.name), tuple(recordings), tuple(left_out), synthetic, notes=notes)


def _walk_directory(directory: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield each relative path with the reason to exclude it, or with an empty string. Symlinks are followed."""
    try:
        entries = list(os.scandir(directory))
    except OSError as error:
        if not prefix:
            raise SpeakerlabError(f"{directory}: cannot be read: {error.strerror}") from None
        yield prefix, f"cannot be read: {error.strerror}"
        return
    for entry in entries:
        path = prefix + entry.name
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FILES:
            yield path, _HIDDEN
        elif entry.is_symlink() and not Path(entry.path).exists():
            yield path, "" if EXTENSION.search(entry.name) else "a broken link"
        elif not entry.is_dir():
            yield path, "" if entry.is_file() and EXTENSION.search(entry.name) else "not named as an audio file"
        elif (real_path := os.path.realpath(entry.path)) in ancestors:
            yield path, "a link to a parent directory"
        else:
            yield from _walk_directory(entry.path, path + "/", (*ancestors, real_path))


def _format_examples(paths: list[str]) -> str:
    return ", ".join(map(escape_undecodable, dict.fromkeys((paths[0], paths[len(paths) // 2], paths[-1]))))
