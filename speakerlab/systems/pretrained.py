"""The systems that need a pretrained network: its embeddings alone, and fused with the default system."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.takes import Recording
from speakerlab.models.supervectors import compute_dot_products, normalise_length, quantise_rows
from speakerlab.systems.base import Arrays, System, Takes
from speakerlab.systems.network import Network
from speakerlab.systems.normalisation import subtract_adaptive_cohort
from speakerlab.systems.supervector import Supervector

_PRIOR_SPEAKERS = 4  # the mean embedding is shrunk towards zero, as if by this many more speakers
_TOTAL_SCATTER_WEIGHT = 5
_COHORT_SIZE = 8
_NETWORK_WEIGHT = 0.3


class HybridFeatures(NamedTuple):
    """The (frames, bands) log spectrogram and the (1, dimensions) embedding of one recording."""

    spectrogram: np.ndarray
    embedding: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Pretrained(Network, System):
    """Cosines between a network's embeddings, after centring and whitening, minus the mean of an adaptive cohort.

    `model` is the path of an ONNX file from WeSpeaker or 3D-Speaker.
    """

    def features(self, audio: Audio) -> np.ndarray:
        return self.compute_embedding(audio)

    def for_any_phrase(self) -> System:
        return self

    def enrol(self, takes: Takes) -> Arrays:
        return _train_embedding_backend(takes)

    def extend(self, models: Arrays, takes: Takes) -> Arrays:
        return _append_speakers(models, takes)

    def score(self, models: Arrays, tests: Sequence[np.ndarray]) -> np.ndarray:
        return _score_embeddings(models, tests)[1]

    def score_with_raw(self, models: Arrays, tests: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return _score_embeddings(models, tests)


@dataclass(frozen=True, kw_only=True)
class Hybrid(Network, Supervector):
    """The default system's score plus 0.3 times `Pretrained`'s. It has the settings of both."""

    def __post_init__(self) -> None:
        Supervector.__post_init__(self)
        Network.__post_init__(self)

    def features(self, audio: Audio) -> Any:
        return HybridFeatures(super().features(audio), self.compute_embedding(audio))

    def extract_features(self, recording: Recording, audio: Audio, spectrogram: np.ndarray | None = None) -> Any:
        if spectrogram is None:
            return self.features(audio)
        return HybridFeatures(spectrogram, self.compute_embedding(audio))

    def enrol(self, takes: Takes) -> Arrays:
        spectrograms, embeddings = _split_takes(takes)
        return super().enrol(spectrograms) | _train_embedding_backend(embeddings)

    def extend(self, models: Arrays, takes: Takes) -> Arrays:
        spectrograms, embeddings = _split_takes(takes)
        return _append_speakers(super().extend(models, spectrograms), embeddings)

    def score_with_raw(self, models: Arrays, tests: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        (spectrograms,), (embeddings,) = _split_takes([tests])
        raw_scores, normalised = super().score_with_raw(models, spectrograms)
        network_raw, network_normalised = _score_embeddings(models, embeddings)
        return raw_scores + _NETWORK_WEIGHT * network_raw, normalised + _NETWORK_WEIGHT * network_normalised


def _split_takes(takes: Takes) -> tuple[Takes, Takes]:
    """Split `HybridFeatures` by speaker and take into the spectrograms and the embeddings."""
    spectrograms = [[take.spectrogram for take in speaker_takes] for speaker_takes in takes]
    return spectrograms, [[take.embedding for take in speaker_takes] for speaker_takes in takes]


def _train_embedding_backend(takes: Takes) -> Arrays:
    speakers = [np.concatenate(speaker_takes).astype(float) for speaker_takes in takes]
    centre = np.concatenate(speakers).mean(axis=0) * len(takes) / (len(takes) + _PRIOR_SPEAKERS)
    within = np.concatenate([embeddings - embeddings.mean(axis=0) for embeddings in speakers])
    total = np.concatenate(speakers) - centre
    scatter = np.eye(len(centre)) + within.T @ within + _TOTAL_SCATTER_WEIGHT / len(takes) * total.T @ total
    # A loaded array is in C order, and BLAS rounds differently for each order.
    transform = np.linalg.inv(np.linalg.cholesky(scatter)).T.astype(np.float32, order="C")
    models = {"network.centre": centre, "network.whiten": transform}
    return _append_speakers(models | {"network.cohort": np.array(len(takes)), "network.voices": total[:0]}, takes)


def _append_speakers(models: Arrays, takes: Takes) -> Arrays:
    means = [normalise_length(_whiten_embeddings(models, speaker_takes).mean(axis=0)) for speaker_takes in takes]
    return models | {"network.voices": np.vstack([models["network.voices"], *means], dtype=np.float32)}


def _score_embeddings(models: Arrays, tests: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (speakers, tests) cosines, before and after the adaptive cohort's mean is subtracted."""
    speakers, speaker_scales = quantise_rows(models["network.voices"])
    vectors, test_scales = quantise_rows(_whiten_embeddings(models, tests))
    scores = compute_dot_products(speakers, vectors) * np.outer(speaker_scales, test_scales)
    normalised = subtract_adaptive_cohort(scores, _COHORT_SIZE, int(models["network.cohort"]))
    return scores.astype(np.float32), normalised.astype(np.float32)


def _whiten_embeddings(models: Arrays, embeddings: Sequence[np.ndarray]) -> np.ndarray:
    """Centre, whiten and normalise `embeddings` one by one, so that rounding does not depend on the batch."""
    centre, transform = models["network.centre"].astype(np.float32), models["network.whiten"]
    return normalise_length(np.concatenate([(embedding - centre) @ transform for embedding in embeddings]))
