import numpy as np
import pytest
from llreval import cllr as llreval_cllr
from llreval.bayes_error_rate import fast_Bayes_error_rate
from llreval.pav_rocch import PAV, ROCCH
from llreval.utils import tarnon_2_scoreslabels

from speakerlab.evaluation import metrics
from speakerlab.evaluation.metrics import Costs
from speakerlab.support.errors import SpeakerlabError

ALL_METRICS = [
    metrics.eer,
    metrics.det_points,
    metrics.hull_eer,
    metrics.min_dcf,
    metrics.actual_dcf,
    metrics.cllr,
    metrics.min_cllr,
]


def sweep_thresholds(targets, impostors):
    levels = np.unique(np.r_[targets, impostors])
    false_accepts = [np.mean(impostors >= level) for level in levels]
    misses = [np.mean(targets < level) for level in levels]
    return np.r_[false_accepts, 0], np.r_[misses, 1]


def make_tied_scores(seed):
    """Return a few scores with many ties, and infinities of both signs in both classes."""
    rng = np.random.default_rng(seed)
    levels = np.r_[-np.inf, np.arange(rng.integers(1, 30)), np.inf]
    return rng.choice(levels, rng.integers(1, 15)), rng.choice(levels, rng.integers(1, 25)) - seed % 4


@pytest.mark.parametrize(
    ("targets", "impostors", "expected"),
    [
        ([1, 3, 4, 5], [-1, 0, 0.5, 2], 0.25),
        ([2, 3], [0, 1], 0),
        ([0, 1], [2, 3], 1),
        ([7, 7], [7, 7, 7], 0.5),
        ([-np.inf], [-np.inf], 0.5),
        ([-np.inf, 5, 5, 5], [0, 1, 2], 0.25),
        ([1, 2], [0, 1], 0.25),
    ],
)
def test_eer_matches_worked_examples(targets, impostors, expected):
    assert metrics.eer(targets, impostors) == pytest.approx(expected)


def test_rank_metrics_match_threshold_sweep():
    for seed in range(400):
        targets, impostors = make_tied_scores(seed)
        false_accepts, misses = sweep_thresholds(targets, impostors)
        assert metrics.eer(targets, impostors) == pytest.approx(np.interp(0, misses - false_accepts, misses))
        expected_dcf = np.min(0.3 * 5 * misses + 0.7 * 2 * false_accepts) / 1.4
        assert metrics.min_dcf(targets, impostors, costs=Costs(0.3, 5, 2)) == pytest.approx(expected_dcf)
        x, y = metrics.det_points(targets, impostors)
        np.testing.assert_allclose(np.interp(misses - false_accepts, y - x, y), misses, atol=1e-12)
        assert metrics.hull_eer(targets, impostors) <= min(0.5, metrics.eer(targets, impostors)) + 1e-12


def test_eer_threshold_gives_nearly_equal_error_rates():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        targets, impostors = rng.normal(1.5, 1, 20), rng.normal(0, 1, 400).astype(np.float32)
        threshold, eer = np.float64(metrics.find_eer_threshold(targets, impostors)), metrics.eer(targets, impostors)
        assert abs(np.mean(targets < threshold) - eer) <= 1 / 40 + 1e-9
        assert abs(np.mean(impostors >= threshold) - eer) <= 1 / 400 + 1e-9
    assert metrics.find_eer_threshold([-np.inf, -np.inf, 1], [-np.inf]) > -np.inf


def test_mixed_precision_creates_no_ties():
    assert metrics.eer(np.array([1 + 1e-12]), np.ones(3, np.float32)) == 0


@pytest.mark.parametrize("decimals", [0, 1, 12])
@pytest.mark.parametrize("unscorable_count", [0, 20])
def test_metrics_match_llreval(decimals, unscorable_count):
    rng = np.random.default_rng(decimals)
    targets, impostors = rng.normal(3, 2.5, 400).round(decimals), rng.normal(-2, 2, 3000).round(decimals)
    targets[: unscorable_count // 10], impostors[:unscorable_count] = -np.inf, -np.inf
    scores, labels = tarnon_2_scoreslabels(np.maximum(targets, -1e6), np.maximum(impostors, -1e6))
    pav = PAV(scores, labels)
    log_odds = np.array([np.log(0.01 / 0.99)])

    assert metrics.hull_eer(targets, impostors) == pytest.approx(ROCCH(pav).EER(), abs=1e-6)
    assert metrics.min_cllr(targets, impostors) == pytest.approx(llreval_cllr.min_cllr(pav))
    assert metrics.min_dcf(targets, impostors) == pytest.approx(ROCCH(pav).Bayes_error_rate(log_odds)[0] / 0.01)
    actual = fast_Bayes_error_rate(scores, labels, log_odds)[0] / 0.01
    assert metrics.actual_dcf(targets, impostors) == pytest.approx(actual)
    assert metrics.cllr(targets, impostors) == pytest.approx(
        np.inf if unscorable_count else llreval_cllr.cllr(targets, impostors)
    )


def test_cllr_is_one_for_zero_scores_and_zero_for_perfect_scores():
    assert metrics.cllr([0], [0, 0]) == pytest.approx(1)
    assert metrics.cllr([np.inf], [-np.inf]) == 0


@pytest.mark.parametrize("metric", ALL_METRICS)
def test_empty_class_or_nan_raises(metric):
    with pytest.raises(SpeakerlabError, match="no target trials"):
        metric([], [1])
    with pytest.raises(SpeakerlabError, match="no impostor trials"):
        metric([1], [])
    with pytest.raises(SpeakerlabError, match="1 of the impostor scores are NaN"):
        metric([1], [-np.inf, np.nan])


@pytest.mark.parametrize(
    "invalid_costs", [{"prior": 1}, {"prior": np.nan}, {"miss_cost": 0}, {"false_accept_cost": np.inf}]
)
def test_invalid_costs_raise_with_parameter_name(invalid_costs):
    with pytest.raises(SpeakerlabError, match=next(iter(invalid_costs))):
        Costs(**invalid_costs)
