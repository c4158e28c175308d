import itertools

import numpy as np
import pytest

from speakerlab.models.codebook import lbg, quantise
from speakerlab.models.dtw import ReferenceBank, warp
from speakerlab.models.weighting import average_takes, representative, state_weights
from speakerlab.support.errors import SpeakerlabError


def make_column(*values):
    return np.array(values, float)[:, None]


def search_all_paths(reference, test, weights):
    best = np.inf
    for steps in itertools.product((0, 1, 2), repeat=len(test) - 1):
        if sum(steps) == len(reference) - 1 and (0, 0) not in itertools.pairwise(steps):
            path = np.cumsum([0, *steps])
            best = min(best, np.mean(weights[path] * np.linalg.norm(reference[path] - test, axis=1)))
    return best


def compute_unpruned_distance(reference, test):
    local_distances = np.linalg.norm(test[:, None] - reference, axis=2)
    advanced, repeated = np.full((2, len(reference) + 2), np.inf)
    advanced[2] = local_distances[0, 0]
    for row in local_distances[1:]:
        best = np.minimum(advanced, repeated)
        repeated[2:] = advanced[2:] + row
        advanced[2:] = np.minimum(best[1:-1], best[:-2]) + row
    return min(advanced[-1], repeated[-1]) / len(test)


def test_weighted_distances_agree_with_exhaustive_search():
    rng = np.random.default_rng(0)
    references = [rng.normal(size=(n, 3)) for n in rng.permutation(np.arange(1, 19) % 15 + 1)]
    weights = [rng.uniform(1, 2, len(reference)) for reference in references]
    tests = [rng.normal(size=(n, 3)) for n in range(1, 8)]
    expected = [[search_all_paths(r, test, w) for test in tests] for r, w in zip(references, weights, strict=True)]
    assert ReferenceBank(references, weights).distances(tests) == pytest.approx(np.array(expected), rel=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_long_patterns_agree_with_the_unpruned_table_alone_and_in_a_batch(seed):
    rng = np.random.default_rng(seed)
    references = [rng.normal(size=(n, 2)) for n in rng.integers(15, 70, 35)]
    tests = [rng.normal(size=(n, 2)) for n in rng.integers(10, 90, 8)]
    distances = ReferenceBank(references).distances(tests)
    for (r, reference), (t, test) in itertools.product(enumerate(references), enumerate(tests)):
        alignment = warp(reference, test)
        assert (
            alignment.distance == distances[r, t] == pytest.approx(compute_unpruned_distance(reference, test), rel=1e-5)
        )
        assert bool(len(alignment.path)) == (-(-len(test) // 2) <= len(reference) <= 2 * len(test) - 1)
        if len(alignment.path):
            steps = np.diff(alignment.path).tolist()
            assert set(steps) <= {0, 1, 2} and (0, 0) not in itertools.pairwise(steps)
            assert (alignment.path[0], alignment.path[-1]) == (0, len(reference) - 1)
            assert np.linalg.norm(reference[alignment.path] - test, axis=1).mean() == pytest.approx(
                alignment.distance, rel=1e-5
            )


def test_representative_is_the_medoid_of_the_takes_that_have_paths():
    assert (
        representative([make_column(0, 0, 0), make_column(9, 9, 9), make_column(4, 4, 4), make_column(*[4] * 20)]) == 2
    )


def test_state_weights_match_a_worked_example():
    takes = [make_column(0, 1, 5, 9), make_column(0, 0, 1, 5, 9), make_column(0, 1, 5, 9)]
    states = [np.array([0, 0, 1, 2]), np.array([0, 0, 0, 2, 2]), np.array([0, 1, 2, 2])]
    # f = 3, 1, 0, 2 and s = 4, 0, 2
    assert state_weights(takes, states, 0).tolist() == [1.75, 1.25, 1, 2]


def test_averaged_template_matches_a_worked_example():
    assert average_takes([make_column(0, 10), make_column(1, 2, 12)], 0).ravel().tolist() == [1, 11]


def test_lbg_finds_separate_clusters():
    rng = np.random.default_rng(1)
    centres = np.array([[0, 0], [10, 3], [30, 30], [40, 36]])
    frames = np.repeat(centres, 200, axis=0) + rng.normal(size=(800, 2))
    codebook = lbg(frames, 4)
    assert codebook[quantise(centres, codebook)] == pytest.approx(centres, abs=0.25)


def test_lbg_handles_fewer_points_than_codewords():
    frames = make_column(0, 0, 5)
    codebook = lbg(frames, 8)
    assert codebook[quantise(frames, codebook)].tolist() == frames.tolist()
    with pytest.raises(SpeakerlabError, match="power of two"):
        lbg(frames, 6)
