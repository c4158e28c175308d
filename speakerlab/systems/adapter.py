"""The adapter between a user's `System` subclass and the rest of the package."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from threading import RLock
from typing import Any

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.recordings import Phrase
from speakerlab.corpus.takes import Recording
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.provenance import is_builtin
from speakerlab.support.workers import map_parallel
from speakerlab.systems.base import System, Takes
from speakerlab.systems.matrix import ScoreMatrix, validate_scores

_ENROLMENT_LOCK = RLock()


@dataclass(frozen=True, eq=False)
class _UserModels:
    """The result of one `enrol` call, with a snapshot of the system after it, and one such result for each client."""

    system: System
    models: Any
    takes: Takes
    clients: tuple[_UserModels, ...] = ()


class UserSystem(System):
    """Gives a user's system the full interface, and isolates it.

    The system receives copies of the features. State that its `enrol` stores in `self` cannot reach another fold or
    phrase. With a background, it is enrolled once for each client, so that no score depends on another client.
    """

    def __init__(self, system: System) -> None:
        self.system = system

    def extract_features(self, recording: Recording, audio: Audio, spectrogram: np.ndarray | None = None) -> Any:
        features = self.system.extract_features(recording, audio)
        if features is None or isinstance(features, str):
            raise SpeakerlabError(f"{type(self.system).__name__}.features must return an array, not {features!r}")
        return features

    def for_phrase(self, phrase: Phrase) -> System:
        return adapt_system(self.system.for_phrase(phrase))

    def enrol(self, takes: Takes) -> _UserModels:
        with _ENROLMENT_LOCK:
            models = self.system.enrol(deepcopy(takes))
            return _UserModels(_create_snapshot(self.system), models, takes)

    def extend(self, models: _UserModels, takes: Takes) -> _UserModels:
        clients = map_parallel(self.enrol, [[*models.takes, client_takes] for client_takes in takes], "Enrolling")
        return replace(models, clients=(*models.clients, *clients))

    def score(self, models: _UserModels, tests: Sequence[Any]) -> np.ndarray:
        return self.score_with_raw(models, tests)[0]

    def score_with_raw(self, models: _UserModels, tests: Sequence[Any]) -> tuple[np.ndarray, np.ndarray | None]:
        client_scores = (_score_copies(client, tests)[:, -1:].copy() for client in models.clients)
        raw_scores, *normalised = np.concatenate([_score_copies(models, tests), *client_scores], axis=1)
        return raw_scores, normalised[0] if normalised else None

    def rule(self, matrix: ScoreMatrix) -> np.ndarray:
        return matrix.apply_rule(self.system.rule)

    @property
    def needs_enrolment_scores(self) -> bool:
        return self.system.needs_enrolment_scores


def adapt_system(system: System) -> System:
    """Return a built-in `system` unchanged, and any other wrapped in `UserSystem`."""
    return system if is_builtin(system) else UserSystem(system)


def _score_copies(enrolled: _UserModels, tests: Sequence[Any]) -> np.ndarray:
    """Return (1 or 2, speakers, tests) scores: the raw ones, and the normalised ones of an inherited `score`."""
    system, shape = enrolled.system, (len(enrolled.takes), len(tests))
    if is_builtin(system.score):
        results = system.score_with_raw(enrolled.models, deepcopy(tests))
        return np.array([scores for scores in results if scores is not None])
    scores = system.score(enrolled.models, deepcopy(tests))
    return validate_scores(scores, shape, f"{type(system).__name__}.score")[None]


def _create_snapshot(system: System) -> System:
    """Deep-copy `system`, except for callable attributes, such as a network, and those that cannot be copied."""
    snapshot = copy(system)
    for name, value in vars(system).items():
        with suppress(Exception):
            vars(snapshot)[name] = value if callable(value) else deepcopy(value)
    return snapshot
