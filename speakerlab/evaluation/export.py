"""Export features and supervectors for other tools."""

import os
import zipfile
from typing import Any

import numpy as np

from speakerlab.corpus.loading import load_corpus
from speakerlab.corpus.recordings import Corpus
from speakerlab.corpus.takes import LeftOut, Recording
from speakerlab.models.streams import compute_log_spectrogram
from speakerlab.support.errors import AudioError, SpeakerlabError
from speakerlab.support.files import check_replaceable, expand_path, write_atomically
from speakerlab.support.workers import split_into_blocks
from speakerlab.systems.adapter import adapt_system
from speakerlab.systems.backend import TrainedBackend, map_recordings, train_backend
from speakerlab.systems.base import System
from speakerlab.systems.catalogue import resolve_system
from speakerlab.verifier.verifier import load_part


def save_features(
    corpus: Corpus | str,
    path: str | os.PathLike[str],
    system: System | str | None = None,
    *,
    background: Corpus | str | None = None,
) -> list[LeftOut]:
    """Write each recording's features, or its supervector, to one `.npz` file, which `numpy.load` reads.

    Parameters
    ----------
    corpus : Corpus, or anything that `load_corpus` reads
    path : path
        The name of each array in it is the recording's `path`. `hybrid` adds `/spectrogram` and `/embedding`.
    system : System or str, optional
        By default "hmm-cohort", whose features are paper A's (frames, 39); with `background`, "default".
    background : Corpus, or anything that `load_corpus` reads, optional
        If it is given, each array is a (size,) supervector, from a backend of the recording's phrase that is trained
        on `background`. It must exclude the test takes and the impostors.

    Returns
    -------
    list of LeftOut
        The files that have no features, with the reasons.
    """
    corpus, path = load_corpus(corpus), expand_path(path)
    system = adapt_system(resolve_system(system or ("hmm-cohort" if background is None else "default")))
    check_replaceable(path, "an .npz file", rb"PK\x03\x04.{26}[^\0]*(\.npy|$)")
    takes, rate, backends = list({take.path: take for take in corpus.recordings}.values()), corpus.rate, {}
    if background is not None:
        if not system.has_supervectors:
            raise SpeakerlabError("only `default` and `hybrid` have supervectors; omit `background` to save features")
        rate = min(rate, (background := load_corpus(load_part(background, "background"))).rate)
        backends = {phrase: _train_phrase_backend(system, background, phrase, rate) for phrase in corpus.phrases}

    def extract_arrays(take: Recording) -> dict[str, np.ndarray]:
        audio = take.read().declip_and_resample(rate)
        if backends:
            if take.phrase not in backends:
                raise AudioError(f"no backend of the phrase {take.phrase!r}")
            spectrogram = compute_log_spectrogram(audio)
            return {take.path: system.compute_supervectors(backends[take.phrase].models, [spectrogram])[0]}
        features = system.extract_features(take, audio)
        if hasattr(features, "_asdict"):
            return {f"{take.path}/{name}": array for name, array in features._asdict().items()}
        return {take.path: features}

    left_out = list(corpus.left_out)
    with write_atomically(path, private=True) as file, zipfile.ZipFile(file, "w") as archive:
        for batch in split_into_blocks(takes, 2000):
            for take, arrays in zip(batch, map_recordings(extract_arrays, batch), strict=True):
                if isinstance(arrays, str):
                    left_out.append(LeftOut(take.path, arrays, take))
                    continue
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w") as member:
                        np.save(member, array, allow_pickle=False)
    return left_out


def _train_phrase_backend(system: System, background: Corpus, phrase: str, rate: int) -> TrainedBackend:
    def extract_features(take: Recording) -> Any:
        return system.extract_features(take, take.read().declip_and_resample(rate))

    results = (map_recordings(extract_features, background.takes(name, phrase)) for name in background.speakers)
    takes = [usable for features in results if (usable := [item for item in features if not isinstance(item, str)])]
    if len(takes) < 2:
        raise SpeakerlabError(f"{background.name}: the background needs 2 or more speakers of the phrase {phrase!r}")
    return train_backend(system, takes)
