from dataclasses import replace

import numpy as np
import pytest
import soundfile

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.systems.hmm_cohort import HmmCohort

CORPUS = synthetic_corpus(7, ["25", "94"], 6)


class Spy(sl.System):
    """Features are the recording's length, which names it; scores are equal."""

    def __init__(self):
        self.enrolled = []

    def features(self, audio):
        return np.array([[len(audio.samples), audio.samples.sum()]])

    def enrol(self, takes):
        self.enrolled.append({tuple(take[0]) for speaker in takes for take in speaker})
        return len(takes)

    def score(self, models, tests):
        return np.zeros((models, len(tests)))


def test_the_open_protocol_learns_only_from_clients_first_takes_of_one_phrase():
    spy = Spy()
    experiment = sl.run_experiment(CORPUS, spy)
    trials, expected = experiment.trials(), []
    for phrase in CORPUS.phrases:
        for fold in range(3):
            impostors = CORPUS.speakers[fold::3]
            clients = [speaker for speaker in CORPUS.speakers if speaker not in impostors]
            takes = [take for client in clients for take in CORPUS.takes(client, phrase)[:4]]
            expected.append({tuple(spy.features(take.read())[0]) for take in takes})
            fold_trials = trials[(trials.phrase == phrase) & (trials.fold == fold)]
            assert sorted(zip(fold_trials.claim, fold_trials.path, fold_trials.target, strict=True)) == sorted(
                (client, take.path, speaker == client)
                for client in clients
                for speaker in (client, *impostors)
                for take in CORPUS.takes(speaker, phrase)[4:]
            )
    assert sorted(map(sorted, spy.enrolled)) == sorted(map(sorted, expected))
    assert (experiment.eer(), experiment.identification()) == (0.5, 0)


def test_closed_protocol_scores_every_speaker_under_every_name():
    targets, impostors = sl.run_experiment(CORPUS, Spy(), protocol="closed").scores()
    assert (len(targets), len(impostors)) == (2 * 7 * 2, 2 * 7 * 6 * 2)


def test_fewer_takes_keep_the_same_tests():
    spy = Spy()
    assert sl.run_experiment(CORPUS, spy, takes=1).trials().equals(sl.run_experiment(CORPUS, Spy()).trials())
    assert sorted(map(len, spy.enrolled)) == [4, 4, 5, 5, 5, 5]


def test_scores_shared_between_folds_equal_those_of_each_fold_alone():
    class Subclass(HmmCohort):
        pass

    assert sl.run_experiment(CORPUS, "hmm-cohort").trials().equals(sl.run_experiment(CORPUS, Subclass()).trials())


def test_results_do_not_depend_on_the_number_of_workers(monkeypatch):
    monkeypatch.setenv("SPEAKERLAB_CACHE_GB", "0")
    parallel = sl.run_experiment(CORPUS).trials()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert sl.run_experiment(CORPUS).trials().equals(parallel)


def test_unreadable_files_are_no_trials_and_unscorable_sound_is_rejected(tmp_path):
    directory = sl.write_corpus(CORPUS.select(phrases=["25"]), tmp_path)
    (directory / "s01/25/5.wav").write_bytes(b"")
    soundfile.write(directory / "s02/25/1.wav", np.random.default_rng(0).normal(0, 0.1, 16_000), 16_000)
    soundfile.write(directory / "s04/25/6.wav", np.zeros(16_000), 16_000)
    for take in (1, 2, 3):
        (directory / f"s03/25/{take}.wav").unlink()
    experiment = sl.run_experiment(sl.load_corpus(directory), "hmm-cohort", protocol="closed")
    trials = experiment.trials()
    assert set(trials.path[np.isneginf(trials.score)]) == {"s04/25/6.wav", "s02/25/1.wav"}
    assert len(trials) == 6 * (6 * 2 - 1) and "1 unreadable file left out" in experiment.label
    assert "s02/25/1.wav: no speech" in repr(experiment) and "s03, 25: 3 usable takes" in repr(experiment)


def test_corpus_without_tests_gives_an_error_with_the_requirement():
    with pytest.raises(sl.SpeakerlabError, match="needs 3 speakers with 5 usable takes"):
        sl.run_experiment(CORPUS.select(takes=slice(4)), "dtw")


@pytest.mark.parametrize(("scores", "message"), [(np.zeros(3), "must return"), (np.full((7, 28), np.nan), "NaN")])
def test_a_faulty_system_is_named(scores, message):
    class Faulty(Spy):
        def score(self, models, tests):
            return scores

    with pytest.raises(sl.SpeakerlabError, match=f"Faulty.score.*{message}"):
        sl.run_experiment(CORPUS, Faulty(), protocol="closed")


def test_three_takes_are_enough_for_one_or_two_to_enrol():
    three_takes = CORPUS.select(takes=slice(3))
    for takes in (1, 2):
        fold = sl.run_experiment(three_takes, Spy(), takes=takes).folds[0]
        assert {len(speaker_takes) for speaker_takes in fold.enrolment} == {takes} and {
            test.take for test in fold.tests
        } == {"3"}


def test_one_session_enrols_and_the_columns_reach_the_trials():
    takes = [replace(r, columns={"session": "May" if int(r.take) > 3 else "June"}) for r in CORPUS.recordings]
    corpus = replace(CORPUS, recordings=tuple(takes))
    experiment = sl.run_experiment(corpus, Spy(), enrol_on="session=may")
    assert {take.take for speaker_takes in experiment.folds[0].enrolment for take in speaker_takes} == {"4", "5", "6"}
    assert set(experiment.trials()["session"]) == {"June"} and len(experiment.scores()[0]) == 2 * 2 * 7 * 3
    assert {take.take for take in corpus.select(where={"session": "may"}, takes=slice(1)).recordings} == {"4"}
    for where, message in (("session=mai", "did you mean 'May'"), ("room=a", "no column.*'room'; it has session")):
        with pytest.raises(sl.SpeakerlabError, match=message):
            corpus.select(where=where)


@pytest.mark.parametrize(
    "load",
    [lambda c: c.validate_recordings(), lambda c: sl.with_noise(c, 20), lambda c: c.transformed(lambda x, rate: x / 2)],
)
def test_copy_of_an_enrolment_take_is_never_tested(tmp_path, load):
    directory = sl.write_corpus(CORPUS.select(phrases=["25"]), tmp_path)
    (directory / "s01/25/7.wav").write_bytes((directory / "s01/25/1.wav").read_bytes())
    paths = set(sl.run_experiment(load(sl.load_corpus(directory, check=False)), Spy()).trials()["path"])
    assert "s01/25/6.wav" in paths and "s01/25/7.wav" not in paths


@pytest.mark.parametrize(("name", "frames", "states"), [("31", 80, 6), ("31", 240, 15), ("10234", 48, 3), ("7", 25, 3)])
def test_a_numeral_counts_as_digits_only_if_the_speech_is_about_that_long(name, frames, states):
    corpus = sl.Corpus("c", (replace(CORPUS.recordings[0], phrase=name),))
    assert HmmCohort().for_phrase(corpus.about(name)).state_count([[np.zeros((frames, 39))]]) == states


def test_accuracy_on_real_speech(real_speech):
    corpus = sl.load_corpus(real_speech / "asc-digits.csv")
    default = sl.run_experiment(corpus)
    assert tuple(map(len, default.scores())) == (3600, 36_000)
    assert default.eer() <= 0.0086
    assert sl.run_experiment(corpus, "hmm-cohort").eer(sl.best_of_cohort) <= 0.04
    assert sl.run_experiment(corpus, "dtw").eer() <= 0.125
