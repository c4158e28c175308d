"""Assign a role to each column of a trial list, key or score file: by header name, or else by content.

The roles are `enrol` and `test` (the two IDs), `side` (the test's channel), `claim` and `speaker` (the claimed and the
true speaker), `target` and `score`. The `assign` functions map column names to roles.
"""

import math
import re
from collections.abc import Callable, Mapping

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.tables import File, Table
from speakerlab.trials.labels import CLASS_NAMES, LABELS
from speakerlab.trials.scores import parse_score

_SUFFIX = "(file|path|utt|wav|label|name)?(id)?"
_HEADER_PATTERNS = {  # in order of preference, for names without punctuation
    "enrol": ("enroll?", f"(enroll?(ment)?|model){_SUFFIX}", "bioref(template|reference)id", "spk|tarspkanon"),
    "test": (
        "test",
        f"(test|eval(uation)?|seg(ment)?){_SUFFIX}",
        "probe(template|reference)id",
        "probekey|path|filename|trialanon",
    ),
    "side": ("side",),
    "claim": ("claim", "biorefsubjectid|claimedid"),
    "phrase": ("phrase",),
    "speaker": ("speaker|probesubjectid|realid",),
    "target": ("target", "(target|trial)type|asvlabel", "label|key"),
    "score": ("scores?", "llr", "asvscore", "sasvscore"),
}
_ADD_HEADER = "add a header line that names each column, with enrol, test, score and target among the names"


def find_role(name: str) -> str:
    """Return the role that a header name in lower case can have, or ""."""
    return next((role for role, patterns in _HEADER_PATTERNS.items() if _matches_pattern("|".join(patterns), name)), "")


def assign_by_header(path: File, sample: Table) -> dict[str, str]:
    """Assign roles by name. Other columns keep their names, and a column that holds only "-" is dropped."""
    roles = {name: name for name in sample.columns if set(sample[name]) != {"-"}}
    for role, patterns in _HEADER_PATTERNS.items():
        candidates = ([name for name in roles if _matches_pattern(pattern, name)] for pattern in patterns)
        matches = next(filter(None, candidates), [])
        if len(matches) > 1:
            raise SpeakerlabError(f"{path}: both {matches[0]!r} and {matches[1]!r} could be the {role}; rename one")
        roles |= dict.fromkeys(matches, role)
    return roles


def assign_by_content(path: File, sample: Table, *, scored: bool, key_ids: Mapping[str, set[str]]) -> dict[str, str]:
    """Assign roles in a file without a header, from a `sample` of its rows whose columns are named "1", "2" and so on.

    `scored` says whether the file must have a score. `key_ids` holds the key's `enrol` and `test` IDs, if known.
    """
    columns = {name: [cell.strip().casefold() for cell in cells] for name, cells in sample.columns.items()}
    roles = {name: "source" for name, cells in columns.items() if "bonafide" in cells}
    labels = [
        name for name in columns if name not in roles and _matches_majority(columns[name], CLASS_NAMES.__contains__)
    ]
    if roles and not labels:
        raise SpeakerlabError(f"{path}: labels trials as bonafide, not as target or nontarget; give the ASV file")
    if len(labels) > 1:
        raise SpeakerlabError(f"{path}: columns {' and '.join(labels)} could each be the label; {_ADD_HEADER}")
    roles |= dict.fromkeys(labels, "target")
    if scored:
        roles[_find_score_column(path, sample, labels, key_ids)] = "score"
    # WeSpeaker's AS-norm appends embedding statistics to `enrol test score label`.
    has_statistics = (roles.get("3"), roles.get("4")) == ("score", "target")
    names = [name for name in columns if name not in roles and not (has_statistics and int(name) > 4)]
    if len(names) > 2 and set(columns[names[2]]) <= {"a", "b"} and (scored or len(columns) > 3):
        roles[names.pop(2)] = "side"
    if not labels and len(names) in (1, 3) and _is_binary(columns[names[-1]]):
        roles[names.pop()] = "target"
    elif not labels and scored and (subject_roles := _assign_subjects(columns, names)):
        return roles | subject_roles
    elif not labels and len(names) == 3 and (not scored or _is_binary(columns[names[0]])):
        roles[names.pop(0 if _matches_majority(columns[names[0]], ("0", "1").__contains__) else 2)] = "target"
    elif not labels and len(names) > 2:
        raise SpeakerlabError(f"{path}: columns {', '.join(names)} could each be an ID or a label; {_ADD_HEADER}")
    return roles | {name: f"column_{name}" for name in names} | dict(zip(names, ("enrol", "test"), strict=False))


def _find_score_column(path: File, sample: Table, labels: list[str], key_ids: Mapping[str, set[str]]) -> str:
    """Return the numeric column that holds the scores. Each test narrows the candidates, unless it rejects all."""

    def leaves_key_ids(name: str) -> bool:
        others = [cells for other, cells in sample.columns.items() if other != name]
        return bool(key_ids) and not any(map(set.isdisjoint, key_ids.values(), others, strict=False))

    def is_fractional(name: str) -> bool:
        return not _is_binary(sample[name]) and not all(cell.strip(" +-").isdecimal() for cell in sample[name])

    candidates = [name for name in sample.columns if _matches_majority(sample[name], _is_number)]
    if not candidates:
        raise SpeakerlabError(
            f"{path}, line {sample.lines[0]}: no column holds numbers; expected lines such as `enrol test score`, "
            "or a CSV header with claim, phrase, path, score"
        )
    tests: list[Callable[[str], bool]] = [
        is_fractional,
        lambda name: (name, labels) == ("3", ["4"]),
        leaves_key_ids,
        lambda name: not _is_binary(sample[name]),
    ]
    for test in tests:
        candidates = list(filter(test, candidates)) or candidates
    if len(candidates) > 1:
        raise SpeakerlabError(f"{path}: columns {' and '.join(candidates)} could each be the score; {_ADD_HEADER}")
    return candidates[0]


def _assign_subjects(columns: Mapping[str, list[str]], names: list[str]) -> dict[str, str]:
    """Recognise bob's `claim [enrol] speaker test`: two columns share their names, and each test has one speaker."""
    if len(names) not in (3, 4):
        return {}
    claims, speakers, tests = columns[names[0]], columns[names[-2]], columns[names[-1]]
    if set(claims).isdisjoint(speakers) or len(set(tests)) < len(set(zip(tests, speakers, strict=True))):
        return {}
    return {names[1]: "enrol"} | {names[0]: "claim", names[-2]: "speaker", names[-1]: "test"}


def _matches_pattern(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub(r"[\W_]", "", name)))


def _matches_majority(cells: list[str], predicate: Callable[[str], bool]) -> bool:
    """Return whether `predicate` holds for most of a sample of `cells`. An invalid row is reported later, by line."""
    sample = cells[:: len(cells) // 200 + 1]
    return 2 * sum(map(predicate, sample)) >= len(sample)


def _is_number(cell: str) -> bool:
    return not math.isnan(parse_score(cell)) or "nan" in cell.casefold().split()


def _is_binary(cells: list[str]) -> bool:
    values = {cell.strip().casefold() for cell in set(cells)}
    return values <= LABELS.keys() or values <= {"1", "-1"}
