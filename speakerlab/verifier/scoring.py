"""Score trials. `verify`, `identify` and `score` all use `score_claims`, for single phrases and for prompts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from speakerlab.corpus.audio import NARROW_RATE, WIDE_RATE
from speakerlab.support.errors import AudioError
from speakerlab.verifier.groups import Claim, GroupKey
from speakerlab.verifier.phrase_check import PROMPT_MARGIN, align_words
from speakerlab.verifier.preprocessing import Take, TestRecording
from speakerlab.verifier.registry import Registry

WORD_CORRELATION = 0.6
"""The correlation between one impostor's scores for two words of one client. `benchmarks/jobs.py` measures it."""

type Words = tuple[Claim, ...]
"""The model of each word of a claim. A phrase that is enrolled itself is one word."""


class TrialScores(NamedTuple):
    """The (trials,) results of `score_claims`. A trial that could not be scored has a `phrase_score` of NaN.

    `z_scores` is the distance of the voice score from the impostors' mean, in their standard deviations.
    """

    scores: np.ndarray
    thresholds: np.ndarray
    phrase_scores: np.ndarray
    z_scores: np.ndarray
    is_narrowed: np.ndarray
    is_enrolment_take: np.ndarray


class _Route(NamedTuple):
    """What decides how a recording is cut into words: each word's group and phrase backend. Many claims share one."""

    keys: tuple[GroupKey, ...]
    backend_indices: tuple[int, ...]


def score_claims(
    registry: Registry,
    claims: Sequence[Words],
    read_recording: Callable[[int], TestRecording],
    claim_indices: np.ndarray,
    recording_indices: np.ndarray,
    false_accept_rate: float,
) -> tuple[TrialScores, dict[int, AudioError]]:
    """Score each trial i, recording `recording_indices[i]` as `claims[claim_indices[i]]`, and collect audio errors.

    The voice score of a prompt is the mean over its words, and its phrase score is that of its worst word.
    """
    trial_count, max_words = len(claim_indices), max(map(len, claims))
    is_narrowed, is_enrolment_take = np.zeros((2, trial_count), bool)
    routes: dict[_Route, int] = {}
    route_ids = {rate: np.empty(len(claims), int) for rate in (NARROW_RATE, WIDE_RATE)}
    client_indices = {rate: np.zeros((len(claims), max_words), int) for rate in route_ids}
    for index, words in enumerate(claims):
        for rate in route_ids:
            route, client_indices[rate][index, : len(words)] = _find_route(registry, words, rate)
            route_ids[rate][index] = routes.setdefault(route, len(routes))

    # For each group: its takes, and for each take the trials, their word position and their client.
    tests: dict[GroupKey, list[tuple[Take, np.ndarray, int, np.ndarray]]] = defaultdict(list)
    errors, route_list = {}, list(routes)
    for index, recording_trials in _group_indices(recording_indices):
        try:
            recording = read_recording(index)
        except AudioError as error:
            errors[index] = error
            continue
        trial_claims = claim_indices[recording_trials]
        is_narrowed[recording_trials] = (route_ids[recording.rate] != route_ids[WIDE_RATE])[trial_claims]
        for route_id, positions in _group_indices(route_ids[recording.rate][trial_claims]):
            route, trials = route_list[route_id], recording_trials[positions]
            try:
                takes = _cut_words(registry, route, recording)
            except AudioError as error:
                errors[index] = error
                continue
            is_enrolment_take[trials] = bool(
                registry.copy_index.find_original(recording.get_spectrogram(route.keys[0].rate))
            )
            for word, (key, take) in enumerate(zip(route.keys, takes, strict=True)):
                tests[key].append((take, trials, word, client_indices[recording.rate][trial_claims[positions], word]))

    is_prompt = np.array([len(words) > 1 for words in claims])
    word_results = np.full((5, trial_count, max_words), np.nan)
    for key, entries in tests.items():
        group_takes, group_trials, group_words, group_clients = zip(*entries, strict=True)
        unique_takes, counts = {id(take): take for take in group_takes}, list(map(len, group_trials))
        take_indices = {take_id: index for index, take_id in enumerate(unique_takes)}
        word_results[:, np.concatenate(group_trials), np.repeat(group_words, counts)] = _score_words(
            registry,
            key,
            np.concatenate(group_clients),
            list(unique_takes.values()),
            np.repeat([take_indices[id(take)] for take in group_takes], counts),
            is_prompt[claim_indices[np.concatenate(group_trials)]],
            false_accept_rate,
        )
    distinct_counts = np.array([len(set(words)) for words in claims])[claim_indices]
    return TrialScores(*_combine_words(word_results, distinct_counts), is_narrowed, is_enrolment_take), errors


def cut_claim(registry: Registry, words: Words, recording: TestRecording) -> list[tuple[GroupKey, int, Take]]:
    """Return, for each of `words`, its group, its client index there, and its part of `recording`."""
    route, indices = _find_route(registry, words, recording.rate)
    return list(zip(route.keys, indices, _cut_words(registry, route, recording), strict=True))


def _find_route(registry: Registry, words: Words, recording_rate: int) -> tuple[_Route, list[int]]:
    """Return the route of `words` for a recording at `recording_rate`, and each word's index in its group."""
    store = registry.store
    rate = min(recording_rate, *(store.primary_keys[word].rate for word in words))
    keys = tuple(store.group_keys[word][rate] for word in words)
    indices = [store.groups[key].client_indices[word] for key, word in zip(keys, words, strict=True)]
    return _Route(keys, tuple(0 if key.phrase else index for key, index in zip(keys, indices, strict=True))), indices


def _cut_words(registry: Registry, route: _Route, recording: TestRecording) -> list[Take]:
    backends = [registry.get_verifier(key).phrase_backends[index] for key, index in zip(*route, strict=True)]
    spectrogram = recording.get_spectrogram(rate := route.keys[0].rate)
    if len(backends) == 1:
        return [recording.get_take(rate, backends[0].locate(spectrogram))]
    return [recording.get_take(rate, (start, stop - 1)) for start, stop in align_words(backends, spectrogram).tolist()]


def _score_words(
    registry: Registry,
    key: GroupKey,
    clients: np.ndarray,
    takes: list[Take],
    tests: np.ndarray,
    is_prompt: np.ndarray,
    false_accept_rate: float,
) -> np.ndarray:
    """Return (5, trials): voice and phrase scores, the impostors' mean and deviation, and the threshold's margin."""
    verifier, results = registry.get_verifier(key), np.empty((5, len(clients)))
    results[0] = verifier.score_voices(clients, takes, tests)
    is_adapted = is_prompt | verifier.is_plausible(clients, results[0])
    results[1] = verifier.score_phrases(clients, takes, tests, is_adapted, partial(registry.list_competitors, key))
    for trial in np.flatnonzero(is_prompt):
        backend = verifier.phrase_backends[clients[trial]]
        results[1, trial] = backend.limit_word_scores(results[1, trial], takes[tests[trial]].spectrogram)
    results[2], results[3], results[4] = 0, 1, np.inf
    if threshold := verifier.threshold:
        results[2], results[3] = threshold.mean + verifier.offsets[clients], threshold.deviation
        results[4] = threshold.get_value(false_accept_rate) - threshold.mean
    results[[0, 2]] -= verifier.score_shifts[clients]
    return results


def _combine_words(
    word_results: np.ndarray, distinct_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Reduce (5, trials, words) results, NaN where a trial has no such word, to the first four of `TrialScores`."""
    word_counts = np.maximum((~np.isnan(word_results[0])).sum(axis=1), 1)
    scores, _, means, deviations, margins = np.nansum(word_results, axis=2) / word_counts
    phrase_scores = np.fmin.reduce(word_results[1], axis=1) + PROMPT_MARGIN * (word_counts > 1)
    scores[np.isnan(phrase_scores)] = -np.inf
    shrinkage = np.sqrt(WORD_CORRELATION + (1 - WORD_CORRELATION) / distinct_counts)
    standardised = (scores - means) / np.maximum(shrinkage * deviations, 1e-12)
    return scores, means + shrinkage * margins, phrase_scores, standardised


def _group_indices(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct one of `values` with the indices at which it occurs."""
    order = np.argsort(values, kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(values[order])) + 1):
        yield int(values[indices[0]]), indices
