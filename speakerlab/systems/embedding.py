"""One vector for each recording, scored by cosines: from a function, or from a file that another tool wrote."""

import os
import zipfile
from collections.abc import Callable, Sequence

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.takes import Recording, TransformedReader
from speakerlab.support.errors import AudioError, SpeakerlabError
from speakerlab.support.files import expand_path
from speakerlab.systems.base import System, Takes
from speakerlab.trials.names import normalise_name


class _CosineSystem(System):
    """Scores are cosines between a test's vector and the mean direction of a speaker's takes."""

    def enrol(self, takes: Takes) -> np.ndarray:
        means = (_stack_vectors(speaker_takes).mean(axis=0, keepdims=True) for speaker_takes in takes)
        return np.concatenate([_normalise_vector(mean) for mean in means])

    def extend(self, models: np.ndarray, takes: Takes) -> np.ndarray:
        return np.concatenate([models, self.enrol(takes)])

    def score(self, models: np.ndarray, tests: Sequence[np.ndarray]) -> np.ndarray:
        return models.astype(float) @ _stack_vectors([models[:1], *tests])[1:].T


class Embedding(_CosineSystem):
    """Any function from a recording to a vector, such as a pretrained network, as a system with cosine scores.

    Parameters
    ----------
    embed : `embed(samples, rate)` receives mono float32 samples, and returns a (dimensions,) array of constant size.
        It is called from several threads
    rate : the sample rate that `embed` needs, in Hz. By default, that of the comparison

    >>> loudness = Embedding(lambda samples, rate: [samples.max(), samples.std()])
    >>> loudness.features(Audio(np.ones(8000, np.float32), 8000)).tolist()
    [[1.0, 0.0]]
    """

    def __init__(self, embed: Callable[[np.ndarray, int], np.ndarray], *, rate: int | None = None) -> None:
        self.embed, self.rate = embed, rate

    def features(self, audio: Audio) -> np.ndarray:
        audio = audio.resample(self.rate or audio.rate)
        return _validate_vector(self.embed(audio.samples.copy(), audio.rate), "the embedding function must return")


class Vectors(_CosineSystem):
    """Vectors that were computed elsewhere, as a system with cosine scores for `run_experiment`.

    `file` is an `.npz` file with one (dimensions,) array for each recording, named by the recording's `path`.
    """

    def __init__(self, file: str | os.PathLike[str]) -> None:
        self.file = file
        try:
            with np.load(expand_path(file)) as stored:
                self._vectors = {_normalise_path(path): stored[path] for path in stored}
        except EOFError, TypeError, ValueError, zipfile.BadZipFile:
            raise SpeakerlabError(f"{file}: not an .npz file of numbers; write it with numpy.savez") from None
        except OSError as error:
            raise SpeakerlabError(f"{file}: cannot be read: {error.strerror}") from None

    def features(self, audio: Audio) -> np.ndarray:
        raise SpeakerlabError(f"{self.file} holds vectors by path, so it cannot score new audio; use run_experiment")

    def extract_features(self, recording: Recording, audio: Audio, spectrogram: np.ndarray | None = None) -> np.ndarray:
        if isinstance(recording.read, TransformedReader):
            raise SpeakerlabError(f"{self.file} holds finished vectors, so no change to the audio can apply")
        if (path := _normalise_path(recording.path)) not in self._vectors:
            raise SpeakerlabError(f"{self.file} has no vector named {path!r}, only such as {[*self._vectors][:2]}")
        return _validate_vector(self._vectors[path], f"{self.file}: {path!r} must be")


def _normalise_path(path: str) -> str:
    return normalise_name(path).replace("\\", "/").removeprefix("./")


def _validate_vector(value: object, requirement: str) -> np.ndarray:
    try:
        vector = np.asarray(value, np.float32).squeeze()
    except TypeError, ValueError:
        vector = np.empty((), np.float32)
    if vector.ndim != 1 or vector.size < 2:
        actual = "nothing" if value is None else f"shape {vector.shape}" if vector.ndim else repr(value)[:60]
        raise SpeakerlabError(f"{requirement} one vector of 2 or more numbers, shape (dimensions,), not {actual}")
    return _normalise_vector(vector[None])


def _stack_vectors(vectors: Sequence[np.ndarray]) -> np.ndarray:
    if len(sizes := sorted({vector.size for vector in vectors})) > 1:
        raise SpeakerlabError(f"every embedding must be equally long, but they have {sizes[0]} to {sizes[-1]} numbers")
    return np.concatenate(vectors)


def _normalise_vector(vector: np.ndarray) -> np.ndarray:
    if not 0 < (length := np.linalg.norm(vector)) < np.inf:
        raise AudioError("its embedding is zero or not finite")
    return vector / length
