import json

import numpy as np
import pandas as pd
import pytest

from speakerlab.evaluation import metrics
from speakerlab.evaluation.figures import TrialKind
from speakerlab.evaluation.intervals import eer_difference, eer_interval
from speakerlab.evaluation.summary import compare, errors_per_speaker, evaluate, worst_errors
from speakerlab.support.errors import SpeakerlabError
from speakerlab.trials.table import keep_common_trials, split_scores
from speakerlab.views.tables import format_table

SMALL_TRIALS = pd.DataFrame(
    [
        ("ann", "one", "a1", "ann", "one", 5.0, True),
        ("ann", "one", "a2", "ann", "one", -np.inf, True),
        ("bob", "one", "b1", "bob", "one", 4.0, True),
        ("bob", "one", "b2", "bob", "one", 3.0, True),
        ("bob", "one", "b3", "bob", "two", 3.5, False),
        ("ann", "one", "c1", "cy", "one", 0.0, False),
        ("bob", "one", "c1", "cy", "one", 1.0, False),
        ("bob", "one", "c2", "cy", "two", -2.0, False),
    ],
    columns=["claim", "phrase", "path", "speaker", "spoken", "score", "target"],
)


def make_trials(gap, speakers=8):
    claim, speaker, _ = np.indices((speakers, speakers, 30)).reshape(3, -1)
    score = np.random.default_rng(gap).normal(gap * (claim == speaker))
    return pd.DataFrame({"claim": claim, "speaker": speaker, "score": score, "target": claim == speaker})


def test_evaluate_matches_worked_example():
    result = evaluate(SMALL_TRIALS.assign(accepted=SMALL_TRIALS.score > 0.5))
    assert (result.eer, result.min_dcf, result.actual_dcf, result.cllr) == (0.25, 0.5, 0.75, np.inf)
    assert (result.targets, result.impostors, result.unscored, result.speakers) == (4, 4, 1, 3)
    assert (result.false_accepts, result.false_rejects, result.false_accept_rate) == (2, 1, 0.5)
    assert result.kinds == (
        TrialKind("client, right phrase", 4, None, 3),
        TrialKind("client, wrong phrase", 1, 0.5, 1),
        TrialKind("stranger, right phrase", 2, 0.25, 1),
        TrialKind("stranger, wrong phrase", 1, 0.25, 0),
    )
    for rendered in (str(result), result._repr_html_()):
        for fragment in ("25.00%", "prior of 0.01", "2 false accepts (50.00%)", "client, wrong phrase", "uncalibrated"):
            assert fragment in rendered
    as_json = json.loads(json.dumps(result.as_dict(), allow_nan=False))
    assert (as_json["eer"], as_json["cllr"], as_json["prior"]) == (0.25, None, 0.01)


def test_every_metric_has_interval_and_uses_costs():
    trials = make_trials(2)
    result = evaluate(trials, prior=0.2, miss_cost=10)
    assert result.min_dcf == metrics.min_dcf(*split_scores(trials), costs=metrics.Costs(0.2, 10))
    assert result.intervals["eer"] == eer_interval(trials)
    assert len(result.intervals) == 6
    assert all(low < getattr(result, name) < high for name, (low, high) in result.intervals.items())


def test_missing_interval_is_explained():
    assert "do not tell who spoke" in str(evaluate(make_trials(2).drop(columns="speaker")))
    result = evaluate(make_trials(2, speakers=2))
    assert result.intervals == {}
    assert "need at least 3" in str(result)


def test_right_phrase_eer_excludes_wrong_phrase_trials():
    right = make_trials(2).assign(phrase="one", spoken="one", room="hall")
    wrong = right[right["target"]].assign(spoken="two", target=False)  # they score as the targets do
    result, baseline = evaluate(pd.concat([right, wrong]), by="room"), evaluate(right)
    assert result.eer > result.right_phrase_eer == baseline.eer and baseline.right_phrase_eer is None
    assert f"(240) as impostors. Without them, as in an experiment, the EER is {baseline.eer:.2%}" in str(result)
    assert result.table()["right_phrase_eer"].tolist() == [baseline.eer] * 2 and "wrong" not in str(baseline)


def test_wrong_phrase_target_raises():
    with pytest.raises(SpeakerlabError, match="marked as a target"):
        evaluate(SMALL_TRIALS.assign(target=SMALL_TRIALS.claim == SMALL_TRIALS.speaker))


def test_compare_pairs_each_system_with_best():
    weak, strong = make_trials(1), make_trials(3)
    actual = compare({"weak": weak, "strong": strong})
    assert list(actual.index) == ["weak", "strong"]
    assert tuple(actual.loc["weak", "difference":"difference_high"]) == eer_difference(weak, strong)
    assert tuple(actual.loc["strong", "eer_low":"difference_high"]) == (*eer_interval(strong), 0, 0, 0)
    assert actual.calibrated_cllr["strong"] == pytest.approx(metrics.min_cllr(*split_scores(strong)), abs=0.06)
    assert np.isnan(compare({"few": SMALL_TRIALS}).calibrated_cllr["few"])


def test_errors_per_speaker_matches_worked_example():
    actual = errors_per_speaker(SMALL_TRIALS.astype({"claim": pd.CategoricalDtype(["zed", "bob", "ann"])}), threshold=1)
    assert list(actual.index) == ["bob", "ann", "cy"]
    assert actual.false_rejects.tolist() == [0, 1, 0]
    assert actual.false_accept_rate.tolist() == pytest.approx([2 / 3, 0, np.nan], nan_ok=True)
    assert actual.break_ins.tolist() == [1, 0, 1]
    assert errors_per_speaker(SMALL_TRIALS)[["false_rejects", "false_accepts"]].sum().tolist() == [1, 1]
    assert errors_per_speaker(SMALL_TRIALS.assign(accepted=False)).false_rejects.sum() == 4


def test_worst_errors_lists_each_recording_once():
    assert worst_errors(SMALL_TRIALS, 5)[["path", "error"]].values.tolist() == [
        ["a2", "false reject"],
        ["b3", "false accept"],
    ]
    assert worst_errors(SMALL_TRIALS, 3, threshold=-5).path.tolist() == ["a2", "b3", "c1", "c2"]
    assert worst_errors(SMALL_TRIALS, 2, threshold=9).path.tolist() == ["a2", "b2"]


def test_by_adds_row_for_each_value():
    trials = SMALL_TRIALS.assign(accepted=SMALL_TRIALS.score > 0.5, room=["r10"] * 2 + ["r2"] * 3 + ["r10", "", ""])
    result = evaluate(trials, by="Room")
    actual = result.table()
    assert list(actual.index) == ["all", "", "r2", "r10"]
    assert actual[["targets", "impostors"]].values.tolist() == [[4, 4], [0, 2], [2, 1], [2, 1]]
    assert actual.eer.tolist() == pytest.approx([0.25, np.nan, 0.5, 0.5], nan_ok=True)
    assert actual.false_accept_rate.tolist() == [0.5, 0.5, 1, 0]
    assert json.loads(json.dumps(result.as_dict(), allow_nan=False))["groups"]["r2"]["eer"] == 0.5
    assert "(empty)" in str(result)
    with pytest.raises(SpeakerlabError, match="did you mean 'room'"):
        evaluate(trials, by="rooms")


def test_group_interval_uses_only_group_trials():
    both = pd.concat([make_trials(1).assign(part="hard"), make_trials(3).assign(part="easy")])
    group = evaluate(both, by="part").groups["hard"]
    assert (group["eer_low"], group["eer_high"]) == eer_interval(make_trials(1))


def test_reversed_scores_and_unreadable_files_are_reported():
    trials = make_trials(3, speakers=2)
    assert "reversed" not in str(evaluate(trials))
    trials = trials.assign(score=-trials.score)
    trials.attrs["unreadable"] = 2
    assert "look reversed" in str(evaluate(trials))
    assert "no readable audio and so no trial: 2" in str(evaluate(trials))


def test_tables_state_their_units():
    rendered = format_table(errors_per_speaker(SMALL_TRIALS, threshold=1))
    assert (str(rendered["false accepts"].iloc[0]), rendered["false accept rate (%)"].iloc[0]) == ("2", "66.67")
    assert "difference (points)" in format_table(compare({"a": SMALL_TRIALS}))


@pytest.mark.parametrize("function", [lambda a, b: compare({"a": a, "b": b}), eer_difference])
def test_different_trial_sets_raise_until_reduced_to_common_trials(function):
    weak, strong = (make_trials(gap).assign(path=lambda trials: trials.index % 240) for gap in (1, 3))
    with pytest.raises(SpeakerlabError, match=r"1,920 and 1,900 rows have 1,900 in common.*keep_common_trials"):
        function(weak, strong[20:])
    with pytest.raises(SpeakerlabError, match="1,910 and 1,910 rows have 1,900 in common"):
        function(weak[:-10], strong[10:])
    common = keep_common_trials({"a": weak[:-10], "b": strong[10:][::-1]})
    np.testing.assert_allclose(function(*common.values()), function(weak[10:-10], strong[10:-10]), atol=1e-6)


def test_false_rejects_are_counted_by_reason():
    reasons = ["accepted", "unusable", "phrase", "phrase", "phrase", "voice", "accepted", "voice"]
    result = evaluate(SMALL_TRIALS.assign(reason=reasons, accepted=np.equal(reasons, "accepted")))
    assert result.as_dict()["false_rejects_by_reason"] == {"phrase": 2, "unusable": 1}
    assert "False rejects by reason: phrase 2, unusable 1." in str(result)
    assert "by reason" not in str(evaluate(SMALL_TRIALS))
