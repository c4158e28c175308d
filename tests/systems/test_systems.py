import json

import numpy as np
import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.support.settings import SYSTEM_NAMES
from speakerlab.systems import hmm_cohort
from speakerlab.systems.backend import enrol_speakers
from speakerlab.systems.catalogue import deserialise_system, list_settings, serialise_system


def extract_takes(system, speakers=6):
    corpus = synthetic_corpus(speakers, ["25"], 5)
    features = [[system.features(take.read()) for take in corpus.takes(speaker, "25")] for speaker in corpus.speakers]
    return [speaker_takes[:4] for speaker_takes in features], [speaker_takes[4] for speaker_takes in features]


@pytest.mark.parametrize("name", [name for name in SYSTEM_NAMES if "model" not in list_settings(name)])
def test_each_system_identifies_its_speakers_in_any_batch(name):
    system = sl.make_system(name)
    takes, tests = extract_takes(system)
    models = system.enrol(takes)
    scores = system.score(models, tests)
    assert (scores.argmax(axis=0) == range(6)).sum() >= 5
    np.testing.assert_array_equal(np.hstack([system.score(models, [test]) for test in tests]), scores)
    np.testing.assert_array_equal(system.score(system.enrol(takes), tests[::-1])[:, ::-1], scores)
    assert deserialise_system(json.loads(json.dumps(serialise_system(system)))) == system


@pytest.mark.parametrize("name", [name for name in SYSTEM_NAMES if "model" not in list_settings(name)])
def test_one_take_each_is_enough_to_score(name):
    system = sl.make_system(name)
    takes, tests = extract_takes(system, 3)
    assert np.isfinite(
        system.score(system.enrol([speaker_takes[:1] for speaker_takes in takes]), tests).diagonal()
    ).all()


def test_a_claim_scores_only_its_cohort(monkeypatch):
    system = sl.make_system("hmm-cohort", cohort_size=2)
    takes, tests = extract_takes(system)
    models = enrol_speakers(system, takes)
    expected = models.score(tests)[3, 0]
    sizes = []
    monkeypatch.setattr(hmm_cohort, "HmmBank", lambda members: sizes.append(len(members)) or sl.HmmBank(members))
    assert models.score_claim(3, tests[0]) == expected
    assert sizes == [3]


def test_the_two_readings_of_equation_5():
    takes, _ = extract_takes(sl.make_system("dtw"))
    plain, printed = (sl.make_system(name).enrol(takes) for name in ("dtw", "dtw-weighted"))
    local = sl.make_system("dtw-weighted", weighting="distance").enrol(takes)
    assert np.array_equal(local["frames"], plain["frames"])
    assert 1 <= local["weights"].min() < local["weights"].max() <= 2
    assert printed["frames"] == pytest.approx(plain["frames"] * local["weights"][:, None])


def test_a_setting_that_does_not_apply_is_refused():
    with pytest.raises(sl.SpeakerlabError, match="has no setting 'distance'; it has states, mixtures"):
        sl.make_system("default", distance=20)
    assert sl.make_system("dtw", sl.Settings(distance=20)) == sl.make_system("dtw")


def test_an_embedding_scores_cosines():
    system = sl.Embedding(lambda samples, rate: samples[:2])
    x, y, both = (system.features(sl.Audio(np.float32(values), 16_000)) for values in ([3, 0], [0, 5], [1, 1]))
    assert system.score(system.enrol([[x], [x, y]]), [x, both]) == pytest.approx(
        np.array([[1, 0.5**0.5], [0.5**0.5, 1]])
    )


def test_raw_scores_of_the_default_system_have_no_cohort_normalisation():
    corpus = synthetic_corpus(9, ["25"], 5)
    default, without_cohort = (sl.run_experiment(corpus, sl.make_system(rivals=size)) for size in (8, 0))
    assert default.trials(sl.raw).equals(without_cohort.trials())
    assert default.trials(sl.s_norm).equals(without_cohort.trials(sl.s_norm))
    assert not np.allclose(default.trials()["score"], without_cohort.trials()["score"], atol=0.01)


def test_a_subclass_of_the_default_system_keeps_its_raw_and_normalised_scores():
    class Subclass(type(sl.make_system())):
        pass

    corpus = synthetic_corpus(6, ["25"], 5)
    expected, actual = (sl.run_experiment(corpus, system) for system in ("default", Subclass()))
    assert actual.trials().equals(expected.trials()) and actual.trials(sl.raw).equals(expected.trials(sl.raw))
