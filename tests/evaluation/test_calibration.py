import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from speakerlab.evaluation import metrics
from speakerlab.evaluation.calibration import calibrate, fit_calibration, fuse
from speakerlab.evaluation.summary import evaluate
from speakerlab.support.errors import SpeakerlabError
from speakerlab.trials.table import split_scores


def make_trials(seed=0, speakers=10, takes=300):
    """Return unit normal scores around 2 and 0, whose true log-likelihood ratio is 2 * score - 2."""
    claim, speaker, take = np.indices((speakers, speakers, takes)).reshape(3, -1)
    score = np.random.default_rng(seed).normal(2.0 * (claim == speaker))
    names = {"claim": claim.astype(str), "speaker": speaker.astype(str), "path": (speaker * takes + take).astype(str)}
    return pd.DataFrame(names | {"score": score, "target": claim == speaker})


@pytest.mark.parametrize("prior", [0.5, 0.05])
def test_calibration_recovers_true_llr_at_any_scale(prior):
    trials = make_trials(takes=1000)
    actual = calibrate(trials.assign(score=trials.score * 300 - 1e4, accepted=True), prior=prior)
    assert np.abs(actual.score - (2 * trials.score - 2)).mean() < 0.06
    assert "accepted" not in actual


def test_fit_minimises_cllr_on_other_speakers():
    trials = make_trials()
    training = trials[~trials.claim.isin(list("0516")) & ~trials.speaker.isin(list("0516"))]
    targets, impostors = split_scores(training)
    slope, offset = minimize(lambda w: metrics.cllr(w[0] * targets + w[1], w[0] * impostors + w[1]), [1, 0]).x
    held_out = (trials.claim == "0") & (trials.speaker == "1")
    expected = np.clip(slope * trials.score[held_out] + offset, -np.log(len(targets) + 1), np.log(len(impostors) + 1))
    np.testing.assert_allclose(calibrate(trials).score[held_out], expected, atol=0.05)


def test_fit_excludes_the_trials_own_speakers():
    trials = make_trials(takes=20)
    row = trials.index[(trials.claim == "2") & (trials.speaker == "8")][0]
    same_speakers = (trials.claim.isin(["2", "8"]) | trials.speaker.isin(["2", "8"])) & (trials.index != row)
    before = calibrate(trials).score
    after = calibrate(trials.assign(score=trials.score.mask(same_speakers, -50 * trials.score))).score
    assert after[row] == before[row]
    assert (after != before)[~same_speakers].mean() > 0.5


def test_separable_and_constant_scores_stay_finite():
    trials = make_trials(takes=5)
    separable = calibrate(trials.assign(score=trials.score + 100 * trials.target))
    assert separable.score.abs().max() < 20
    assert metrics.cllr(*split_scores(separable)) < 0.1
    for constant in (3.0, -np.inf):
        assert metrics.cllr(*split_scores(calibrate(trials.assign(score=constant)))) == pytest.approx(1, abs=0.01)


def test_fusion_weighs_one_systems_missing_alignment_as_evidence():
    trials = make_trials()
    unaligned = np.where(trials.target, trials.index % 50 == 0, trials.index % 5 == 0)
    fused = fuse([trials.assign(score=trials.score.mask(unaligned, -np.inf)), trials.assign(score=0.0)])
    np.testing.assert_allclose(fused.score[unaligned], np.log(0.02 / 0.2), atol=0.1)
    assert not fused.unscorable.any()


def test_unscorable_trials_get_zero_llr_and_flag_and_do_not_affect_fit():
    trials = make_trials(takes=20)
    silent = trials.index % 7 == 0
    damaged = trials.assign(score=trials.score.mask(silent, -np.inf))
    for actual in (calibrate(damaged), fuse([damaged, damaged]), fit_calibration(trials).apply(damaged)):
        assert actual.unscorable.tolist() == silent.tolist() and (actual.score[silent] == 0).all()
    np.testing.assert_allclose(calibrate(damaged).score[~silent], calibrate(trials[~silent]).score)
    assert evaluate(calibrate(damaged)).unscored == silent.sum()
    with pytest.raises(SpeakerlabError, match="scores -inf"):
        fit_calibration(trials.assign(score=trials.score.mask(trials.target, -np.inf)))


def test_llrs_are_bounded_by_calibration_trial_counts():
    trials = make_trials(takes=20)
    extremes = pd.DataFrame({"score": [-1e6, 1e6]})
    np.testing.assert_allclose(fit_calibration(trials).apply(extremes).score, [-np.log(201), np.log(1801)])
    trials.loc[25, "score"] = np.inf
    llrs = calibrate(trials).score
    assert llrs.quantile(0.98) < llrs[25] <= np.log(1801)


def test_fusion_adds_independent_evidence_in_any_row_order():
    first, second = make_trials(1), make_trials(2)
    fused = fuse([first, second.sample(frac=1, random_state=0).astype({"claim": "category"})])
    assert np.abs(fused.score - (2 * first.score + 2 * second.score - 4).clip(lower=-np.log(6 * 300 + 1))).mean() < 0.2
    np.testing.assert_allclose(fuse([first, first.copy()]).score, calibrate(first).score, atol=1e-3)


def test_mismatched_tables_and_too_few_speakers_raise():
    trials = make_trials(takes=3)
    for other in (trials[1:], trials.assign(path=trials.path + "x")):
        with pytest.raises(SpeakerlabError, match="same trials"):
            fuse([trials, other])
    with pytest.raises(SpeakerlabError, match="3 speakers are too few"):
        calibrate(make_trials(speakers=3))


def test_fitted_fusion_shows_weights_and_applies_to_other_trials():
    tenfold = make_trials(2).eval("score = 10 * score")
    fusion = fit_calibration({"a": make_trials(1), "b": tenfold})
    np.testing.assert_allclose(fusion.table().weight[["a", "b", "offset"]], [2, 0.2, -4], rtol=0.08)
    assert f"{fusion.weights[1]:+.4g} * b" in str(fusion)

    a, b = (make_trials(seed, speakers=2, takes=5).drop(columns=["target", "speaker"]) for seed in (3, 4))
    expected = fusion.weights @ [a.score, b.score] + fusion.offset
    expected = expected.clip(-np.log(3001), np.log(27001))
    np.testing.assert_allclose(fusion.apply([a, b[::-1]]).score, expected)
    np.testing.assert_allclose(fusion.apply({"b": b, "a": a}).score, expected)
    assert np.isfinite(fusion.apply([a.assign(score=-np.inf), b]).score).all()
    for invalid in (a, {"a": a, "c": b}):
        with pytest.raises(SpeakerlabError, match="fitted on a, b"):
            fusion.apply(invalid)
