"""Remove absolute paths and the user's name from a batch's output, because reports are shared."""

import html
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

_PATH_START = r"""(?:(?<![^\s'"`(\[=,:;>])|(?<=\dm)|(?<=://))"""  # after a delimiter, an ANSI colour or a URL scheme


def shorten_path(path: Path, *, through_root: bool = False) -> str:
    """Return `path` relative to the current directory, or else as `~/...`, or else as `.../NAME`.

    A form is skipped if it holds the user's name or, without `through_root`, if it passes through the root directory.
    """
    base, home, depth = Path.cwd(), Path.home(), 1 if through_root else 2
    labels = [path.relative_to(base, walk_up=True)] if path.parts[:depth] == base.parts[:depth] else []
    labels += ["~" / path.relative_to(home)] if path.is_relative_to(home) and home.name else []
    user_names = {home.name, os.environ.get("USER")}
    return next((label.as_posix() for label in labels if user_names.isdisjoint(label.parts)), f".../{path.name}")


def label_paths(paths: Iterable[Path]) -> dict[str, str]:
    """Map each of the absolute `paths` to a distinct short label, and their parent directories to labels too."""
    labels: dict[Path, str] = {}
    for path in dict.fromkeys(paths):
        label = shorten_path(path)
        labels[path] = f"{label} ({len(labels)})" if label in labels.values() else label
    labels = {path.resolve(): label for path, label in labels.items()} | labels
    for directory in {parent for path in (*labels, Path.cwd(), Path.home()) for parent in (path, *path.parents)}:
        labels.setdefault(directory, re.sub(r"^\.\.\./.*", "...", shorten_path(directory)))
    return {str(path): label for path, label in labels.items() if path.name}


def make_redactor(labels: Mapping[str, str]) -> Callable[[Any], Any]:
    """Return a function that replaces each path in `labels`, also in escaped form, throughout JSON-like data."""
    encoders: list[Callable[[str], str]] = [lambda text: text.encode("unicode_escape").decode(), html.escape, str]
    replacements = {encode(path): encode(label) for encode in encoders for path, label in labels.items()}
    alternatives = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    pattern = re.compile(rf"(?=/|\w:){_PATH_START}({alternatives})(?![\w-]|\.\w)")

    def redact_paths(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: redact_paths(item) for key, item in value.items()}
        if isinstance(value, list):
            return [redact_paths(item) for item in value]
        return pattern.sub(lambda match: replacements[match[1]], value) if isinstance(value, str) else value

    return redact_paths
