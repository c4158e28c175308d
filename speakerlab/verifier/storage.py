"""The saved verifier: a zip archive of `verifier.json` and NumPy arrays, without pickle.

`docs/verifier.md` describes the format. A change to the meaning or the fields of anything that is stored needs a new
`VERSION`; `migration.py` then trains the models of older files again from their takes.
"""

import io
import json
import lzma
import math
import zipfile
import zlib
from collections import defaultdict
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from speakerlab.corpus.audio import NARROW_RATE
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import check_replaceable, write_atomically
from speakerlab.support.workers import map_parallel
from speakerlab.systems.backend import SpeakerModels, TrainedBackend
from speakerlab.systems.catalogue import deserialise_system, serialise_system
from speakerlab.systems.pretrained import HybridFeatures
from speakerlab.verifier.groups import Claim, Group, GroupKey, TakesByClaim, TakeStore
from speakerlab.verifier.migration import migrate_file
from speakerlab.verifier.phrase_check import PhraseBackend, PhraseModel
from speakerlab.verifier.phrase_verifier import PhraseVerifier, get_features
from speakerlab.verifier.preprocessing import STEPS_PER_NAT, Take
from speakerlab.verifier.registry import Registry
from speakerlab.verifier.threshold import Threshold

VERSION = 4
_HEADER_NAME = "verifier.json"
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_RECORD_TYPES = {cls.__name__: cls for cls in (HybridFeatures, PhraseBackend, PhraseModel, Take, Threshold)}
_SPECTROGRAM_LEVELS = (np.arange(256) / -STEPS_PER_NAT).astype(np.float16)
# NumPy raises MemoryError for an array header that claims more data than there is.
_READ_ERRORS = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, MemoryError, OSError, RuntimeError
_CORRUPTION_ERRORS = *_READ_ERRORS, ArithmeticError, AttributeError, LookupError, TypeError, ValueError


def write_verifier(path: Path, registry: Registry, is_synthetic: bool) -> None:
    """Write the file at `path` atomically, readable by its owner only."""
    store, encoder = registry.store, _Encoder()
    highest_rate = max(store.background, default=0)
    competitors = [key for key in store.phrase_takes if key.rate == highest_rate and key not in registry.verifiers]
    header = {
        "version": VERSION,
        "system": serialise_system(store.system),
        "false_accept_rate": store.false_accept_rate,
        "synthetic": is_synthetic,
        "phrase_systems": {phrase: serialise_system(each) for phrase, each in sorted(store.phrase_systems.items())},
        "background": encoder.encode_takes(store.background),
        "clients": encoder.encode_takes(store.clients),
        "own_words": sorted(store.own_words),
        "groups": [encoder.encode_verifier(*item) for item in sorted(registry.verifiers.items())],
        "competitors": [[key, encoder.encode(registry.get_phrase_backend(key))] for key in competitors],
    }
    header["objects"] = encoder.objects
    with write_atomically(path, private=True) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER_NAME), json.dumps(header), zipfile.ZIP_DEFLATED, 1)
        for name, content in zip(
            encoder.buffers, map_parallel(_compress_arrays, [*encoder.buffers.values()]), strict=True
        ):
            archive.writestr(zipfile.ZipInfo(f"{name}.npy.gz"), content)


def read_verifier(path: Path) -> tuple[Registry, bool]:
    """Return the registry in the file at `path`, and whether it is of synthetic speech. All checksums are tested."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise SpeakerlabError(f"{path}: {error.strerror}; `speakerlab enroll` creates a verifier") from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            header = json.loads(archive.read(_HEADER_NAME))
            if (version := header["version"]) > VERSION:
                raise SpeakerlabError(
                    f"saved by a newer speakerlab (format {version}; this one reads up to {VERSION}); upgrade"
                )
            names = [name for name in archive.namelist() if name != _HEADER_NAME]
            arrays = map_parallel(partial(_read_array, archive), names)
        members = {name.partition(".npy")[0]: array for name, array in zip(names, arrays, strict=True)}
        registry = _decode_registry(header, members) if version == VERSION else migrate_file(header, members)
        if not (registry.speakers and 0 < registry.store.false_accept_rate < 1):
            raise ValueError(header)
        return registry, bool(header["synthetic"])
    except SpeakerlabError as error:
        raise SpeakerlabError(f"{path}: {error}") from None
    except _CORRUPTION_ERRORS:
        raise SpeakerlabError(f"{path}: damaged, or not a saved verifier; restore a copy or enrol again") from None


def check_verifier_path(path: Path) -> None:
    """Raise an error if `path` exists and is not a saved verifier."""
    check_replaceable(path, "a saved verifier", b"PK.{28}" + _HEADER_NAME.encode())


def _compress_arrays(arrays: list[np.ndarray]) -> bytes:
    """Return a gzipped `.npy` file of the concatenated `arrays`. They have no repeats, so Huffman coding is enough."""
    np.save(content := io.BytesIO(), np.concatenate(arrays), allow_pickle=False)
    compressor = zlib.compressobj(1, wbits=_GZIP_FORMAT, strategy=zlib.Z_HUFFMAN_ONLY)
    return compressor.compress(content.getbuffer()) + compressor.flush()


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    content = archive.read(name)
    return np.load(
        io.BytesIO(zlib.decompress(content, _GZIP_FORMAT) if name.endswith(".gz") else content), allow_pickle=False
    )


class _Encoder:
    """Converts arrays and records to entries of `objects`, each once, and appends array data to `buffers` by dtype."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.buffers: dict[str, list[np.ndarray]] = defaultdict(list)
        self._indices: dict[int, tuple[int, object]] = {}

    def encode_takes(self, by_rate: dict[int, TakesByClaim]) -> list[Any]:
        entries = []
        for rate, claims in sorted(by_rate.items()):
            for claim, takes in claims.items():
                for take in takes:
                    # Differences between neighbouring bands, modulo 256, compress better than the levels.
                    levels = np.rint(take.spectrogram.astype(np.float32) * -STEPS_PER_NAT).astype(np.uint8)
                    self._add_array(take.spectrogram, "spectrograms", np.diff(levels, axis=1, prepend=np.uint8(0)))
                entries.append([rate, *claim, [self.encode(take) for take in takes]])
        return entries

    def encode_verifier(self, key: GroupKey, verifier: PhraseVerifier) -> dict[str, Any]:
        models, has_background = verifier.speaker_models, verifier.group.has_background
        arrays = models.models if models else {}
        values = {
            "backend": verifier.backend.models if verifier.backend and has_background else None,
            # Without a background no client is ever enrolled through `extend`, which alone needs these arrays.
            "models": {name: arrays[name] for name in arrays if has_background or not name.startswith("extension.")},
            "enrolment_scores": models.enrolment_scores if models else None,
            "phrase_backends": verifier.phrase_backends,
            "phrase_models": verifier.phrase_models,
            "threshold": verifier.threshold,
            "offsets": verifier.offsets,
            "shared_voices": verifier.shared_voices,
        }
        return {"key": key} | {name: self.encode(value) for name, value in values.items()}

    def encode(self, value: Any) -> int:
        """Return the index of `value` in `objects`. An entry refers only to earlier entries."""
        if id(value) in self._indices:
            return self._indices[id(value)][0]
        if isinstance(value, np.ndarray | np.generic):
            return self._add_array(value, value.dtype.name, np.asarray(value))
        if isinstance(value, dict):
            return self._add_entry(value, {"dict": {name: self.encode(item) for name, item in value.items()}})
        if is_dataclass(value) or isinstance(value, tuple):
            items = [getattr(value, each.name) for each in fields(value)] if is_dataclass(value) else value
            return self._add_entry(value, {type(value).__name__: list(map(self.encode, items))})
        self.objects.append({"value": value})
        return len(self.objects) - 1

    def _add_array(self, value: object, buffer: str, data: np.ndarray) -> int:
        self.buffers[buffer].append(data.ravel())
        return self._add_entry(value, {buffer: data.shape})

    def _add_entry(self, value: object, entry: dict[str, Any]) -> int:
        self._indices[id(value)] = len(self.objects), value  # the reference keeps the id from being reused
        self.objects.append(entry)
        return len(self.objects) - 1


def _decode_objects(entries: list[dict[str, Any]], buffers: dict[str, np.ndarray]) -> list[Any]:
    objects: list[Any] = []
    offsets = dict.fromkeys(buffers, 0)
    for ((kind, content),) in map(dict.items, entries):
        if kind in buffers:
            start, offsets[kind] = offsets[kind], offsets[kind] + math.prod(content)
            array = buffers[kind][start : offsets[kind]].reshape(content)
            objects.append(
                _SPECTROGRAM_LEVELS.take(array.cumsum(axis=1, dtype=np.uint8)) if kind == "spectrograms" else array
            )
        elif kind == "dict":
            objects.append({name: objects[index] for name, index in content.items()})
        elif kind == "value":
            objects.append(content)
        else:
            items = [objects[index] for index in content]
            objects.append(tuple(items) if kind == "tuple" else _RECORD_TYPES[kind](*items))
    return objects


def _decode_registry(header: dict[str, Any], buffers: dict[str, np.ndarray]) -> Registry:
    objects = _decode_objects(header["objects"], buffers)

    def decode_takes(entries: list[Any]) -> dict[int, TakesByClaim]:
        by_rate: dict[int, TakesByClaim] = {}
        for rate, speaker, phrase, indices in entries:
            by_rate.setdefault(rate, {})[Claim(speaker, phrase)] = tuple(objects[index] for index in indices)
        return by_rate

    store = TakeStore(
        deserialise_system(header["system"]),
        float(header["false_accept_rate"]),
        {phrase: deserialise_system(description) for phrase, description in header["phrase_systems"].items()},
        decode_takes(header["background"]),
        {NARROW_RATE: {}} | decode_takes(header["clients"]),
        frozenset(Claim(*claim) for claim in header["own_words"]),
    )
    verifiers = {}
    for entry in header["groups"]:
        key = GroupKey(*entry.pop("key"))
        verifiers[key] = _decode_verifier(store.groups[key], {name: objects[index] for name, index in entry.items()})
    return Registry(store, verifiers, {GroupKey(*key): objects[index] for key, index in header["competitors"]})


def _decode_verifier(group: Group, values: dict[str, Any]) -> PhraseVerifier:
    backend_arrays, arrays, enrolment_scores = (values.pop(name) for name in ("backend", "models", "enrolment_scores"))
    backend = models = None
    if arrays:
        backend = TrainedBackend(group.system, backend_arrays or arrays, get_features(group.training_takes))
        takes = get_features((*(group.background or ()), *group.clients.values()))
        models = SpeakerModels(group.system, arrays, takes, len(group.background or ()), enrolment_scores)
    if not len(group.clients) == len(values["phrase_models"]) == len(values["offsets"]):
        raise ValueError(values)
    return PhraseVerifier(group, backend, models, **values)
