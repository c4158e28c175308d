from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.evaluation.examples import Take, choose_example
from speakerlab.evaluation.learning import learning_curve
from speakerlab.models.discrete import train_discrete_hmm
from speakerlab.models.dtw import warp
from speakerlab.models.features import PAPER_B
from speakerlab.papers.paper_b import table_2
from speakerlab.systems.dtw import WeightedDtw
from speakerlab.views import dtw_plots, hmm_plots, notebook, sound_plots
from speakerlab.views.example_explorers import explore_cepstra, explore_weights

SPECIAL_NAME = r"김성준 $\bad{$"


@pytest.fixture
def ax():
    ax = Figure().subplots()
    yield ax
    ax.figure.draw_without_rendering()


@pytest.fixture(scope="module")
def example():
    return choose_example(replace(synthetic_corpus(3, ["25"], 5), name=SPECIAL_NAME), PAPER_B)


@pytest.fixture(scope="module")
def take_with_pause(example):
    """Return a take that is repeated after one second of silence."""
    samples = example.takes["s01"][0].audio.samples
    return Take(Audio(np.concatenate([samples, np.zeros(8000, np.float32), samples]), 8000), PAPER_B)


def test_the_waveform_shades_the_speech_and_not_the_pause(take_with_pause, ax):
    patches = sound_plots.plot_waveform(take_with_pause, ax=ax).patches
    assert sum(patch.get_width() for patch in patches) == pytest.approx(take_with_pause.seconds)
    assert not any(0 < take_with_pause.audio.seconds / 2 - patch.get_x() < patch.get_width() for patch in patches)


def test_a_tone_is_drawn_at_its_time_and_frequency(ax):
    time = np.arange(8000) / 8000
    tone = np.sin(2 * np.pi * 1500 * time) * np.exp(-(((time - 0.6) / 0.05) ** 2))
    take = Take(Audio(tone.astype(np.float32), 8000), replace(PAPER_B, endpoint=False))
    (mesh,) = sound_plots.plot_spectrogram(take, ax=ax).collections
    row, column = np.unravel_index(mesh.get_array().argmax(), mesh.get_array().shape)
    centre = mesh.get_coordinates()[row : row + 2, column : column + 2].mean(axis=(0, 1))
    assert centre.tolist() == pytest.approx([0.6, 1.5], abs=0.01)


@pytest.mark.parametrize("plot", [sound_plots.plot_bands, sound_plots.plot_cepstra])
def test_bands_show_every_frame_and_cepstra_only_the_kept_ones(take_with_pause, ax, plot):
    (mesh,) = plot(take_with_pause, ax=ax).collections
    drawn = np.flatnonzero(~np.ma.getmaskarray(mesh.get_array())[0])
    assert drawn.tolist() == list(
        take_with_pause.kept if plot is sound_plots.plot_cepstra else range(len(take_with_pause.bands))
    )


def test_the_envelope_error_falls_to_zero_with_more_cepstra(take_with_pause, ax):
    errors = [
        sound_plots.draw_envelope(take_with_pause, take_with_pause.kept[20], count, ax)
        for count in range(1, PAPER_B.bands)
    ]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-3 < errors[-2]
    assert (
        sound_plots.plot_envelope(take_with_pause, take_with_pause.kept[20], 12, ax=ax)
        .get_title()
        .endswith(f"error {errors[11]:.1f} dB")
    )


def test_voices_have_a_line_per_take_and_names_as_text(example, ax):
    sound_plots.plot_voices({SPECIAL_NAME: example.takes["s01"], "b": example.takes["s02"]}, ax=ax)
    assert len(ax.lines) == 10
    assert [text.get_text() for text in ax.get_legend().texts] == [f"speaker {SPECIAL_NAME}", "speaker b"]


def test_states_cover_the_kept_frames_and_not_the_pause(take_with_pause, ax):
    path = np.arange(len(take_with_pause.kept)) * 3 // len(take_with_pause.kept)
    polygons = hmm_plots.plot_states(take_with_pause, path, ax=ax).collections[-1].get_paths()
    assert sum(np.ptp(polygon.vertices[:, 0]) for polygon in polygons) == pytest.approx(take_with_pause.seconds)
    assert [text.get_text() for text in ax.texts] == ["1", "2", "2", "3"]


def test_training_is_drawn_as_measured(example):
    first, second, third = Figure().subplots(3)
    curve = learning_curve(example.enrolment, example.held_out, states=3, mixtures=2)
    drawn = [line.get_ydata() for line in hmm_plots.plot_learning(curve, ax=first).lines[:2]]
    np.testing.assert_array_equal(drawn, curve[["enrolment", "held_out"]].T)
    model = train_discrete_hmm([np.array([0, 0, 0, 0, 1, 2])], states=2, symbols=3)
    (line,) = hmm_plots.plot_discrete_learning(model, 6, ax=second).lines
    assert line.get_ydata()[-1] == pytest.approx(model.score([[0], [0], [0], [0], [1], [2]]) / 6, abs=0.01)
    np.testing.assert_array_equal(
        hmm_plots.plot_emissions(model, ax=third).collections[0].get_array(), model.emissionprob_
    )


@pytest.mark.parametrize("length", [5, 6, 9, 14, 18])
def test_a_path_stays_within_the_drawn_bounds(ax, length):
    rng = np.random.default_rng(length)
    reference, test = rng.normal(size=(9, 2)), rng.normal(size=(length, 2))
    path, lower_bound, upper_bound = (line.get_ydata() for line in dtw_plots.plot_warp(reference, test, ax=ax).lines)
    np.testing.assert_array_equal(path, warp(reference, test).path)
    assert ((lower_bound <= path) & (path <= upper_bound)).all()


def test_a_pair_with_no_path_is_labelled(ax):
    assert dtw_plots.plot_warp(np.ones((9, 1)), np.ones((2, 1)), ax=ax).get_title() == "the same speaker: no path"


def test_the_threshold_and_its_rates_are_marked(ax):
    trials = pd.DataFrame({"score": [-1, -2, -3, -np.inf, -4, -5, -8, -9], "target": [True] * 4 + [False] * 4})
    assert dtw_plots.plot_threshold(trials, ax=ax).collections[0].get_offsets().tolist() == [[3, 25], [3, 0]]


def test_changes_are_drawn_in_points_beside_the_papers(example, ax):
    table = table_2(example.corpus, protocol="closed")
    feature_changes, _, paper = (line.get_xdata() for line in dtw_plots.plot_weighting_changes(table, ax=ax).lines[:3])
    assert feature_changes == pytest.approx(100 * table.figures.loc["features", "change"].to_numpy())
    assert paper == pytest.approx([-0.75, -1.25, -1])


def test_the_cepstra_explorer_follows_its_controls(example):
    explorer = explore_cepstra(example)
    initial_image = bytes(explorer.image.value)
    for name, value in {"speaker": "s02", "position": 100, "cepstra": 19}.items():
        explorer.controls[name].value = value
    take = example.takes["s02"][0]
    assert explorer.text == f"At {take.times[take.kept[-1]]:.2f} s, cepstra up to number 19 leave an error of 0.0 dB."
    assert bytes(explorer.image.value) != initial_image


def test_the_weights_explorer_shows_the_weights_that_the_system_enrols(example, ax):
    system = WeightedDtw(weighting="distance", states=3)
    explorer = explore_weights(example, system.codebook(example.enrolment), 5)
    explorer.controls["speaker"].value, explorer.controls["states"].value = "s02", 3
    models = system.enrol(example.enrolment)
    weights = np.split(models["weights"], models["ends"])[1]
    assert explorer.text.endswith(f"states: 3. Mean weight {weights.mean():.2f}, largest {weights.max():.2f}.")
    take = next(take for take in example.takes["s02"] if len(take.kept) == len(weights))
    points = dtw_plots.plot_weights(take, np.zeros(len(weights), int), weights, ax=ax).collections[-1].get_offsets()
    np.testing.assert_array_equal(points.T, [take.times[take.kept], weights])


def test_a_computed_sentence_keeps_names_as_text(monkeypatch):
    outputs = []
    monkeypatch.setattr(notebook, "display", lambda data, raw: outputs.append(data))
    notebook.say("<b>$a$", "", "*won*.")
    html = "<p>&lt;b&gt;<span>$</span>a<span>$</span> *won*.</p>"
    assert outputs == [{"text/plain": "<b>$a$ *won*.", "text/html": html}]


def test_the_recurrence_plot_traces_the_path_of_the_given_recurrence(ax):
    def accumulate(distances):  # any number of steps of 0, and steps of 1 at twice the cost
        sums = np.full(distances.shape, np.inf)
        sums[0, 0] = distances[0, 0]
        for n in range(1, len(sums)):
            sums[n] = distances[n] + np.minimum(sums[n - 1], np.append(np.inf, sums[n - 1, :-1]) + distances[n])
        return sums

    reference, test = np.array([[1.0], [4], [8]]), np.array([[1.0], [1], [1], [1], [5], [8]])
    student_line, package_line = dtw_plots.plot_recurrence(reference, test, accumulate, ax=ax).lines
    assert list(student_line.get_ydata()) == [0, 0, 0, 0, 1, 2]
    assert list(package_line.get_ydata()) == [0, 0, 1, 1, 2, 2]
    assert student_line.get_label() == "your path: distance 0.333"
