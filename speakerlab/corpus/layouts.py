"""Layouts: patterns such as `{speaker}/{phrase}/{take}` that map a file's path to its labels."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from speakerlab.support.errors import SpeakerlabError, make_unknown_name_error

DEFAULT_LAYOUT = "{speaker}/{phrase}/{take}"
DEFAULT_PHRASE = "phrase"
NAMED_LAYOUTS = {
    "asc": "dataset/{phrase}/{speaker}_NO_{take}",
    "fsdd": "recordings/{phrase}_{speaker}_{take}",
    "audiomnist": "data/{speaker}/{phrase}_{speaker}_{take}",
}
_EXTENSIONS = (
    "wav|wave|bwf|rf64|w64|flac|sph|nist|aif|aiff|aifc|caf|au|snd|pcm|raw|ulaw|alaw|ogg|oga|ogv|opus|spx|mp2|mp3|mpga|"
    "aac|m4a|m4b|m4r|m4v|mp4|mov|qta|3gp|3gpp|3g2|3ga|amr|awb|webm|weba|mka|mkv|wma|wmv|asf|avi"
)
EXTENSION = re.compile(rf"\.({_EXTENSIONS})$", re.IGNORECASE)
_LABEL_FIELDS = ("speaker", "phrase", "take")

type Labels = tuple[str, ...]  # speaker, phrase and take, then the values of `Layout.extra_fields`


class Layout:
    """A pattern for paths without their extension. Literal text is case-insensitive, and `*` is a wildcard.

    `{speaker}` is required, except in `{phrase}/{take}`, which uses `default_speaker`. A repeated field must have the
    same value each time.

    >>> Layout("{speaker}/T{take}D{phrase}").parse_paths(["ann/T1D5", "notes"])
    [('ann', '5', '1'), 'does not fit the layout {speaker}/T{take}D{phrase}']
    """

    def __init__(self, pattern: str, default_speaker: str = "") -> None:
        self.pattern = NAMED_LAYOUTS.get(pattern.lower(), pattern)
        self._defaults = {"speaker": default_speaker, "phrase": DEFAULT_PHRASE}
        text = unicodedata.normalize("NFC", self.pattern).strip().replace("\\", "/").removeprefix("./").strip("/")
        text = EXTENSION.sub("", text)
        tokens = re.split(r"(\{\s*\w+\s*(?::\w*)?\}|\*+)", text.removesuffix(".*").removesuffix(".{ext}"))
        self._literals = [token.lower() for token in tokens[::2]]
        self._fields = [token.strip("{}").split(":")[0].strip().lower() for token in tokens[1::2]]
        self.extra_fields = [f for f in dict.fromkeys(self._fields) if f not in _LABEL_FIELDS and "*" not in f]
        for name in self.extra_fields:
            if difflib.get_close_matches(name, set(_LABEL_FIELDS).difference(self._fields), cutoff=0.7):
                raise make_unknown_name_error("layout field", name, _LABEL_FIELDS)
        has_speaker = "speaker" in self._fields or (default_speaker and text == "{phrase}/{take}")
        if not has_speaker or re.search("[{}]", "".join(self._literals)):
            raise SpeakerlabError(f"layout must be a pattern with {{speaker}}, like {DEFAULT_LAYOUT}, not {pattern!r}")

    def parse_paths(self, stems: Sequence[str]) -> list[Labels | str]:
        """Return the labels of each path in `stems`, or an error message for it."""
        parses = [self.find_parses(stem) for stem in stems]
        unambiguous = [candidates[0] for candidates in parses if len(candidates) == 1]
        label_counts = [Counter(labels[index] for labels in unambiguous) for index in range(3)]
        return [self._select_parse(candidates, label_counts) for candidates in parses]

    def find_parses(self, stem: str) -> list[Labels]:
        """Return every parse of `stem`. There are several if a label contains the pattern's separator."""
        prefix, *literals = self._literals
        splits = _split_fields(stem[len(prefix) :], literals) if stem[: len(prefix)].lower() == prefix else ()
        return sorted({labels for values in splits if (labels := self._build_labels(values))})

    def _build_labels(self, values: Sequence[str]) -> Labels | None:
        pairs = list(zip(self._fields, map(str.strip, values), strict=True))
        fields = self._defaults | dict(pairs)
        if any(not value or fields[name] != value for name, value in pairs if "*" not in name):
            return None
        take = fields.get("take") or "-".join(value for name, value in pairs if "*" in name) or "1"
        return fields["speaker"], fields["phrase"], take, *(fields[name] for name in self.extra_fields)

    def _select_parse(self, parses: list[Labels], label_counts: list[Counter[str]]) -> Labels | str:
        """Return the parse that shares most labels with the unambiguous paths, or an error message."""
        if not parses:
            return f"does not fit the layout {self.pattern}"
        if len(parses) > 1:
            scores = [(sum(parse[i] in label_counts[i] for i in range(3)), parse[2].isdecimal()) for parse in parses]
            parses = [parse for parse, score in zip(parses, scores, strict=True) if score == max(scores)]
        if len(parses) > 1:
            alternatives = " or as ".join(f"{speaker!r} saying {phrase!r}" for speaker, phrase, *_ in parses[:2])
            return f"can be read as {alternatives}; rename it, or list the files in a manifest"
        for field, name, counts in zip(_LABEL_FIELDS[:2], parses[0], label_counts, strict=False):
            corrected = counts[name] == 1 and re.sub(rf"(?i)\.?({_EXTENSIONS})$", "", name)
            if corrected and counts[corrected] > 1:
                return f"its name gives the {field} {name!r}, which looks like a typo for {corrected!r}; rename it"
        return parses[0]


def detect_layout(stems: Sequence[str]) -> Layout:
    """Return the named layout that most of `stems` match, or else the default layout.

    Named layouts have priority, because the default would parse `dataset/zero/01_NO_1` with the speaker "dataset".
    """
    sample = stems[:: len(stems) // 200 + 1]
    for name, pattern in NAMED_LAYOUTS.items():
        for layout in map(Layout, (pattern, pattern.partition("/")[2])):
            # The digit corpora require one-digit phrases, so that `ann_open_1` does not match FSDD's `7_ann_1`.
            match_count = sum(
                any(take.isdecimal() and (name == "asc" or re.fullmatch(r"\d", phrase)) for _, phrase, take in parses)
                for parses in map(layout.find_parses, sample)
            )
            if 2 * match_count > len(sample):
                return layout
    return Layout(DEFAULT_LAYOUT)


def _split_fields(text: str, literals: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Yield every split of `text` into fields that are each followed by their literal. A regex would find only one."""
    if not literals:
        yield from [()] * (not text)
        return
    max_length = len(text.partition("/")[0])
    for end in range(max_length if literals[0].startswith("/") or literals == [""] else 1, max_length + 1):
        next_start = end + len(literals[0])
        if end and text[end:next_start].lower() == literals[0]:
            yield from ((text[:end], *fields) for fields in _split_fields(text[next_start:], literals[1:]))
