"""The settings, under the names that notebooks, commands and grid files share."""

import math
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from os import PathLike, fspath
from typing import Any

from speakerlab.support.errors import SpeakerlabError, make_unknown_name_error

SYSTEM_NAMES = ("default", "hmm-cohort", "dtw", "dtw-weighted", "dtw-averaged", "gmm-ubm", "pretrained", "hybrid")
NORMALISATION_NAMES = ("raw", "z_norm", "t_norm", "s_norm", "adaptive_s_norm")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)

type _Parser = tuple[Callable[[Any], Any], str]  # a conversion, and a description of its valid input


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Validated settings. Values may be given as they are typed on a command line: `"2"` is read as 2.

    `docs/commands.md` gives the meaning of each. None stands for the default of the system or the corpus.

    Examples
    --------
    >>> Settings(distance="20", phrases="zero, one").phrases
    ('zero', 'one')
    """

    corpus: str = "demo"
    layout: str | None = None
    sample_rate: int | None = None
    phrases: tuple[str, ...] | None = None
    join: int | None = None
    where: tuple[str, ...] | None = None
    protocol: str = "auto"
    system: str = "default"
    normalisation: str | None = None
    states: int | None = None
    mixtures: int | None = None
    measure: str = "ratio"
    weighting: str = "features"
    distance: float | str = "auto"
    lower_limit: int = 2
    cohort_size: int | None = None
    selection: str = "nearest"
    false_accept_rate: float = 0.01
    takes: int | None = None
    enrol_on: tuple[str, ...] | None = None
    cepstra: int | None = None
    deltas: int | None = None
    cmvn: bool | None = None
    noise: str | None = None
    snr_db: float | None = None
    channel: str | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        check_fields(self)


def parse_setting(name: str, value: object) -> Any:
    """Return `value` converted to the type of the setting `name`, or raise an error that names the setting."""
    if name not in _PARSERS:
        raise make_unknown_name_error("setting", name, _PARSERS)
    parse, expected = _PARSERS[name]
    is_ambiguous = (name, str(value)) == ("normalisation", "none")  # it could mean the default or `raw`
    if getattr(Settings, name) is None and str(value) in ("", "auto", "None", "none", "null") and not is_ambiguous:
        return None
    try:
        return parse(value)
    except TypeError, ValueError:
        raise SpeakerlabError(f"{name} must be {expected}, not {value!r}") from None


def check_fields(instance: Any) -> None:
    """Validate, in place, each field of a frozen dataclass that has the name of a setting."""
    for field in fields(instance):
        if field.name in _PARSERS:
            object.__setattr__(instance, field.name, parse_setting(field.name, getattr(instance, field.name)))


def split_list(text: str) -> list[str]:
    """Split comma-separated `text` into items, without any surrounding brackets or quotes."""
    return [item.strip().strip("'\"") for item in text.strip().strip("[]").split(",") if item.strip()]


def _require_valid(condition: bool, value: Any) -> Any:
    if not condition:
        raise ValueError(value)
    return value


def _parse_text(value: object) -> str:
    if isinstance(value, PathLike):
        return fspath(value)
    return str(_require_valid(isinstance(value, str | int) and not isinstance(value, bool) and value != "", value))


def _parse_number(value: Any) -> float:
    number = float(_require_valid(isinstance(value, str | numbers.Real) and not isinstance(value, bool), value))
    return _require_valid(math.isfinite(number), number)


def _make_integer_parser(maximum: float = math.inf, minimum: int = 1) -> _Parser:
    def parse(value: Any) -> int:
        number = _parse_number(value)
        return _require_valid(number.is_integer() and minimum <= number <= maximum, int(number))

    return parse, f"a whole number from {minimum}" + (f" to {maximum}" if math.isfinite(maximum) else "")


def _make_choice_parser(*choices: str) -> _Parser:
    def parse(value: Any) -> str:
        word = _parse_text(value).strip().lower()
        return _require_valid(word in choices, word)

    return parse, "one of " + ", ".join(choices)


def parse_boolean(value: Any) -> bool:
    """Convert `true`, `yes`, `on`, `1` or their opposites to a bool, or raise `ValueError`."""
    word = str(value).strip().lower()
    return _require_valid(word in _BOOLEANS, _BOOLEANS.get(word))


def _parse_list(value: Any) -> tuple[str, ...]:
    if isinstance(value, str | int):
        value = split_list(_parse_text(value))
    return tuple(map(_parse_text, _require_valid(isinstance(value, list | tuple) and bool(value), value)))


def _parse_pairs(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        lists = {name: item if isinstance(item, list | tuple | set) else [item] for name, item in value.items()}
        value = [f"{name}={_parse_text(item)}" for name, items in lists.items() for item in items]
    pairs = [_require_valid("=" in pair, pair).split("=", 1) for pair in _parse_list(value)]
    return tuple(f"{name.strip().casefold()}={text.strip()}" for name, text in pairs)


def _make_reference_parser(names: tuple[str, ...], example: str) -> _Parser:
    def parse(value: Any) -> str:
        text = _parse_text(value).strip()
        return text.lower() if text.lower() in names else _require_valid(bool(re.search(r"\w[.:]\w", text)), text)

    return parse, f"one of {', '.join(names)}, or your own as {example}"


def _parse_distance(value: Any) -> float | str:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    return _require_valid(_parse_number(value) >= 0, _parse_number(value))


def _parse_rate(value: Any) -> float:
    rate = _parse_number(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else _parse_number(value)
    return _require_valid(1e-6 <= rate <= 0.5, rate)


_PARSERS: dict[str, _Parser] = {
    "corpus": (_parse_text, "a corpus name, a directory or a manifest"),
    "layout": (_parse_text, "a pattern such as {speaker}/{phrase}/{take}"),
    "sample_rate": _make_integer_parser(384_000, minimum=4000),
    "phrases": (_parse_list, "a list of phrases, or phrases with commas between them"),
    "join": _make_integer_parser(10),
    "where": (_parse_pairs, "columns with values, such as session=may"),
    "protocol": _make_choice_parser("open", "closed", "listed", "auto"),
    "system": _make_reference_parser(SYSTEM_NAMES, "module:Class"),
    "normalisation": _make_reference_parser(NORMALISATION_NAMES, "module:function"),
    "states": _make_integer_parser(256),
    "mixtures": _make_integer_parser(256),
    "measure": _make_choice_parser("ratio", "cross"),
    "weighting": _make_choice_parser("features", "distance"),
    "distance": (_parse_distance, "a number from 0, or auto"),
    "lower_limit": _make_integer_parser(),
    "cohort_size": _make_integer_parser(),
    "selection": _make_choice_parser("nearest", "covering"),
    "takes": _make_integer_parser(),
    "enrol_on": (_parse_pairs, "columns with values, such as session=may"),
    "cepstra": _make_integer_parser(63),
    "deltas": _make_integer_parser(2, minimum=0),
    "cmvn": (parse_boolean, "true or false"),
    "noise": (_parse_text, "white, or the path of a recording"),
    "snr_db": (_parse_number, "a number of decibels"),
    "channel": (_parse_text, "telephone, or the path of an impulse response"),
    "model": (_parse_text, "the path of an ONNX file"),
    "false_accept_rate": (_parse_rate, "a fraction from 0.000001 to 0.5, such as 0.01 for 1%"),
}
SETTING_NAMES = tuple(_PARSERS)
