import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.fft

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.models import streams
from speakerlab.models.augmentation import add_noise, add_reverberation
from speakerlab.models.batches import stack_recordings
from speakerlab.models.streams import (
    BAND_EDGES,
    LINEAR_STREAM,
    MEL_STREAM,
    Stream,
    compute_log_spectrogram,
    convert_to_energies,
)
from speakerlab.models.supervectors import compute_dot_products, fit_wccn, nuisance_basis, projected, quantise_rows
from speakerlab.systems import supervector
from speakerlab.systems.supervector import Supervector


def extract_spectrograms(phrase):
    corpus = synthetic_corpus(12, [phrase], 5)
    return [
        [compute_log_spectrogram(take.read()) for take in corpus.takes(speaker, phrase)] for speaker in corpus.speakers
    ]


def apply_low_pass(take):
    return np.log(streams.normalise_peak(convert_to_energies(take) / (1 + (BAND_EDGES[1:-1] / 800) ** 4))).astype(
        np.float16
    )


@pytest.fixture(scope="module")
def speakers():
    """The log spectrograms of five takes from each of twelve speakers."""
    return extract_spectrograms("25")


@pytest.mark.parametrize(("background_size", "take_count"), [(9, 1), (9, 3), (4, 2)])
def test_client_scores_depend_only_on_background(speakers, background_size, take_count):
    system, tests = Supervector(), [takes[4] for takes in speakers[9:]]
    background = system.enrol([takes[:take_count] for takes in speakers[:background_size]])
    clients = [takes[:4] for takes in speakers[9:]] + [[apply_low_pass(take) for take in speakers[9][:2]]]
    scores = system.score(system.extend(background, clients), tests)
    assert scores[background_size : background_size + 3].argmax(axis=0).tolist() == [0, 1, 2]
    assert np.array_equal(scores[:background_size], system.score(background, tests))
    assert np.array_equal(scores[-2:], system.score(system.extend(background, clients[2:]), tests)[background_size:])
    extended_twice = system.extend(system.extend(background, clients[:1]), clients[1:])
    assert np.array_equal(scores, system.score(extended_twice, tests))


def test_speakers_outside_training_sample_keep_their_order(speakers, monkeypatch):
    monkeypatch.setattr(supervector, "_MAX_TAKES", 4)
    models = Supervector().enrol([takes[: 3 + index % 2] for index, takes in enumerate(speakers)])
    assert models["counts"].tolist() == [3, 4] * 6 + [1] * 24
    assert Supervector().score(models, [takes[4] for takes in speakers]).argmax(axis=0).tolist() == list(range(12))


def test_any_phrase_backend_identifies_clients_of_another_phrase(speakers):
    system = Supervector().for_any_phrase()
    models = system.extend(system.enrol(extract_spectrograms("70")[:7]), [takes[:4] for takes in speakers[7:]])
    assert system.score(models, [takes[4] for takes in speakers[7:]])[7:].argmax(axis=0).tolist() == list(range(5))


@pytest.mark.parametrize("system", [Supervector(), Supervector(harmonics=0, whiten=False, nearest=1)])
def test_frame_contributions_sum_to_raw_score(speakers, system):
    models, test = system.extend(system.enrol(speakers[:3]), [speakers[3][:2], speakers[4][:3]]), speakers[4][4]
    terms = np.array([system.compute_frame_contributions(models, index, test) for index in range(5)])
    assert terms.shape == (5, len(test))
    assert terms.sum(axis=1) == pytest.approx(system.score_with_raw(models, [test])[0][:, 0], abs=1e-5)


def test_frame_contributions_attribute_spliced_halves_to_their_speakers(speakers):
    system, client_take, impostor_take = Supervector(), speakers[0][4], speakers[11][4]
    models, middle = system.enrol([takes[:4] for takes in speakers]), len(client_take) // 2
    spliced = np.vstack([client_take[:middle], impostor_take[len(impostor_take) // 2 :]])
    terms = np.array([system.compute_frame_contributions(models, index, spliced) for index in range(12)])
    assert (terms[:, :middle].sum(axis=1).argmax(), terms[:, middle:].sum(axis=1).argmax()) == (0, 11)


def test_supervector_is_independent_of_batch(speakers):
    system, tests = Supervector(), [*speakers[2], *speakers[3]]
    models = system.enrol(speakers[:3])
    expected = np.vstack([system.compute_supervectors(models, [test]) for test in tests])
    assert np.array_equal(system.compute_supervectors(models, tests), expected)


def test_user_stream_receives_one_recording_per_call(speakers):
    class CentredStream(Stream):
        def __call__(self, spectrogram, warp=1):
            features = super().__call__(spectrogram, warp)
            return features - features.mean(axis=0)

    system = Supervector(streams=(CentredStream(**vars(LINEAR_STREAM)),))
    models, tests = system.enrol(speakers[:3]), speakers[3]
    assert np.array_equal(system.score(models, tests), np.hstack([system.score(models, [test]) for test in tests]))


@pytest.mark.parametrize(
    "change", [{"cepstra": 0}, {"cepstra": 41}, {"deltas": -1}, {"exponent": -2}, {"lagged": -1}, {"lags": [0.5]}]
)
def test_invalid_stream_raises(change):
    with pytest.raises(sl.SpeakerlabError, match="a stream's"):
        replace(LINEAR_STREAM, **change)


def test_numpy_lags_are_serialisable():
    assert json.dumps(replace(LINEAR_STREAM, lags=np.array([-1, 2])).lags) == "[-1, 2]"


def test_log_stream_matches_numpy_reference(speakers):
    spectrogram = convert_to_energies(speakers[0][0])
    static = replace(MEL_STREAM, deltas=0, lags=(), normalise=False)(spectrogram)
    bands = spectrogram @ streams._build_filter_bank(96, 64, MEL_STREAM.knee, 1) + 1e-7
    assert static[:, 1:] == pytest.approx(scipy.fft.dct(np.log(bands), norm="ortho")[:, 1:26], abs=1e-4)
    assert static[:, 0] == pytest.approx(np.log(bands.sum(axis=1)), abs=1e-4)
    expected = np.tanh((static - static.mean(axis=0)) / static.std(axis=0) / 1.5)
    assert replace(MEL_STREAM, deltas=0, lags=())(spectrogram) == pytest.approx(expected, abs=1e-4)


def test_root_stream_matches_numpy_reference(speakers):
    spectrogram = convert_to_energies(speakers[0][0])
    roots = (spectrogram @ streams._build_filter_bank(96, 40, LINEAR_STREAM.knee, 1) + 1e-7) ** 0.15
    roots /= np.sqrt(roots.mean(axis=0))
    expected = scipy.fft.dct(roots / (roots.mean(axis=1, keepdims=True) + 0.3 * roots.mean()), norm="ortho")
    assert LINEAR_STREAM(spectrogram)[:, 1:30] == pytest.approx(expected[:, 1:30], abs=1e-4)


def test_context_is_clamped_to_each_recording(speakers):
    takes = [convert_to_energies(take) for take in speakers[0][:2]]
    frames, bounds = stack_recordings(takes)
    batch = replace(LINEAR_STREAM, lags=[-3, 500], lagged=4)(frames, 1, bounds)
    for take, actual in zip(takes, np.split(batch, bounds[1:]), strict=False):
        static = replace(LINEAR_STREAM, lags=())(take)
        earlier, last = (static[np.clip(np.arange(len(take)) + lag, 0, len(take) - 1)] for lag in (-3, 500))
        assert actual == pytest.approx(np.hstack([static, (earlier - static)[:, :4], (last - static)[:, :4]]), abs=1e-4)


def test_warp_scales_tone_frequency():
    def compute_cepstra(hertz, warp):
        time = np.arange(8000) / 16_000
        tone = np.sin(2 * np.pi * hertz * time) * np.hanning(8000) + 1e-3 * np.random.default_rng(0).normal(size=8000)
        stream = replace(LINEAR_STREAM, lags=(), exponent=0)
        return stream(
            convert_to_energies(compute_log_spectrogram(sl.Audio(tone.astype(np.float32), 16_000))), warp
        ).mean(axis=0)[1:]

    assert np.corrcoef(compute_cepstra(1000, 1.5), compute_cepstra(1500, 1))[0, 1] > 0.9
    assert np.corrcoef(compute_cepstra(1000, 1), compute_cepstra(1500, 1))[0, 1] < 0.6


def test_harmonics_are_independent_of_envelope():
    comb, bounds = np.tile(np.array([9, 1, 1, 1], np.float32), (3, 24)), np.array([0, 3])
    flat = streams.extract_harmonics(comb, 1, bounds)
    tilted = streams.extract_harmonics(comb * np.geomspace(1, 0.1, 96, dtype="f4"), 1, bounds)
    assert flat[0, 16:20] == pytest.approx(np.sqrt([3, 1 / 3, 1 / 3, 1 / 3]), rel=0.01)
    assert tilted[:, 12:36] == pytest.approx(flat[:, 12:36], rel=0.01)


def test_noisy_copy_is_deterministic_and_raises_noise_floor(speakers):
    clean = convert_to_energies(speakers[0][0])
    assert np.array_equal(add_noise(clean), add_noise(clean.copy()))
    assert np.quantile(add_noise(clean), 0.1) > 2 * np.quantile(clean, 0.1)


def test_noise_seed_is_independent_of_last_bit(speakers):
    clean = convert_to_energies(speakers[0][0])
    assert add_noise(np.nextafter(clean, np.float32(2))) == pytest.approx(add_noise(clean), rel=1e-4)


def test_impulse_decays_with_plausible_reverberation_time():
    for seed in range(5):
        level = add_reverberation(np.full((1, 96), 1 / 96 + seed * 1e-6, np.float32)).sum(axis=1)
        decibels_per_frame = np.polyfit(range(1, len(level)), 10 * np.log10(level[1:]), 1)[0]
        assert 0.2 < -0.6 / decibels_per_frame < 1.4


def test_echo_fades_and_adds_its_mean_energy():
    reverberant = add_reverberation(np.full((600, 96), 1 / 96, np.float32), (0, 0))
    gains = reverberant[100:600] / reverberant[0]  # frame 0 has no echo
    assert gains.mean() == pytest.approx(2, rel=0.05)
    assert 0.15 < (gains[:, :20] < 1).mean() < 0.45


def test_nap_matches_full_inverse():
    vectors, deviations = np.random.default_rng(0).normal(size=(2, 4, 9)).astype(np.float32)
    expected = vectors @ np.linalg.inv(np.eye(9) + 0.5 * deviations.T @ deviations)
    assert projected(vectors, nuisance_basis(deviations, 0.5, deviations[:0])) == pytest.approx(expected, abs=1e-5)
    incremental_basis = nuisance_basis(deviations[2:], 0.5, nuisance_basis(deviations[:2], 0.5, deviations[:0]))
    assert projected(vectors, incremental_basis) == pytest.approx(expected, abs=1e-5)


def test_wccn_attenuates_within_speaker_variance():
    generator = np.random.default_rng(0)
    offsets = [generator.normal(size=(1, 20, 2)) + generator.normal(size=(4, 20, 2)) * [3, 0.1] for _ in range(10)]
    variable_gain, stable_gain = np.linalg.norm(fit_wccn(offsets, 2, 0.25), axis=1)
    assert stable_gain > 2 * variable_gain


def test_quantised_dot_products_are_exact():
    vectors = np.random.default_rng(0).normal(size=(5, 70_000)).astype(np.float32)
    integers, scales = quantise_rows(vectors)
    assert np.array_equal(
        compute_dot_products(integers, integers), integers.astype(np.int64) @ integers.astype(np.int64).T
    )
    assert compute_dot_products(integers, integers) * np.outer(scales, scales) == pytest.approx(
        vectors @ vectors.T, abs=70
    )
