"""Extract features, train a system's backend on some speakers, enrol speakers against it, and score recordings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from speakerlab.corpus.takes import Recording
from speakerlab.support.errors import AudioError
from speakerlab.support.workers import map_parallel, split_into_blocks
from speakerlab.systems.adapter import adapt_system
from speakerlab.systems.base import System, Takes
from speakerlab.systems.matrix import ScoreMatrix

BATCH_SIZE = 200
_FEATURE_BATCH_SIZE = 100


@dataclass(frozen=True, eq=False, repr=False)
class SpeakerModels:
    """The models of enrolled speakers.

    Attributes
    ----------
    models : the result of the system's `enrol` or `extend`, with one row for each speaker of `takes`
    takes : the features of the background's speakers, if there are any, and then of the clients
    background_size : the number of background speakers
    enrolment_scores : (speakers, takes) raw scores of `takes`, or None where no rule reads them
    """

    system: System
    models: Any
    takes: Takes
    background_size: int = 0
    enrolment_scores: np.ndarray | None = None

    def __post_init__(self) -> None:
        take_counts = [len(speaker_takes) for speaker_takes in self.takes]
        scores = np.empty((len(take_counts), 0)) if self.enrolment_scores is None else self.enrolment_scores
        vars(self)["_matrix"] = ScoreMatrix.from_enrolment(scores, take_counts, self.background_size)

    def extend(self, client_takes: Takes) -> SpeakerModels:
        """Return these models, which must be a background's, followed by those of `client_takes[client][take]`."""
        models = self.system.extend(self.models, client_takes)
        return _build_models(self.system, models, [*self.takes, *client_takes], self.background_size)

    def score(self, tests: Sequence[Any]) -> np.ndarray:
        """Return the final (clients, tests) scores of the features `tests`."""
        return self.score_matrix(tests).apply_rule(self.system.rule)[self.background_size :].astype(np.float32)

    def score_claim(self, client_index: int, test: Any) -> float:
        """Return the final score of one test for one client. A system with cohorts scores only the members."""
        score = self.system.score_claim(self.models, vars(self)["_matrix"], self.background_size + client_index, test)
        return float(self.score([test])[client_index, 0] if score is None else np.float32(score))

    def score_matrix(self, tests: Sequence[Any]) -> ScoreMatrix:
        """Return the matrix of all rows for `tests`. An error message in place of a test scores -inf."""
        return vars(self)["_matrix"].with_tests(*_score_batches(self.system, self.models, len(self.takes), tests))

    def with_enrolment_scores(self) -> SpeakerModels:
        """Return these models with `enrolment_scores`, which cohorts and Z-norm read."""
        if self.enrolment_scores is not None:
            return self
        scores = _score_batches(self.system, self.models, len(self.takes), list(chain(*self.takes)))[0]
        return replace(self, enrolment_scores=scores)


@dataclass(frozen=True, eq=False, repr=False)
class TrainedBackend:
    """The parameters of `system`, trained on the features `takes[speaker][take]`. `train_backend` returns it."""

    system: System
    models: Any
    takes: Takes

    def enrol(self, client_takes: Takes) -> SpeakerModels:
        """Return models of new speakers, for whom the training speakers are the background."""
        return SpeakerModels(self.system, self.models, self.takes, len(self.takes)).extend(client_takes)

    def get_training_models(self) -> SpeakerModels:
        """Return the models of the training speakers, who are then each other's background."""
        return _build_models(self.system, self.models, self.takes, 0)


def train_backend(system: System, takes: Takes) -> TrainedBackend:
    """Train `system` on the features `takes[speaker][take]`."""
    system = adapt_system(system)
    return TrainedBackend(system, system.enrol(takes), takes)


def enrol_speakers(system: System, training_takes: Takes, client_takes: Takes = ()) -> SpeakerModels:
    """Train a backend, and return the models of `client_takes` or, if there are none, of the training speakers."""
    backend = train_backend(system, training_takes)
    return backend.enrol(client_takes) if len(client_takes) else backend.get_training_models()


def score_held_out(system: System, training_takes: Takes, tests: Sequence[Any], client_takes: Takes = ()) -> np.ndarray:
    """Return the final (speakers, tests) scores of `tests` under the models that `enrol_speakers` returns."""
    return enrol_speakers(system, training_takes, client_takes).score(tests)


def map_recordings[T](function: Callable[[Recording], T], recordings: Sequence[Recording]) -> list[T | str]:
    """Return `function(recording)` for each of `recordings`, or the error message if its audio cannot be used."""
    batches = split_into_blocks(recordings, _FEATURE_BATCH_SIZE)
    return list(chain(*map_parallel(partial(_map_batch, function), batches, "Features")))


def _map_batch[T](function: Callable[[Recording], T], recordings: Sequence[Recording]) -> list[T | str]:
    results: list[T | str] = []
    for recording in recordings:
        try:
            results.append(recording.problem or function(recording))
        except AudioError as error:
            results.append(str(error).removeprefix(f"{recording.path}: "))
    return results


def _build_models(system: System, models: Any, takes: Takes, background_size: int) -> SpeakerModels:
    speaker_models = SpeakerModels(system, models, takes, background_size)
    return speaker_models.with_enrolment_scores() if system.needs_enrolment_scores else speaker_models


def _score_batches(
    system: System, models: Any, row_count: int, tests: Sequence[Any]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Call `score_with_raw` on batches of `tests`, in parallel, and join the results."""
    batches = split_into_blocks([index for index, test in enumerate(tests) if not isinstance(test, str)], BATCH_SIZE)
    test_batches = [[tests[index] for index in batch] for batch in batches]
    results = map_parallel(partial(system.score_with_raw, models), test_batches, "Scoring")
    raw_scores = np.full((row_count, len(tests)), -np.inf, np.float32)
    normalised = raw_scores.copy() if results and results[0][1] is not None else None
    for batch, (batch_raw, batch_normalised) in zip(batches, results, strict=True):
        raw_scores[:, batch] = batch_raw
        if normalised is not None:
            normalised[:, batch] = batch_normalised
    return raw_scores, normalised
