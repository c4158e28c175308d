"""Explorers of cohorts. Their controls select among existing scores, and never train or score."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from speakerlab.papers.cohort_study import CohortStudy
from speakerlab.papers.neighbourhoods import Neighbourhood
from speakerlab.support.settings import Settings
from speakerlab.systems.cohorts import Cohort
from speakerlab.views.cohort_plots import FIXED_COLOURS, plot_sizes
from speakerlab.views.distance_plots import (
    add_cohort_legend,
    draw_all_cohorts,
    draw_cohort,
    plot_crowding,
    plot_neighbours,
)
from speakerlab.views.live import SEPARATOR, DrawOverlay, LiveFigure
from speakerlab.views.style import FIXED, VARIABLE, prepare_axes, set_figure_title, set_title, shorten_name

_DEFAULT_COHORT_SIZE = 5  # the K of the paper's Figure 1
_MAX_BARS = 40
_SELECTIONS = list(FIXED_COLOURS)


def explore_cohorts(studies: Mapping[str, CohortStudy], settings: Settings) -> LiveFigure:
    """Return an explorer of one speaker's cohort, and of the sizes and the EER of all cohorts.

    `studies` maps each protocol to its study. `settings` gives the initial `protocol`, `selection`, `distance`,
    `lower_limit` and `cohort_size`. A speaker's own results come from the first fold in which they are a client.
    """
    initial_protocol = settings.protocol if settings.protocol in studies else next(iter(studies))
    initial = studies[initial_protocol].neighbourhoods[0]
    neighbourhoods = [neighbourhood for study in studies.values() for neighbourhood in study.neighbourhoods]
    speakers = sorted({name for neighbourhood in neighbourhoods for name in neighbourhood.names})
    choices = {
        "speaker": _make_dropdown("speaker", speakers, initial.crowded),
        "phrase": _make_dropdown("phrase", sorted({n.fold.phrase for n in neighbourhoods}), initial.fold.phrase),
        "protocol": _make_dropdown("protocol", list(studies), initial_protocol),
        "selection": _make_dropdown("selection", _SELECTIONS, settings.selection),
        "errors": _make_dropdown("errors of", ["everyone", "this speaker"], "everyone"),
    }
    sliders = _RadiusSliders(neighbourhoods, settings, studies[initial_protocol].advice)
    size_slider = _make_count_slider("K", settings.cohort_size or _DEFAULT_COHORT_SIZE, sliders.candidate_count, FIXED)

    def draw_background(
        figure: Figure, speaker: str, phrase: str, protocol: str, selection: str, errors: str
    ) -> DrawOverlay:
        study, colour = studies[protocol], FIXED_COLOURS[selection]
        sliders.set_advice(study.advice)
        axes = figure.subplot_mosaic("ne;ns", width_ratios=[1.1, 1], height_ratios=[1.25, 1])
        speaker_ax, error_ax, size_ax = axes["n"], axes["e"], axes["s"]
        set_figure_title(figure, study.label, x=0.008, ha="left", fontsize="large")
        add_cohort_legend(figure, study.variable("auto", 1, selection), study.fixed(1, selection))
        neighbourhood = _draw_speaker_panel(speaker_ax, study, speaker, phrase, selection, sliders.max_distance)
        speaker_fold = neighbourhood if errors == "this speaker" else None
        # Each slider changes only one of the two rules, so the other rule's results are cached.
        get_eer = lru_cache(8)(_draw_error_panel(error_ax, study, speaker_fold, speaker))
        get_sizes = lru_cache(8)(study.compute_sizes)
        bar_count = _draw_size_panel(size_ax, study)

        def draw_operating_point(name: str, rule: Cohort, **style: Any) -> str:
            eer, size = get_eer(rule), get_sizes(rule).mean()
            summary = f"EER {eer:.2%} at mean size {size:.2f}"
            if speaker_fold:
                size = speaker_fold.members(rule)[speaker_fold.get_index(speaker)].sum()
                summary = f"own EER {eer:.2%} at size {size}"
            y = min(100 * eer, error_ax.get_ylim()[1])
            error_ax.plot(size, y, "o", color=VARIABLE, mew=1.8, clip_on=False, **style)
            return f"{name} cohort: {summary if np.isfinite(eer) else 'no EER'}"

        def draw_overlay(distance: float, advised: bool, lower_limit: int, cohort_size: int) -> str:
            variable = study.variable("auto" if advised else distance, lower_limit, selection)
            fixed, sizes = study.fixed(cohort_size, selection), get_sizes(variable)
            fractions = np.bincount(np.minimum(sizes, bar_count), minlength=bar_count + 1)[1:] / len(sizes)
            size_ax.stairs(100 * fractions, np.arange(bar_count + 1) + 0.5, fill=True, color=VARIABLE)
            size_ax.axvline(min(get_sizes(fixed).mean(), bar_count), color=colour, linewidth=2)
            if neighbourhood:
                summaries = [draw_cohort(speaker_ax, neighbourhood, speaker, rule) for rule in (fixed, variable)]
                text = f"variable: {summaries[1]}\nfixed: {summaries[0]}"
                speaker_ax.text(0, 0.99, text, transform=speaker_ax.transAxes, fontsize="small", va="top")
            variable_summary = draw_operating_point("Variable", variable, ms=7)
            return variable_summary + SEPARATOR + draw_operating_point("Fixed", fixed, ms=13, mfc="none", mec=colour)

        return draw_overlay

    controls = sliders.controls | {"cohort_size": size_slider}
    return LiveFigure(draw_background, choices=choices, sliders=controls, size=(9.8, 5.6))


def explore_crowding(study: CohortStudy, settings: Settings) -> LiveFigure:
    """Return an explorer of every client's variable cohort in the first fold of a phrase of `study`.

    `settings` gives the initial `selection`, `distance` and `lower_limit`.
    """
    by_phrase = {neighbourhood.fold.phrase: neighbourhood for neighbourhood in reversed(study.neighbourhoods)}
    phrases = sorted(by_phrase)
    sliders = _RadiusSliders(study.neighbourhoods, settings, by_phrase[phrases[0]].advice)

    def draw_background(figure: Figure, phrase: str, selection: str) -> DrawOverlay:
        neighbourhood, slider = by_phrase[phrase], sliders.controls["distance"]
        sliders.set_advice(neighbourhood.advice)
        title = f"{study.experiment.corpus.label}, phrase {shorten_name(phrase)}"
        ax = plot_crowding(neighbourhood, radii=(slider.min, slider.max), title=title, ax=figure.add_subplot())
        add_cohort_legend(figure, study.variable("auto", 1, selection))

        def draw_overlay(distance: float, advised: bool, lower_limit: int) -> str:
            cohort = study.variable("auto" if advised else distance, lower_limit, selection)
            members = draw_all_cohorts(ax, neighbourhood, cohort)
            sizes = members.sum(axis=1)
            parts = [f"Cohorts of {sizes.min()} to {sizes.max()}, mean size {sizes.mean():.2f}"]
            if cohort.has_radius:
                isolated_count = (neighbourhood.apart[:, 0] > neighbourhood.radius(cohort)).sum()
                parts.append(f"{isolated_count} of {len(sizes)} speakers have nobody within D")
            if hidden_count := (neighbourhood.apart[members] > ax.get_xlim()[1]).sum():
                parts.append(f"members beyond the right edge: {hidden_count}")
            return SEPARATOR.join(parts)

        return draw_overlay

    choices = {
        "phrase": _make_dropdown("phrase", phrases, phrases[0]),
        "selection": _make_dropdown("selection", _SELECTIONS, settings.selection),
    }
    return LiveFigure(draw_background, choices=choices, sliders=sliders.controls, size=(8.6, 5.6))


class _RadiusSliders:
    """The sliders for D and the lower limit, and a checkbox that is set while D follows the paper's advice.

    D ranges from the smallest distance to `max_distance`, which includes most of a speaker's neighbours, up to 60.
    """

    def __init__(self, neighbourhoods: list[Neighbourhood], settings: Settings, advice: float) -> None:
        distances = np.concatenate([neighbourhood.apart.ravel() for neighbourhood in neighbourhoods])
        self.candidate_count = count = max(neighbourhood.apart.shape[1] for neighbourhood in neighbourhoods)
        self.max_distance = float(np.quantile(distances, min(0.9, np.clip(0.6 * count, 5, 60) / count)))
        start = round(advice, 1) if isinstance(settings.distance, str) else settings.distance
        decimals = next((n for n in range(1, 6) if round(start, n) == start), 6)  # a browser rounds values to the step
        bounds = [distances.min(), self.max_distance, start, *(n.advice for n in neighbourhoods)]
        low, high = max(math.floor(min(bounds)), 0), max(math.floor(max(bounds)) + 1, 1)
        style = {"readout_format": f".{decimals}f", **_get_slider_style("distance D", VARIABLE, 320)}
        self._radius = widgets.FloatSlider(start, min=low, max=high, step=1 / 10**decimals, **style)
        is_advised = isinstance(settings.distance, str)
        self._advised = widgets.Checkbox(is_advised, description="as advised", indent=False, layout={"width": "100px"})
        self._advice = self._radius.value
        self._radius.observe(self._handle_radius_change, "value")
        self._advised.observe(lambda _: self.set_advice(self._advice), "value")
        limit_slider = _make_count_slider("lower limit", settings.lower_limit, count, VARIABLE)
        self.controls = {"distance": self._radius, "advised": self._advised, "lower_limit": limit_slider}
        self.set_advice(advice)

    def set_advice(self, advice: float) -> None:
        """Store the advised radius `advice`, and move the slider to it if the checkbox is set."""
        self._advice = max(round(advice, 1), self._radius.min)
        if self._advised.value:
            self._radius.value = self._advice

    def _handle_radius_change(self, change: Any) -> None:
        if not math.isclose(change.new, self._advice):
            self._advised.value = False


def _make_dropdown(name: str, options: list[str], value: str) -> widgets.Dropdown:
    return widgets.Dropdown(options=options, value=value, description=name, layout={"width": "170px"})


def _make_count_slider(name: str, value: int, candidate_count: int, colour: str) -> widgets.IntSlider:
    style = _get_slider_style(name, colour, 195 + 5 * len(name))
    return widgets.IntSlider(value, min=1, max=max(min(candidate_count, 25), value, 2), **style)


def _get_slider_style(name: str, colour: str, width: int) -> dict[str, Any]:
    return {"description": name, "style": {"handle_color": colour}, "layout": {"width": f"{width}px"}}


def _draw_speaker_panel(
    ax: Axes, study: CohortStudy, speaker: str, phrase: str, selection: str, max_distance: float
) -> Neighbourhood | None:
    """Plot the neighbours of `speaker`, and return the first neighbourhood of `phrase` with that client, if any."""
    neighbourhood = next((n for n in study.neighbourhoods if n.fold.phrase == phrase and speaker in n.names), None)
    subtitle = "not enrolled for this phrase"
    if neighbourhood:
        fold, row = neighbourhood.fold, neighbourhood.get_index(speaker)
        source = "everyone is enrolled" if fold.closed else f"fold {fold.number + 1}, impostors left out"
        source = "the background" if fold.matrix.background else source
        subtitle = f"{len(neighbourhood.apart[row])} candidates: {source}"
        member_distances = neighbourhood.apart[row, neighbourhood.members(study.fixed(10, selection))[row]]
        plot_neighbours(neighbourhood, speaker, max_distance=max(max_distance, member_distances.max()), ax=ax)
        ax.set_ylim(top=1.22 * ax.get_ylim()[1])  # space for the text summaries
    else:
        ax.set_axis_off()
    set_title(ax, f"Neighbours of {shorten_name(speaker)} saying {shorten_name(phrase)}\n({subtitle})")
    return neighbourhood


def _draw_error_panel(
    ax: Axes, study: CohortStudy, speaker_fold: Neighbourhood | None, speaker: str
) -> Callable[[Cohort], float]:
    """Plot the fixed-cohort curves of `speaker` in `speaker_fold`, or of all clients. Return the EER function."""

    def compute_eer(rule: Cohort) -> float:
        if speaker_fold:
            return study.compute_client_eers(rule, speaker_fold)[speaker_fold.get_index(speaker)]
        return study.experiment.eer(rule)

    if speaker_fold:
        nearest, covering = (
            curve.assign(eer=[compute_eer(study.fixed(size, selection)) for size in curve["cohort_size"]])
            for curve, selection in zip((study.fixed_curve, study.covering_curve), _SELECTIONS, strict=True)
        )
        plot_sizes(nearest, compute_eer(replace(study.fixed(), norm=lambda matrix, _: matrix.tests)), covering, ax=ax)
        scope = f"of {shorten_name(speaker)} saying {shorten_name(speaker_fold.fold.phrase)}"
        ax.set_xlabel("this speaker's cohort size")
    else:
        plot_sizes(study.fixed_curve, study.baseline, study.covering_curve, ax=ax)
        scope = "over all speakers and phrases"
    ax.plot([], [], "o", color=VARIABLE, markersize=7, label="variable")
    ax.set_ylim(top=1.3 * ax.get_ylim()[1])  # space for the legend
    ax.legend(fontsize="small", ncols=2, loc="upper right")  # the frame separates its marker from the operating point
    set_title(ax, f"Errors {scope}")
    return compute_eer


def _draw_size_panel(ax: Axes, study: CohortStudy) -> int:
    """Prepare `ax` for the histogram of cohort sizes on a square-root scale, and return the number of bars."""
    bar_count = min(study.others, _MAX_BARS)
    ax.set_yscale("function", functions=(lambda percent: np.sqrt(np.abs(percent)), np.square))
    prepare_axes(ax, xlabel="cohort size", ylabel="cohorts (%, root scale)")
    ax.set(xlim=(0.4, bar_count + 0.6), ylim=(0, 100), yticks=[0, 5, 25, 50, 100])
    ticks = sorted({1, *range(0, bar_count + 1, 5 if bar_count > 10 else 1)} - {0})
    ax.set_xticks(ticks, [f"{tick}+" if tick == bar_count < study.others else str(tick) for tick in ticks])
    ax.set_title("Cohort sizes of all speakers", fontsize="medium")
    return bar_count
