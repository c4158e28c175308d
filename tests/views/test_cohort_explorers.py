import re
from dataclasses import replace
from itertools import combinations, product

import matplotlib.pyplot as plt
import numpy as np
import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.views.distance_plots import draw_cohort, plot_crowded_and_lonely, plot_neighbours


@pytest.fixture(scope="module")
def studies():
    corpus, names = synthetic_corpus(7, ["2580", "1947"], 5), {"s01": "김철수", "s02": r"$\oops$"}
    recordings = [r for r in corpus.recordings if (r.speaker, r.phrase) != ("s03", "1947")]
    corpus = replace(corpus, recordings=tuple(replace(r, speaker=names.get(r.speaker, r.speaker)) for r in recordings))
    return {name: sl.CohortStudy(sl.run_experiment(corpus, "hmm-cohort", protocol=name)) for name in ("open", "closed")}


def test_sliders_start_from_settings_outside_the_data_range(studies):
    explorer = sl.explore_cohorts(studies, sl.Settings(distance=500, lower_limit=99, cohort_size=70, protocol="closed"))
    assert [explorer.controls[name].value for name in ("distance", "lower_limit", "cohort_size")] == [500, 99, 70]
    assert explorer.text.count(f"EER {studies['closed'].experiment.eer(sl.best_of_cohort):.2%}") == 2


def test_the_advised_radius_is_used_until_the_distance_is_moved(studies):
    explorer = sl.explore_cohorts(studies, sl.Settings())
    explorer.controls["protocol"].value = "closed"
    advised_text = explorer.text
    assert explorer.controls["advised"].value
    assert explorer.controls["distance"].value == round(studies["closed"].advice, 1)
    explorer.controls["distance"].value = explorer.controls["distance"].max
    assert not explorer.controls["advised"].value
    assert explorer.text != advised_text
    explorer.controls["advised"].value = True
    assert explorer.text == advised_text


def test_any_speaker_can_be_shown(studies):
    explorer = sl.explore_cohorts(studies, sl.Settings())
    for speaker, summary in (("김철수", "fold"), (r"$\oops$", "fold"), ("s03", "not enrolled")):
        explorer.controls["speaker"].value = speaker
        assert speaker in explorer.figure.axes[0].get_title()
        assert summary in explorer.figure.axes[0].get_title()


def test_the_crowding_explorer_counts_the_cohorts(studies):
    explorer = sl.explore_crowding(studies["closed"], sl.Settings(distance=0, lower_limit=3))
    assert explorer.text == "Cohorts of 3 to 3, mean size 3.00   |   6 of 6 speakers have nobody within D"


def test_the_dropdowns_select_covering_cohorts_and_one_speakers_errors(studies):
    explorer, study = sl.explore_cohorts(studies, sl.Settings(cohort_size=2, selection="covering")), studies["open"]
    variable_rule, fixed_rule = sl.Cohort(selection="covering"), sl.Cohort(cohort_size=2, selection="covering")
    assert re.findall(r"EER (\S+)", explorer.text) == [
        f"{study.experiment.eer(rule):.2%}" for rule in (variable_rule, fixed_rule)
    ]
    fold = study.experiment.folds[0]
    explorer.controls["errors"].value = "this speaker"
    for row, name in enumerate(fold.clients):
        explorer.controls["speaker"].value = name
        curves = {line.get_label(): line.get_ydata() for line in explorer.figure.axes[1].lines}
        rules = {"K covering": fixed_rule, "K nearest": sl.Cohort(cohort_size=2), "no cohort": sl.raw}
        for label, rule in rules.items():
            scores = rule(fold.matrix)[row]
            speaker_eer = sl.eer(scores[fold.targets[row]], scores[fold.impostors[row]])
            assert curves[label][1] == pytest.approx(100 * speaker_eer)
            assert rule is not fixed_rule or f"Fixed cohort: own EER {speaker_eer:.2%} at size 2" in explorer.text


@pytest.mark.parametrize("selection", ["nearest", "covering"])
def test_every_member_is_drawn_on_a_marker_or_counted_as_outside(studies, selection):
    neighbourhood = studies["closed"].neighbourhoods[0]
    distances = neighbourhood.apart[neighbourhood.get_index("s04")]
    for size, max_distance in product(range(1, 6), distances[2:]):
        ax, cohort = (
            plot_neighbours(neighbourhood, "s04", max_distance=max_distance),
            sl.Cohort(cohort_size=size, selection=selection),
        )
        neighbour_points, summary = ax.lines[0].get_xydata().tolist(), draw_cohort(ax, neighbourhood, "s04", cohort)
        member_points = ax.lines[-1].get_xydata().tolist()
        outside_count = int(
            (distances[neighbourhood.members(cohort)[neighbourhood.get_index("s04")]] > max_distance).sum()
        )
        assert len(member_points) + outside_count == size and all(point in neighbour_points for point in member_points)
        assert summary.endswith(f"{outside_count} outside the picture") == bool(outside_count)
        plt.close(ax.figure)


@pytest.mark.parametrize("distance", [0, 500])
def test_the_radius_is_within_the_axis_limits(studies, distance):
    explorer = sl.explore_crowding(studies["closed"], sl.Settings(distance=distance))
    left, right = explorer.figure.axes[0].get_xlim()
    assert left < explorer.controls["distance"].min <= distance <= explorer.controls["distance"].max < right
    figure = plot_crowded_and_lonely(studies["closed"].neighbourhoods[0], sl.Cohort(distance=distance))
    assert all(ax.get_xlim()[1] > distance and f"D = {distance}.0" in ax.get_title() for ax in figure.axes)
    plt.close(figure)


def test_with_a_background_the_sliders_draw_cohorts_from_it_alone(real_speech):
    experiment = sl.run_experiment(sl.load_corpus(real_speech / "speech-commands", phrases=["go"]), "hmm-cohort")
    (fold,), study = experiment.folds, sl.CohortStudy(experiment)
    explorer = sl.explore_cohorts({"listed": study}, sl.Settings(lower_limit=999))
    assert explorer.controls["speaker"].options == tuple(sorted(fold.clients[fold.background :]))
    assert f"EER {experiment.eer(sl.best_of_cohort):.2%} at mean size {fold.background}.00" in explorer.text
    assert study.compute_sizes(study.match_mean_size(5)).mean() == 5


def test_members_are_marked_at_their_true_distances(studies):
    neighbourhood = studies["closed"].neighbourhoods[0]
    distances = np.sort(neighbourhood.distances[neighbourhood.get_index("s04")])[1:]
    ax = plot_neighbours(neighbourhood, "s04", max_distance=distances[-1])
    draw_cohort(ax, neighbourhood, "s04", sl.Cohort(distance=distances[1], lower_limit=3))
    within, added = (np.hypot(*line.get_data()) for line in ax.lines[-2:])
    assert (within, added) == (pytest.approx(distances[:2]), pytest.approx(distances[2:3]))
    plt.close(ax.figure)


def test_one_speakers_errors_are_plotted_at_that_speakers_cohort_size(studies):
    neighbourhood = studies["closed"].neighbourhoods[0]
    radius = round(float(np.median(neighbourhood.apart)), 1)
    explorer = sl.explore_cohorts(studies, sl.Settings(distance=radius, lower_limit=1, protocol="closed"))
    explorer.controls["errors"].value = "this speaker"
    sizes = np.maximum((neighbourhood.apart <= radius).sum(axis=1), 1)
    assert len(set(sizes)) > 1
    for name, size in zip(neighbourhood.names, sizes, strict=True):
        explorer.controls["speaker"].value = name
        with explorer.add_overlay() as text:
            assert explorer.figure.axes[1].lines[-2].get_xdata()[0] == size
        assert re.match(rf"Variable cohort: own EER \S+ at size {size} ", text)


def test_neighbour_labels_do_not_overlap(studies):
    neighbourhood = studies["closed"].neighbourhoods[0]
    for factor in (1, 3, 9):
        ax = plot_neighbours(neighbourhood, "s04", max_distance=factor * neighbourhood.apart.max())
        ax.figure.draw_without_rendering()
        boxes = [text.get_window_extent() for text in ax.texts]
        assert len(boxes) > 4 and not any(first.overlaps(second) for first, second in combinations(boxes, 2))
        plt.close(ax.figure)
