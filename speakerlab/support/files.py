"""Standard directories, file locks and atomic writes. Every function here expands `~` in its path."""

import os
import re
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from speakerlab.support.errors import SpeakerlabError

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_TEMPORARY_NAME = re.compile(r"(\.[0-9a-f]{8})?\.[0-9a-f]{32}\.part")


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with a leading `~` expanded. Unlike `Path.expanduser`, accept a file name such as `~1.csv`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def make_absolute(path: Path) -> Path:
    """Return the absolute path without resolving symlinks, so that a link keeps its own name."""
    return Path(os.path.normpath(path.absolute()))


def get_bundled_directory(name: str) -> Path:
    """Return the bundled directory `name`: inside the package when installed, beside it in a checkout."""
    return PACKAGE_DIRECTORY / name if (PACKAGE_DIRECTORY / name).exists() else PACKAGE_DIRECTORY.parent / name


def get_cache_directory() -> Path:
    """Return `$SPEAKERLAB_CACHE`, or else the user's cache directory."""
    import platformdirs

    return expand_path(os.environ.get("SPEAKERLAB_CACHE") or platformdirs.user_cache_dir("speakerlab"))


def check_replaceable(path: Path, kind: str, signature: bytes) -> None:
    """Raise `SpeakerlabError` unless `path` is absent, is empty, or starts with the pattern `signature`."""
    target = expand_path(path)
    if not target.exists():
        return
    if target.is_file():
        with target.open("rb") as file:
            if not (header := file.read(10_000)) or re.match(signature, header, re.DOTALL):
                return
    raise SpeakerlabError(f"{path}: exists and is not {kind}; choose another name")


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Hold a lock on `path` against other threads and processes. A killed process releases it."""
    from filelock import FileLock

    target = expand_path(path).resolve()
    lock = FileLock(target.with_name(f".{_hash_name(target)}.lock"), is_singleton=True)
    try:
        lock.acquire()
    except OSError as error:
        raise SpeakerlabError(f"{path}: cannot be written: {error.strerror}") from None
    try:
        _remove_temporary_files(target.parent, f".{_hash_name(target)}.*.part", 0)
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows cannot remove an open file
                Path(lock.lock_file).unlink()
        lock.release()


@contextmanager
def write_atomically(path: Path, *, private: bool = False, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that atomically replaces `path`, or its symlink's target, when the block succeeds.

    `private` makes it readable by its owner only. `durable` syncs it to disk first, so that it survives a power cut.
    A killed process's temporary files are removed by the next lock on `path`, or by a durable write an hour later.
    """
    target = expand_path(path).resolve()
    temporary_path = target.with_name(f".{_hash_name(target)}.{uuid.uuid4().hex}.part")
    mode = 0o600 if private else 0o666
    try:
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        if durable:
            _remove_temporary_files(target.parent, ".*.part", 3600)
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):  # a full disk names no file
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def _hash_name(path: Path) -> str:
    """Return a short hash of the file name, which keeps derived names within the file system's length limit."""
    return f"{zlib.crc32(os.fsencode(path.name)):08x}"


def _remove_temporary_files(directory: Path, pattern: str, min_age: float) -> None:
    for path in directory.glob(pattern):
        with suppress(OSError):
            if _TEMPORARY_NAME.fullmatch(path.name) and (not min_age or time.time() - path.stat().st_mtime > min_age):
                path.unlink()
