import numpy as np
import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.systems import cohorts
from speakerlab.systems.covering import compute_covering_order


def build_matrix(counts, seed=0, background=0):
    """Speakers as points, their takes scattered around them, and models that fit their target_costs takes too well."""
    rng = np.random.default_rng(seed)
    points, owner = rng.normal(size=(len(counts), 3)), np.repeat(np.arange(len(counts)), counts)
    takes = points[owner] + 0.4 * rng.normal(size=(len(owner), 3))
    scores = -np.linalg.norm(points[:, None] - takes, axis=2) + (owner == np.arange(len(counts))[:, None])
    return sl.ScoreMatrix.from_enrolment(scores, counts, background).with_tests(rng.normal(size=(len(counts), 5)))


def compute_cost(matrix, claim, members):
    """The covering cost, take by take."""
    scores, owner, pool = matrix.enrolment, matrix.owner.tolist(), range(matrix.pool)
    other_scores = [[scores[j, t] for j in pool if j != speaker] for t, speaker in enumerate(owner)]
    tau = np.mean([np.std(other_scores[t]) for t, speaker in enumerate(owner) if speaker in pool]) / 2
    peers = {claim} | {j for j in pool if owner.count(j) == owner.count(claim)}
    margin = np.mean([scores[j, t] - max(other_scores[t]) for t, j in enumerate(owner) if j in peers])
    target_costs, impostor_costs = [], []
    for t, speaker in enumerate(owner):
        score = scores[claim, t] - max(max(other_scores[t]) if j == speaker else scores[j, t] for j in members)
        if speaker == claim:
            target_costs.append(np.exp((margin - score) / tau))
        elif speaker in pool:
            impostor_costs.append(np.exp(score / tau))
    return np.mean(target_costs) + np.mean(impostor_costs)


@pytest.mark.parametrize(("counts", "background"), [([3] * 9, 0), ([1, 3, 2, 1, 3, 1, 2, 3, 3, 4], 7)])
def test_each_covering_member_is_the_best_of_all_that_could_be_added(counts, background):
    matrix = build_matrix(counts, background=background)
    order, gains = compute_covering_order(matrix, 5)
    for claim, (chosen, member_gains) in enumerate(zip(order.tolist(), gains, strict=True)):
        costs = [compute_cost(matrix, claim, chosen[: size + 1]) for size in range(5)]
        for size in range(5):
            candidates = set(np.flatnonzero(matrix.others[claim])) - set(chosen[:size])
            assert chosen[size] in candidates
            assert costs[size] == pytest.approx(
                min(compute_cost(matrix, claim, [*chosen[:size], j]) for j in candidates), rel=1e-5
            )
        assert member_gains[1:] == pytest.approx(-np.diff(costs), abs=1e-4)


def test_covering_selects_one_neighbour_from_each_side():
    positions = np.array([0, 1, 1.05, 1.1, -1.2, -1.25, -1.3])
    matrix = sl.ScoreMatrix.from_enrolment(-np.abs(positions[:, None] - positions), [1] * 7)
    nearest, covering = (sl.Cohort(cohort_size=2, selection=s).members_of(matrix)[0] for s in ("nearest", "covering"))
    assert np.sign(positions[nearest]).tolist() == [1, 1]
    assert np.sign(positions[covering]).tolist() == [1, -1]


def test_covering_size_follows_cohort_size_radius_or_gain():
    matrix = build_matrix([3] * 30)

    def compute_sizes(selection="covering", **settings):
        return sl.Cohort(selection=selection, **settings).members_of(matrix).sum(axis=1).tolist()

    assert [compute_sizes(cohort_size=size) for size in (4, 27, 99)] == [[4] * 30, [27] * 30, [29] * 30]
    assert compute_sizes(distance=2) == compute_sizes("nearest", distance=2)
    expected_sizes = [
        next(k for k, gain in enumerate(row) if gain < 0.02) for row in compute_covering_order(matrix, 25)[1]
    ]
    assert len(set(expected_sizes)) > 2
    assert compute_sizes(lower_limit=1) == expected_sizes
    assert compute_sizes(lower_limit=4) == np.maximum(expected_sizes, 4).tolist()


@pytest.mark.parametrize("selection", ["nearest", "covering"])
@pytest.mark.parametrize("settings", [{}, {"cohort_size": 3}, {"distance": 2.5}, {"lower_limit": 99}])
def test_with_a_background_no_client_affects_anothers_cohort(selection, settings):
    matrix, cohort = (
        build_matrix([1, 3, 2, 1, 3, 1, 2, 3, 3, 3, 3, 2], background=8),
        sl.Cohort(selection=selection, **settings),
    )
    members = cohort.members_of(matrix)
    assert not (members & ~matrix.others).any()
    for client in range(8, 12):
        alone = matrix.select_models((np.arange(12) < 8) | (np.arange(12) == client))
        assert np.array_equal(cohort.members_of(alone)[-1, :8], members[client, :8])
        assert np.array_equal(cohort(alone)[-1], cohort(matrix)[client])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("speakers", [2, 3, 6])
@pytest.mark.parametrize("distort", [lambda s: 0 * s, lambda s: 1e6 * s**3, lambda s: np.where(s < -2, -np.inf, s)])
def test_covering_gives_every_speaker_a_cohort_on_extreme_scores(speakers, distort):
    matrix = sl.ScoreMatrix.from_enrolment(distort(build_matrix([2] * speakers).enrolment), [2] * speakers)
    members = sl.Cohort(selection="covering", cohort_size=1).members_of(matrix)
    assert (members & matrix.others).sum(axis=1).tolist() == [1] * speakers


def test_covering_members_are_chosen_once_for_all_tests(monkeypatch):
    calls, matrix = [], build_matrix([2] * 8)
    monkeypatch.setattr(
        cohorts, "compute_covering_order", lambda *arguments: calls.append(1) or compute_covering_order(*arguments)
    )
    for size in (None, 2, 3):
        sl.Cohort(selection="covering", cohort_size=size)(matrix.with_tests(np.zeros((8, 1))))
    assert len(calls) == 1


def test_a_saved_verifier_scores_only_the_covering_members(tmp_path, monkeypatch):
    corpus, system = synthetic_corpus(9, ["25"], 4), sl.make_system("hmm-cohort", selection="covering", cohort_size=2)
    sl.Verifier.enroll(corpus, system).save(tmp_path / "a.voices")
    verifier, audio = sl.Verifier.load(tmp_path / "a.voices"), corpus.takes("s03", "25")[0].read()
    takes = [
        [system.features(take.read().declip_and_resample(16_000)) for take in corpus.takes(s, "25")]
        for s in corpus.speakers
    ]
    system = system.for_phrase(corpus.about("25"))
    scores = system.score(system.enrol(takes), [take for speaker_takes in takes for take in speaker_takes])
    matrix = sl.ScoreMatrix.from_enrolment(scores, [4] * 9).with_tests(scores[:, 8:9])

    scored, score = [], sl.HmmBank.score
    monkeypatch.setattr(sl.HmmBank, "score", lambda *arguments: scored.append(score(*arguments)) or scored[-1])
    assert verifier.verify("s05", "25", audio).score == pytest.approx(system.cohort(matrix)[4, 0], abs=1e-3)
    assert max(map(len, scored)) == 3


def test_distances_alone_cannot_choose_a_covering_cohort():
    with pytest.raises(sl.SpeakerlabError, match="members_of"):
        sl.Cohort(selection="covering").members(np.ones((3, 3)))


def test_covering_beats_twice_as_many_nearest_members_on_real_speech(real_speech):
    speech = sl.load_corpus(real_speech / "asc-digits.csv", phrases=["one", "two", "three"])
    eer = sl.run_experiment(speech, "hmm-cohort").eer
    ratios = [
        eer(sl.Cohort(cohort_size=k, selection="covering")) / eer(sl.Cohort(cohort_size=2 * k)) for k in (1, 2, 3)
    ]
    assert np.mean(ratios) < 1
