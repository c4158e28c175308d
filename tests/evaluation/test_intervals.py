import numpy as np
import pandas as pd
import pytest

from speakerlab.evaluation import intervals, metrics
from speakerlab.evaluation.intervals import Bootstrap, eer_difference, eer_interval
from speakerlab.support.errors import SpeakerlabError
from speakerlab.trials.table import split_scores


def make_trials(speakers, takes, seed=0, gap=2.5):
    """Return trials of all speaker pairs, with a random score offset for each pair."""
    rng = np.random.default_rng(seed)
    claim, speaker, _ = np.indices((speakers, speakers, takes)).reshape(3, -1)
    target_means, impostor_means = rng.normal(gap, 0.7, speakers), rng.normal(0, 0.4, (speakers, speakers))
    score = np.where(claim == speaker, target_means[claim], impostor_means[claim, speaker]) + rng.normal(
        size=len(claim)
    )
    names = np.array([f"s{number:02}" for number in range(speakers)])
    return pd.DataFrame({"claim": names[claim], "speaker": names[speaker], "score": score, "target": claim == speaker})


def expand_resamples(trials, resamples):
    """Yield each resample as a separate table, with every trial repeated as often as it was drawn."""
    names = sorted({*trials.claim, *trials.speaker})
    for drawn in intervals.draw_speakers(len(names), resamples).T.astype(int):
        draw_counts = dict(zip(names, drawn, strict=True))
        claim, speaker = trials.claim.map(draw_counts), trials.speaker.map(draw_counts)
        yield trials.loc[trials.index.repeat(claim.where(trials.claim == trials.speaker, claim * speaker))]


@pytest.mark.parametrize(("speakers", "takes", "decimals"), [(3, 2, 0), (4, 400, 9), (9, 70, 1), (6, 5, -3)])
def test_resampled_metrics_match_explicitly_repeated_trials(speakers, takes, decimals):
    trials = make_trials(speakers, takes)
    trials["score"] = trials.score.round(decimals)
    trials.loc[1::11, "target"] = False  # a client who says the wrong phrase
    trials.loc[~trials.target & (trials.index % 13 == 0), "score"] = -np.inf
    actual = Bootstrap(trials, 25).resample_metrics(metrics.Costs())
    assert len(actual) == 6
    for index, resample in enumerate(expand_resamples(trials, 25)):
        for name, values in actual.items():
            expected = getattr(metrics, name)(*split_scores(resample)) if resample.target.nunique() == 2 else np.nan
            assert values[index] == pytest.approx(expected, nan_ok=True), name


@pytest.mark.parametrize(("sign", "expected"), [(np.inf, 0), (-np.inf, 1)])
def test_interval_handles_infinite_scores(sign, expected):
    trials = make_trials(5, 3)
    trials["score"] = np.where(trials.target, sign, -sign)
    assert eer_interval(trials) == (expected, expected)


def test_resamples_ignore_row_order_and_unused_categories():
    trials = make_trials(8, 5)
    dtype = pd.CategoricalDtype(["nobody", *sorted(set(trials.claim), reverse=True)])
    shuffled = trials.sample(frac=1, random_state=1).astype({"claim": dtype, "speaker": "category"})
    np.testing.assert_array_equal(Bootstrap(shuffled).resample_eers(), Bootstrap(trials).resample_eers())


def test_duplicated_trials_do_not_narrow_interval():
    trials = make_trials(10, 5)
    assert eer_interval(pd.concat([trials] * 4)) == pytest.approx(eer_interval(trials))


def test_intervals_cover_the_population_eer():
    population_eer = metrics.eer(*split_scores(make_trials(600, 2)))
    bounds = np.array([eer_interval(make_trials(30, 6, seed), resamples=200) for seed in range(1, 61)])
    assert np.mean((bounds[:, 0] <= population_eer) & (population_eer <= bounds[:, 1])) >= 0.9
    assert np.mean(bounds[:, 1] - bounds[:, 0]) < population_eer


def test_paired_interval_excludes_zero_where_separate_intervals_overlap():
    worse, better = make_trials(20, 20), make_trials(20, 20, gap=2.7)
    assert eer_interval(better)[1] > eer_interval(worse)[0]
    estimate, low, high = eer_difference(better, worse)
    assert low < estimate < high < 0
    assert eer_difference(worse, worse) == (0, 0, 0)


def test_two_speakers_give_no_interval():
    assert np.isnan(eer_interval(make_trials(2, 9))).all()


def test_invalid_tables_raise():
    trials = make_trials(4, 2)
    with pytest.raises(SpeakerlabError, match="no column 'speaker'"):
        eer_interval(trials.drop(columns="speaker"))
    with pytest.raises(SpeakerlabError, match="True or False"):
        eer_interval(trials.assign(target="nontarget"))
    with pytest.raises(SpeakerlabError, match="empty cells"):
        eer_interval(trials.assign(speaker=trials.speaker.where(trials.index > 0)))


def test_merging_roc_segments_barely_moves_intervals(monkeypatch):
    bootstrap = Bootstrap(make_trials(12, 800, gap=1.5), 100)
    exact = bootstrap.resample_metrics(metrics.Costs())
    monkeypatch.setattr(intervals, "_MAX_SEGMENTS", 2048)
    merged = bootstrap.resample_metrics(metrics.Costs())
    assert not np.array_equal(merged["min_cllr"], exact["min_cllr"])
    for name, values in exact.items():
        low, high = intervals.compute_interval(values)
        assert intervals.compute_interval(merged[name]) == pytest.approx((low, high), abs=0.02 * (high - low) + 1e-9)
