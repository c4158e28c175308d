from dataclasses import replace

import pytest
from matplotlib.figure import Figure

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.evaluation.session_mismatch import compare_sessions
from speakerlab.views.comparison_plots import plot_sessions

SPEECH = synthetic_corpus(4, ["25"], 7)


def test_target_trials_are_grouped_by_the_enrolment_session_and_device():
    test_columns = {"6": {"session": "b", "device": "x"}, "7": {"session": "c", "device": "y"}}
    default_columns = {"session": "a", "device": "x"}
    recordings = tuple(replace(r, columns=test_columns.get(r.take, default_columns)) for r in SPEECH.recordings)
    experiment = sl.run_experiment(replace(SPEECH, recordings=recordings), "dtw", protocol="closed")
    table, trials = compare_sessions({"dtw": experiment}), experiment.trials()
    assert list(table["tests"]) == ["same session", "another session, same device", "another session, another device"]
    assert list(table["targets"]) == [4, 4, 4]
    impostors = trials.query("not target")["score"]
    expected = [sl.eer(trials[trials["target"] & (trials["session"] == name)]["score"], impostors) for name in "abc"]
    assert list(table["eer"]) == pytest.approx(expected)
    bars = plot_sessions(table, ax=Figure().subplots()).patches
    assert [bar.get_height() / 100 for bar in bars] == pytest.approx(expected)


def test_a_corpus_without_sessions_gives_an_empty_table():
    assert compare_sessions({"dtw": sl.run_experiment(SPEECH, "dtw", protocol="closed")}).empty
