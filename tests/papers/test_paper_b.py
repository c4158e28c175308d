from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.corpus.loading import load_corpus
from speakerlab.evaluation import intervals
from speakerlab.evaluation.metrics import eer
from speakerlab.evaluation.protocols import run_experiment
from speakerlab.papers.paper_b import (
    Table2,
    apply_speaker_thresholds,
    fit_speaker_threshold,
    load_published_rates,
    table_2,
)
from speakerlab.support.errors import SpeakerlabError
from speakerlab.systems.dtw import WeightedDtw
from speakerlab.trials.table import split_scores

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::pandas.errors.PerformanceWarning")


@pytest.mark.parametrize(
    ("targets", "impostors", "expected"),
    [
        ([5, 6], [1, 2], 5),  # no errors anywhere from 2 to 5: the strict end
        ([1, 5, 6, 7], [-1, 0, 2, 3], 5),  # equal at 3, and 5 spares a false acceptance
        ([4, 8], [0] * 9 + [5], 4),  # FA 10% with FR 0 is closer than FA 10% or 0 with FR 50%
        ([4, 8], [0, 0, 0, 5], 8),  # FA 25% is as far from FR 0 as from FR 50%: the fewer false acceptances
        ([4, 5], [0, 0, 0, 9], 4),  # the same tie, but here a stricter threshold would spare none
        ([-np.inf, 3], [-np.inf, -np.inf], 3),
        ([-np.inf], [-np.inf], np.inf),
    ],
)
def test_speaker_threshold_matches_worked_examples(targets, impostors, expected):
    assert fit_speaker_threshold(targets, impostors) == expected


def test_speaker_threshold_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    for _ in range(200):
        targets, impostors = rng.integers(2, 12, rng.integers(1, 7)), rng.integers(0, 9, rng.integers(1, 15))

        def compute_rates(threshold, targets=targets, impostors=impostors):
            fa, fr = int(sum(impostors >= threshold)), int(sum(targets < threshold))
            return Fraction(fa, len(impostors)), Fraction(fr, len(targets))

        points = [compute_rates(threshold) for threshold in np.arange(-1, 13, 0.5)]
        closest = min(abs(fa - fr) for fa, fr in points)
        steps = {fr for fa, fr in points if abs(fa - fr) == closest}
        assert compute_rates(fit_speaker_threshold(targets, impostors)) == min(
            point for point in points if point[1] in steps
        )


def make_trials(count_errors, speakers=12):
    """Return 10 targets and 10 impostors per speaker, of which `count_errors(speaker)` each are misordered."""
    rows = []
    for s in range(speakers):
        for take in range(10):
            sign = 1 if take >= count_errors(s) else -1
            rows.append((f"s{s}", f"s{s}", True, 100.0 * s + sign))
            rows.append((f"s{s}", f"s{(s + 1 + take % (speakers - 1)) % speakers}", False, 100 * s - sign))
    return pd.DataFrame(rows, columns=["claim", "speaker", "target", "score"]).assign(phrase="p", fold=0)


def make_table(unweighted, weighted):
    def make_experiment(trials):
        parts = {"trials": lambda: trials, "eer": lambda: eer(*split_scores(trials)), "identification": lambda: 0.5}
        return SimpleNamespace(corpus=SimpleNamespace(label="made"), **parts)

    return Table2(
        {
            "none": make_experiment(unweighted),
            "features": make_experiment(weighted),
            "distance": make_experiment(unweighted),
        }
    )


def test_each_model_with_both_classes_gets_a_threshold():
    trials = make_trials(lambda s: 0, speakers=3).query("claim != 's2' or not target")
    actual = apply_speaker_thresholds(trials)
    assert actual.groupby("claim")["threshold"].unique().map(list).to_dict() == {"s0": [1], "s1": [101]}
    assert actual["accepted"].equals(actual["target"])
    with pytest.raises(SpeakerlabError, match="no speaker has both"):
        apply_speaker_thresholds(trials[trials["target"]])


def test_resampled_error_rates_weigh_trials_by_speaker_draws():
    trials = apply_speaker_thresholds(make_trials(lambda s: s % 4, speakers=5))
    claim, speaker = (trials[column].str[1:].astype(int).to_numpy() for column in ("claim", "speaker"))
    target, errors = trials["target"].to_numpy(), (trials["accepted"] != trials["target"]).to_numpy()
    for drawn, rates in zip(
        intervals.draw_speakers(5, 20).T,
        intervals.Bootstrap(trials, 20).resample_error_rates(trials["accepted"].to_numpy()).T,
        strict=True,
    ):
        weight = drawn[claim] * np.where(target, 1, drawn[speaker])
        assert rates == pytest.approx([np.average(errors[kind], weights=weight[kind]) for kind in (~target, target)])


@pytest.mark.parametrize(
    ("unweighted", "weighted", "speakers", "fragments"),
    [
        (lambda s: 3, lambda s: 1, 12, ["claim holds.", "from 30.00% to 10.00%", "a change of -20.00 ("]),
        (lambda s: 2, lambda s: 3, 12, ["does not hold", "cut of 18% would be -3.66 here, outside"]),
        (lambda s: 2, lambda s: 4 * (s % 2), 12, ["is not shown", "inside"]),
        (lambda s: 3, lambda s: 1, 4, ["With 4 speakers and 24 errors"]),
        (lambda s: 0, lambda s: 0, 12, ["no errors to remove"]),
        (lambda s: 3, lambda s: 1, 2, ["too few for an interval", "a change of -20.00 points"]),
    ],
)
def test_verdict_follows_paired_interval(unweighted, weighted, speakers, fragments):
    verdict = make_table(make_trials(unweighted, speakers), make_trials(weighted, speakers)).verdict()
    assert [fragment for fragment in fragments if fragment not in verdict] == []


def test_verdict_reports_gain_in_only_one_rate():
    weighted = make_trials(lambda s: 0)
    weighted.loc[weighted.index % 20 < 6, "score"] = -np.inf  # three targets and three impostors have no path
    assert "only one of FA and FR" in make_table(make_trials(lambda s: 3), weighted).verdict()


def test_published_rates_have_separate_rows():
    assert load_published_rates().loc["features"].tolist() == pytest.approx([0.0392, 0.05, 0.0446])
    table = make_table(make_trials(lambda s: 3), make_trials(lambda s: 1))
    rendered = table.beside_paper()
    assert rendered.loc["the paper's corpus", "FA"].tolist() == ["4.67", "3.92", ""]
    assert rendered.loc[("this corpus", "FR"), "as printed"] == "10.00 (10.00 to 10.00)"
    assert table.changes().loc["FR"].tolist() == ["-20.00 (-20.00 to -20.00)", "+0.00 (+0.00 to +0.00)"]


def test_table_2_runs_each_weighting_with_given_settings():
    corpus = synthetic_corpus(4, ["25"], 6)
    table = table_2(corpus, protocol="closed", states=2)
    for name in ("features", "distance"):
        expected = run_experiment(corpus, WeightedDtw(weighting=name, states=2), protocol="closed")
        assert table.trials[name]["score"].equals(expected.trials()["score"])
    assert len({trials["score"].sum() for trials in table.trials.values()}) == 3
    assert "synthetic speech" in table.verdict("distance")


def test_fitted_thresholds_bias_real_speech_rates_downwards(real_speech):
    rates = table_2(load_corpus(real_speech / "asc-digits.csv", phrases=["one"])).figures["rate"].unstack()
    assert (rates["mean"] > 0).all()
    assert (rates["mean"] < rates["eer"]).all()
