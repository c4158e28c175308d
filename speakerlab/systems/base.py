"""The protocol that every scoring system implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.recordings import Phrase
from speakerlab.corpus.takes import Recording
from speakerlab.models.features import PAPER_A
from speakerlab.systems.matrix import ScoreMatrix

_MAX_STATES = 256

type Takes = Sequence[Sequence[Any]]
"""The enrolment features of one phrase: `takes[speaker][take]`."""

type Arrays = dict[str, np.ndarray]
"""The models of a built-in system: named arrays, which can be saved without pickle."""


class System(ABC):
    """A scorer for one phrase. A subclass must implement `enrol` and `score`; the other methods have defaults.

    >>> class MeanFrame(System):
    ...     def enrol(self, takes):  # takes[speaker][take] has shape (frames, dimensions)
    ...         return np.array([np.vstack(speaker_takes).mean(axis=0) for speaker_takes in takes])
    ...
    ...     def score(self, models, tests):  # returns shape (speakers, tests)
    ...         return models @ np.array([test.mean(axis=0) for test in tests]).T
    """

    has_supervectors: ClassVar[bool] = False
    """Whether `compute_supervectors` and `compute_frame_contributions` are implemented."""

    def features(self, audio: Audio) -> Any:
        """Return the features of `audio`, by default paper A's 39. Raise `AudioError` if it holds no speech.

        All audio in one comparison has the same sample rate, 16 or 8 kHz.
        """
        return PAPER_A(audio)

    @abstractmethod
    def enrol(self, takes: Takes) -> Any:
        """Return the models of all speakers of one phrase, from their features `takes[speaker][take]`."""

    @abstractmethod
    def score(self, models: Any, tests: Sequence[Any]) -> np.ndarray:
        """Return the (speakers, tests) scores. Higher means the same speaker; minus infinity means no alignment.

        `tests` arrives in batches, so the scores of one test must not depend on the other tests.
        """

    def rule(self, matrix: ScoreMatrix) -> np.ndarray:
        """Return the final scores, which are compared with the threshold. By default they are those of `score`."""
        return matrix.tests if matrix.normalised is None else matrix.normalised

    def for_phrase(self, phrase: Phrase) -> System:
        """Return the system with the settings that depend on `phrase`, such as the number of states."""
        return self

    # The members below are for built-in systems. `UserSystem` implements them for all other classes.

    def for_any_phrase(self) -> System | None:
        """Return a system that can be trained on other phrases than the client's, or None if there is none."""
        return None

    def extract_features(self, recording: Recording, audio: Audio, spectrogram: np.ndarray | None = None) -> Any:
        """Return `features(audio)`. An override may use `recording.path`, or the log `spectrogram` if it is given."""
        return self.features(audio)

    def extend(self, models: Any, takes: Takes) -> Any:
        """Return a background's `models` followed by one model for each speaker of `takes`, each trained alone."""
        raise NotImplementedError

    def score_with_raw(self, models: Any, tests: Sequence[Any]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the raw scores and, if `score` includes a normalisation, the normalised scores."""
        return self.score(models, tests), None

    def score_claim(self, models: Any, enrolment_matrix: ScoreMatrix, row: int, test: Any) -> float | None:
        """Return the final score of `test` for the model in `row`, or None if all models must be scored for it."""
        return None

    def compute_supervectors(self, models: Any, spectrograms: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (recordings, size) unit-length supervectors of log `spectrograms`."""
        raise NotImplementedError

    def compute_frame_contributions(self, models: Any, speaker_index: int, test: np.ndarray) -> np.ndarray:
        """Return (frames,) terms that sum to the raw supervector score of the log spectrogram `test`."""
        raise NotImplementedError

    @property
    def is_independent(self) -> bool:
        """Whether a speaker's raw score does not depend on the other speakers, so that all folds can share it."""
        return False

    @property
    def needs_enrolment_scores(self) -> bool:
        """Whether `rule` may read `matrix.enrolment`."""
        return type(self).rule is not System.rule


def convert_to_arrays(instance: Any, prefix: str) -> Arrays:
    """Convert a dataclass of arrays, such as an HMM, to arrays named `prefix.field`."""
    return {f"{prefix}.{field.name}": getattr(instance, field.name) for field in fields(instance)}


def build_from_arrays[T](cls: type[T], arrays: Arrays, prefix: str) -> T:
    """Build an instance of the dataclass `cls` from the arrays named `prefix.field`."""
    start = f"{prefix}."
    return cls(**{name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)})


def sample_evenly[T](count: int, items: Sequence[T]) -> list[T]:
    """Return `count` evenly spaced `items`, or all of them if there are fewer."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int).tolist()]


def estimate_state_count(takes: Takes, frames_per_state: float) -> int:
    """Return a number of HMM states from the median length of `takes`, at most the length of the shortest take."""
    lengths = [len(take) for speaker_takes in takes for take in speaker_takes]
    return max(1, min(round(float(np.median(lengths)) / frames_per_state), min(lengths), _MAX_STATES))
