from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import norm

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.models.streams import compute_log_spectrogram
from speakerlab.systems.backend import train_backend
from speakerlab.verifier.impostor_trials import score_impostor_trials
from speakerlab.verifier.threshold import describe_missing_trials, estimate_client_offsets, estimate_threshold, fit_tail

CORPUS = synthetic_corpus(12, ["2"], 2)


@dataclass
class DotProduct(sl.System):
    scale: float = 1
    offset: float = 0

    def enrol(self, takes):
        return np.array([np.mean(speaker_takes, axis=0) for speaker_takes in takes])

    def score(self, models, tests):
        return self.scale * models @ np.transpose(tests) + self.offset


class CohortSizePenalty(DotProduct):
    def score(self, models, tests):
        return super().score(models, tests) - len(models)


class TrainingDetector(sl.System):
    """Scores 1 for a test that was enrolled, and else 0."""

    def enrol(self, takes):
        return len(takes), {take.tobytes() for speaker_takes in takes for take in speaker_takes}

    def score(self, models, tests):
        return np.tile([float(test.tobytes() in models[1]) for test in tests], (models[0], 1))


def draw_takes(random, speaker_count, take_count=4):
    return random.normal(size=(speaker_count, 1, 40)) + random.normal(size=(speaker_count, take_count, 40))


def score_trials(system, takes):
    return score_impostor_trials(train_backend(system, takes), takes, False)


def read_takes(corpus, extract_features=compute_log_spectrogram):
    return [[extract_features(take.read()) for take in corpus.takes(speaker, "2")] for speaker in corpus.speakers]


def test_the_tail_fit_ignores_low_scores():
    scores = norm(3, 2).ppf((np.arange(1000) + 0.5) / 1000)
    scores[:500] = -np.inf
    assert fit_tail(scores) == pytest.approx((3, 2), abs=0.05)


@pytest.mark.parametrize("offset", [0, -np.inf])
def test_constant_scores_are_never_accepted(offset):
    trials = score_trials(DotProduct(0, offset), draw_takes(np.random.default_rng(0), 6))
    assert estimate_threshold(trials).get_value(0.01) > max(offset, 0)


@pytest.mark.parametrize(("speaker_count", "rate"), [(4, 0.05), (12, 0.01), (60, 0.001)])
def test_random_groups_have_the_stated_mean_rate_and_lie_in_their_intervals(speaker_count, rate):
    random, true_rates, is_covered = np.random.default_rng(0), [], []
    for _ in range(60):
        takes = draw_takes(random, speaker_count)
        threshold = estimate_threshold(score_trials(DotProduct(), takes))
        true_deviations = np.sqrt(2) * np.linalg.norm(takes.mean(axis=1), axis=1)
        true_rates.append(norm.sf(threshold.get_value(rate) / true_deviations).mean())
        low, high = threshold.get_rate_interval(rate)
        is_covered.append(low <= true_rates[-1] <= high)
    assert 0.5 < np.mean(true_rates) / rate < (1.5 if speaker_count > 5 else 1.8)  # the prior is too narrow here
    assert np.mean(is_covered) >= 0.9


def test_the_threshold_follows_the_scale_and_offset_of_the_scores():
    takes = draw_takes(np.random.default_rng(0), 5)
    plain, scaled = (estimate_threshold(score_trials(DotProduct(*each), takes)) for each in ((1, 0), (1e-4, -0.01)))
    assert (scaled.get_value(0.05) + 0.01) / 1e-4 == pytest.approx(plain.get_value(0.05), rel=1e-3)


def test_held_out_scores_are_shifted_to_the_full_backend():
    takes = draw_takes(np.random.default_rng(0), 20)
    scores = score_trials(CohortSizePenalty(), takes).scores
    expected = takes.mean(axis=1) @ np.concatenate(takes).T - 20
    assert scores[~np.isnan(scores)] == pytest.approx(expected[~np.isnan(scores)], abs=1e-4)


@pytest.mark.parametrize("speaker_count", [2, 3, 4, 9, 30])
def test_no_impostor_trains_the_fold_that_scores_them(speaker_count):
    scores = score_trials(TrainingDetector(), draw_takes(np.random.default_rng(0), speaker_count)).scores
    assert np.nanmax(scores) == 0
    assert np.count_nonzero(~np.isnan(scores).all(axis=0)) >= 4 * min(speaker_count, 12)


@pytest.mark.parametrize(
    ("rate", "take_count", "speaker_count"),
    [(0.05, 4, 3), (0.01, 4, 6), (0.001, 4, 17), (0.05, 1, 5), (0.01, 1, 11), (0.001, 1, 33)],
)
def test_the_minimum_number_of_speakers_is_named(rate, take_count, speaker_count):
    assert describe_missing_trials([take_count] * speaker_count, rate, True) == ""
    message = describe_missing_trials([take_count] * (speaker_count - 1), rate, True)
    assert f"it needs {speaker_count} speakers with {take_count} takes each" in message


@pytest.mark.parametrize(
    "phrase_ids",
    [[[0, 1]] * 4, [[0, 0]] * 4, [[index, index] for index in range(4)]],
    ids=["two phrases", "one phrase", "one phrase each"],
)
def test_phrase_independent_threshold_lies_well_inside_the_score_range_whatever_the_phrases(phrase_ids):
    takes = read_takes(CORPUS)[:4]
    trials = score_impostor_trials(train_backend(sl.make_system().for_any_phrase(), takes), takes, True, phrase_ids)
    low, high = trials.score_range
    assert 0.35 < (estimate_threshold(trials).get_value(0.01) - low) / (high - low) < 0.75


@pytest.mark.parametrize(("system_name", "background_size"), [("default", 3), ("default", 8), ("gmm-ubm", 8)])
def test_clients_in_noise_that_the_background_lacks_get_higher_thresholds(system_name, background_size):
    system, noisy = sl.make_system(system_name), sl.with_noise(CORPUS, 5, takes=slice(None))
    backend = train_backend(system, read_takes(CORPUS, system.features)[:background_size])
    background = read_takes(CORPUS)[:background_size]
    threshold = estimate_threshold(score_impostor_trials(backend, background, True))

    def estimate_offsets(corpus, first_client):
        models = backend.enrol(read_takes(corpus, system.features)[first_client:])
        return estimate_client_offsets(threshold, backend, background, models, read_takes(corpus)[first_client:])

    noisy_offsets = estimate_offsets(noisy, 8)
    assert noisy_offsets.mean() > estimate_offsets(CORPUS, 8).mean() + threshold.deviation / 2
    assert estimate_offsets(noisy, 11) == noisy_offsets[-1]
