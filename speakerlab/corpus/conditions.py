"""Test conditions: additive noise and a channel, applied to recordings when they are read."""

import hashlib
import math
import os
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import soundfile

from speakerlab.corpus.audio import NARROW_RATE, WIDE_RATE, Audio
from speakerlab.corpus.reading import MAX_SECONDS, read_audio
from speakerlab.corpus.recordings import TEST_TAKES, Corpus
from speakerlab.corpus.takes import Recording, TransformedReader
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path
from speakerlab.support.settings import parse_setting

AudioSource = Audio | str | os.PathLike[str]
_TELEPHONE_HZ = (300, 3400)
_BUILT_IN_NAMES = {"noise": "white", "channel": "telephone"}


@dataclass(frozen=True, eq=False)
class Conditions:
    """Additive noise, followed by a channel that filters both the speech and the noise."""

    label: str
    snr_db: float | None
    noise: Audio | None
    channel: Audio | str | None
    seed: int

    @classmethod
    def from_settings(
        cls, noise: AudioSource | None, snr_db: float | None, channel: AudioSource | None, seed: int = 0
    ) -> Conditions:
        """Validate and load these settings of `run_experiment`. With `snr_db` alone, the noise is white."""
        snr_db = parse_setting("snr_db", snr_db)
        noise_name, noise_audio = _load_setting("noise", noise)
        channel_name, response = _load_setting("channel", channel)
        if noise_audio and snr_db is None:
            raise SpeakerlabError("noise needs a level; set snr_db too, such as 10")
        labels = [] if snr_db is None else [f"{noise_name} noise at {snr_db:g} dB".removeprefix("white").strip()]
        labels += [f"{channel_name or 'another'} channel"] if response else []
        return cls(", ".join(labels), snr_db, noise_audio if isinstance(noise_audio, Audio) else None, response, seed)

    @property
    def rate(self) -> int:
        """The highest sample rate at which the channel's output can be compared."""
        is_narrow = self.channel.rate < WIDE_RATE if isinstance(self.channel, Audio) else self.channel
        return NARROW_RATE if is_narrow else WIDE_RATE

    def __call__(self, recording: Recording) -> Recording:
        """Return `recording` under these conditions. Its digest and `seed` determine the noise samples."""
        if not self.label or recording.problem:
            return recording
        read = TransformedReader(recording.read, partial(self._degrade_audio, recording.digest))
        return replace(recording, read=read, digest="", measured_by=None)  # keeps the clean audio's bandwidth

    def _degrade_audio(self, digest: str, audio: Audio) -> Audio:
        if self.snr_db is not None:
            audio = audio.resample(min(audio.rate, WIDE_RATE))  # noise above 8 kHz must not count in the SNR
            audio = _add_noise(audio, self.snr_db, self.noise, f"{digest} {self._noise_id} {self.seed}")
        if isinstance(self.channel, Audio):
            return _convolve_audio(audio, self.channel)
        return _simulate_telephone(audio) if self.channel else audio

    @cached_property
    def _noise_id(self) -> str:
        return f"{self.noise.rate} {hashlib.sha256(self.noise.samples.data).hexdigest()}" if self.noise else "white"


def with_noise(
    corpus: Corpus, snr_db: float, *, noise: Audio | None = None, takes: slice = TEST_TAKES, seed: int = 0
) -> Corpus:
    """Return `corpus` with noise added to some takes when they are read.

    Parameters
    ----------
    snr_db : float
        The signal-to-noise ratio over each whole recording, in dB.
    noise : Audio, optional
        A noise recording, from which each take gets a random segment. By default, white noise.
    takes : slice
        As for `Corpus.select`. By default the test takes, so that enrolment stays clean.
    seed : int
        Together with a take's digest, it determines that take's noise samples.
    """
    if snr_db is None:
        raise SpeakerlabError("snr_db must be a number of decibels, not None")
    conditions = Conditions.from_settings(noise, snr_db, None, seed)
    return corpus.map_takes(conditions, takes, conditions.label)


def _load_setting(setting: str, value: AudioSource | None) -> tuple[str, Audio | str | None]:
    """Return the display name of a `noise` or `channel` value, and its audio or built-in name."""
    name, source = "", value if isinstance(value, Audio) else parse_setting(setting, value)
    if isinstance(source, str):
        name, built_in = Path(source).stem, _BUILT_IN_NAMES[setting]
        if source.lower() == built_in:
            return name, built_in
        if not (path := expand_path(source)).is_file():
            raise SpeakerlabError(f"{setting}: no such file as {source}; {built_in} is built in")
        try:  # unlike a take, this file may have any duration, and its first channel is used
            with soundfile.SoundFile(path) as file:
                source = Audio(file.read(MAX_SECONDS * file.samplerate, "float32", True)[:, 0], file.samplerate)
        except soundfile.LibsndfileError, TypeError:  # TypeError: a .raw file name
            source = read_audio(path, channel=0)
    if source and not (np.isfinite(source.samples).all() and source.samples.any()):
        raise SpeakerlabError(f"{setting} must be audio that is finite and not silent")
    return name, source


def _add_noise(audio: Audio, snr_db: float, noise: Audio | None, seed: str) -> Audio:
    rng = np.random.default_rng(int(hashlib.sha256(seed.encode()).hexdigest(), 16))
    if noise is None:
        noise_samples = rng.standard_normal(len(audio.samples), dtype=np.float32)
    else:
        indices = rng.integers(len(noise.samples)) + np.arange(math.ceil(audio.seconds * noise.rate) + 64)
        segment = Audio(noise.samples.take(indices, mode="wrap"), noise.rate).resample(audio.rate)
        noise_samples = np.resize(segment.samples, len(audio.samples))
    gain = audio.samples.std() / (noise_samples.std() or 1) * 10 ** (-snr_db / 20)
    return Audio(audio.samples + gain * noise_samples, audio.rate)


def _convolve_audio(audio: Audio, response: Audio) -> Audio:
    """Return the full convolution with an impulse `response`, scaled to the peak level of `audio`."""
    from scipy.signal import fftconvolve

    convolved = fftconvolve(audio.samples, response.resample(audio.rate).samples)
    return Audio(convolved * np.abs(audio.samples).max() / np.abs(convolved).max(), audio.rate)


def _simulate_telephone(audio: Audio) -> Audio:
    """Band-pass to 300-3400 Hz at 8 kHz, and quantise to 8-bit mu-law."""
    from librosa import mu_compress, mu_expand
    from scipy.signal import butter, sosfilt

    sections = butter(4, _TELEPHONE_HZ, "bandpass", fs=NARROW_RATE, output="sos")
    filtered = sosfilt(sections, audio.resample(NARROW_RATE).samples)
    levels = np.round(127 * mu_compress(0.5 * filtered / np.abs(filtered).max(), quantize=False)) / 127
    return Audio(mu_expand(levels, quantize=False), NARROW_RATE)
