"""Score the trials from which `threshold.py` estimates a threshold and each client's offset."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from speakerlab.models.features import make_dct_matrix
from speakerlab.models.streams import BAND_EDGES, convert_to_energies
from speakerlab.systems.backend import SpeakerModels, TrainedBackend, score_held_out, train_backend
from speakerlab.systems.base import Takes, sample_evenly
from speakerlab.systems.supervector import Supervector

# These bound the cost. Folds are added until 12 speakers are held out, and while the takes are few.
_MIN_HELD_OUT, _MAX_FOLDS, _TAKE_BUDGET, _MAX_CLIENTS, _CONTROL_SPEAKERS, _SAMPLE_SIZE = 12, 6, 100, 48, 3, 24
_WARPS = 0.85, 1.18
_BAND_COUNT, _CEPSTRUM_COUNT = 16, 7  # of the smooth spectrum that describes a channel

type PhraseIds = Sequence[Sequence[int]] | None


class ImpostorTrials(NamedTuple):
    """The results of `score_impostor_trials`.

    Attributes
    ----------
    scores : (speakers, takes) scores of held-out impostors; NaN where there is no trial
    separation : the median score of own enrolment takes minus that of `scores`, or the width of `score_range`
    take_count, warp_score : the background's typical `ClientStatistics`
    score_range : for a phrase-independent backend, a one-take model's scores for the background and for that take
    reference : the default system's trials, if the features are not spectrograms and so cannot be warped
    """

    scores: np.ndarray
    has_background: bool
    separation: float
    take_count: float
    warp_score: float
    score_range: tuple[float, float] | None
    reference: ImpostorTrials | None


class ClientStatistics(NamedTuple):
    """The (clients,) results of `measure_clients`.

    Attributes
    ----------
    warp_scores : the mean score of the client's model for frequency-warped copies of their own takes
    spectrum_distances : of the client's mean log spectrum from the background's; about 1 for the same conditions
    """

    take_counts: np.ndarray
    warp_scores: np.ndarray
    spectrum_distances: np.ndarray


def score_impostor_trials(
    backend: TrainedBackend, spectrograms: Takes, has_background: bool, phrase_ids: PhraseIds = None
) -> ImpostorTrials:
    """Train the system of `backend` on about half of its speakers, and score the other speakers as impostors.

    With a background, the clients of these trials are held out too. For a phrase-independent backend, each enrols one
    phrase of `phrase_ids[speaker][take]`, which the fold's training omits where it can.
    """
    takes, features, speaker_count = backend.takes, list(chain(*backend.takes)), len(backend.takes)
    owners = np.repeat(np.arange(speaker_count), list(map(len, takes)))
    phrases = np.array(list(chain(*phrase_ids))) if phrase_ids else np.zeros_like(owners)
    scores = np.full((speaker_count, len(owners)), np.nan, np.float32)
    has_spectrograms = _has_spectrograms(backend, spectrograms)
    can_warp = has_background and has_spectrograms
    training_models, warp_scores, score_ranges, take_counts = backend.get_training_models(), [], [], list[int]()
    for training, held_out in _split_speakers(speaker_count, len(owners), has_background):
        held_out = sample_evenly(_MAX_CLIENTS, held_out) if has_background else held_out
        test_indices = _select_one_phrase([np.flatnonzero(owners == row) for row in held_out], phrases)
        columns, client_phrases = np.concatenate(test_indices), phrases[[indices[0] for indices in test_indices]]
        is_unused = ~np.isin(phrases, client_phrases)
        is_training = is_unused | ~np.isin(owners, owners[is_unused])
        training_indices = [np.flatnonzero(is_training & (owners == row)) for row in training]
        # Impostors score higher against a model of more takes, so a few such models would dominate the tail.
        enrolled_count = int(np.median(list(map(len, test_indices))))
        clients = [[features[i] for i in row[:enrolled_count]] for row in test_indices]
        training_takes = [[features[i] for i in row] for row in training_indices]

        # The control trials, among training speakers, are scored by both backends. More training speakers lower an
        # impostor's score, but those trials also lose a bias, so only a fall is applied to the held-out trials.
        controls, control_columns = (
            training[:_CONTROL_SPEAKERS],
            sample_evenly(_SAMPLE_SIZE, np.concatenate(training_indices).tolist()),
        )
        control_takes, control_tests = training_takes[: len(controls)], [features[i] for i in control_columns]
        tests = [*control_tests, *(features[i] for i in columns), *(_warp_takes(clients) if can_warp else ())]
        first_takes = [client_takes[:1] for client_takes in clients if phrase_ids]
        enrolled = control_takes + first_takes + clients if has_background else ()
        fold_scores = score_held_out(backend.system, training_takes, tests, enrolled)
        before, fold_scores, warped = np.split(fold_scores, np.cumsum([len(control_tests), len(columns)]), axis=1)
        after = (
            backend.enrol(control_takes).score(control_tests)
            if has_background
            else training_models.score(control_tests)[controls]
        )
        is_control = (owners[control_columns] != np.c_[controls]) & np.isfinite(after + before[: len(controls)])
        shift = min(compute_median(after[is_control] - before[: len(controls)][is_control]), 0)

        rows = held_out if has_background else training
        scores[np.ix_(rows, columns)] = fold_scores[-len(rows) :] + shift
        warp_scores += list(_average_own_scores(warped, len(clients)) + shift) if can_warp else []
        if first_takes:
            first_rows = len(controls) + np.arange(len(clients))
            own_scores = fold_scores[first_rows, np.cumsum([0, *map(len, test_indices[:-1])])]
            score_ranges.append((compute_median(before[first_rows]), compute_median(own_scores)))
        take_counts += map(len, clients)
    scores[owners, np.arange(len(owners))] = np.nan

    sample = sample_evenly(_SAMPLE_SIZE, range(len(owners)))
    sample_scores = training_models.score([features[i] for i in sample])
    is_own = owners[sample] == np.c_[:speaker_count]
    low, high = compute_median(scores), compute_median(sample_scores[is_own])
    if score_ranges:
        low, high = np.mean(score_ranges, axis=0).tolist()
    reference = None
    if not has_spectrograms:
        reference_backend = _train_reference_backend(spectrograms)
        reference_ids = _sample_speakers(phrase_ids) if phrase_ids else None
        reference = score_impostor_trials(reference_backend, reference_backend.takes, True, reference_ids)
    return ImpostorTrials(
        scores,
        has_background,
        separation=high - low,
        take_count=math.exp(np.log(take_counts).mean()),
        warp_score=float(np.mean(warp_scores or [math.inf])),
        score_range=(low, high) if phrase_ids else None,
        reference=reference,
    )


def measure_clients(
    backend: TrainedBackend, background_spectrograms: Takes, models: SpeakerModels, client_spectrograms: Takes
) -> ClientStatistics:
    """Return the statistics of the last speakers of `models`. Each depends only on that client and the background."""
    client_count = len(client_spectrograms)
    if not _has_spectrograms(backend, background_spectrograms):
        models = _train_reference_backend(background_spectrograms).enrol(client_spectrograms)
    return ClientStatistics(
        np.array(list(map(len, client_spectrograms))),
        _average_own_scores(models.score(_warp_takes(client_spectrograms)), client_count),
        _measure_spectrum_distances(background_spectrograms, client_spectrograms),
    )


def _measure_spectrum_distances(background: Takes, clients: Takes) -> np.ndarray:
    """Return the root mean square of each client's mean cepstrum, standardised by the other speakers' takes."""
    speakers = [_compute_mean_cepstra(takes) for takes in sample_evenly(_TAKE_BUDGET, background)]
    rows = sample_evenly(_TAKE_BUDGET, range(len(background)))
    owners, cepstra = np.repeat(rows, list(map(len, speakers))), np.vstack(speakers)
    distances = np.empty(len(clients))
    for index, takes in enumerate(clients):
        others = cepstra[owners != index] if clients is background else cepstra
        variances = others.var(axis=0, ddof=1) * (1 + 3 / len(speakers)) + 1e-6  # few speakers vary too little
        differences = _compute_mean_cepstra(takes).mean(axis=0) - others.mean(axis=0)
        distances[index] = np.sqrt(np.mean(differences**2 / variances))
    return distances


def _compute_mean_cepstra(takes: Sequence[np.ndarray]) -> np.ndarray:
    starts = np.arange(_BAND_COUNT) * takes[0].shape[1] // _BAND_COUNT
    spectra = [np.log(np.add.reduceat(convert_to_energies(take), starts, axis=1) + 1e-9).mean(axis=0) for take in takes]
    return np.array(spectra) @ make_dct_matrix(_BAND_COUNT)[:, :_CEPSTRUM_COUNT]


def _split_speakers(speaker_count: int, take_count: int, has_background: bool) -> list[tuple[list[int], list[int]]]:
    """Return each fold's training and held-out speakers. A single training speaker is listed twice, as a cohort."""
    size = min(max(speaker_count // 2, 2), speaker_count - 1) if has_background else max((speaker_count - 1) // 2, 1)
    random, folds = np.random.default_rng(0), {}
    for order in (random.permutation(speaker_count) for _ in range(_MAX_FOLDS)):
        for start in range(0, speaker_count, size):
            held_out, training = (sorted(part.tolist()) for part in np.split(np.roll(order, -start), [size]))
            folds[*held_out] = training * 2 if len(training) == 1 else training, held_out
    fold_count = max(math.ceil(min(speaker_count, _MIN_HELD_OUT) / size), round(_TAKE_BUDGET / take_count))
    return list(folds.values())[: min(fold_count, _MAX_FOLDS)]


def _select_one_phrase(take_indices: list[np.ndarray], phrases: np.ndarray) -> list[np.ndarray]:
    """Reduce each speaker's `take_indices` to the phrase that most of these speakers share."""
    speaker_counts = Counter(chain(*(set(phrases[indices]) for indices in take_indices)))
    selected = [max(sorted(phrases[indices]), key=speaker_counts.__getitem__) for indices in take_indices]
    return [indices[phrases[indices] == phrase] for indices, phrase in zip(take_indices, selected, strict=True)]


def _has_spectrograms(backend: TrainedBackend, spectrograms: Takes) -> bool:
    """Return whether the features of `backend` are the `spectrograms`."""
    return np.array_equal(backend.takes[0][0], spectrograms[0][0])


def _train_reference_backend(spectrograms: Takes) -> TrainedBackend:
    """Train a phrase-independent supervector system, to score warped takes for a system whose features need audio."""
    return train_backend(Supervector(states=1, mixtures=32), _sample_speakers(spectrograms))


def _sample_speakers[T](takes: Sequence[Sequence[T]]) -> list[list[T]]:
    return [
        sample_evenly(_TAKE_BUDGET // _SAMPLE_SIZE, speaker_takes)
        for speaker_takes in sample_evenly(_SAMPLE_SIZE, takes)
    ]


def _warp_takes(spectrograms: Takes) -> list[np.ndarray]:
    """Return two pseudo-impostors for each speaker: their channel and words, with frequencies scaled by `_WARPS`."""
    return [
        np.log(convert_to_energies(take) @ _build_warp_matrix(take.shape[1], warp))
        for speaker_takes in spectrograms
        for take, warp in zip((speaker_takes[0], speaker_takes[-1]), _WARPS, strict=True)
    ]


@cache
def _build_warp_matrix(band_count: int, warp: float) -> np.ndarray:
    centres = BAND_EDGES[1 : band_count + 1]
    return np.array([np.interp(centres / warp, centres, row) for row in np.eye(band_count)], np.float32)


def _average_own_scores(scores: np.ndarray, client_count: int) -> np.ndarray:
    """Return the mean score of each of the last `client_count` rows for its own two columns of `_warp_takes`."""
    return scores[-client_count:].reshape(client_count, client_count, -1).diagonal().mean(axis=0)


def compute_median(scores: np.ndarray) -> float:
    """Return the median of the finite `scores`, or 0 if there are none."""
    return float(np.median(finite)) if len(finite := scores[np.isfinite(scores)]) else 0.0
