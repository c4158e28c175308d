import itertools

import numpy as np
import pytest

from speakerlab.models.alignment import Aligner, viterbi
from speakerlab.models.batches import stack_recordings
from speakerlab.models.discrete import discrete_states, train_discrete_hmm
from speakerlab.models.hmm import GmmHmm, HmmBank
from speakerlab.models.training import iterate_training, reestimate_model, train_hmm
from speakerlab.support.errors import SpeakerlabError


def make_random_model(rng, states, mixtures, dimensions, offset=0):
    return GmmHmm(
        stay=np.append(rng.uniform(0.3, 0.95, states - 1), 1),
        weights=rng.dirichlet(np.full(mixtures, 3), states),
        means=offset + rng.normal(size=(states, mixtures, dimensions)),
        variances=rng.uniform(0.3, 2, (states, mixtures, dimensions)),
    )


def make_oracle(model):
    """Return `model` in hmmlearn, with density 0 at the last frame in every state but the last."""
    oracle = model.to_hmmlearn()
    compute_densities = oracle._compute_log_likelihood

    def compute_constrained_densities(frames):
        values = compute_densities(frames)
        values[-1, :-1] = -np.inf
        return values

    oracle._compute_log_likelihood = compute_constrained_densities
    return oracle


@pytest.mark.parametrize(
    ("shape", "offset"), [((12, 6, 39), 0), ((12, 6, 39), -300), ((1, 32, 20), 0), ((3, 1, 1), 0), ((35, 2, 5), 0)]
)
def test_scores_agree_with_hmmlearn(shape, offset):
    rng = np.random.default_rng(0)
    models = [make_random_model(rng, *shape, offset) for _ in range(18)]
    tests = [(offset + rng.normal(size=(n, shape[2]))).astype(np.float32) for n in (shape[0], 64, 65, 2000)]
    scores = HmmBank(models).score(tests)
    for m in (0, 15, 17):
        expected = [make_oracle(models[m]).score(test.astype(float)) / len(test) for test in tests]
        assert scores[m] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("states", [7, 70])
def test_scores_agree_with_hmmlearn_at_lengths_around_the_state_count_and_the_chunk_size(states):
    rng = np.random.default_rng(6)
    model = make_random_model(rng, states, 2, 3)
    lengths = [states, states + 1, *(n for n in (59, 60, 61, 66, 67, 120, 121, 126) if n > states)]
    tests = [rng.normal(size=(n, 3)) for n in lengths]
    expected = [make_oracle(model).score(test) / len(test) for test in tests]
    too_short = [np.zeros((n, 3)) for n in (1, states // 2, states - 1)]
    assert HmmBank([model]).score(tests + too_short)[0] == pytest.approx(expected + 3 * [-np.inf], abs=1e-4)


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning:hmmlearn.utils")
def test_posteriors_agree_with_hmmlearn_and_short_recordings_repeat_their_frames():
    rng = np.random.default_rng(7)
    model = make_random_model(rng, 5, 2, 3)
    short, long = rng.normal(size=(3, 3)), rng.normal(size=(20, 3))
    oracle = make_oracle(model)
    short_expected = oracle.predict_proba(np.repeat(short, 5, axis=0))[2::5]
    expected = np.vstack([short_expected, oracle.predict_proba(long), short_expected])
    posteriors = Aligner(model).compute_posteriors(*stack_recordings([short, long, short]))
    assert posteriors.reshape(-1, 2, 5).sum(axis=1) == pytest.approx(expected, abs=1e-4)


def test_a_score_does_not_depend_on_the_batch():
    rng = np.random.default_rng(1)
    models = [make_random_model(rng, 4, 3, 7) for _ in range(20)]
    tests = [rng.normal(size=(n, 7)) for n in (9, 30, 71)]
    assert HmmBank(models).score(tests).tolist() == [[model.score(test) for test in tests] for model in models]


def test_too_few_frames_have_no_path():
    model = make_random_model(np.random.default_rng(2), 5, 2, 3)
    assert model.score(np.zeros((4, 3))) == -np.inf
    assert np.isfinite(model.score(np.zeros((5, 3))))


@pytest.mark.parametrize("features", [np.zeros((9, 4)), np.zeros(9), np.zeros((0, 3)), np.full((9, 3), np.nan)])
def test_invalid_features_raise_an_error(features):
    with pytest.raises(SpeakerlabError):
        make_random_model(np.random.default_rng(3), 2, 2, 3).score(features)


@pytest.mark.parametrize("states", [1, 4, 16, 21])
@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning:hmmlearn.utils")
def test_one_baum_welch_step_agrees_with_hmmlearn(states):
    rng = np.random.default_rng(4)
    model = make_random_model(rng, states, 2, 3)
    takes = [rng.normal(size=(n, 3)).astype(np.float32) for n in (150, 170, 200)]
    actual, log_likelihood = reestimate_model(model, *stack_recordings(takes), np.full(3, 1e-9))
    oracle = make_oracle(model)
    oracle.n_iter = 1
    oracle.fit(np.vstack(takes).astype(float), [len(take) for take in takes])
    assert log_likelihood == pytest.approx(oracle.monitor_.history[0] / 520, abs=1e-5)
    assert actual.stay == pytest.approx(np.maximum(np.diag(oracle.transmat_), 0.01), abs=1e-3)
    assert actual.weights == pytest.approx(oracle.weights_, abs=1e-3)
    assert actual.means == pytest.approx(oracle.means_, abs=1e-3)
    # hmmlearn computes the variance about the previous mean.
    assert actual.variances + (actual.means - model.means) ** 2 == pytest.approx(oracle.covars_, abs=2e-3)


@pytest.mark.parametrize("seed", range(8))
def test_training_keeps_parameters_valid_and_does_not_lower_the_likelihood(seed):
    rng = np.random.default_rng(seed)
    takes = [np.cumsum(rng.normal(size=(rng.integers(8, 40), 39)), axis=0) for _ in range(3)] + [np.ones((12, 39))]
    for take in takes:
        take[:, 5] = 7  # a dimension that never varies
    steps = list(iterate_training(takes, states=12, mixtures=6))
    model = steps[-1][0]
    assert model.means.shape == (12, 6, 39)
    assert (model.variances > 0).all() and (model.weights > 0).all()
    assert model.weights.sum(axis=1) == pytest.approx(1)
    assert np.isfinite(model.score(rng.normal(size=(30, 39))))
    assert (np.diff(np.reshape([value for _, value in steps], (4, 4))) > -2e-2).all()


def test_training_recovers_known_states():
    rng = np.random.default_rng(5)
    expected_path = np.repeat([0, 1, 2], [5, 30, 15])
    takes = [5.0 * expected_path[:, None] + rng.normal(size=(50, 2)) for _ in range(20)]
    model = train_hmm(takes, states=3, mixtures=1, iterations=10, floor=0.01)
    assert model.means[:, 0, 0] == pytest.approx([0, 5, 10], abs=0.3)
    assert model.stay == pytest.approx([4 / 5, 29 / 30, 1], abs=0.01)
    assert Aligner(model).best_path(takes[0]).tolist() == expected_path.tolist()


def test_too_many_states_is_an_error():
    with pytest.raises(SpeakerlabError, match="lower `states`"):
        train_hmm([np.zeros((4, 2))], states=5, mixtures=1)


@pytest.mark.parametrize("seed", range(10))
def test_viterbi_agrees_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    densities, stay = rng.normal(size=(8, 3)), np.append(rng.uniform(0.1, 0.9, 2), 1)

    def score_path(path):
        transitions = [stay[a] if a == b else 1 - stay[a] for a, b in itertools.pairwise(path)]
        return densities[range(8), path].sum() + np.log(transitions).sum()

    paths = [[0] * a + [1] * (b - a) + [2] * (8 - b) for a, b in itertools.combinations(range(1, 8), 2)]
    assert viterbi(densities, stay).tolist() == max(paths, key=score_path)


def test_discrete_hmm_finds_the_segments_and_scores_unseen_symbols():
    takes = [np.repeat([3, 0, 2], lengths) for lengths in ([2, 9, 4], [3, 8, 3], [2, 10, 5])]
    model = train_discrete_hmm(takes, states=3, symbols=5)
    assert discrete_states(model, takes[0]).tolist() == [0] * 2 + [1] * 9 + [2] * 4
    assert np.isfinite(model.score(np.array([[4], [4], [1]])))
    assert discrete_states(model, np.array([3, 3, 3, 3]))[-1] == 2
    assert (np.tril(model.transmat_, -1) == 0).all() and (np.triu(model.transmat_, 2) == 0).all()
