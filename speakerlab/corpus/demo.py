"""The synthetic corpora: seeded speakers who say digit strings, with random variation between takes.

A take depends only on its speaker, phrase and number, and is synthesised when it is read. Every spread is the standard
deviation of a logarithm, so 0.05 is about 5%.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from pathlib import Path

import numpy as np

from speakerlab.corpus import synthesis
from speakerlab.corpus.audio import WIDE_RATE, Audio
from speakerlab.corpus.recordings import Corpus, describe_english_digits
from speakerlab.corpus.synthesis import ASPIRATION, DAMPING, FORMANTS, FRICATION, FRICATION_HZ, HOP, PITCH, VOICING
from speakerlab.corpus.takes import Recording
from speakerlab.support.errors import SpeakerlabError, make_unknown_name_error
from speakerlab.support.settings import parse_setting

PHRASES = ("2580", "1947")
SIZES = {"demo": (40, 10), "demo-80": (80, 40)}  # speakers, takes

_CLUSTER_SEED, _SPEAKER_SEED, _TEMPO_SEED, _TAKE_SEED = range(4)
_FRAME_RATE = WIDE_RATE / HOP
_MAX_CACHED_SECONDS = 4  # of a take; it bounds the cache's memory
_SILENCE_SECONDS = 0.5  # the total at both ends of a take

# Each voice trait has a male mean, a female mean, a between-speaker spread and a between-take spread.
_TRAITS = {
    "formant_scale": (1.0, 1.15, 0.045, 0.007),
    "pitch": (115, 205, 0.15, 0.05),
    "pitch_range": (0.12, 0.14, 0.35, 0.25),
    "open_quotient": (0.55, 0.65, 0.15, 0.05),
    "spectral_tilt": (0.35, 0.5, 0.30, 0.08),
    "jitter": (0.015, 0.012, 0.35, 0.20),
    "breathiness": (0.010, 0.014, 0.45, 0.20),
    "damping": (1.0, 1.1, 0.18, 0.07),
    "sibilance": (1.0, 1.0, 0.35, 0.15),
    "formant_time_constant": (0.02, 0.02, 0.20, 0.10),
}
_MALE, _FEMALE, _SPEAKER_SPREAD, _TAKE_SPREAD = np.array(list(_TRAITS.values())).T

# The spread of each column of `synthesis.TARGETS`: per speaker, per speaker and phoneme, and per segment of a take.
_ANATOMY_SPREAD = np.array([0.04, 0.03, 0.03, 0.035, 0.025, 0.02, 0.01, 0, 0, 0, 0, 0.07, 0.15, 0])
_ACCENT_SPREAD = np.array([0.05, 0.04, 0.03, 0.02, 0.015, 0.01, 0, 0.12, 0.15, 0.2, 0.2, 0.04, 0.1, 0.03])
_SEGMENT_SPREAD = np.array([0.03, 0.025, 0.02, 0.015, 0.01, 0.01, 0, 0.1, 0.12, 0.2, 0.2, 0.03, 0.1, 0.025])


@dataclass(frozen=True)
class _Voice:
    traits: np.ndarray  # in the order of _TRAITS
    targets: np.ndarray  # (segments, columns)
    seconds: np.ndarray  # (segments,)


@lru_cache(maxsize=1024)
def _sample_voice(speaker: int) -> _Voice:
    """Sample a speaker's parameters. Of every ten speakers, four form a cluster and one is an outlier."""
    group, index = divmod(speaker - 1, 10)
    speaker_rng, cluster_rng = map(np.random.default_rng, ([_SPEAKER_SEED, speaker], [_CLUSTER_SEED, group]))
    in_cluster = index in (0, 3, 4, 8)
    cluster_weight, speaker_weight = (0.6, 0.6) if in_cluster else (0.0, 1.6 if index == 6 else 1.0)

    def perturb_values(means: np.ndarray, spread: np.ndarray | float) -> np.ndarray:
        cluster_z, speaker_z = cluster_rng.standard_normal(means.shape), speaker_rng.standard_normal(means.shape)
        return means * np.exp(spread * (cluster_weight * cluster_z + speaker_weight * speaker_z).clip(-3, 3))

    traits = perturb_values(_FEMALE if (group if in_cluster else group + index) % 2 else _MALE, _SPEAKER_SPREAD)
    targets = perturb_values(synthesis.TARGETS, _ACCENT_SPREAD)
    targets *= perturb_values(np.ones(len(_ANATOMY_SPREAD)), _ANATOMY_SPREAD)
    return _Voice(traits, targets, perturb_values(synthesis.SECONDS, 0.12) * perturb_values(np.ones(1), 0.06))


@lru_cache(maxsize=64)
def _plan_segments(phrase: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the phrase's rows of `synthesis.TARGETS`, with a breath and pauses, and a pitch contour over them."""
    words = [synthesis.find_segments([*synthesis.PHONEMES[digit], "pause"]) for digit in phrase]
    rows = np.concatenate([synthesis.find_segments(["pause", "breath", "pause"]), *words])
    accents = np.concatenate([np.ones(3), *(np.linspace(1, -1, len(word)) for word in words)])
    return rows, accents + np.linspace(0.7, -1, len(rows))


def _sample_tracks(
    voice: _Voice, phrase: str, frame_count: int, traits: dict[str, float], rng: np.random.Generator
) -> np.ndarray:
    """Return the synthesiser's (frames, columns) parameter tracks for one take."""
    rows, contour = _plan_segments(phrase)
    targets = voice.targets[rows] * np.exp(_SEGMENT_SPREAD * rng.standard_normal((len(rows), len(_SEGMENT_SPREAD))))
    targets[:, :FORMANTS] *= traits["formant_scale"] ** np.array([1, 1, 1, 1, 1, 0.7, 0.3])  # all stay under 8 kHz
    targets[:, FRICATION_HZ] = np.minimum(targets[:, FRICATION_HZ] * traits["formant_scale"] ** 0.7, 7000)
    targets[:, PITCH] *= traits["pitch"] * np.exp(traits["pitch_range"] * contour)
    targets[:, VOICING] *= np.exp(0.2 * contour)
    targets[:, ASPIRATION] += traits["breathiness"] * targets[:, VOICING]
    targets[:, FRICATION] *= traits["sibilance"]
    targets[:, DAMPING] *= traits["damping"]
    targets[1, ASPIRATION] *= rng.random() < 0.12  # the probability of an audible breath

    onset = rng.uniform(0.2, 0.32)
    durations = voice.seconds[rows[3:-1]] * rng.lognormal(0, 0.14, len(rows) - 4)
    durations *= (frame_count / _FRAME_RATE - _SILENCE_SECONDS) / durations.sum()
    times = np.cumsum([0, 0.15 * onset, 0.5 * onset, 0.35 * onset, *durations, _SILENCE_SECONDS - onset])
    tracks = np.repeat(targets, np.diff(np.rint(times * _FRAME_RATE).astype(int)), axis=0)

    time_constants = np.full(len(_SEGMENT_SPREAD), 0.004)
    time_constants[:FORMANTS], time_constants[[VOICING, PITCH]] = traits["formant_time_constant"], (0.008, 0.04)
    synthesis.smooth_tracks(tracks, np.exp(-1 / (time_constants * _FRAME_RATE)))
    return tracks


@lru_cache(maxsize=800)  # all of `demo`, about 100 MB: each system and test condition reads the takes again
def _synthesise_take(speaker: int, phrase: str, take: int, frame_count: int) -> np.ndarray:
    """Return the samples of one take, with a random level, noise and microphone response."""
    rng = np.random.default_rng([_TAKE_SEED, speaker, take, *map(int, phrase), len(phrase)])  # seeds ignore final zeros
    voice, offsets = _sample_voice(speaker), rng.lognormal(0, 0.3) * _TAKE_SPREAD * rng.standard_normal(len(_TRAITS))
    traits = dict(zip(_TRAITS, voice.traits * np.exp(offsets), strict=True))
    tracks = _sample_tracks(voice, phrase, frame_count, traits, rng)
    samples, noise = rng.integers(-(2**15), 2**15, (2, frame_count * HOP), dtype=np.int16) * np.float32(2**-15)
    glottis = min(traits["open_quotient"], 0.95), min(traits["spectral_tilt"], 0.9), traits["jitter"]
    synthesis.synthesise_speech(tracks, samples, *glottis)

    level = samples.std()
    if rng.random() < 0.08:  # a click
        start = rng.integers(len(samples) - HOP)
        samples[start : start + HOP] += 8 * level * noise[:HOP] * np.geomspace(1, 0.02, HOP)
    noise *= np.float32(3**0.5 * level * 10 ** (-rng.normal(38, 4) / 20))
    microphone = rng.normal(0.2, 0.1), 1500 * rng.lognormal(0, 0.6), rng.lognormal(0, 0.2)
    synthesis.simulate_microphone(samples, noise, rng.uniform(0.7, 0.98), *microphone)
    return samples * np.float32(10 ** (rng.uniform(-16, -3) / 20) / np.abs(samples).max())


def _read_take(speaker: int, phrase: str, take: int, frame_count: int) -> Audio:
    synthesise = _synthesise_take if frame_count < _MAX_CACHED_SECONDS * _FRAME_RATE else _synthesise_take.__wrapped__
    return Audio(synthesise(speaker, phrase, take, frame_count).copy(), WIDE_RATE)


def _sample_frame_counts(speaker: int, phrase: str, take_count: int) -> list[int]:
    """Return the length of each take in frames, without synthesis."""
    rng = np.random.default_rng([_TEMPO_SEED, speaker, *map(int, phrase), len(phrase)])
    seconds = _sample_voice(speaker).seconds[_plan_segments(phrase)[0][3:-1]].sum() * rng.lognormal(0, 0.06, take_count)
    return np.rint((seconds + _SILENCE_SECONDS) * _FRAME_RATE).astype(int).tolist()


def synthetic_corpus(speakers: int, phrases: Sequence[str], takes: int, *, name: str = "synthetic") -> Corpus:
    """Build a 16 kHz corpus in which `speakers` (s01, s02, ...) say each English digit string `takes` times.

    Examples
    --------
    >>> synthetic_corpus(3, ["007"], 5)
    <Corpus synthetic (synthetic speech): 3 speakers, 1 phrases, 15 recordings, 0 left out>
    """
    for parameter, count in (("speakers", speakers), ("takes", takes)):
        if not isinstance(count, int | np.integer) or count < 1:
            raise SpeakerlabError(f"{parameter} must be a whole number from 1, not {count!r}")
    phrases = tuple(dict.fromkeys(parse_setting("phrases", phrases) or ()))
    if not phrases or not all(phrase.isascii() and phrase.isdecimal() for phrase in phrases):
        raise SpeakerlabError(f"phrases must be strings of digits, such as '2580', not {list(phrases)}")
    source_hash = hashlib.sha256(Path(__file__).read_bytes() + Path(synthesis.__file__).read_bytes()).digest()
    recordings = []
    for speaker, phrase in product(range(1, speakers + 1), phrases):
        for take, frame_count in enumerate(_sample_frame_counts(speaker, phrase, takes), 1):
            path = "/".join(labels := (f"s{speaker:02d}", phrase, str(take)))
            digest = hashlib.sha256(source_hash + path.encode()).hexdigest()[:32]
            read, seconds = partial(_read_take, speaker, phrase, take, frame_count), frame_count / _FRAME_RATE
            recordings.append(Recording(*labels, path, read, digest, seconds, WIDE_RATE, WIDE_RATE / 2))
    return Corpus(name, tuple(recordings), synthetic=True, phrase_info={p: describe_english_digits(p) for p in phrases})


def build_demo_corpus(name: str = "demo") -> Corpus:
    """Build `demo` (40 speakers x 2 phrases x 10 takes) or `demo-80` (80 x 2 x 40, as in the cohort paper)."""
    if name not in SIZES:
        raise make_unknown_name_error("synthetic corpus", name, SIZES)
    speaker_count, take_count = SIZES[name]
    return synthetic_corpus(speaker_count, PHRASES, take_count, name=name)
