"""Format and parse the two IDs by which a Kaldi or VoxCeleb list names a trial's model and test recording."""

import re
from collections.abc import Sequence
from functools import cache
from urllib.parse import quote, unquote

from speakerlab.support.errors import SpeakerlabError, make_unknown_name_error
from speakerlab.trials.names import normalise_name

EXTENSION = re.compile(r"\.(?=\d?[a-z])[a-z\d]{2,4}$", re.IGNORECASE)


def format_id(*names: str, path: str | None = None) -> str:
    """Join `names` and an optional `path` with slashes. Whitespace, and slashes in `names`, are escaped as in a URL."""
    parts = [(name, r"[\s%/]|^#") for name in names] + ([] if path is None else [(path, r"[\s%]|^#")])
    return "/".join(re.sub(unsafe, lambda match: quote(match[0], safe=""), text) for text, unsafe in parts)


def parse_model_id(model_id: str) -> list[str]:
    """Return the claim, phrase and fold (or "") of an ID from `format_id`, or an empty list for any other ID."""
    match = None if EXTENSION.search(model_id) else re.fullmatch(r"([^/]+)/([^/]*)(?:/(\d\d?))?", model_id)
    return list(map(unquote, match.groups(""))) if match else []


def list_model_ids(speaker: str, phrase: str) -> list[str]:
    """Return the unescaped IDs by which a list may name the model of `speaker` saying `phrase`."""
    return [*(speaker + separator + phrase.replace(" ", space) for separator in "/-_" for space in " -_"), speaker]


def resolve_model_ids(
    source: object, model_ids: Sequence[str], test_phrases: Sequence[str], models: Sequence[tuple[str, str]]
) -> tuple[list[str], list[str]]:
    """Return the speaker and the phrase of the (speaker, phrase) in `models` that each of `model_ids` names.

    An ID that names only a speaker who has several phrases claims that trial's entry in `test_phrases`.
    """
    models_by_id: dict[str, set[tuple[str, str]]] = {}
    for speaker, phrase in models:
        for model_id in list_model_ids(speaker, phrase):
            models_by_id.setdefault(model_id, set()).add((speaker, phrase))

    @cache
    def resolve_id(model_id: str, test_phrase: str) -> tuple[str, str]:
        model_id = normalise_name(unquote(model_id))
        matches = models_by_id.get(model_id) or models_by_id.get("/".join(model_id.split("/")[:2]))
        if not matches:
            raise SpeakerlabError(
                f"{source}: {make_unknown_name_error('model', model_id, ['/'.join(model) for model in models])}"
            )
        if len(matches) > 1 and len(matches := {model for model in matches if model[1] == test_phrase}) != 1:
            raise SpeakerlabError(f"{source}: {model_id!r} can mean several models; write it as speaker/phrase")
        return min(matches)

    pairs = list(map(resolve_id, model_ids, test_phrases, strict=False))
    return [speaker for speaker, _ in pairs], [phrase for _, phrase in pairs]
