"""Explorers of single takes: the cepstral envelope of a frame, and the state-dependent weights."""

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure

from speakerlab.evaluation.examples import Example
from speakerlab.models.weighting import representative, state_weights
from speakerlab.systems.dtw import speaker_paths
from speakerlab.views.dtw_plots import draw_weights, prepare_weight_axes
from speakerlab.views.hmm_plots import draw_states
from speakerlab.views.live import DrawOverlay, LiveFigure
from speakerlab.views.sound_plots import draw_envelope, plot_spectrogram, prepare_envelope_axes
from speakerlab.views.style import TARGET, set_figure_title


def explore_cepstra(example: Example) -> LiveFigure:
    """Return an explorer of the envelope of a frame, with controls for the speaker, the frame and the cepstra."""

    def draw_background(figure: Figure, speaker: str) -> DrawOverlay:
        take = example.takes[speaker][0]
        set_figure_title(figure, example.title)
        spectrogram_ax, envelope_ax = figure.subplots(1, 2)
        plot_spectrogram(take, ax=spectrogram_ax)
        prepare_envelope_axes(take, ax=envelope_ax)

        def draw_overlay(position: int, cepstra: int) -> str:
            frame = take.kept[round(position / 100 * (len(take.kept) - 1))]
            spectrogram_ax.axvline(take.times[frame], color=TARGET, linewidth=2)
            error = draw_envelope(take, frame, cepstra, envelope_ax)
            return f"At {take.times[frame]:.2f} s, cepstra up to number {cepstra} leave an error of {error:.1f} dB."

        return draw_overlay

    front_end = example.takes[example.speaker][0].front
    sliders = {
        "position": widgets.IntSlider(50, description="position in the speech (%)", layout={"width": "420px"}),
        "cepstra": widgets.IntSlider(front_end.cepstra, min=1, max=front_end.bands - 1, description="cepstra"),
    }
    return LiveFigure(draw_background, choices=_make_speaker_choice(example), sliders=sliders, size=(9.6, 3.4))


def explore_weights(example: Example, codebook: np.ndarray, states: int) -> LiveFigure:
    """Return an explorer of the states and weights of a speaker's representative take.

    `example` has paper B's features, `codebook` is (codewords, dimensions), and `states` is the slider's first value.
    """

    def draw_background(figure: Figure, speaker: str) -> DrawOverlay:
        features = [take.features for take in example.takes[speaker][: example.enrolment_takes]]
        template_index = representative(features)
        take = example.takes[speaker][template_index]
        set_figure_title(figure, example.title)
        spectrogram_ax, weight_ax = figure.subplots(2, sharex=True)
        plot_spectrogram(take, ax=spectrogram_ax).set_xlabel("")
        prepare_weight_axes(take, ax=weight_ax)

        def draw_overlay(states: int) -> str:
            paths = speaker_paths(features, codebook, states)
            path, weights = paths[template_index], state_weights(features, paths, template_index)
            draw_states(take, path, spectrogram_ax)
            draw_weights(take, path, weights, weight_ax)
            summary = f"Mean weight {weights.mean():.2f}, largest {weights.max():.2f}."
            return f"{len(weights)} frames, states: {path[-1] + 1}. {summary}"

        return draw_overlay

    sliders = {"states": widgets.IntSlider(states, min=1, max=max(2 * states, 10), description="states")}
    return LiveFigure(draw_background, choices=_make_speaker_choice(example), sliders=sliders, size=(9.6, 4.2))


def _make_speaker_choice(example: Example) -> dict[str, widgets.Dropdown]:
    return {"speaker": widgets.Dropdown(options=list(example.takes), description="speaker")}
