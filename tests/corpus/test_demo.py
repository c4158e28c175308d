import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import signal
from scipy.spatial.distance import cdist

from speakerlab.corpus import demo, synthesis
from speakerlab.corpus.audio import WIDE_BAND
from speakerlab.corpus.bandwidth import measure_bandwidth
from speakerlab.corpus.demo import build_demo_corpus, synthetic_corpus
from speakerlab.corpus.recordings import describe_english_digits
from speakerlab.support.errors import SpeakerlabError


def synthesise_phoneme(phoneme, pitch=100):
    """Return one second of the first target of `phoneme`."""
    tracks = np.tile(synthesis.TARGETS[synthesis.find_segments([phoneme])[0]], (16_000 // synthesis.HOP, 1))
    tracks[:, synthesis.PITCH] = pitch
    samples = np.random.default_rng(0).uniform(-1, 1, 16_000).astype(np.float32)
    synthesis.synthesise_speech(tracks, samples, 0.6, 0.3, 0.0)
    return samples


@pytest.mark.parametrize(("name", "speakers", "takes"), [("demo", 40, 10), ("demo-80", 80, 40)])
def test_named_corpus_is_listed_without_synthesis(name, speakers, takes, monkeypatch):
    monkeypatch.delattr(synthesis, "synthesise_speech")
    corpus = build_demo_corpus(name)
    assert corpus.label == f"{name} (synthetic speech)"
    assert (len(corpus.speakers), corpus.speakers[0], corpus.phrases) == (speakers, "s01", ("1947", "2580"))
    assert [take.take for take in corpus.takes("s07", "2580")] == [str(n) for n in range(1, takes + 1)]
    assert len({take.digest for take in corpus.recordings}) == speakers * 2 * takes
    assert [corpus.about(phrase).phonemes for phrase in corpus.phrases] == [14, 11]
    assert corpus.rate == 16_000
    assert corpus.digest == build_demo_corpus(name).digest != corpus.select(takes=slice(4)).digest


def test_phoneme_counts_match_synthesiser():
    for digit, phonemes in synthesis.PHONEMES.items():
        assert describe_english_digits(digit).phonemes == len(phonemes)
        assert all(synthesis.find_segments([phoneme]) for phoneme in phonemes)


def test_take_is_independent_of_corpus_size_order_and_thread():
    small = synthetic_corpus(3, ["2580"], 4).recordings
    large = (
        build_demo_corpus("demo-80").select(speakers=["s01", "s02", "s03"], phrases=["2580"], takes=slice(4)).recordings
    )
    assert small == large
    demo._synthesise_take.cache_clear()
    with ThreadPoolExecutor(2) as pool:
        reversed_samples = list(pool.map(lambda take: take.read().samples.tobytes(), large[::-1]))
    demo._synthesise_take.cache_clear()
    assert [take.read().samples.tobytes() for take in small] == reversed_samples[::-1]
    assert len(set(reversed_samples)) == 12


def test_take_is_identical_in_subprocess():
    read = build_demo_corpus().takes("s07", "1947")[2].read
    script = "import pickle, sys; sys.stdout.buffer.write(pickle.load(sys.stdin.buffer)().samples.tobytes())"
    process = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(read), capture_output=True, check=True)
    assert process.stdout == read().samples.tobytes()


def test_every_voice_is_unclipped_wide_band_and_padded_with_silence():
    for take in synthetic_corpus(200, ["0123456789"], 1).recordings:
        audio = take.read()
        magnitude = np.abs(audio.samples)
        assert (audio.rate, audio.samples.dtype, audio.seconds) == (16_000, np.float32, take.seconds)
        assert 0.1 < magnitude.max() < 0.75
        assert max(np.median(magnitude[:400]), np.median(magnitude[-1600:])) < 0.2 * audio.samples.std()
        assert measure_bandwidth(audio) >= WIDE_BAND


@pytest.mark.parametrize("pitch", [100, 200])
def test_vowel_has_requested_pitch(pitch):
    assert np.abs(np.fft.rfft(synthesise_phoneme("iy", pitch)))[50 : pitch + 50].argmax() + 50 == pitch


@pytest.mark.parametrize(("vowel", "formants"), [("iy", [280, 2250, 2950]), ("ah", [640, 1200, 2500])])
def test_vowel_has_target_formants(vowel, formants):
    harmonics = np.abs(np.fft.rfft(np.diff(synthesise_phoneme(vowel, 50), prepend=0)))[::50]
    peaks, _ = signal.find_peaks(20 * np.log10(harmonics), prominence=6)
    assert 50 * peaks[:3] == pytest.approx(formants, abs=50)


def test_sibilant_energy_is_above_4_khz():
    frequencies, power = signal.welch(synthesise_phoneme("s"), 16_000)
    assert power[frequencies > 4000].sum() > 0.9 * power.sum()


def test_smooth_tracks_matches_filtfilt():
    tracks = np.random.default_rng(0).normal(size=(50, 2))
    expected = np.column_stack([tracks[:, 0], signal.filtfilt([0.3], [1, -0.7], tracks[:, 1], padlen=0)])
    synthesis.smooth_tracks(tracks, np.array([0, 0.7]))
    np.testing.assert_allclose(tracks, expected, atol=1e-12)


def test_speaker_identification_is_good_but_imperfect():
    takes = build_demo_corpus().select(phrases=["2580"]).recordings
    spectra = np.log([signal.welch(take.read().samples, nperseg=256, noverlap=0)[1][1:80] for take in takes])
    spectra = (spectra - spectra.mean(axis=1, keepdims=True)).reshape(40, 10, -1)
    nearest = cdist(spectra[:, 4:].reshape(240, -1), spectra[:, :4].mean(axis=1)).argmin(axis=1)
    assert 0.6 < np.mean(nearest == np.arange(240) // 6) < 0.99


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, ["12"], 1), "speakers must be a whole number"),
        ((1, ["12"], 2.5), "takes must be a whole number"),
        ((1, ["twelve"], 1), "strings of digits"),
        ((1, [], 1), "phrases must be"),
    ],
)
def test_invalid_size_or_phrase_raises(arguments, message):
    with pytest.raises(SpeakerlabError, match=message):
        synthetic_corpus(*arguments)


def test_unknown_name_gets_suggestion():
    with pytest.raises(SpeakerlabError, match="did you mean 'demo', 'demo-80'"):
        build_demo_corpus("demo80")


def test_modifying_samples_does_not_affect_later_reads():
    take = build_demo_corpus().recordings[0]
    expected = take.read().samples.copy()
    take.read().samples[:] = 0
    assert np.array_equal(take.read().samples, expected)
