import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import top_k_accuracy_score

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.evaluation.summary import compute_cmc
from speakerlab.views.score_plots import plot_cmc

SPEAKERS = np.arange(80) % 8  # speakers 6 and 7 are not enrolled
SCORES = np.random.default_rng(0).normal(SPEAKERS[:, None] == np.arange(6))


def make_trials(scores=SCORES):
    path, claim = np.indices(scores.shape).reshape(2, -1)
    columns = {"claim": claim, "phrase": "go", "path": path, "speaker": SPEAKERS[path], "score": scores.ravel()}
    return pd.DataFrame(columns).assign(target=claim == SPEAKERS[path]).sample(frac=1, random_state=0)


def test_cmc_matches_scikit_learn_in_json_text_and_plot():
    enrolled = SPEAKERS < 6
    expected = [top_k_accuracy_score(SPEAKERS[enrolled], SCORES[enrolled], k=rank) for rank in range(1, 6)] + [1]
    result = sl.evaluate(make_trials())
    assert result.as_dict()["cmc"] == pytest.approx(expected) and result.rank_1_accuracy == expected[0]
    assert f"among up to 6 models: rank 1 {expected[0]:.2%}, rank 2 {expected[1]:.2%}" in str(result)
    assert plot_cmc({"system": make_trials()}).lines[0].get_ydata() == pytest.approx(100 * np.array(expected))


@pytest.mark.parametrize("score", [0.0, -np.inf])
def test_tied_and_unscorable_recordings_get_last_rank(score):
    assert compute_cmc(make_trials(np.full(SCORES.shape, score))).tolist() == [0, 0, 0, 0, 0, 1]


def test_incomplete_gallery_gives_no_cmc():
    trials = make_trials().query("path != 0 or claim != 3")
    result = sl.evaluate(trials)
    assert (result.rank_1_accuracy, result.cmc) == (None, []) and "Identification" not in str(result)
    with pytest.raises(sl.SpeakerlabError, match="every model of its phrase"):
        plot_cmc({"system": trials})


def test_rank_1_accuracy_matches_closed_experiment():
    corpus = sl.with_noise(sl.load_corpus(synthetic_corpus(5, ["25", "14"], 6)), 5)
    experiment = sl.run_experiment(corpus, "dtw", protocol="closed")
    assert 0 < compute_cmc(experiment.trials())[0] == experiment.identification() < 1
