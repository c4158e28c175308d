from dataclasses import replace

import numpy as np
import pytest

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.evaluation.examples import choose_claim, choose_example
from speakerlab.evaluation.learning import learning_curve
from speakerlab.models.features import PAPER_A, PAPER_B
from speakerlab.models.training import train_hmm
from speakerlab.support.errors import SpeakerlabError
from speakerlab.verifier.verifier import Verifier

SILENCE = Audio(np.zeros(16000, np.float32), 16000)


@pytest.fixture(scope="module")
def corpus():
    """Only s02 says 14, and one of s01's five takes of 25 is silent."""
    full_corpus = synthetic_corpus(3, ["14", "25"], 5)
    recordings = [r for r in full_corpus.recordings if r.phrase == "25" or r.speaker == "s02"]
    return replace(full_corpus, recordings=(replace(recordings[0], read=lambda: SILENCE), *recordings[1:]))


def test_example_skips_phrases_and_speakers_with_too_few_takes(corpus):
    example = choose_example(corpus, PAPER_B)
    assert (example.phrase, example.speaker, example.other) == ("25", "s02", "s03")
    expected = [PAPER_B(recording.read()) for recording in corpus.takes("s02", "25")]
    assert len(example.enrolment[0]) == 4
    for actual, features in zip(example.enrolment[0] + example.held_out[0], expected, strict=True):
        np.testing.assert_array_equal(actual, features)
    assert list(choose_example(corpus, PAPER_B, speaker="s03").takes) == ["s03", "s02"]


@pytest.mark.parametrize(
    ("requested", "message"),
    [
        ({"speaker": "s01", "takes": 4}, "needs 's01' and one more speaker with 5 usable takes"),
        ({"phrase": "14"}, "needs two speakers with 3 usable takes of '14'"),
        ({"speaker": "s2"}, "did you mean"),
    ],
)
def test_unavailable_example_raises(corpus, requested, message):
    with pytest.raises(SpeakerlabError, match=message):
        choose_example(corpus, PAPER_A, **requested)


@pytest.mark.parametrize(
    ("take_count", "requested", "enrolment_count"), [(3, None, 2), (4, None, 3), (5, 2, 2), (2, 1, 1)]
)
def test_example_reduces_enrolment_takes_if_necessary(corpus, take_count, requested, enrolment_count):
    example = choose_example(corpus.select(speakers=["s02", "s03"], takes=slice(take_count)), PAPER_B, takes=requested)
    assert [len(speaker_takes) for speaker_takes in example.enrolment + example.held_out] == [enrolment_count] * 2 + [
        take_count - enrolment_count
    ] * 2
    assert len(example.small_corpus(tests=1).recordings) == 2 * (enrolment_count + 1)


def test_distance_ignores_level_and_is_nan_without_speech(corpus):
    take, other = choose_example(corpus, PAPER_A).takes["s02"][:2]
    assert take.distance(Audio(take.audio.samples / 100, take.audio.rate)) < 1e-3 < take.distance(other.audio)
    assert np.isnan(take.distance(SILENCE))


def test_learning_curve_rises_and_ends_at_trained_models(corpus):
    example = choose_example(corpus, PAPER_A)
    too_short = [[*takes, takes[0][:2]] for takes in example.held_out]
    curve = learning_curve(example.enrolment, too_short, states=4, mixtures=3)
    assert curve["mixtures"].unique().tolist() == [1, 2, 3]
    assert curve.groupby("mixtures")["enrolment"].diff().min() > -1e-4
    models = [train_hmm(takes, states=4, mixtures=3) for takes in example.enrolment]
    expected = np.mean(
        [model.score(held_out_take) for model, (held_out_take,) in zip(models, example.held_out, strict=True)]
    )
    assert curve["held_out"].iloc[-1] == pytest.approx(expected)


def test_choose_claim_returns_target_impostor_and_wrong_phrase_takes():
    full_corpus = synthetic_corpus(7, ["14", "25"], 5)
    speech = replace(
        full_corpus, recordings=tuple(r for r in full_corpus.recordings if r.phrase == "25" or r.speaker == "s01")
    )
    verifier = Verifier.enroll(speech.select(takes=slice(4)), "dtw")
    speaker, phrase, takes = choose_claim(verifier, speech)
    assert (speaker, phrase) == ("s01", "25") and list(verifier.shortages) == ["14"]
    assert [(t.speaker, t.phrase, t.take) for t in takes] == [
        ("s01", "25", "5"),
        ("s02", "25", "5"),
        ("s01", "14", "5"),
    ]
    assert [take.speaker for take in choose_claim(verifier, speech, speaker="s03")[2]] == ["s03", "s01"]
    with pytest.raises(SpeakerlabError, match="no usable take"):
        choose_claim(verifier, speech, speaker="s03", phrase="14")
