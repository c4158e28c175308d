"""Decompose one decision into the contributions of the recording's segments."""

from dataclasses import dataclass

import numpy as np

from speakerlab.verifier.phrase_check import PROMPT_MARGIN
from speakerlab.verifier.preprocessing import TestRecording
from speakerlab.verifier.registry import Registry
from speakerlab.verifier.scoring import Words, cut_claim


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The data behind one decision.

    Attributes
    ----------
    spectrogram : (frames, bands) log energies of the speech that was judged
    bounds : (segments, 2) the first frame of each segment, and the frame after its last
    words : for each segment, the enrolled phrase or the word of the prompt that it belongs to
    voice_scores : (segments,) terms that sum to the voice score; None for a system without supervectors. The terms
        that belong to no frame, such as the cohort's mean, are divided in proportion to duration
    phrase_scores : (segments,) whose minimum is the phrase score
    client_scores, impostor_scores : held-out scores of one word, on the scale of this client's threshold
    is_synthetic : whether the verifier was trained on synthetic speech
    """

    spectrogram: np.ndarray
    bounds: np.ndarray
    words: list[str]
    voice_scores: np.ndarray | None
    phrase_scores: np.ndarray
    client_scores: np.ndarray
    impostor_scores: np.ndarray
    is_synthetic: bool


def explain_claim(
    registry: Registry, words: Words, recording: TestRecording, score: float, is_synthetic: bool
) -> Explanation:
    """Return the explanation of the claim `words` for `recording`, whose voice score is `score`."""
    spectrograms: list[np.ndarray] = []
    bounds, labels, frame_terms, phrase_scores, held_out = [], [], [], [], []
    for word, (key, index, take) in zip(words, cut_claim(registry, words, recording), strict=True):
        verifier, competitors = registry.get_verifier(key), registry.list_competitors(key, index)
        backend, models = verifier.phrase_backends[index], verifier.speaker_models
        is_adapted = (
            len(words) > 1 or verifier.is_plausible(np.array([index]), score + verifier.score_shifts[[index]])[0]
        )
        phrase_model = verifier.phrase_models[index] if is_adapted else None
        word_bounds, word_scores = backend.score_segments(phrase_model, take.spectrogram, competitors)
        if len(words) > 1:
            word_scores = backend.limit_word_scores(word_scores, take.spectrogram)
        bounds.append(word_bounds + sum(map(len, spectrograms)))
        spectrograms.append(take.spectrogram)
        labels += [word.phrase] * len(word_scores)
        phrase_scores.append(word_scores)
        if models and models.system.has_supervectors:
            row = models.background_size + index
            frame_terms.append(models.system.compute_frame_contributions(models.models, row, take.spectrogram))
        client_scores, impostor_scores = verifier.held_out_scores
        shift = verifier.score_shifts[index]
        held_out.append((client_scores - shift, impostor_scores + verifier.offsets[index] - shift))
    segments, voice_scores = np.concatenate(bounds), None
    if frame_terms:
        terms = np.concatenate(frame_terms).astype(float) / len(words)
        cumulative = np.append(0, np.cumsum(terms + (score - terms.sum()) / len(terms)))
        voice_scores = cumulative[segments[:, 1]] - cumulative[segments[:, 0]]
    client_scores, impostor_scores = map(np.concatenate, zip(*held_out, strict=True))
    return Explanation(
        np.concatenate(spectrograms),
        segments,
        labels,
        voice_scores,
        np.concatenate(phrase_scores) + PROMPT_MARGIN * (len(words) > 1),
        client_scores,
        impostor_scores,
        is_synthetic,
    )
