"""The inputs of a result besides its settings and corpus: speakerlab's source, its constants and library versions."""

import hashlib
import os
import sys
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

from speakerlab.support.files import PACKAGE_DIRECTORY

_LIBRARIES = ("av", "hmmlearn", "librosa", "numba", "numpy", "pandas", "scikit-learn", "scipy", "soundfile", "soxr")
OPTIONAL_LIBRARIES = ("kaldi-native-fbank", "onnxruntime")
_SCORING_MODULES = ("speakerlab.corpus.audio", "speakerlab.models", "speakerlab.systems")
_SOURCE_FILES = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
_previous_constants: dict[str, str] = {}


def _stat_sources() -> tuple[tuple[Path, int, int], ...]:
    """Return each source file with its modification and change times."""
    sources = []
    for path in _SOURCE_FILES:
        with suppress(FileNotFoundError):
            sources.append((path, (status := path.stat()).st_mtime_ns, status.st_ctime_ns))
    return tuple(sources)


_SOURCES_AT_IMPORT, _PROCESS_SALT = _stat_sources(), os.urandom(16)


def get_versions() -> dict[str, str]:
    """Return the versions of speakerlab, Python and the numerical libraries. `code` is a digest of the source.

    After an edit to the source, a running process mixes old and new code, so its digest is unique to that process.
    """
    return _compute_versions(_stat_sources())


def is_builtin(value: object) -> bool:
    """Return whether a function, or an object's class, is defined by speakerlab."""
    module = getattr(value, "__module__", None) or ""
    return module.startswith("speakerlab.") and not hasattr(value, "__wrapped__")


def fingerprint_constants() -> dict[str, str] | None:
    """Return a fingerprint of each in-memory constant of the scoring code, or None if user code was patched in."""
    modules = [module for name, module in sorted(sys.modules.copy().items()) if name.startswith(_SCORING_MODULES)]
    values = [value for module in modules for value in vars(module).values()]
    namespaces: list[Any] = [*modules, *(value for value in values if isinstance(value, type) and is_builtin(value))]
    fingerprints = {}
    try:
        for namespace in namespaces:
            for name, value in vars(namespace).items():
                if name.isupper():
                    fingerprints[f"{namespace.__name__}.{name}"] = _compute_fingerprint(value)
                elif (not name.startswith("__") or name == "__call__") and _is_user_code(value):
                    return None
    except _UserCodeError:
        return None
    if not fingerprints.items() <= _previous_constants.items():
        for value in values:  # memoised results may derive from other constants
            getattr(value, "cache_clear", lambda: None)()
        _previous_constants.update(fingerprints)
    return fingerprints


class _UserCodeError(Exception):
    """A value holds user code, which has no fingerprint."""


def _compute_fingerprint(value: Any) -> str:
    """Return text that identifies `value` in every process. Opaque objects, such as locks, give only their type."""
    if _is_user_code(value):
        raise _UserCodeError
    if isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, Set):
        value = sorted(value, key=repr)
    elif hasattr(type(value), "__dataclass_fields__"):
        value = [type(value), *(getattr(value, name) for name in value.__dataclass_fields__)]
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_compute_fingerprint, value))})"
    if hasattr(type(value), "tobytes"):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    is_opaque = callable(value) or " at 0x" in repr(value)
    return getattr(value, "__name__", type(value).__name__) if is_opaque else repr(value)


def _is_user_code(value: object) -> bool:
    """Return whether `value` is a function, kernel, class or callable object that a user defined."""
    value = value.fget if type(value) is property else value
    if isinstance(value, FunctionType):
        return not (file := value.__code__.co_filename).startswith("<frozen") and is_user_file(file)
    if isinstance(value, partial):
        return is_builtin(value.func) or _is_user_code(value.func)
    if not callable(value):
        return False
    module = str(getattr(value, "__module__", ""))
    file = str(getattr(sys.modules.get(module), "__file__", None) or __file__)
    return module in ("__main__", "unittest.mock") or is_user_file(file)


@cache
def _compute_versions(sources: tuple[tuple[Path, int, int], ...]) -> dict[str, str]:
    from importlib.metadata import distributions

    code = hashlib.sha256(b"" if sources == _SOURCES_AT_IMPORT else _PROCESS_SALT)
    for path, *_ in sources:
        code.update(path.read_bytes())
    result = {"speakerlab": sys.modules["speakerlab"].__version__, "code": code.hexdigest()[:16]}
    installed = {name: next(iter(distributions(name=name)), None) for name in (*_LIBRARIES, *OPTIONAL_LIBRARIES)}
    result["python"] = sys.version.split()[0]
    return result | {name: distribution.version for name, distribution in installed.items() if distribution}


@cache
def is_user_file(file: str) -> bool:
    """Return whether `file` is outside the standard library, site-packages and speakerlab."""
    return not any(path.startswith(get_library_directories()) for path in (file, os.path.realpath(file)))


@cache
def get_library_directories() -> tuple[str, ...]:
    """Return the directories of the standard library, site-packages and speakerlab, each with a final separator."""
    import site
    import sysconfig

    directories = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
    return tuple(os.path.realpath(directory) + os.sep for directory in (*directories, str(PACKAGE_DIRECTORY)))


def hash_file(path: str | Path) -> str:
    """Return a digest of the file's content, or "" if it cannot be read."""
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError, ValueError:
        return ""
