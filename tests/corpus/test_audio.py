import librosa
import numpy as np
import pytest

from speakerlab.corpus.audio import Audio
from speakerlab.support.errors import SpeakerlabError

WAVE = np.sin(np.arange(4000) * 0.21 + 1.5).astype(np.float32)


def test_declipping_restores_peaks():
    clipped = WAVE.clip(-0.7, 0.7)
    declipped = Audio(clipped, 16_000).declip_and_resample(16_000).samples
    assert np.abs(declipped - WAVE)[20:-20].max() < 0.05
    assert np.array_equal(declipped[np.abs(WAVE) < 0.69], WAVE[np.abs(WAVE) < 0.69])


@pytest.mark.parametrize("samples", [WAVE * np.hanning(4000).astype(np.float32), 0 * WAVE, 0 * WAVE + 1, WAVE[:0]])
def test_unclipped_audio_is_unchanged(samples):
    assert np.array_equal(Audio(samples, 16_000).declip_and_resample(16_000).samples, samples)


@pytest.mark.parametrize("rates", [(16_000, 8000), (44_100, 16_000), (48_000, 16_000), (48_000, 8000), (8000, 16_000)])
def test_resampling_matches_librosa(rates):
    samples = np.random.default_rng(0).normal(size=4001).astype(np.float32)
    expected = librosa.resample(samples, orig_sr=rates[0], target_sr=rates[1], fix=False)
    assert np.array_equal(Audio(samples, rates[0]).resample(rates[1]).samples, expected)


@pytest.mark.parametrize(
    "samples",
    [
        np.array([16_384, -8192, 0], np.int16),
        np.array([2**30, -(2**29), 0], np.int32),
        np.array([192, 96, 128], np.uint8),
        [16_384, -8192, 0],
        np.array([0.5, -0.25, 0]),
    ],
)
def test_samples_are_converted_to_full_scale_floats(samples):
    audio = Audio(samples, 16_000.0)
    assert (audio.samples.tolist(), audio.samples.dtype, type(audio.rate)) == ([0.5, -0.25, 0], np.float32, int)


@pytest.mark.parametrize("axis", [0, 1])
def test_stereo_array_keeps_speech_channel(make_word, axis):
    stereo = np.stack([np.zeros(8000), make_word()], axis)
    assert np.array_equal(Audio(stereo, 16_000).samples, make_word())
    assert np.abs(Audio((stereo * 2**15).astype(np.int16), 16_000).samples - make_word()).max() < 1e-4
    with pytest.raises(SpeakerlabError, match="different talkers"):
        Audio(np.stack([make_word(1, seconds=1), make_word(2, seconds=1)], axis), 16_000)


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [(np.zeros((2, 2, 2)), 8000, "shape"), ("a.wav", 8000, "must be numbers"), (WAVE, 44.1, "rate"), (WAVE, 0, "rate")],
)
def test_invalid_samples_or_rate_raise(samples, rate, message):
    with pytest.raises(SpeakerlabError, match=message):
        Audio(samples, rate)
