from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.evaluation import crowding
from speakerlab.evaluation.metrics import find_eer_threshold
from speakerlab.evaluation.paper_a import paper_table, verdicts
from speakerlab.evaluation.verdict import build_verdict


@pytest.fixture(scope="module")
def study():
    return sl.CohortStudy(sl.run_experiment(synthetic_corpus(12, ["2580"], 7), "hmm-cohort"))


def iterate_clients(study, distance, limit):
    """Yield each client's cohort size, target scores and impostor scores. `distance` may be a function of the fold."""
    for fold in study.experiment.folds:
        distances, scores = fold.matrix.distances(), fold.matrix.tests
        radius = distance(fold) if callable(distance) else distance
        for i, client in enumerate(fold.clients):
            others = sorted(set(range(len(fold.clients))) - {i}, key=distances[i].__getitem__)
            cohort = [j for rank, j in enumerate(others) if rank < limit or distances[i, j] <= radius]
            trials = list(zip(fold.tests, scores[i] - scores[cohort].max(axis=0), strict=True))
            targets = [score for test, score in trials if test.speaker == client]
            yield len(cohort), targets, [score for test, score in trials if test.speaker not in fold.clients]


def compute_expected_result(study, distance, limit):
    sizes, targets, impostors = zip(*iterate_clients(study, distance, limit), strict=True)
    return pytest.approx((np.mean(sizes), sl.eer(np.concatenate(targets), np.concatenate(impostors))))


def compute_client_eers(study, distance, limit):
    return np.array([(size, sl.eer(*scores)) for size, *scores in iterate_clients(study, distance, limit)]).T


def make_radius_function(size, limit):
    """Return a function that searches a fold for the smallest radius that gives the mean cohort `size`."""

    def find_radius(fold):
        distances = np.sort(fold.matrix.distances())[:, 1:]
        members = {d: np.maximum((distances <= d).sum(axis=1), limit).sum() for d in [-1, *distances.ravel()]}
        return min(d for d, count in members.items() if count >= round(size * len(distances)))

    return find_radius


def test_tables_match_reference_loops_and_include_paper_columns(study):
    table_1, table_2, table_3 = study.table_1(), study.table_2(14), study.table_3()
    assert (len(table_1), len(table_2), len(table_3)) == (7, 7, 7)
    assert all(
        (row.cohort_size, row.eer) == compute_expected_result(study, -1, row.cohort_size)
        for row in table_1.itertuples()
    )
    assert all(
        (row.mean_size, row.eer) == compute_expected_result(study, 14, row.lower_limit) for row in table_2.itertuples()
    )
    for row in table_3.itertuples():
        radius = make_radius_function(row.paper_mean_size, 1)
        assert (row.mean_size, row.eer) == compute_expected_result(study, radius, 1)
        assert row.distance == pytest.approx(np.mean([radius(fold) for fold in study.experiment.folds]))
    assert (table_1.paper_eer[4], table_2.paper_mean_size[0], table_3.paper_distance[5]) == pytest.approx(
        (0.0394, 4.8, 20)
    )


def test_models_per_trial_counts_claim_and_cohort(study):
    assert study.costs({"3": study.fixed(3), "all": study.fixed()}).models_per_trial.tolist() == [1, 4, 8]


def test_verdict_compares_equal_mean_sizes_at_both_limits(study):
    pairs = study.verdict.pairs
    assert list(zip(pairs.cohort_size, pairs.lower_limit, strict=True)) == [(k, m) for k in range(2, 7) for m in (1, 2)]
    for row, client_row in zip(pairs.itertuples(), study.own_threshold_verdict.pairs.itertuples(), strict=True):
        radius = make_radius_function(row.cohort_size, row.lower_limit)
        assert (row.mean_size, row.variable_eer) == compute_expected_result(study, radius, row.lower_limit)
        assert client_row.variable_eer == pytest.approx(compute_client_eers(study, radius, row.lower_limit)[1].mean())


def test_verdict_ignores_distance_scale_of_a_fold(study):
    first, *rest = study.experiment.folds
    scaled = sl.ScoreMatrix(first.matrix.tests, 8 * first.matrix.enrolment, first.matrix.owner)
    other = sl.CohortStudy(replace(study.experiment, folds=(replace(first, matrix=scaled), *rest)))
    assert other.verdict.pairs.equals(study.verdict.pairs)


def make_verdict(changes, noise, speakers=30):
    pairs = pd.DataFrame({"lower_limit": np.repeat([1, 2], 9), "cohort_size": [*range(2, 11)] * 2, "fixed_eer": 0.2})
    return build_verdict("test", pairs.assign(variable_eer=0.2 + changes), changes[:, None] + noise, speakers)


@pytest.mark.parametrize(
    ("changes", "speakers", "answer"),
    [
        ((-0.02, -0.02), 30, "holds"),
        ((0.02, 0.02), 30, "is reversed"),
        ((0.02, 0), 30, "is not shown"),
        ((0, -0.02), 30, "is not shown"),
        ((0.02, -0.02), 30, "is not shown"),
        ((-0.02, -0.02), 6, "cannot be judged"),
    ],
)
def test_verdict_requires_both_lower_limits_to_agree(changes, speakers, answer):
    verdict = make_verdict(np.repeat(changes, 9), np.random.default_rng(0).normal(0, 0.01, (18, 1000)), speakers)
    assert f"the claim {answer}." in str(verdict)
    assert [verdict.build_row()[f"change at lower limit {k}"][:5] for k in (1, 2)] == [
        f"{100 * c:+.2f}" for c in changes
    ]


def test_client_mean_is_resampled_by_speaker(study):
    names = np.concatenate([neighbourhood.names for neighbourhood in study.neighbourhoods])
    mean, resampled = study.resample_mean(np.where(names == "s01", 1.0, 0))
    assert mean == pytest.approx(1 / 12)
    assert 12 * resampled == pytest.approx(np.round(12 * resampled))  # a speaker's two folds are drawn together
    assert np.var(12 * resampled) == pytest.approx(11 / 12, rel=0.15)


def test_by_crowding_groups_clients_by_cohort_size_change(study):
    before = compute_client_eers(study, -1, 3)[1]
    for row in crowding.by_crowding(study, 3).itertuples():
        sizes, after = compute_client_eers(study, make_radius_function(3, row.lower_limit), row.lower_limit)
        group = sizes > 3 if row.speakers == "crowded" else sizes < 3
        expected = group.mean(), sizes[group].mean(), before[group].mean(), after[group].mean()
        assert (row.share, row.mean_size, row.fixed_eer, row.variable_eer) == pytest.approx(expected)
        assert row.eer_change_low <= row.eer_change <= row.eer_change_high


def test_accepted_impostors_are_grouped_by_nearest_speaker(study):
    rule, accepted = study.fixed(2), [[], [], []]
    threshold = find_eer_threshold(*study.experiment.scores(rule))
    for fold in study.experiment.folds:
        scores, distances = rule(fold.matrix), fold.matrix.distances()
        for i, t in zip(*np.nonzero(fold.impostors), strict=True):
            rank = np.argmax(fold.matrix.tests[np.argsort(distances[i])[1:], t])
            accepted[0 if rank < 2 else 1 if rank < 5 else 2].append(scores[i, t] >= threshold)
    table = crowding.accepted_impostors(study, {"two": rule}, 2)
    assert table.accepted.tolist() == pytest.approx([np.mean(group) for group in accepted])
    assert table.share.tolist() == pytest.approx([sum(group) / sum(map(sum, accepted)) for group in accepted])


def test_one_speaker_variable_eers_repeat_fixed_eers(study):
    assert {*paper_table(2).eer, *paper_table(3).eer} <= {*paper_table(1).eer}
    neighbourhood = study.neighbourhoods[0]
    for index in (0, -1):
        table, row = crowding.one_speaker(study, [neighbourhood], place=index), neighbourhood.by_crowding[index]
        sizes = [int(compute_client_eers(study, make_radius_function(size, 1), 1)[0][row]) for size in table.mean_size]
        assert table.variable_eer.tolist() == [table.fixed_eer[size - 1] for size in sizes]
        assert table.fixed_eer[0] == compute_client_eers(study, -1, 1)[1][row]


def test_claim_is_not_shown_on_real_speech(real_speech):
    study = sl.CohortStudy(sl.run_experiment(real_speech / "asc-digits.csv", "hmm-cohort", protocol="closed"))
    assert verdicts([study]).claim[0] == "is not shown"
    table = crowding.by_crowding(study).groupby("speakers")
    assert table.eer_change_high.max()["crowded"] < 0 < table.eer_change_low.min()["lonely"]


def test_three_speakers_give_tables_but_no_verdict():
    study = sl.CohortStudy(sl.run_experiment(synthetic_corpus(3, ["2580"], 5), "hmm-cohort"))
    assert set(study.table_3().mean_size) == {1}
    assert "no size at which" in str(study.verdict)


def test_rivals_within_counts_best_member_ranks(study):
    neighbourhood, ranks = study.neighbourhoods[0], []
    for t, test in enumerate(neighbourhood.fold.tests):
        if test.speaker in neighbourhood.names:
            others = [
                j
                for j in np.argsort(neighbourhood.distances[neighbourhood.get_index(test.speaker)])
                if neighbourhood.names[j] != test.speaker
            ]
            ranks.append(np.argmax(neighbourhood.fold.matrix.tests[others, t]))
    assert neighbourhood.rivals_within() == pytest.approx([np.mean(np.array(ranks) <= k) for k in range(7)])
