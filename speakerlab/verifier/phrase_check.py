"""The phrase check: whether a recording holds the enrolled phrase, decided on its worst word-long segment.

A recording is aligned to the speaker's template of the phrase. Each aligned frame scores its cosine with its state,
less half of that of a free loop over all states (goodness of pronunciation). A segment passes when it reaches a
fraction of the score of held-out speakers, and no other phrase matches better. Inputs are log spectrograms.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, combinations, islice

import numpy as np

from speakerlab.models.augmentation import add_noise, add_reverberation
from speakerlab.models.streams import convert_to_energies
from speakerlab.verifier.phrase_templates import (
    EPSILON,
    align_states,
    average_by_state,
    extract_features,
    measure_modulation,
    normalise_rows,
    resample_frames,
    score_states,
)

PROMPT_MARGIN = 0.04
"""Added to the lowest phrase score of a prompt's words, because each word is one more chance to reject a client."""

_INSERTION_SCORE = -0.1  # fails with `PROMPT_MARGIN` too
_BREATH_DB = 15  # a part of a prompt that is this far under the word's peak is not an inserted word
_FRAMES_PER_STATE, _SEGMENT_STATES = 2, 20  # a segment lasts 0.4 s, as a short word does
_MAX_TRAINING_TAKES, _ECHO_DB = 24, (-6, 10)
_COVARIANCE_PRIOR_FRAMES = 300  # five for each dimension
_LIMIT_FRACTION = 0.75  # of the held-out mean: a client's worst segment is under the mean, and another word near half
_PRIOR_SCORE = 0.33  # counts as one held-out speaker; about the mean held-out score in a group of six
_MIN_LIMIT_SCALE = 0.5  # other words pass a lower limit by chance
_SINGLE_SPEAKER_MARGIN = 0.1  # by which a competitor must lead; it is divided by the number of speakers
_SHORTLIST_SIZE, _SIGNATURE_FRAMES = 3, 8  # only the competitors with the nearest signatures are aligned
_SAME_WORDS_COSINE = 0.75  # of two signatures; such a phrase may be the same words under another label
_BATCH_SIZE = 64  # templates whose similarities fit in the processor's cache
_MIN_LENGTH_RATIO, _VALLEY_DB, _VALLEY_FRAMES = 1.15, 8, 12
_MIN_CUT_FRAMES = 30  # a shorter part is more often a syllable of the phrase than another word
_MIN_CUT_GAIN, _COST_PER_DB = 0.06, 0.02  # in mean cosine


@dataclass(frozen=True, eq=False)
class PhraseModel:
    """One speaker's (states, dimensions) float16 `template` of a phrase."""

    template: np.ndarray


@dataclass(frozen=True, eq=False)
class PhraseBackend:
    """The speaker-independent part of the check for one phrase, from `train_phrase_backend`.

    Attributes
    ----------
    whitening : (dimensions, dimensions) float16, which whitens the within-state covariance of the features
    means : (states, dimensions) float16, the mean direction of each state's whitened frames
    limit : the lowest segment score that passes
    modulation : the lower quartile of the takes' `measure_modulation`, under which the limit falls in proportion
    competitor_margin : the lead that another phrase needs, which is larger for a backend of few speakers
    """

    whitening: np.ndarray
    means: np.ndarray
    limit: float
    modulation: float
    competitor_margin: float

    def enrol(self, takes: Sequence[np.ndarray]) -> PhraseModel:
        """Return the template MAP-adapted to the spectrograms of one speaker's `takes`. The prior is one take."""
        means = _estimate_means(
            [extract_features(convert_to_energies(take)) for take in takes], self._whitening, self._template
        )
        return PhraseModel(normalise_rows(len(takes) * means + self.means).astype(np.float16))

    def score(
        self,
        models: Sequence[PhraseModel | None],
        spectrograms: Sequence[np.ndarray],
        competitors: Sequence[PhraseBackend],
    ) -> np.ndarray:
        """Return the (trials,) phrase scores of `spectrograms[i]` under `models[i]`. The check passes from 0.

        A model of None stands for the speaker-independent template, which costs nothing more for each trial.
        `competitors` are the backends of the other phrases, if there are any.
        """
        trials = defaultdict(list)  # by recording, because many trials share one
        for index, spectrogram in enumerate(spectrograms):
            trials[id(spectrogram)].append(index)
        templates = {model: model.template.astype(np.float32) for model in set(models) if model}
        scores, signatures = np.empty(len(models)), np.array([competitor._signature for competitor in competitors])
        for indices in trials.values():
            claimed = {index: templates[model] for index in indices if (model := models[index])}
            results = self._score_claims([*claimed.values()], spectrograms[indices[0]], competitors, signatures)
            scores[indices] = results[0].min()
            scores[list(claimed)] = results[1:].min(axis=1)
        return scores

    def score_segments(
        self, model: PhraseModel | None, spectrogram: np.ndarray, competitors: Sequence[PhraseBackend]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (segments, 2) start and stop frames of consecutive segments, and their (segments,) scores.

        The lowest score is the phrase score. A short segment at either end has the score of the window that covers it.
        """
        template = model.template.astype(np.float32) if model else self._template
        signatures = np.array([other._signature for other in competitors])
        scores = self._score_claims([template], spectrogram, competitors, signatures)[1]
        frames, states = align_states(
            self._compute_similarities(extract_features(convert_to_energies(spectrogram)), template)
        )
        starts = np.arange(scores.argmin() % -_SEGMENT_STATES, len(self.means), _SEGMENT_STATES)
        edges = np.append(frames[np.searchsorted(states, starts)], len(spectrogram))
        return np.column_stack([edges[:-1], edges[1:]]), scores.take(starts, mode="clip")

    def locate(self, spectrogram: np.ndarray) -> tuple[int, int] | None:
        """Return the first and last frame of the phrase among other speech, or None for the whole recording.

        The parts between minima of the level are tried, and a loud part is preferred. No speaker's model is used, so
        an impostor still has one attempt.
        """
        duration = _FRAMES_PER_STATE * len(self.means)
        if len(spectrogram) <= _MIN_LENGTH_RATIO * duration:
            return None
        spectrum = convert_to_energies(spectrogram)
        level = _compute_level(spectrum)
        spans = [
            (first, last)
            for first, last in combinations([0, *_find_valleys(level), len(level) - 1], 2)
            if duration / 2 < last - first < min(2 * duration, len(level) - _MIN_CUT_FRAMES)
        ]
        if not spans:
            return None

        def score_span(span: tuple[int, int]) -> float:
            part = slice(span[0], span[1] + 1)
            similarities = self._compute_similarities(extract_features(spectrum[part]), self._template)
            return float(similarities[align_states(similarities)].mean() + _COST_PER_DB * level[part].max())

        best_score, best_span = max((score_span(span), span) for span in spans)
        return best_span if best_score > score_span((0, len(level) - 1)) + _MIN_CUT_GAIN else None

    def limit_word_scores(self, scores: np.ndarray, spectrogram: np.ndarray) -> np.ndarray:
        """Return the phrase `scores` of one word of a prompt, failing if its `spectrogram` holds an inserted word."""
        if scores.min() <= -PROMPT_MARGIN or not (span := self.locate(spectrogram)):
            return scores
        level = _compute_level(convert_to_energies(spectrogram))
        is_inserted = np.delete(level, slice(span[0], span[1] + 1)).max() > level.max() - _BREATH_DB
        return np.minimum(scores, _INSERTION_SCORE) if is_inserted else scores

    def _score_claims(
        self,
        templates: Sequence[np.ndarray],
        spectrogram: np.ndarray,
        competitors: Sequence[PhraseBackend],
        signatures: np.ndarray,
    ) -> np.ndarray:
        """Return (1 + templates, windows) scores of one recording, less their limit. Row 0 is speaker-independent."""
        spectrum = convert_to_energies(spectrogram)
        features = extract_features(spectrum)
        batches = batched([self._template, *templates], _BATCH_SIZE, strict=False)
        scores = np.vstack([self._score_windows(features, np.array(batch)) for batch in batches])
        limit = self.limit * min(max(measure_modulation(spectrum) / self.modulation, _MIN_LIMIT_SCALE), 1)
        if not competitors:
            return scores - limit
        ranking = np.argsort(-(signatures @ _compute_signature(features)), kind="stable")
        distinct = (competitors[index] for index in ranking if signatures[index] @ self._signature < _SAME_WORDS_COSINE)
        shortlist = islice(distinct, _SHORTLIST_SIZE)
        best = max((other._score_windows(features, other._template[None]).min() for other in shortlist), default=-1)
        # A competitor is not adapted to the speaker, so half of the gain from adaptation is added to its score.
        gains = scores.min(axis=1, keepdims=True) - scores[0].min()
        return scores - np.maximum(limit, best + gains / 2 - self.competitor_margin)

    def _compute_similarities(self, features: np.ndarray, template: np.ndarray) -> np.ndarray:
        return normalise_rows(features @ self._whitening) @ template.T

    def _score_windows(self, features: np.ndarray, templates: np.ndarray) -> np.ndarray:
        """Return the (templates, windows) score of every window of `_SEGMENT_STATES` consecutive states."""
        totals, weights = score_states(features @ self._whitening, templates)
        sums = np.zeros((2, len(templates), len(self.means) + 1))
        sums[0, :, 1:], sums[1, :, 1:] = (totals - weights * self._profile).cumsum(axis=1), weights.cumsum(axis=1)
        width = min(_SEGMENT_STATES, len(self.means))
        totals, weights = sums[..., width:] - sums[..., :-width]
        return totals / weights

    @cached_property
    def _whitening(self) -> np.ndarray:
        return self.whitening.astype(np.float32)

    @cached_property
    def _template(self) -> np.ndarray:
        return normalise_rows(self.means)

    @cached_property
    def _profile(self) -> np.ndarray:
        """The (states,) expected score, relative to its mean: a state whose frames scatter has a short mean."""
        lengths = np.linalg.norm(self.means.astype(np.float32), axis=1)
        return lengths - lengths.mean()

    @cached_property
    def _signature(self) -> np.ndarray:
        return _compute_signature(np.linalg.solve(self._whitening.T, self.means.T.astype(np.float32)).T)


def train_phrase_backend(spectrograms: Sequence[Sequence[np.ndarray]]) -> PhraseBackend:
    """Train the backend of one phrase on `spectrograms[speaker][take]`. One take of one speaker is enough."""
    # Every speaker's first take precedes any second take, so that the sample has as many voices as possible.
    order = sorted((take, speaker) for speaker, takes in enumerate(spectrograms) for take in range(len(takes)))
    takes, speakers = zip(*((spectrograms[s][t], s) for t, s in order[:_MAX_TRAINING_TAKES]), strict=True)
    copies = [_augment_take(take) for take in takes]
    state_count = max(1, round(np.median([len(take) for take in takes]) / _FRAMES_PER_STATE))
    template = normalise_rows(np.mean([resample_frames(clean, state_count) for clean, *_ in copies], axis=0))
    identity = np.eye(template.shape[1], dtype=np.float32)
    means = _estimate_means([clean for clean, *_ in copies], identity, template)
    whitening, means = _estimate_whitening([copy for take in copies for copy in take], normalise_rows(means))
    take_means = np.array([_estimate_means(take, whitening, normalise_rows(means)) for take in copies])

    held_out_scores = []
    for speaker in sorted(set(speakers)) if len(set(speakers)) > 1 else ():
        template = normalise_rows(take_means[np.array(speakers) != speaker].sum(axis=0))
        totals, weights = score_states(copies[speakers.index(speaker)][0] @ whitening, template[None])
        held_out_scores.append(totals.sum() / weights.sum())
    limit = _LIMIT_FRACTION * float(np.mean([_PRIOR_SCORE, *held_out_scores]))
    modulation = float(np.quantile([measure_modulation(convert_to_energies(take)) for take in takes], 0.25)) + EPSILON
    means, margin = take_means.mean(axis=0), _SINGLE_SPEAKER_MARGIN / len(set(speakers))
    return PhraseBackend(whitening.astype(np.float16), means.astype(np.float16), limit, modulation, margin)


def align_words(backends: Sequence[PhraseBackend], spectrogram: np.ndarray) -> np.ndarray:
    """Return the (words, 2) start and stop frames of the words of a prompt, given their `backends` in order.

    The spans are consecutive and cover the recording. Each has a frame, unless there are fewer frames than words.
    """
    features, word_indices = extract_features(convert_to_energies(spectrogram)), np.arange(len(backends))
    similarities = [word._compute_similarities(features, word._template) for word in backends]
    frames, states = align_states(np.hstack(similarities))
    starts = frames[np.searchsorted(states, np.cumsum([0, *(len(word.means) for word in backends[:-1])]))]
    offsets = np.minimum(np.maximum.accumulate(starts - word_indices), len(features) - len(backends))
    starts = np.maximum(offsets + word_indices, 0)
    return np.column_stack([starts, np.append(starts[1:], len(features))])


def _augment_take(spectrogram: np.ndarray) -> list[np.ndarray]:
    """Return the features of a take, of a reverberant copy and of a noisy copy."""
    spectrum = convert_to_energies(spectrogram)
    return [extract_features(copy) for copy in (spectrum, add_reverberation(spectrum, _ECHO_DB), add_noise(spectrum))]


def _estimate_means(recordings: Sequence[np.ndarray], whitening: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Return the (states, dimensions) mean direction of the frames of `recordings` that align to each state."""
    total = np.zeros_like(template)
    for features in recordings:
        directions = normalise_rows(features @ whitening)
        frames, states = align_states(directions @ template.T)
        total += average_by_state(directions[frames], states)
    return total / len(recordings)


def _estimate_whitening(recordings: Sequence[np.ndarray], template: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the whitening of the within-state covariance, shrunk to the identity, and the whitened state means."""
    paths = [align_states(normalise_rows(features) @ template.T) for features in recordings]
    aligned = [(features[frames], states) for features, (frames, states) in zip(recordings, paths, strict=True)]
    means = np.mean([average_by_state(*pair) for pair in aligned], axis=0)
    residuals = np.vstack([features - means[states] for features, states in aligned])
    scatter = residuals.T @ residuals / (residuals.var() + EPSILON) + _COVARIANCE_PRIOR_FRAMES * np.eye(len(means.T))
    factor = np.linalg.cholesky(scatter / (len(residuals) + _COVARIANCE_PRIOR_FRAMES))
    whitening = np.linalg.inv(factor).T.astype(np.float32)
    return whitening, means @ whitening


def _compute_signature(features: np.ndarray) -> np.ndarray:
    """Return a unit vector of fixed size that summarises `features` without alignment."""
    return normalise_rows(resample_frames(features, _SIGNATURE_FRAMES).ravel())


def _compute_level(spectrum: np.ndarray) -> np.ndarray:
    """Return the (frames,) level in dB of (frames, bands) energies, without the pre-emphasis."""
    return 10 * np.log10(spectrum @ (4.0 + np.arange(spectrum.shape[1])) ** -2)


def _find_valleys(level: np.ndarray) -> list[int]:
    """Return the frames at local minima of `level` that lie `_VALLEY_DB` under a frame before and a frame after."""
    peaks = np.minimum(np.maximum.accumulate(level), np.maximum.accumulate(level[::-1])[::-1])
    candidates = np.flatnonzero(level < peaks - _VALLEY_DB).tolist()
    return [t for t in candidates if level[t] == level[max(0, t - _VALLEY_FRAMES) : t + _VALLEY_FRAMES].min()]
