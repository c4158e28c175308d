from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.corpus.loading import load_corpus
from speakerlab.models.streams import compute_log_spectrogram
from speakerlab.verifier.phrase_check import PROMPT_MARGIN, align_words, train_phrase_backend
from speakerlab.verifier.phrase_templates import align_states

PIN = "2580"


def synthesise_takes(phrase, speaker_count=4, take_count=4):
    corpus = synthetic_corpus(speaker_count, [phrase], take_count)
    return [
        [compute_log_spectrogram(take.read()) for take in corpus.takes(speaker, phrase)] for speaker in corpus.speakers
    ]


@pytest.fixture(scope="module")
def takes():
    return synthesise_takes(PIN)


@pytest.fixture(scope="module")
def backend(takes):
    return train_phrase_backend([speaker_takes[:3] for speaker_takes in takes])


@pytest.fixture(scope="module")
def models(backend, takes):
    return [backend.enrol(speaker_takes[:3]) for speaker_takes in takes]


def test_clients_pass_with_the_right_phrase(backend, models, takes):
    assert (backend.score(models, [speaker_takes[3] for speaker_takes in takes], []) > 0).all()


@pytest.mark.parametrize("spoken", ["2680", "8520", "258", "1947"])
def test_wrong_swapped_and_missing_digits_fail(backend, models, spoken):
    assert (backend.score(models, [first for (first,) in synthesise_takes(spoken, take_count=1)], []) < 0).all()


@pytest.fixture(scope="module")
def digit_takes():
    return {digit: synthesise_takes(digit) for digit in "2589"}


@pytest.fixture(scope="module")
def digit_backends(digit_takes):
    return {digit: train_phrase_backend([own[:3] for own in takes]) for digit, takes in digit_takes.items()}


@pytest.mark.parametrize("take_count", [1, 3])
def test_one_speaker_trains_a_backend(takes, take_count):
    backend = train_phrase_backend([takes[0][:take_count]])
    model = backend.enrol(takes[0][:take_count])
    right, wrong = backend.score([model] * 2, [takes[0][3], synthesise_takes("2680", 1, 1)[0][0]], [])
    assert wrong < 0 < right


def test_limit_falls_when_held_out_speakers_match_less(backend, takes):
    mixed = train_phrase_backend([takes[0], takes[1], *synthesise_takes("1947")[2:]])
    assert mixed.limit < 0.8 * backend.limit


def test_score_is_independent_of_the_batch(backend, models, takes, digit_backends):
    competitors, tests = list(digit_backends.values()), [own[3] for own in takes]
    pairs = list(product(models, tests))
    expected = [backend.score([model], [test], competitors)[0] for model, test in pairs]
    assert backend.score(*zip(*pairs * 20, strict=True), competitors).tolist() == expected * 20
    assert backend.score([], [], competitors).shape == (0,)


def test_lowest_segment_is_the_phrase_score_and_covers_the_wrong_digit(backend, models):
    ((spectrogram,),) = synthesise_takes("2680", 1, 1)
    bounds, scores = backend.score_segments(models[0], spectrogram, [])
    assert scores.min() == backend.score(models[:1], [spectrogram], [])[0]
    assert [0, *bounds[:, 1]] == [*bounds[:, 0], len(spectrogram)]
    assert 0.25 < bounds[scores.argmin()].mean() / len(spectrogram) < 0.5
    assert scores[-1] > 0


@pytest.mark.parametrize("frame_count", [1, 2, 15, 3000])
def test_constant_spectrogram_of_any_length_fails(backend, models, takes, frame_count):
    spectrogram = np.full((frame_count, takes[0][0].shape[1]), -5, np.float16)
    assert -2 < backend.score(models[:1], [spectrogram], [])[0] < 0
    assert backend.locate(spectrogram) is None


def test_competitor_rejects_its_word_when_the_limit_does_not(digit_takes, digit_backends):
    backend = replace(digit_backends["5"], limit=-1)
    models, tests = [backend.enrol(digit_takes["5"][0][:3])] * 2, [digit_takes[digit][0][3] for digit in "59"]
    assert (backend.score(models, tests, []) > 0).tolist() == [True, True]
    assert (backend.score(models, tests, [digit_backends[digit] for digit in "289"]) > 0).tolist() == [True, False]


def test_same_words_under_another_label_do_not_compete(backend, models, takes):
    tests = [own[3] for own in takes]
    duplicate = train_phrase_backend([[test] for test in tests])
    assert backend.score(models, tests, [duplicate]).tolist() == backend.score(models, tests, []).tolist()


def test_locate_cuts_other_speech_only(backend, takes, digit_takes):
    phrase, other = takes[0][3], digit_takes["9"][1][0]
    assert backend.locate(phrase) is None
    assert backend.locate(np.vstack([other, phrase])) == pytest.approx((len(other), len(other) + len(phrase)), abs=8)
    first, last = backend.locate(np.vstack([phrase, takes[0][2]]))
    assert last - first == pytest.approx(len(phrase), rel=0.15)


@pytest.mark.parametrize("margin", [0, 4], ids=["pauses", "no pauses"])
def test_align_words_separates_words_of_different_levels(digit_takes, digit_backends, margin):
    words = [digit_takes[digit][0][3] - np.float16(level) for digit, level in zip("9285", (0, 2, 0, 1), strict=True)]
    words = [word[margin : len(word) - margin] for word in words]
    bounds = align_words([digit_backends[digit] for digit in "9285"], np.vstack(words))
    # The take of "2" begins with a breath and a pause, which belong to neither word, so the vowels are the oracle.
    for word, offset, (start, stop) in zip(words, np.cumsum([0, *map(len, words[:-1])]), bounds, strict=True):
        low_band_energy = np.exp(word[:, :20], dtype=float).sum(axis=1)
        vowel_frames = offset + np.flatnonzero(low_band_energy > low_band_energy.max() / 4)
        assert start - 5 <= vowel_frames[0] < vowel_frames[-1] <= stop + 5


def test_align_words_gives_each_word_a_frame(digit_takes, digit_backends):
    bounds = align_words(list(digit_backends.values()), digit_takes["2"][0][0][10:14])
    assert bounds.tolist() == [[0, 1], [1, 2], [2, 3], [3, 4]]


@pytest.mark.parametrize(("spoken", "expected"), [("2589", True), ("2889", False), ("2985", False)])
def test_connected_prompt_passes_only_with_its_digits(digit_takes, digit_backends, spoken, expected):
    ((spectrogram,),) = synthesise_takes(spoken, 1, 1)
    backends, scores = list(digit_backends.values()), []
    for (digit, backend), (start, stop) in zip(digit_backends.items(), align_words(backends, spectrogram), strict=True):
        competitors = [other for other in backends if other is not backend]
        scores += [*backend.score([backend.enrol(digit_takes[digit][0])], [spectrogram[start:stop]], competitors)]
    assert (min(scores) + PROMPT_MARGIN >= 0) == expected


@pytest.mark.parametrize("shape", [(5, 3), (2, 5), (1, 1)])
def test_align_states_matches_exhaustive_search(shape):
    similarities = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)

    def list_paths(t, s):
        """Return the total and the cells of every path to (t, s). A diagonal step counts its cell twice."""
        if min(t, s) < 0:
            return [(0, [])] if t == s else []
        return [
            (total + (dt + ds) * similarities[t, s] - 0.5 * (dt == 0), [*path, (t, s)])
            for dt, ds in ((1, 1), (1, 0), (0, 1))
            for total, path in list_paths(t - dt, s - ds)
        ]

    assert list(zip(*align_states(similarities), strict=True)) == max(list_paths(shape[0] - 1, shape[1] - 1))[1]


def test_real_digits_pass_and_other_digits_fail(real_speech):
    corpus = load_corpus(real_speech / "asc-digits.csv", phrases=["one", "six"])
    takes = {
        phrase: [
            [compute_log_spectrogram(take.read()) for take in corpus.takes(name, phrase)]
            for name in corpus.speakers[:6]
        ]
        for phrase in corpus.phrases
    }
    backend = train_phrase_backend([own[:4] for own in takes["one"]])
    models = [backend.enrol(own[:4]) for own in takes["one"] for _ in own[4:]]
    right, wrong = (backend.score(models, [t for own in takes[p] for t in own[4:]], []) for p in ("one", "six"))
    assert (right >= 0).all()
    assert (wrong < 0).all()
