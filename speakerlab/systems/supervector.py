"""The default system, which needs no pretrained weights. `docs/default-system.md` has the equations.

A background HMM aligns every recording, which then becomes a supervector. A test's supervector is multiplied by the
claimed speaker's templates, and the mean score of an adaptive cohort is subtracted.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, pairwise, product
from typing import NamedTuple

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.takes import Recording
from speakerlab.models import supervectors as sv
from speakerlab.models.alignment import Aligner
from speakerlab.models.augmentation import add_noise, add_reverberation
from speakerlab.models.batches import stack_recordings
from speakerlab.models.hmm import GmmHmm
from speakerlab.models.streams import (
    LINEAR_STREAM,
    MEL_STREAM,
    Stream,
    compute_log_spectrogram,
    convert_to_energies,
    extract_harmonics,
)
from speakerlab.models.training import train_hmm
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.provenance import is_builtin
from speakerlab.support.settings import check_fields
from speakerlab.support.workers import map_parallel, split_into_blocks
from speakerlab.systems.base import (
    Arrays,
    System,
    Takes,
    build_from_arrays,
    convert_to_arrays,
    estimate_state_count,
    sample_evenly,
)
from speakerlab.systems.normalisation import subtract_adaptive_cohort

# These limits bound the time and memory of training.
_MAX_TAKES, _MAX_FRAMES, _MIN_SPEAKERS = 200, 60_000, 8
_MAX_HMM_TAKES, _MAX_WARPED_SPEAKERS, _MAX_WARPED_TAKES = 120, 24, 4

_MIN_PSEUDO_SPEAKERS, _WIDE_WARP_EXPONENT = 24, 1.7  # wider warps add pseudo-speakers up to this count
_ALIGNMENT_CEPSTRA = 20  # higher cepstra depend more on the speaker than on the position in the phrase
_CEPSTRAL_WCCN, _HARMONIC_WCCN = (80, 0.25), (20, 0)  # `directions` and `whitening` of `fit_wccn`
_REVERBERANT_WEIGHT = 0.2  # of the mean of a speaker's reverberant copies, in each template
_SELF_SCORE_EXPONENT = 0.75  # templates are divided by this power of their score for their own takes
_STORED_NORM = 128  # of stored int8 vectors: they compress well, and rounding moves a score by about 0.002


class _Batch(NamedTuple):
    """The features of recordings that `stack_recordings` has concatenated."""

    streams: list[np.ndarray]
    alignment_features: np.ndarray
    bounds: np.ndarray


class _Background(NamedTuple):
    aligner: Aligner
    spaces: list[sv.Space]


@dataclass(frozen=True, kw_only=True)
class Supervector(System):
    """The default system. Most settings control one component, which notebook 06 disables in turn.

    Attributes
    ----------
    streams : the cepstral streams, which have equal weights; the first is also used for alignment
    harmonics : the weight of one more stream, which holds the pitch harmonics
    states, mixtures : of the background HMM; by default 8 states for a word, 14 for four digits
    sharpness : the acoustic scale; below 1, a frame's posterior spreads over more Gaussians
    warps : VTLP factors, which make pseudo-speakers for the background and the cohort
    noisy, reverberant : augment the takes with a copy in simulated noise, and one in a simulated room
    whiten : apply WCCN to the features
    nuisance : the strength of the nuisance attribute projection (NAP)
    nearest : the weight of the best-matching template, against the mean of the templates
    rivals : the size of the adaptive cohort, whose mean score is subtracted
    """

    streams: tuple[Stream, ...] = (MEL_STREAM, LINEAR_STREAM)
    harmonics: float = 0.08
    states: int | None = None
    mixtures: int = 6
    sharpness: float = 0.2
    warps: tuple[float, ...] = (0.87, 1.15)
    noisy: bool = True
    reverberant: bool = True
    whiten: bool = True
    nuisance: float = 0.5
    nearest: float = 0.5
    rivals: int = 8

    has_supervectors = True

    def __post_init__(self) -> None:
        check_fields(self)
        if not self.streams or min([self.sharpness, *self.warps]) <= 0 or min(self.nuisance, self.rivals) < 0:
            raise SpeakerlabError("give a stream, sharpness and warps above 0, and nuisance and rivals of at least 0")
        if not 0 <= self.harmonics < 1:
            raise SpeakerlabError(f"harmonics must be at least 0 and below 1, not {self.harmonics}")

    def features(self, audio: Audio) -> np.ndarray:
        return compute_log_spectrogram(audio)

    def extract_features(self, recording: Recording, audio: Audio, spectrogram: np.ndarray | None = None) -> np.ndarray:
        return self.features(audio) if spectrogram is None else spectrogram

    def for_any_phrase(self) -> Supervector:
        """Return the system with a GMM in place of the phrase's HMM, and no cohort, whose phrases would differ."""
        return replace(self, states=1, mixtures=32, rivals=0)

    def enrol(self, takes: Takes) -> Arrays:
        """Return models whose rows are the speakers and then the pseudo-speakers. Together they are the cohort."""
        indices = _select_training_speakers(takes)
        models, templates = self._train_models([takes[i] for i in indices], self.states or _choose_state_count(takes))
        other_indices = sorted(set(range(len(takes))) - set(indices))
        speakers = templates[: len(indices)] + self._enrol_clients(models, [takes[i] for i in other_indices])
        rows = [speakers[position] for position in np.argsort(indices + other_indices)] + templates[len(indices) :]
        return models | _stack_templates(rows) | {"speakers": np.array(len(takes)), "cohort": np.array(len(rows))}

    def extend(self, models: Arrays, takes: Takes) -> Arrays:
        new_arrays = _stack_templates(self._enrol_clients(models, takes)) if len(takes) else {}
        return models | {name: np.concatenate([models[name], rows]) for name, rows in new_arrays.items()}

    def score(self, models: Arrays, tests: Sequence[np.ndarray]) -> np.ndarray:
        return self.score_with_raw(models, tests)[1]

    def score_with_raw(self, models: Arrays, tests: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        vectors, scales = sv.quantise_rows(self.compute_supervectors(models, tests))
        scale_products = np.outer(models["scales"].astype(float), scales)
        template_scores = sv.compute_dot_products(models["templates"], vectors) * scale_products
        starts, cohort_size = np.cumsum(models["counts"]) - models["counts"], int(models["cohort"])
        scores = (1 - self.nearest) * np.add.reduceat(template_scores, starts) / models["counts"][:, None]
        scores += self.nearest * np.maximum.reduceat(template_scores, starts)
        stacked = np.array([scores, subtract_adaptive_cohort(scores, self.rivals, cohort_size)], np.float32)
        raw_scores, normalised = np.delete(stacked, slice(int(models["speakers"]), cohort_size), axis=1)
        return raw_scores, normalised

    def compute_supervectors(self, models: Arrays, spectrograms: Sequence[np.ndarray]) -> np.ndarray:
        background = self._load_background(models)
        blocks = split_into_blocks(spectrograms, 16)
        batches = (self._extract_batch(list(map(convert_to_energies, block))) for block in blocks)
        return np.concatenate([self._project_batch(background, batch) for batch in batches])

    def compute_frame_contributions(self, models: Arrays, speaker_index: int, test: np.ndarray) -> np.ndarray:
        (aligner, spaces), batch = self._load_background(models), self._extract_batch([convert_to_energies(test)])
        exact_vector = self._project_batch(_Background(aligner, spaces), batch)[0]
        vector = np.multiply(*sv.quantise_rows(exact_vector))
        row = speaker_index + int(models["cohort"] - models["speakers"]) * (speaker_index >= models["speakers"])
        rows = slice(models["counts"][:row].sum(), models["counts"][: row + 1].sum())
        templates = models["templates"][rows] * models["scales"][rows, None]
        template = (1 - self.nearest) * templates.mean(axis=0) + self.nearest * templates[np.argmax(templates @ vector)]
        posteriors = aligner.compute_posteriors(batch.alignment_features, batch.bounds)[: len(test)]
        ends = np.cumsum([len(space.means) * space.transform.shape[1] for space in spaces])
        terms = np.full(len(test), template @ (vector - exact_vector) / len(test))  # the rounding error, spread evenly
        parts = np.split(template, ends[:-1])
        for space, frames, part, weight in zip(spaces, batch.streams, parts, self._stream_weights, strict=True):
            norm = np.linalg.norm(space.offsets(posteriors, frames, batch.bounds) @ space.transform) + 1e-12
            weights = part.reshape(len(space.means), -1) @ space.transform.T * (weight**0.5 / norm)
            terms += space.split_by_frame(posteriors, frames[: len(test)], weights)
        return terms

    @property
    def _stream_weights(self) -> list[float]:
        """The squared norm of each stream's part of a supervector."""
        weights = [(1 - self.harmonics) / len(self.streams)] * len(self.streams)
        return [*weights, self.harmonics] if self.harmonics else weights

    def _train_models(self, takes: Takes, states: int) -> tuple[Arrays, list[Arrays]]:
        """Return the shared parameters, and the templates of the speakers of `takes` and then of pseudo-speakers."""
        speakers = [list(map(convert_to_energies, speaker_takes)) for speaker_takes in takes]
        background, vectors = self._train_background(speakers, states)
        real_vectors, pseudo_vectors = vectors[: len(speakers)], vectors[len(speakers) :]
        deviations = np.concatenate([rows - rows.mean(axis=0) for rows in real_vectors])
        basis = sv.nuisance_basis(deviations, self.nuisance, deviations[:0])
        # Only `extend` reads the arrays named "extension.*", so a verifier without a background does not save them.
        models = dict(zip(("extension.basis", "extension.scales"), sv.quantise_rows(basis, _STORED_NORM), strict=True))
        models |= convert_to_arrays(background.aligner.model, "background")
        for index, space in enumerate(background.spaces):
            models |= convert_to_arrays(space, f"space{index}")
        take_vectors = list(map(self._mix_copies, real_vectors, map(len, speakers), strict=True))
        pseudo_means = [rows.mean(axis=0, keepdims=True) for rows in pseudo_vectors]
        return models, _build_templates(take_vectors + pseudo_means, basis)

    def _train_background(self, speakers: Takes, states: int) -> tuple[_Background, list[np.ndarray]]:
        """Return the background, and the supervectors of each speaker's augmented takes and of each pseudo-speaker."""
        wide_warps = [warp**_WIDE_WARP_EXPONENT for warp in self.warps]
        warped = list(product(self.warps, sample_evenly(_MAX_WARPED_SPEAKERS, speakers)))
        warped += sample_evenly(max(_MIN_PSEUDO_SPEAKERS - len(warped), 0), list(product(wide_warps, speakers)))
        batches = [self._extract_batch(self._augment_takes(takes, self.noisy)) for takes in speakers]
        batches += [self._extract_batch(sample_evenly(_MAX_WARPED_TAKES, takes), warp) for warp, takes in warped]
        # The HMM and the Gaussians are trained without the noisy and reverberant copies, which follow these bounds.
        clean_bounds = [batch.bounds[: len(takes) + 1] for batch, takes in zip(batches, speakers, strict=False)]
        clean_bounds += [batch.bounds for batch in batches[len(speakers) :]]

        def split_clean_takes(arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
            pairs = zip(arrays, clean_bounds, strict=True)
            return [frames[start:end] for frames, bounds in pairs for start, end in pairwise(bounds.tolist())]

        hmm_takes = sample_evenly(_MAX_HMM_TAKES, split_clean_takes(batch.alignment_features for batch in batches))
        hmm = train_hmm(hmm_takes, states=states, mixtures=self.mixtures, iterations=2, floor=0.3)
        aligner, spaces, offsets_by_stream = Aligner(hmm, self.sharpness), [], []
        posteriors = [aligner.compute_posteriors(batch.alignment_features, batch.bounds) for batch in batches]
        clean_posteriors = np.concatenate(split_clean_takes(posteriors))
        for index, features in enumerate(zip(*(batch.streams for batch in batches), strict=True)):
            space = sv.Space.fit_gaussians(clean_posteriors, np.concatenate(split_clean_takes(features)))
            offsets = list(map(space.offsets, posteriors, features, (batch.bounds for batch in batches), strict=True))
            if self.whiten:
                directions, whitening = _CEPSTRAL_WCCN if index < len(self.streams) else _HARMONIC_WCCN
                space = replace(space, transform=sv.fit_wccn(offsets[: len(speakers)], directions, whitening))
            spaces.append(space)
            offsets_by_stream.append([batch_offsets @ space.transform for batch_offsets in offsets])
        vectors = [sv.joined(offsets, self._stream_weights) for offsets in zip(*offsets_by_stream, strict=True)]
        return _Background(aligner, spaces), vectors

    def _enrol_clients(self, models: Arrays, takes: Takes) -> list[Arrays]:
        """Return the templates of speakers who did not train `models`."""
        blocks = split_into_blocks(takes, 32)
        return list(chain(*map_parallel(partial(self._build_client_templates, models), blocks, "Enrolling")))

    def _build_client_templates(self, models: Arrays, takes: Takes) -> list[Arrays]:
        """Return the templates of each speaker of `takes`, computed separately so that rounding cannot couple them."""
        background = self._load_background(models)
        basis = models["extension.basis"] * models["extension.scales"][:, None]
        templates = []
        for speaker_takes in takes:
            spectrograms = list(map(convert_to_energies, speaker_takes))
            vectors = self._project_batch(background, self._extract_batch(self._augment_takes(spectrograms, False)))
            templates += _build_templates([self._mix_copies(vectors, len(spectrograms))], basis)
        return templates

    def _augment_takes(self, takes: Sequence[np.ndarray], noisy: bool) -> list[np.ndarray]:
        """Return `takes`, then their noisy copies if `noisy` is true, then their reverberant copies."""
        reverberant_copies = map(add_reverberation, takes if self.reverberant else ())
        return [*takes, *map(add_noise, takes if noisy else ()), *reverberant_copies]

    def _mix_copies(self, vectors: np.ndarray, take_count: int) -> np.ndarray:
        """Return (take_count, size) rows from the supervectors `vectors` of one speaker's augmented takes."""
        weight = _REVERBERANT_WEIGHT * self.reverberant
        return (1 - weight) * vectors[:take_count] + weight * vectors[-take_count:].mean(axis=0)

    def _load_background(self, models: Arrays) -> _Background:
        spaces = [build_from_arrays(sv.Space, models, f"space{index}") for index in range(len(self._stream_weights))]
        return _Background(Aligner(build_from_arrays(GmmHmm, models, "background"), self.sharpness), spaces)

    def _project_batch(self, background: _Background, batch: _Batch) -> np.ndarray:
        """Return the (recordings, size) supervectors of `batch`."""
        posteriors = background.aligner.compute_posteriors(batch.alignment_features, batch.bounds)
        pairs = zip(background.spaces, batch.streams, strict=True)
        offsets = [space.offsets(posteriors, frames, batch.bounds) @ space.transform for space, frames in pairs]
        return sv.joined(offsets, self._stream_weights)

    def _extract_batch(self, spectrograms: Sequence[np.ndarray], warp: float = 1) -> _Batch:
        frames, bounds = stack_recordings(spectrograms)
        streams = [
            stream(frames, warp, bounds)
            if is_builtin(stream)
            else stack_recordings([stream(spectrogram, warp) for spectrogram in spectrograms])[0]
            for stream in self.streams
        ]
        if any(len(features) != len(frames) for features in streams):
            raise SpeakerlabError("a stream must return one row for each frame of the spectrogram")
        streams += [extract_harmonics(frames, warp, bounds)] if self.harmonics else []
        return _Batch(streams, streams[0].take(_list_alignment_columns(self.streams[0]), axis=1), bounds)


def _build_templates(speakers: list[np.ndarray], basis: np.ndarray) -> list[Arrays]:
    """Apply NAP with `basis` to each speaker's (takes, size) rows, normalise them and quantise them."""
    ends, templates = np.cumsum([len(rows) for rows in speakers]), []
    for rows, projected in zip(speakers, np.split(sv.projected(np.vstack(speakers), basis), ends[:-1]), strict=True):
        self_score = np.maximum(projected.mean(axis=0) @ rows.mean(axis=0), 1e-6)
        values, scales = sv.quantise_rows(projected / self_score**_SELF_SCORE_EXPONENT, _STORED_NORM)
        templates.append({"templates": values, "scales": scales, "counts": np.array([len(rows)])})
    return templates


def _stack_templates(speakers: list[Arrays]) -> Arrays:
    return {name: np.concatenate([arrays[name] for arrays in speakers]) for name in speakers[0]}


def _select_training_speakers(takes: Takes) -> list[int]:
    """Return the indices of evenly spaced speakers, within `_MAX_TAKES` and `_MAX_FRAMES`."""
    lengths = [len(take) for speaker_takes in takes for take in speaker_takes]
    fraction = min(_MAX_TAKES / len(lengths), _MAX_FRAMES / sum(lengths))
    return sample_evenly(max(int(fraction * len(takes)), _MIN_SPEAKERS), range(len(takes)))


def _choose_state_count(takes: Takes) -> int:
    """Return one state for every 7 frames up to 8 states, and above that a count that grows with the square root."""
    linear_count = estimate_state_count(takes, 7)
    return min(linear_count, round((8 * linear_count) ** 0.5))


@cache
def _list_alignment_columns(stream: Stream) -> np.ndarray:
    return np.arange((1 + stream.deltas) * stream.cepstra).reshape(-1, stream.cepstra)[:, :_ALIGNMENT_CEPSTRA].ravel()
