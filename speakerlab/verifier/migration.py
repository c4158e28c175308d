"""Convert a verifier that was saved in format 1, 2 or 3. Its takes are read, and its models are trained again.

No other module knows these formats. Each has a list of `enrolments` in its header, one for each phrase and sample
rate, and stores the takes of entry N end to end in `N/spectrograms` and, for most systems, in `N/features`.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from speakerlab.corpus.audio import WIDE_RATE
from speakerlab.support.provenance import hash_file
from speakerlab.systems.base import System
from speakerlab.systems.catalogue import deserialise_system, list_settings, make_system
from speakerlab.systems.pretrained import HybridFeatures
from speakerlab.verifier.enrolment import train_registry
from speakerlab.verifier.groups import Claim, TakesByClaim, TakeStore
from speakerlab.verifier.phrase_labels import update_own_words
from speakerlab.verifier.preprocessing import Take, quantise_spectrogram
from speakerlab.verifier.registry import Registry

# The defaults of `default` and `hybrid` in each format. A saved value that differs was set by the user, and is kept.
_COMMON_DEFAULTS = {
    "states": None,
    "sharpness": 0.2,
    "warps": [0.87, 1.15],
    "whiten": True,
    "nearest": 0.5,
    "rivals": 8,
}
_DEFAULTS = {
    1: _COMMON_DEFAULTS | {"mixtures": 8, "nuisance": 1, "cepstra": [30, 30], "deltas": [2, 1], "cmvn": [True, False]},
    2: _COMMON_DEFAULTS
    | {"mixtures": 6, "nuisance": 0.5, "cepstra": [30, 30], "deltas": [2, 1], "cmvn": [True, False]},
    3: _COMMON_DEFAULTS
    | {"mixtures": 6, "nuisance": 0.5, "cepstra": [26, 30], "deltas": [2, 0], "cmvn": [True, False]},
}
_STREAM_FIELDS = {"cepstra": "cepstra", "deltas": "deltas", "cmvn": "normalise"}


def migrate_file(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Registry:
    """Return the registry of an old file, from its `header` and its `arrays` by member name."""
    phrase_systems = {}
    takes_by_role: dict[str, dict[int, TakesByClaim]] = {"background": defaultdict(dict), "takes": defaultdict(dict)}
    for number, entry in enumerate(header["enrolments"]):
        phrase_systems[entry["phrase"]] = _convert_system(entry["system"], header["version"])
        takes = iter(_read_takes(arrays, number, entry["system"]["name"]))
        for role, by_rate in takes_by_role.items():
            for speaker, take_count in entry.get(role, {}).items():
                speaker_takes = tuple(islice(takes, take_count))
                if not 0 < take_count == len(speaker_takes):
                    raise ValueError(entry)
                by_rate[entry["rate"]][Claim(speaker, entry["phrase"])] = speaker_takes
        if next(takes, None):
            raise ValueError(entry)
    background, clients = map(dict, takes_by_role.values())
    store = TakeStore(
        _convert_system(header["system"], header["version"]),
        header["false_accept_rate"],
        phrase_systems,
        background,
        clients,
    )
    return train_registry(replace(store, own_words=update_own_words(store, store.group_keys.keys())))


def _read_takes(arrays: dict[str, np.ndarray], number: int, system_name: str) -> list[Take]:
    def split_takes(name: str) -> list[np.ndarray]:
        return np.split(arrays[f"{number}/{name}"], arrays[f"{number}/{name}.ends"][:-1])

    spectrograms = list(map(quantise_spectrogram, split_takes("spectrograms")))
    features: list[Any] = split_takes("features") if f"{number}/features" in arrays else spectrograms
    if system_name == "hybrid":  # the first value counts the rows that hold the embedding, which is padded with zeros
        padded = [array[: int(array[0, 0])].reshape(1, -1)[:, 1:].astype(np.float32) for array in features]
        size = max(np.flatnonzero(embedding)[-1] for embedding in padded) + 1
        features = [
            HybridFeatures(each, embedding[:, :size]) for each, embedding in zip(spectrograms, padded, strict=True)
        ]
    return list(map(Take, features, spectrograms, strict=True))


def _convert_system(description: dict[str, Any], version: int) -> System:
    """Return today's system of the same name, with the settings that the user had changed."""
    network = {}
    if "model" in description:  # the digest omitted external weights, and the filter banks were always at 16 kHz
        digest = "" if description["digest"] == hash_file(description["model"]) else description["digest"]
        network = {"model": description["model"], "digest": digest, "feature_rate": WIDE_RATE}
    if "streams" not in description:
        return deserialise_system(description | network)
    name, streams = "hybrid" if network else "default", description["streams"]
    saved = description | {key: [stream[field] for stream in streams] for key, field in _STREAM_FIELDS.items()}
    changed = {key: saved[key] for key, default in _DEFAULTS[version].items() if saved[key] != default}
    changed |= {
        key: changed[key][0] - 1 if key == "cepstra" else changed[key][0] for key in changed.keys() & _STREAM_FIELDS
    }
    changed |= {"warps": tuple(changed["warps"])} if "warps" in changed else {}
    return make_system(
        name, None, **network, **{key: value for key, value in changed.items() if key in list_settings(name)}
    )
