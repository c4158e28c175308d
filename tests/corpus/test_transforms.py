import pickle

import numpy as np
import pytest
import soundfile

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.conditions import with_noise
from speakerlab.corpus.loading import load_corpus
from speakerlab.corpus.recordings import DIGIT_WORDS, Corpus
from speakerlab.corpus.takes import Recording
from speakerlab.corpus.writing import write_corpus
from speakerlab.support.errors import SpeakerlabError


@pytest.fixture
def corpus(write_files):
    return load_corpus(write_files(*(f"{speaker}/p/{take}.wav" for speaker in "ab" for take in range(6))))


@pytest.mark.parametrize("noise", [None, Audio(np.random.default_rng(0).random(999, np.float32) - 0.5, 8000)])
def test_noise_is_added_to_test_takes_at_requested_snr(corpus, noise):
    noisy = pickle.loads(pickle.dumps(with_noise(corpus, 10, noise=noise)))
    assert noisy.select(takes=slice(4)).digest == corpus.select(takes=slice(4)).digest
    pairs = zip(corpus.takes("b", "p")[4:], noisy.takes("b", "p")[4:], strict=True)
    for clean, degraded in ((a.read().samples, b.read().samples) for a, b in pairs):
        assert 20 * np.log10(clean.std() / (degraded - clean).std()) == pytest.approx(10, abs=0.01)


def test_noise_depends_only_on_take_and_settings(corpus):
    from_full, from_subset = (with_noise(c, 5).recordings[-1] for c in (corpus, corpus.select(speakers="b")))
    np.testing.assert_array_equal(from_full.read().samples, from_subset.read().samples)
    variants = [corpus, with_noise(corpus, 5), with_noise(corpus, 6), with_noise(corpus, 5, seed=1)]
    assert len({variant.digest for variant in variants}) == 4


def test_written_corpus_reloads_as_synthetic(corpus, tmp_path):
    synthetic = Corpus("c", corpus.recordings, synthetic=True)
    write_corpus(synthetic, tmp_path / "out")
    reloaded = load_corpus(write_corpus(synthetic, tmp_path / "out"))
    assert (reloaded.digest, reloaded.synthetic, reloaded.left_out) == (corpus.digest, True, ())


def test_write_corpus_never_overwrites_or_escapes_directory(corpus, tmp_path):
    existing_file = tmp_path / "out/b/p/5.wav"
    existing_file.parent.mkdir(parents=True)
    existing_file.write_text("mine")
    with pytest.raises(SpeakerlabError, match="already there"):
        write_corpus(corpus, tmp_path / "out")
    assert [path.read_text() for path in (tmp_path / "out").rglob("*.wav")] == ["mine"]
    with pytest.raises(SpeakerlabError, match="cannot be the name"):
        write_corpus(Corpus("c", [Recording("..", "p", "1", "x", corpus.recordings[0].read)]), tmp_path / "out")


@pytest.fixture
def digit_directory(tmp_path):
    """Write each digit as a 0.3 s tone of a distinct frequency, in 1 s of low noise with a click near the end."""
    rng = np.random.default_rng(0)
    for digit, name in enumerate(DIGIT_WORDS):
        (tmp_path / "ann" / name).mkdir(parents=True)
        for take in (1, 2, 3):
            samples = 0.003 * rng.standard_normal(8000)
            samples[1600:4000] += 0.3 * np.sin(2 * np.pi * (500 + 100 * digit) * np.arange(2400) / 8000)
            samples[7600] = 0.9
            soundfile.write(tmp_path / "ann" / name / f"{take}.wav", samples, 8000)
    return tmp_path


def test_digits_are_joined_in_order_with_short_gaps(digit_directory):
    corpus = load_corpus(digit_directory, join=4)
    assert (corpus.phrases, corpus.about("2580").digits) == (("1479", "2580"), 4)
    audio = pickle.loads(pickle.dumps(corpus.takes("ann", "2580")[0])).read()
    assert 4 * 0.3 < audio.seconds < 4 * 0.46
    frequencies = [np.abs(np.fft.rfft(digit, 8000)).argmax() for digit in np.array_split(audio.samples, 4)]
    assert frequencies == [700, 1000, 1300, 500]
    assert np.abs(audio.samples).max() < 0.4


def test_joined_take_with_bad_or_missing_digit_is_left_out(digit_directory):
    (digit_directory / "ann/two/1.wav").unlink()
    (digit_directory / "ann/five/2.wav").write_bytes(b"")
    corpus = load_corpus(digit_directory, join=4, phrases=258)
    assert [take.path for take in corpus.recordings] == ["ann/0258/3"]
    assert [take.path for take in corpus.unusable] == ["ann/0258/2"]
    assert "ann/0258/1: cannot be joined: this take has no 'two'" in str(corpus.health())


def test_join_requires_digit_phrases(digit_directory, corpus):
    with pytest.raises(SpeakerlabError, match="such as 2580, not 'one'"):
        load_corpus(digit_directory, join=4, phrases="one")
    with pytest.raises(SpeakerlabError, match="single digits"):
        load_corpus(corpus, join=4)


def test_directory_name_may_start_with_a_tilde(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(load_corpus(write_corpus(corpus, "~1")).recordings) == len(corpus.recordings)
