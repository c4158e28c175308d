"""A user's system or rule sees only what the protocol allows, and can alter nothing that an experiment holds."""

import threading

import numpy as np
import pandas as pd
import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.systems.dtw import Dtw

CORPUS = synthetic_corpus(6, ["25"], 6)


def compute_embedding(samples, rate):
    return sl.PAPER_A(sl.Audio(samples, rate))[:, 1:13].mean(axis=0)


@pytest.mark.parametrize(("system_class", "arguments"), [(sl.Embedding, [compute_embedding]), (Dtw, [])])
def test_a_subclass_enrols_only_the_clients_of_a_fold(system_class, arguments):
    speaker_counts = []

    class Subclass(system_class):
        def enrol(self, takes):
            speaker_counts.append(len(takes))
            return super().enrol(takes)

    sl.run_experiment(CORPUS, Subclass(*arguments))
    assert speaker_counts == [4, 4, 4]


def test_rule_that_modifies_its_matrix_has_no_side_effects():
    def centre_scores(matrix):
        scores = matrix.tests
        scores -= scores.mean(axis=0)
        matrix.distances()[:] = matrix.enrolment[:] = 0
        return scores

    def overwrite_members(matrix, members):
        members[:] = False
        return centre_scores(matrix)

    experiment = sl.run_experiment(CORPUS, "hmm-cohort")
    before, expected = experiment.trials(), experiment.trials(lambda m: m.tests - m.tests.mean(axis=0))
    assert experiment.trials(centre_scores).equals(expected) and experiment.trials(
        sl.Cohort(norm=overwrite_members)
    ).equals(expected)
    for fold in experiment.folds:
        fold.matrix.distances()[:] = 0
        for array in (fold.matrix.tests, fold.matrix.enrolment, fold.targets):
            with pytest.raises(ValueError, match="read-only"):
                array[:] = 0
    modified = experiment.trials()
    modified.loc[:, "target"] = False
    assert experiment.trials().equals(before)


def test_system_that_modifies_its_features_gets_copies():
    class Mean(sl.System):
        def enrol(self, takes):
            return np.array([np.vstack(speaker_takes).mean(axis=0) for speaker_takes in takes])

        def score(self, models, tests):
            return models @ np.array([test.mean(axis=0) for test in tests]).T

    class Overwriting(Mean):
        def enrol(self, takes):
            models = super().enrol(takes)
            takes[0][0][:] = 0
            return models

        def score(self, models, tests):
            scores = super().score(models, tests)
            tests[0][:] = 0
            return scores

    clean, modified = (
        sl.run_experiment(CORPUS, system_class()).trials(sl.s_norm) for system_class in (Mean, Overwriting)
    )
    assert modified.equals(clean)


def test_state_stored_by_enrol_is_isolated_by_fold_and_phrase():
    class Stateless(sl.System):
        def enrol(self, takes):
            return np.array([np.vstack(speaker_takes).mean(axis=0) for speaker_takes in takes])

        def score(self, models, tests):
            return -np.linalg.norm(models[:, None] - np.array([test.mean(axis=0) for test in tests]), axis=2)

    class Stateful(Stateless):
        def __init__(self):
            self.learnt, self.lock = {}, threading.Lock()  # a lock cannot be copied

        def enrol(self, takes):
            self.learnt["means"] = super().enrol(takes)
            self.count = len(takes)

        def score(self, models, tests):
            return super().score(self.learnt["means"][: self.count], tests)

    corpus = synthetic_corpus(7, ["25", "94"], 5)
    assert sl.run_experiment(corpus, Stateful()).trials().equals(sl.run_experiment(corpus, Stateless()).trials())
    verifiers = (
        sl.Verifier.enroll(corpus.select(takes=slice(4)), system_class()) for system_class in (Stateful, Stateless)
    )
    stateful, stateless = (each.score(corpus.select(takes=slice(4, None))).trials() for each in verifiers)
    assert stateful.equals(stateless)


def test_a_rule_may_return_any_table_of_real_numbers():
    experiment = sl.run_experiment(CORPUS, "dtw")
    assert experiment.eer(lambda matrix: pd.DataFrame(matrix.tests)) == experiment.eer()
    for rule, message in ((lambda matrix: matrix.tests + 1j, "real numbers"), ("s_norm", "such as sl.s_norm")):
        with pytest.raises(sl.SpeakerlabError, match=message):
            experiment.eer(rule)


def test_a_setting_that_would_have_no_effect_is_refused():
    with pytest.raises(sl.SpeakerlabError, match="lower_limit would have no effect"):
        sl.make_system("hmm-cohort", cohort_size=3, lower_limit=5)
    with pytest.raises(sl.SpeakerlabError, match="cepstra must be under 20"):
        sl.make_system("dtw", cepstra=20)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda samples, rate: None, "embedding function must return one vector.*not nothing"),
        (lambda samples, rate: samples.std(), "embedding function must return one vector"),
        (lambda samples, rate: {"vector": samples}, "embedding function must return one vector"),
        (lambda samples, rate: samples[:60].reshape(5, 12), r"not shape \(5, 12\)"),
        (lambda samples, rate: samples[::50], "equally long"),
        (lambda samples, rate: np.full(8, np.nan), "its embedding is zero or not finite"),
    ],
)
def test_a_faulty_embedding_function_is_named(function, message):
    with pytest.raises(sl.SpeakerlabError, match=message):
        sl.run_experiment(CORPUS, sl.Embedding(function))


def test_features_are_exported_and_vectors_imported_by_path(tmp_path):
    assert sl.save_features(CORPUS, tmp_path / "features.npz") == []
    with np.load(tmp_path / "features.npz") as features:
        assert features["s03/25/2"] == pytest.approx(sl.PAPER_A(CORPUS.takes("s03", "25")[1].read()), abs=1e-4)
        vectors = {path: features[path][:, 1:13].mean(axis=0) for path in features}
    file = str(tmp_path / "vectors.npz")
    np.savez(file, **vectors)
    assert (
        sl.run_experiment(CORPUS, file)
        .trials()
        .equals(sl.run_experiment(CORPUS, sl.Embedding(compute_embedding)).trials())
    )
    with pytest.raises(sl.SpeakerlabError, match="finished vectors"):
        sl.run_experiment(CORPUS, file, snr_db=10)
    del vectors["s01/25/6"]
    np.savez(file, **vectors)
    with pytest.raises(sl.SpeakerlabError, match="no vector named 's01/25/6'"):
        sl.run_experiment(CORPUS, file)


def test_a_system_is_found_by_its_import_path(tmp_path, monkeypatch):
    code = "from speakerlab.systems.gmm_ubm import GmmUbm\n"
    code += "class Custom(GmmUbm): pass\nready = Custom(mixtures=2)\nthree = 3"
    (tmp_path / "my_idea.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    assert (
        sl.make_system("my_idea:Custom", mixtures="4").mixtures == 4 and sl.make_system("my_idea.ready").mixtures == 2
    )
    for name, settings, message in (
        ("my_idea:Custom", {"distance": 3}, "no setting 'distance'"),
        ("my_idea:Yours", {}, "cannot be imported"),
        ("my_idea:three", {}, "must be a subclass of System"),
    ):
        with pytest.raises(sl.SpeakerlabError, match=message):
            sl.make_system(name, **settings)
