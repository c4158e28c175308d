"""Measure recordings, and find those that a corpus must exclude."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.bandwidth import TELEPHONE_BAND, describe_low_bandwidth, measure_bandwidth
from speakerlab.corpus.layouts import EXTENSION
from speakerlab.corpus.takes import LeftOut, Recording
from speakerlab.support.errors import AudioError, UnusableAudioError
from speakerlab.support.workers import map_parallel, split_into_blocks


def check_audio(recordings: Sequence[Recording]) -> tuple[Recording, ...]:
    """Measure `recordings`, and set `problem` on those below telephone band unless they are the majority."""
    recordings = measure_recordings(recordings)
    if 2 * sum(recording.bandwidth >= TELEPHONE_BAND for recording in recordings) < len(recordings):
        return recordings
    return tuple(map(_flag_low_bandwidth, recordings))


def measure_recordings(recordings: Sequence[Recording]) -> tuple[Recording, ...]:
    """Decode each recording that is not yet measured, and fill in its measurements or its `problem`."""
    if all(recording.is_measured for recording in recordings):
        return tuple(recordings)
    return tuple(chain(*map_parallel(_measure_block, split_into_blocks(recordings, 100), "Checking recordings")))


def decode_recording(recording: Recording) -> tuple[Recording, Audio | None]:
    """Return the measured recording and its audio, or the recording with its `problem` and None.

    This is the check for enrolment: audio below telephone band is always a problem, as it is in `Verifier.verify`.
    """
    recording, audio = _read_and_measure(recording)
    recording = _flag_low_bandwidth(recording)
    return recording, None if recording.problem else audio


def hash_audio(audio: Audio) -> str:
    """Return a hash of the samples and the sample rate."""
    digest = hashlib.sha256(audio.samples.data)
    digest.update(str(audio.rate).encode())
    return digest.hexdigest()[:32]


def find_duplicates(recordings: Sequence[Recording]) -> Iterator[LeftOut]:
    """Yield the duplicates within a phrase, which would leak an enrolment take into the tests.

    The earliest take stays. Audio that is labelled with two speakers is excluded for both, as either may be wrong.
    """
    recordings = sorted(recordings, key=lambda recording: not recording.path.lower().endswith((".wav", ".flac")))
    by_digest: dict[tuple[str, str], dict[str, Recording]] = defaultdict(dict)
    for recording in recordings:
        by_digest[recording.phrase, recording.digest].setdefault(recording.speaker, recording)
    by_stem: dict[tuple[str, str, str], Recording] = {}
    for recording in recordings:
        originals = by_digest[recording.phrase, recording.digest]
        first = by_stem.setdefault((recording.speaker, recording.phrase, EXTENSION.sub("", recording.path)), recording)
        if other := next((take for speaker, take in originals.items() if speaker != recording.speaker), None):
            reason = f"the same sound as {other.path}, of speaker {other.speaker}; delete the one that is misfiled"
        elif originals[recording.speaker] is not recording:
            reason = f"a copy of {originals[recording.speaker].path}"
        elif first is not recording and abs(first.seconds - recording.seconds) < 0.2:
            reason = f"a copy of {first.path} in another format"
        else:
            continue
        yield LeftOut(recording.path, reason, recording)


def _measure_block(recordings: Sequence[Recording]) -> list[Recording]:
    return [recording if recording.is_measured else _read_and_measure(recording)[0] for recording in recordings]


def _read_and_measure(recording: Recording) -> tuple[Recording, Audio | None]:
    try:
        audio = recording.read()
    except AudioError as error:
        problem = str(error).removeprefix(f"{recording.path}: ")
        unreadable = not isinstance(error, UnusableAudioError)
        return replace(recording, digest="", problem=problem, unreadable=unreadable), None
    frame_length = audio.rate // 50
    frames = audio.samples[: len(audio.samples) // frame_length * frame_length].reshape(-1, frame_length)
    power = np.sort(np.einsum("ij,ij->i", frames, frames))
    power = power[power > 0]
    return replace(
        recording,
        digest=hash_audio(audio),
        measured_by=recording.read,
        decoded=True,
        seconds=audio.seconds,
        rate=audio.rate,
        bandwidth=(recording.measured_by is None and recording.bandwidth) or measure_bandwidth(audio),
        clipped_fraction=audio.clipped_fraction,
        dynamic_range=10 * math.log10(power[-1] / power[len(power) // 10]) if len(power) else 0.0,
    ), audio


def _flag_low_bandwidth(recording: Recording) -> Recording:
    problem = recording.digest and describe_low_bandwidth(recording.bandwidth)
    return replace(recording, problem=problem) if problem else recording
