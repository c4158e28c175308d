from dataclasses import replace

import librosa
import numpy as np
import pytest
import scipy.signal

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.corpus.loading import load_corpus
from speakerlab.models.features import PAPER_A, PAPER_B, FrontEnd
from speakerlab.models.spectra import make_mel_bank
from speakerlab.support.errors import AudioError, SpeakerlabError

RATE = 16_000


@pytest.fixture(scope="module")
def speech():
    return synthetic_corpus(1, ["2580"], 1).recordings[0].read()


def make_vowel(seconds, level=0.1):
    pulses = np.zeros(int(seconds * RATE))
    pulses[::120] = 1
    samples = scipy.signal.lfilter([1], [1, -1.86, 0.94], pulses)
    return level * samples / samples.std() * scipy.signal.windows.tukey(len(samples), 0.1)


def make_noise(seconds, level, seed=0):
    return level * np.random.default_rng(seed).normal(size=int(seconds * RATE))


def make_silence(seconds):
    return np.zeros(int(seconds * RATE))


def detect_speech_times(*segments, noise=1e-4):
    samples = np.concatenate(segments)
    samples = samples + make_noise(len(samples) / RATE + 1, noise, seed=1)[: len(samples)]
    return PAPER_A.select_frames(PAPER_A.compute_band_energies(Audio(samples.astype(np.float32), RATE))) / 100


@pytest.mark.parametrize(
    ("front_end", "length", "hop", "fft_size"), [(PAPER_A, 400, 160, 512), (PAPER_B, 240, 120, 256)]
)
def test_features_agree_with_librosa(speech, front_end, length, hop, fft_size):
    samples = librosa.resample(speech.samples, orig_sr=speech.rate, target_sr=front_end.rate).astype(float)
    emphasised = np.append(0, librosa.effects.preemphasis(samples - samples.mean(), coef=0.97)[1:])
    frames = librosa.util.frame(emphasised, frame_length=length, hop_length=hop) * np.hamming(length)[:, None]
    bank = {
        "n_fft": fft_size,
        "n_mels": front_end.bands,
        "fmin": 20,
        "fmax": 0.475 * front_end.rate,
        "htk": True,
        "norm": None,
    }
    mel = librosa.feature.melspectrogram(
        S=np.abs(np.fft.rfft(frames, fft_size, axis=0)) ** 2, sr=front_end.rate, **bank
    )
    mel /= mel.sum(axis=0).max()
    blocks = [np.vstack([np.log(mel.sum(axis=0) + 1e-8), librosa.feature.mfcc(S=np.log(mel + 1e-8), n_mfcc=13)[1:]])]
    for _ in range(front_end.deltas):
        blocks.append(librosa.feature.delta(blocks[-1], width=5, mode="nearest"))
    actual = replace(front_end, endpoint=False)(speech)
    np.testing.assert_allclose(actual, np.vstack(blocks).T[: len(actual)], atol=2e-3)
    assert abs(len(actual) - mel.shape[1]) <= 1


@pytest.mark.parametrize("knee", [700, 2000, 1e6])
def test_filter_bank_agrees_with_librosa_for_any_knee(knee):
    factor = 700 / knee  # scaling all frequencies by this moves the knee to that of the mel scale
    expected = librosa.filters.mel(
        sr=factor * RATE, n_fft=512, n_mels=30, fmin=factor * 20, fmax=factor * 7000, htk=True, norm=None
    )
    np.testing.assert_allclose(make_mel_bank(RATE, 257, 30, top=7000, knee=knee).T, expected, atol=1e-6)


@pytest.mark.parametrize("gain", [1e-4, 0.3, 3e4])
def test_features_are_invariant_to_gain(speech, gain):
    np.testing.assert_allclose(PAPER_A(Audio(speech.samples * np.float32(gain), RATE)), PAPER_A(speech), atol=2e-3)


def test_features_are_invariant_to_dc_offset(speech):
    np.testing.assert_allclose(PAPER_A(Audio(speech.samples + np.float32(0.1), RATE)), PAPER_A(speech), atol=2e-2)


@pytest.mark.parametrize("noise", [0, 1e-4, 1e-2])
@pytest.mark.parametrize(
    "prefix",
    [
        make_silence(1),
        np.concatenate([make_silence(0.4), make_noise(0.01, 0.9), make_silence(0.59)]),
        np.concatenate([make_silence(0.3), make_noise(0.4, 0.003), make_silence(0.3)]),
    ],
    ids=["silence", "click", "breath"],
)
def test_endpointing_keeps_only_the_word(prefix, noise):
    speech_times = detect_speech_times(prefix, make_vowel(0.5), make_silence(2), noise=noise)
    assert (speech_times[0], speech_times[-1]) == pytest.approx((0.97, 1.5), abs=0.04)


def test_endpointing_drops_a_long_pause_and_keeps_both_words():
    speech_times = detect_speech_times(
        make_silence(0.5), make_vowel(0.4), make_silence(3), make_vowel(0.3, level=0.03), make_silence(0.5)
    )
    assert (speech_times[0], speech_times[-1], len(speech_times) / 100) == pytest.approx((0.47, 4.2, 0.85), abs=0.05)


def test_endpointing_keeps_a_fricative_adjacent_to_the_vowel():
    assert detect_speech_times(
        make_silence(0.5), make_noise(0.2, 0.003), make_silence(0.08), make_vowel(0.3), make_silence(0.5)
    )[0] == pytest.approx(0.47, abs=0.04)


@pytest.mark.parametrize("dither", [0, 1e-5])
def test_endpointing_is_invariant_to_padding(speech, dither):
    padded = np.concatenate([make_noise(3, dither), speech.samples, make_noise(5, dither)]).astype(np.float32)
    assert abs(len(PAPER_A(Audio(padded, RATE))) - len(PAPER_A(speech))) <= 4


@pytest.mark.parametrize(
    "samples",
    [
        make_silence(1),
        make_noise(2, 0.1),
        make_noise(0.01, 0.1),
        np.concatenate([make_silence(1), make_noise(0.01, 1), make_silence(1)]),
        np.full(RATE, np.nan),
    ],
    ids=["silence", "noise", "short", "click", "nan"],
)
def test_no_speech_is_an_error(samples):
    with pytest.raises(AudioError):
        PAPER_A(Audio(samples.astype(np.float32), RATE))


def test_invalid_settings_raise_an_error():
    with pytest.raises(SpeakerlabError, match="cepstra"):
        FrontEnd(bands=10, cepstra=12)


def test_endpointing_keeps_most_frames_of_tightly_trimmed_real_words(real_speech):
    takes = load_corpus(real_speech / "fsdd").recordings
    fractions = [len(PAPER_A(take.read())) / 100 / take.seconds for take in takes]
    assert np.median(fractions) > 0.8
