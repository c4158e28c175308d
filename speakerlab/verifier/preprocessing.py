"""Decode recordings, once each, and extract the features that a verifier stores and scores."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from speakerlab.corpus.audio import NARROW_RATE, WIDE_BAND, WIDE_RATE, Audio
from speakerlab.corpus.bandwidth import select_sample_rate
from speakerlab.corpus.recordings import Corpus
from speakerlab.corpus.takes import LeftOut, Recording
from speakerlab.corpus.validation import decode_recording
from speakerlab.models.features import PAPER_A
from speakerlab.models.streams import compute_log_spectrogram
from speakerlab.support.errors import AudioError
from speakerlab.systems.backend import map_recordings
from speakerlab.systems.base import System

STEPS_PER_NAT = 8
"""The resolution of a stored log spectrogram, about 0.5 dB, at which each value fits in one byte."""
_MIN_FRAMES = 5  # of a part of a recording
_MAX_COPY_DIFFERENCE = 0.25  # mean, in nats; two utterances of one speaker differ by about 1


class Take(NamedTuple):
    """One recording at one sample rate: the system's features, and the log spectrogram for the phrase check."""

    features: Any
    spectrogram: np.ndarray


type Span = tuple[int, int]
"""The first and the last index of a range of speech frames."""


def quantise_spectrogram(spectrogram: np.ndarray) -> np.ndarray:
    """Round a log `spectrogram` to the resolution at which it is stored."""
    return (np.round(spectrogram.astype(np.float32) * STEPS_PER_NAT) / STEPS_PER_NAT).astype(np.float16)


def extract_takes(system: System, corpus: Corpus) -> tuple[Corpus, dict[Recording, dict[int, Take]]]:
    """Return the checked `corpus`, without takes that hold no speech, and each recording's takes by sample rate."""
    results = map_recordings(partial(_decode_recording, system), corpus.recordings)
    decoded = [result for result in results if not isinstance(result, str)]
    by_reader = {id(recording.read): result for recording, result in decoded}
    corpus = replace(corpus, recordings=tuple(recording for recording, _ in decoded)).validate_recordings()
    takes, left_out = {}, list(corpus.left_out)
    for recording in corpus.recordings:
        if isinstance(result := by_reader[id(recording.read)], str):
            left_out.append(LeftOut(recording.path, result, recording))
        else:
            takes[recording] = result
    return replace(corpus, recordings=tuple(takes), left_out=tuple(left_out)), takes


class TestRecording:
    """A recording to be judged. Its analyses are cached, so that any number of claims can share them."""

    __test__ = False

    def __init__(self, system: System, recording: Recording) -> None:
        if recording.problem:
            raise AudioError(recording.problem)
        self._system, self._recording, self._audio = system, recording, recording.read()
        self.rate = select_sample_rate(self._audio)
        self._analyses: dict[int, tuple[Audio, np.ndarray]] = {}
        self._takes: dict[tuple[int, Span | None], Take] = {}

    def get_spectrogram(self, rate: int) -> np.ndarray:
        """Return the log spectrogram of all speech frames. Raise `AudioError` if there are none."""
        if rate not in self._analyses:
            audio = self._audio.declip_and_resample(rate)
            self._analyses[rate] = audio, compute_log_spectrogram(audio)
        return self._analyses[rate][1]

    def get_take(self, rate: int, span: Span | None) -> Take:
        """Return the take of the frames of `get_spectrogram(rate)` in `span`, or of all if `span` is None."""
        if (rate, span) not in self._takes:
            spectrogram, audio = self.get_spectrogram(rate), self._analyses[rate][0]
            if span:
                first, last = max(min(span[0], span[1] + 1 - _MIN_FRAMES), 0), max(span[1], _MIN_FRAMES - 1)
                audio, spectrogram = _cut_audio(audio, first, last), spectrogram[first : last + 1]
                with suppress(AudioError):  # a wrong word of a prompt may be aligned to a few frames without a vowel
                    spectrogram = compute_log_spectrogram(audio)
            try:
                features = self._system.extract_features(self._recording, audio, spectrogram)
            except AudioError as error:
                if not span:
                    raise
                features = str(error)  # it scores minus infinity
            self._takes[rate, span] = Take(features, spectrogram)
        return self._takes[rate, span]


class CopyIndex[T]:
    """Finds the stored take that a spectrogram is a copy of, also after a change of level or of file format."""

    def __init__(self, labelled_takes: Iterable[tuple[T, Take]] = ()) -> None:
        self._entries: dict[tuple[int, ...], list[tuple[T, np.ndarray]]] = defaultdict(list)
        self._middle_frames: dict[tuple[int, ...], np.ndarray] = {}
        for label, take in labelled_takes:
            self.add_take(label, take)

    def add_take(self, label: T, take: Take) -> None:
        """Add `take`, whose copies `find_original` then answers with `label`."""
        self._entries[take.spectrogram.shape].append((label, take.spectrogram))
        self._middle_frames.pop(take.spectrogram.shape, None)

    def find_original(self, spectrogram: np.ndarray) -> T | None:
        """Return the label of the take that `spectrogram` is a copy of, or None."""
        shape, middle = spectrogram.shape, len(spectrogram) // 2
        if not (entries := self._entries.get(shape)):
            return None
        if shape not in self._middle_frames:
            self._middle_frames[shape] = np.array([stored[middle] for _, stored in entries], np.float32)
        distances = np.abs(self._middle_frames[shape] - spectrogram[middle]).mean(axis=1)
        label, stored = entries[distances.argmin()]
        is_copy = distances.min() < 2 * _MAX_COPY_DIFFERENCE and (
            np.abs(np.subtract(stored, spectrogram, dtype=np.float32)).mean() < _MAX_COPY_DIFFERENCE
        )
        return label if is_copy else None


def _decode_recording(system: System, recording: Recording) -> tuple[Recording, dict[int, Take] | str]:
    """Return the measured `recording`, and its take at each rate that its audio supports or an error message."""
    recording, audio = decode_recording(recording)
    if audio is None:
        return recording, recording.problem
    takes = {}
    try:
        for rate in (NARROW_RATE, WIDE_RATE) if audio.rate >= 2 * WIDE_BAND else (NARROW_RATE,):
            resampled = audio.declip_and_resample(rate)
            spectrogram = quantise_spectrogram(compute_log_spectrogram(resampled))
            takes[rate] = Take(system.extract_features(recording, resampled, spectrogram), spectrogram)
    except AudioError as error:
        return recording, str(error)
    return recording, takes


def _cut_audio(audio: Audio, first: int, last: int) -> Audio:
    """Return speech frames `first` to `last` of `audio` with the adjacent silence, from which noise is estimated."""
    hop, frames = round(PAPER_A.hop_ms * audio.rate / 1000), PAPER_A.select_frames(PAPER_A.compute_band_energies(audio))
    start = (frames[first - 1] + 1) * hop if first else 0
    stop = (frames[last + 1] + 1) * hop if last + 1 < len(frames) else None
    return Audio(audio.samples[start:stop], audio.rate)
