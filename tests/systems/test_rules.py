import numpy as np
import pytest

from speakerlab.support.errors import SpeakerlabError
from speakerlab.systems.cohorts import Cohort, advised_distance
from speakerlab.systems.matrix import ScoreMatrix
from speakerlab.systems.normalisation import adaptive_s_norm, best_of_cohort, s_norm, t_norm, z_norm

DISTANCES = np.array([[0, 1, 2, 9], [1, 0, 3, 8], [2, 3, 0, 7], [9, 8, 7, 0.0]])


def build_random_matrix(seed, models=7):
    rng = np.random.default_rng(seed)
    enrolment = ScoreMatrix.from_enrolment(rng.normal(size=(models, 3 * models)), [3] * models)
    return enrolment.with_tests(rng.normal(size=(models, 11)))


def test_distances_worked_by_hand():
    matrix = ScoreMatrix.from_enrolment(np.array([[-1.0, -3, -10], [-7, -9, -4]]), [2, 1])
    assert matrix.distances("cross").tolist() == [[2, 9], [9, 4]]
    assert matrix.distances("ratio").tolist() == [[0, 6], [6, 0]]


@pytest.mark.parametrize(
    ("cohort", "expected"),
    [
        (Cohort(cohort_size=1), [[1], [0], [0], [2]]),
        (Cohort(distance=2, lower_limit=1), [[1, 2], [0], [0], [2]]),
        (Cohort(distance=0, lower_limit=2), [[1, 2], [0, 2], [0, 1], [1, 2]]),
        (Cohort(distance="auto", lower_limit=1), [[1, 2], [0], [0], [2]]),
        (Cohort(distance=0, lower_limit=99), [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]),
    ],
)
def test_cohorts_worked_by_hand(cohort, expected):
    assert [np.flatnonzero(row).tolist() for row in cohort.members(DISTANCES)] == expected


def test_the_advice_is_the_mean_distance_to_the_nearest_neighbour():
    assert advised_distance(DISTANCES) == (1 + 1 + 2 + 7) / 4


def test_a_speaker_is_never_in_their_own_cohort_under_the_cross_measure():
    assert not Cohort(cohort_size=1).members(np.array([[5, 1], [1, 5.0]])).diagonal().any()


@pytest.mark.parametrize("seed", range(4))
def test_rules_agree_with_their_definitions(seed):
    matrix = build_random_matrix(seed)
    members = Cohort(cohort_size=3).members(matrix.distances())
    actual = [rule(matrix) for rule in (Cohort(cohort_size=3), z_norm, t_norm, s_norm, lambda m: adaptive_s_norm(m, 4))]
    for (model, test), score in np.ndenumerate(matrix.tests):
        other_scores, takes = np.delete(matrix.tests[:, test], model), matrix.enrolment[model, matrix.owner != model]

        def standardise_score(values, score=score):
            return (score - values.mean()) / values.std()

        expected = [
            score - matrix.tests[members[model], test].max(),
            standardise_score(takes),
            standardise_score(other_scores),
            (standardise_score(takes) + standardise_score(other_scores)) / 2,
            (standardise_score(np.sort(takes)[-12:]) + standardise_score(np.sort(other_scores)[-4:])) / 2,
        ]
        assert [each[model, test] for each in actual] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("models", [2, 7])
@pytest.mark.parametrize("rule", [best_of_cohort, z_norm, t_norm, s_norm, adaptive_s_norm, Cohort(norm=t_norm)])
def test_minus_infinity_is_kept_and_affects_no_other_trial(rule, models):
    matrix = build_random_matrix(0, models)
    tests, enrolment = matrix.tests.copy(), matrix.enrolment.copy()
    tests[:, 0] = tests[1:, 1] = tests[0, 2] = enrolment[0, 4] = -np.inf
    matrix = ScoreMatrix(tests, enrolment, matrix.owner)
    scores = rule(matrix)
    assert np.array_equal(np.isneginf(scores), np.isneginf(matrix.tests))
    assert np.isfinite(scores[np.isfinite(matrix.tests)]).all()


def test_an_empty_cohort_is_an_error():
    with pytest.raises(SpeakerlabError, match="cohort is empty"):
        best_of_cohort(build_random_matrix(0), np.eye(7, dtype=bool))
