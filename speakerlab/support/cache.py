"""A disk cache of results, keyed by their inputs.

An entry is a checksum followed by a pickle, in a directory that only its owner can read. A lock on each entry makes
concurrent processes compute it once. The least recently used entries are evicted when the size limit is exceeded.
"""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import get_cache_directory, write_atomically
from speakerlab.support.provenance import get_versions


def load_or_compute[Value](
    kind: str,
    key: object | None,
    compute: Callable[[], Value],
    should_store: Callable[[], bool] = lambda: True,
    speakers: Iterable[str] = (),
) -> Value:
    """Return `compute()`, or its stored result for the same `repr(key)`, source code and library versions.

    Nothing is stored if `key` is None, if `should_store()` is false afterwards, or if the source changed meanwhile.
    `speakers` names the people whose speech the result is derived from, for `remove_speaker_entries`.
    """
    if key is None or not _get_size_limit():
        return compute()
    initial_versions = get_versions()
    key_digest = hashlib.sha256(repr((key, initial_versions)).encode()).hexdigest()[:32]
    path = _get_entry_directory() / f"{kind}-{key_digest}.entry"
    with ExitStack() as stack:
        with suppress(OSError):  # an unwritable cache only costs time
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(OSError):
            entry = memoryview(path.read_bytes())
            if entry[:32] == hashlib.sha256(entry[32:]).digest():
                path.touch()
                _record_speakers(path, speakers)
                return pickle.loads(entry[32:])
        value = compute()
        if should_store() and get_versions() == initial_versions:
            with suppress(OSError):
                _record_speakers(path, speakers)
                _store_entry(path, pickle.dumps(value))
        return value


def clear_cache() -> None:
    """Delete every cached result, but no downloaded corpus. Edits to code, settings or audio do not require this."""
    for path in _get_entry_directory().glob("*.entry"):
        _remove_entry(path)


def remove_speaker_entries(speaker: str) -> None:
    """Delete every cached result that is derived from the speech of `speaker`."""
    for path in _get_entry_directory().glob("*.entry"):
        if _hash_name(speaker) in _read_speakers(path):
            _remove_entry(path)


def _record_speakers(entry: Path, speakers: Iterable[str]) -> None:
    if new_hashes := set(map(_hash_name, speakers)) - _read_speakers(entry):
        with entry.with_suffix(".speakers").open("a") as file:
            print(*new_hashes, file=file)


def _read_speakers(entry: Path) -> set[str]:
    with suppress(FileNotFoundError):
        return set(entry.with_suffix(".speakers").read_text().split())
    return set()


def _hash_name(speaker: str) -> str:
    return hashlib.sha256(speaker.casefold().encode()).hexdigest()[:16]


def _get_entry_directory() -> Path:
    return get_cache_directory() / "results"


def _get_size_limit() -> float:
    gigabytes = os.environ.get("SPEAKERLAB_CACHE_GB") or "2"
    if not gigabytes.replace(".", "", 1).isdecimal():
        raise SpeakerlabError(
            f"SPEAKERLAB_CACHE_GB must be a number of gigabytes, or 0 for no cache, not {gigabytes!r}"
        )
    return float(gigabytes) * 1e9


def _store_entry(path: Path, data: bytes) -> None:
    free_bytes = _get_size_limit() - len(data)
    if free_bytes < 0:
        return
    entries = [(entry.stat(), entry) for entry in path.parent.glob("*.entry") if entry != path]
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime_ns):
        free_bytes -= status.st_size
        if free_bytes < 0:
            _remove_entry(entry)
    with write_atomically(path, private=True, durable=False) as file:
        file.write(hashlib.sha256(data).digest())
        file.write(data)


def _remove_entry(entry: Path) -> None:
    for suffix in (".entry", ".speakers", ".lock"):
        entry.with_suffix(suffix).unlink(missing_ok=True)
