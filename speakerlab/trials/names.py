"""Normalise the names of speakers, phrases and files, so that equal names compare equal."""

import re
import unicodedata

_INVISIBLE = re.compile(r"[\0\u200b\u200e\u200f\ufeff]")


def escape_undecodable(text: str) -> str:
    """Decode a path or command argument as UTF-8 in any locale, and escape the bytes that are not UTF-8."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def normalise_name(name: object) -> str:
    """Return `name` in Unicode NFC, with single spaces and no zero-width characters."""
    if isinstance(name, str) and name.isascii() and name.isprintable():
        return " ".join(name.split())
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", escape_undecodable(str(name)))).split())
