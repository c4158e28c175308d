"""The trained models of one group of clients, and their training."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from speakerlab.systems.backend import SpeakerModels, TrainedBackend, score_held_out, train_backend
from speakerlab.systems.base import sample_evenly
from speakerlab.systems.supervector import Supervector
from speakerlab.verifier.groups import Claim, Group
from speakerlab.verifier.impostor_trials import ImpostorTrials, score_impostor_trials
from speakerlab.verifier.phrase_check import PhraseBackend, PhraseModel, train_phrase_backend
from speakerlab.verifier.preprocessing import Take
from speakerlab.verifier.screening import VoiceSimilarities, find_outlier_takes
from speakerlab.verifier.threshold import Threshold, estimate_client_offsets, estimate_group_offsets, estimate_threshold

_MAX_SCREENING_SPEAKERS = 24  # who train the supervectors for screening, where the system has none
_MAX_HELD_OUT_CLIENTS = 50
_PLAUSIBLE_RATE = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class PhraseVerifier:
    """Everything that decides the claims of one group's clients.

    Attributes
    ----------
    backend, speaker_models : None if fewer than two speakers can train the backend
    phrase_backends, phrase_models : one for each client. Clients who say the same words share one phrase backend
    threshold : None if the group has a `shortage`; then no claim is accepted
    offsets : (clients,) what is added to the threshold for each client's difference from the backend's speakers
    shared_voices : (pairs, 2) indices of clients who seem to be one person
    """

    group: Group
    backend: TrainedBackend | None
    speaker_models: SpeakerModels | None
    phrase_backends: tuple[PhraseBackend, ...]
    phrase_models: tuple[PhraseModel, ...]
    threshold: Threshold | None
    offsets: np.ndarray
    shared_voices: np.ndarray

    def score_voices(self, clients: np.ndarray, takes: Sequence[Take], tests: np.ndarray) -> np.ndarray:
        """Return the voice score of each trial: of `takes[tests[i]]` against the client with index `clients[i]`."""
        if self.speaker_models is None:
            return np.full(len(clients), -np.inf)
        if len(clients) == 1 and not isinstance(takes[tests[0]].features, str):
            return np.array([self.speaker_models.score_claim(clients[0], takes[tests[0]].features)])
        return self.speaker_models.score([take.features for take in takes])[clients, tests]

    def is_plausible(self, clients: np.ndarray, voice_scores: np.ndarray) -> np.ndarray:
        """Return whether each voice score is high enough for the phrase check to use the client's own model."""
        if not (threshold := self.threshold):
            return np.ones(len(clients), bool)
        lowest = threshold.get_value(max(self.group.false_accept_rate, _PLAUSIBLE_RATE))
        return voice_scores >= lowest + self.offsets[clients]

    def score_phrases(
        self,
        clients: np.ndarray,
        takes: Sequence[Take],
        tests: np.ndarray,
        is_adapted: np.ndarray,
        list_competitors: Callable[[int], list[PhraseBackend]],
    ) -> np.ndarray:
        """Return the phrase score of each trial, as `score_voices` does. `list_competitors` takes a client index.

        The trials that are not `is_adapted` use the speaker-independent template.
        """
        scores = np.empty(len(clients))
        backend_indices = clients if self.group.is_phrase_independent else np.zeros_like(clients)
        for index in np.unique(backend_indices):
            trials = np.flatnonzero(backend_indices == index)
            scores[trials] = self.phrase_backends[index].score(
                [
                    self.phrase_models[i] if flag else None
                    for i, flag in zip(clients[trials].tolist(), is_adapted[trials].tolist(), strict=True)
                ],
                [takes[i].spectrogram for i in tests[trials]],
                list_competitors(index),
            )
        return scores

    @cached_property
    def score_shifts(self) -> np.ndarray:
        """The (clients,) values that are subtracted from the scores and thresholds in a result.

        Everybody who says the words scores high under a phrase-independent backend. The shift centres the impostors'
        scores, so that they can be pooled with those of other groups.
        """
        if self.threshold and self.group.is_phrase_independent and np.isfinite(self.threshold.mean):
            return self.threshold.mean + self.offsets
        return np.zeros_like(self.offsets)

    @cached_property
    def held_out_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Scores of the clients' first and last takes under models trained without them, and of held-out impostors."""
        assert self.backend
        group, client_scores = self.group, []
        sample = sample_evenly(_MAX_HELD_OUT_CLIENTS, list(group.clients.values()))
        clients = get_features(sample if group.has_background else group.training_takes)
        tested = [index for index, takes in enumerate(clients) if len(takes) > 1]
        for position, remainder in ((0, slice(1, None)), (-1, slice(-1))) if tested else ():
            enrolled, tests = [takes[remainder] or takes for takes in clients], [clients[i][position] for i in tested]
            if group.has_background:
                scores = self.backend.enrol(enrolled).score(tests)
            else:
                scores = score_held_out(group.system, enrolled, tests)
            client_scores += scores[tested, range(len(tested))].tolist()
        impostor_scores = GroupTrainer(group, self).score_impostors().scores
        return np.array(client_scores), impostor_scores[~np.isnan(impostor_scores)]


class GroupTrainer:
    """Screens and trains `group`. It reuses the parts of `previous`, its earlier verifier, that are still valid."""

    def __init__(self, group: Group, previous: PhraseVerifier | None = None) -> None:
        self._group = group
        self._spectrograms = get_spectrograms(group.training_takes)
        is_reusable = previous and _are_identical(previous.group.training_takes, group.training_takes)
        self._previous = previous if is_reusable else None

    def find_outliers(self, trusted_counts: Mapping[Claim, int]) -> dict[tuple[Claim, int], str]:
        """Return the takes that do not belong to their client, by claim and index, with the reason.

        Only the clients in `trusted_counts` are screened, and not that number of their first takes. With a
        background, no other client affects the result.
        """
        outliers: dict[tuple[Claim, int], str] = {}
        for claim, index in self._group.client_indices.items():
            takes = [take.spectrogram for take in self._group.clients[claim]]
            if claim not in trusted_counts or len(takes) < 3 or not self._backend:
                continue
            if self._group.has_background:
                cosines, others = self._similarities.compare_vectors(self._compute_supervectors(takes)), {}
            else:
                names = [other.speaker for other in self._group.clients]
                cosines = self._similarities.within[index]
                others = dict(zip(names, self._similarities.get_columns(index), strict=True))
                del others[claim.speaker]
            limit, matches_phrase = self._similarities.impostor_limit, partial(self._matches_phrase, takes)
            reasons = find_outlier_takes(cosines, others, matches_phrase, limit, trusted_counts[claim])
            outliers |= {(claim, take_index): reason for take_index, reason in reasons.items()}
        return outliers

    def score_impostors(self) -> ImpostorTrials:
        """Return the held-out impostor trials, without those between two names of one voice."""
        assert self._backend
        group = self._group
        trials = score_impostor_trials(self._backend, self._spectrograms, group.has_background, group.phrase_ids)
        return trials._replace(scores=np.where(self._similarities.find_shared_voices()[1], np.nan, trials.scores))

    def build_verifier(self) -> PhraseVerifier:
        """Train whatever `previous` does not provide."""
        group, previous, backend = self._group, self._previous, self._backend
        clients, kept_count = list(group.clients.values()), 0
        if previous and _are_identical(previous.group.clients.values(), clients[: len(previous.group.clients)]):
            kept_count = len(previous.group.clients)
            if kept_count == len(clients):
                return replace(previous, group=group)
        kept = previous if kept_count else None
        features, spectrograms = get_features(clients[kept_count:]), get_spectrograms(clients[kept_count:])

        threshold = previous.threshold if previous else None
        if backend and not threshold and not group.shortage:
            threshold = estimate_threshold(self.score_impostors())
        models, offsets, shared_voices = None, np.zeros(len(features)), np.empty((0, 2), int)
        if backend and group.has_background:
            models = kept.speaker_models.extend(features) if kept and kept.speaker_models else backend.enrol(features)
            if threshold:
                offsets = estimate_client_offsets(threshold, backend, self._spectrograms, models, spectrograms)
        elif backend:
            models = backend.get_training_models()
            if threshold:
                shared_voices = self._similarities.find_shared_voices()[0]
                is_mismatched = [claim in group.own_words for claim in group.clients]
                offsets = estimate_group_offsets(threshold, backend, self._spectrograms, is_mismatched)

        phrase_backends = tuple(map(self._get_phrase_backend, spectrograms))
        phrase_models = tuple(map(PhraseBackend.enrol, phrase_backends, spectrograms, strict=True))
        if kept:
            phrase_backends, phrase_models = kept.phrase_backends + phrase_backends, kept.phrase_models + phrase_models
            offsets = np.concatenate([kept.offsets, offsets])
        return PhraseVerifier(group, backend, models, phrase_backends, phrase_models, threshold, offsets, shared_voices)

    def _get_phrase_backend(self, client_spectrograms: Sequence[np.ndarray]) -> PhraseBackend:
        if self._group.is_phrase_independent or not self._spectrograms:
            return train_phrase_backend([client_spectrograms])
        return self._shared_phrase_backend

    def _matches_phrase(self, spectrograms: Sequence[np.ndarray], index: int, reference_indices: list[int]) -> bool:
        references = [spectrograms[i] for i in reference_indices]
        backend = self._get_phrase_backend(references)
        return bool(backend.score([backend.enrol(references)], [spectrograms[index]], [])[0] >= 0)

    def _compute_supervectors(self, spectrograms: Sequence[np.ndarray]) -> np.ndarray:
        return self._screening_backend.system.compute_supervectors(self._screening_backend.models, spectrograms)

    @cached_property
    def _backend(self) -> TrainedBackend | None:
        if self._previous:
            return self._previous.backend
        takes = get_features(self._group.training_takes)
        return train_backend(self._group.system, takes) if len(takes) > 1 else None

    @cached_property
    def _shared_phrase_backend(self) -> PhraseBackend:
        return self._previous.phrase_backends[0] if self._previous else train_phrase_backend(self._spectrograms)

    @cached_property
    def _screening_backend(self) -> TrainedBackend:
        if self._backend and self._backend.system.has_supervectors:
            return self._backend
        return train_backend(Supervector(), sample_evenly(_MAX_SCREENING_SPEAKERS, self._spectrograms))

    @cached_property
    def _similarities(self) -> VoiceSimilarities:
        vectors = self._compute_supervectors([take for takes in self._spectrograms for take in takes])
        return VoiceSimilarities(vectors, [len(takes) for takes in self._spectrograms])


def get_features(speakers: Iterable[Sequence[Take]]) -> list[list[np.ndarray]]:
    """Return the features of `speakers[speaker][take]`."""
    return [[take.features for take in takes] for takes in speakers]


def get_spectrograms(speakers: Iterable[Sequence[Take]]) -> list[list[np.ndarray]]:
    """Return the log spectrograms of `speakers[speaker][take]`."""
    return [[take.spectrogram for take in takes] for takes in speakers]


def _are_identical(first: Iterable[Sequence[Take]], second: Iterable[Sequence[Take]]) -> bool:
    """Whether two lists of speakers hold the same `Take` objects in the same order."""
    return [list(map(id, takes)) for takes in first] == [list(map(id, takes)) for takes in second]
