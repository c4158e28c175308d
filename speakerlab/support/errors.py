"""Errors in user input. Each message names the file or setting, the cause and the fix."""

import difflib
import unicodedata
from collections.abc import Iterable


class SpeakerlabError(ValueError):
    """Bad input or a bad setting. Commands print the message and exit with status 2."""


class AudioError(SpeakerlabError):
    """One recording cannot be used. A batch lists it and continues."""


class UnusableAudioError(AudioError):
    """The file holds readable audio, but it is silent, too short or too long. An experiment counts it as rejected."""


def fold_name(name: str) -> str:
    """Return `name` with letter case and width folded, and without leading zeros or a final full stop."""
    return unicodedata.normalize("NFKC", name).casefold().lstrip("0").rstrip(".") or name[:1]


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> SpeakerlabError:
    """Return the error for a `name` that is not in `known`. It lists close matches, or else the first choices."""
    choices = list(known)
    close_names = set(difflib.get_close_matches(fold_name(name), list(map(fold_name, choices)), n=5))
    if matches := [choice for choice in choices if fold_name(choice) in close_names]:
        return SpeakerlabError(f"unknown {kind} {name!r}; did you mean {', '.join(map(repr, matches))}?")
    remainder = f" and {len(choices) - 15} more" if len(choices) > 15 else ""
    return SpeakerlabError(f"unknown {kind} {name!r}; choose from {', '.join(map(repr, choices[:15]))}{remainder}")
