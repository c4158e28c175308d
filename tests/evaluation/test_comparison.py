from dataclasses import fields, replace

import numpy as np
import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.evaluation import comparison, protocols
from speakerlab.evaluation.comparison import ABLATIONS, ablation, by_noise, by_takes, radius_verdicts
from speakerlab.systems.supervector import Supervector
from speakerlab.views.comparison_plots import plot_ablation, plot_curves


@pytest.fixture(scope="module")
def corpus():
    return sl.load_corpus(synthetic_corpus(12, ["25"], 6))


@pytest.fixture(scope="module")
def dtw_and_gmm(corpus):
    dtw_and_gmm = sl.Comparison(corpus)
    for name in ("dtw", "gmm-ubm"):
        dtw_and_gmm.add_system(name, name)
    return dtw_and_gmm


def test_rows_match_their_experiments(corpus, dtw_and_gmm):
    dtw_and_gmm.add_rule("mine", sl.z_norm, on="dtw")
    dtw_and_gmm.add_rule("mine", sl.t_norm, on="dtw")
    dtw_and_gmm.add_fusion("both", ["dtw", "gmm-ubm"])
    table = dtw_and_gmm.table().set_index("system")
    dtw = sl.run_experiment(corpus, "dtw")
    assert sorted(table.index) == ["both", "dtw", "gmm-ubm", "mine"] and table["eer"].is_monotonic_increasing
    assert table.loc[["dtw", "mine"], "eer"].tolist() == [dtw.eer(), dtw.eer(sl.t_norm)]
    costs = table[["enrol_ms", "trial_ms"]]
    assert np.allclose(costs.loc["both"], costs.loc["dtw"] + costs.loc["gmm-ubm"])


def test_times_come_from_a_single_run(corpus, monkeypatch):
    clock, enrolled = [0.0], []

    class SlowSystem(sl.System):
        def enrol(self, takes):
            clock[0] += 6
            enrolled.append(len(takes))
            return len(takes)

        def score(self, models, tests):
            clock[0] += 0.001 * len(tests)
            return np.zeros((models, len(tests)))

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(protocols, "perf_counter", lambda: clock[0])
    dtw_and_gmm = sl.Comparison(corpus, protocol="closed")
    dtw_and_gmm.add_system("slow", SlowSystem())
    assert dtw_and_gmm.table().loc[0, ["enrol_ms", "trial_ms"]].tolist() == pytest.approx([(6000 + 48) / 12, 1])
    assert enrolled == [12]


def test_unknown_row_raises(dtw_and_gmm):
    with pytest.raises(sl.SpeakerlabError, match="did you mean 'gmm-ubm'"):
        dtw_and_gmm.add_rule("mine", sl.t_norm, on="gmm")
    with pytest.raises(sl.SpeakerlabError, match="unknown row 'other'"):
        dtw_and_gmm.add_fusion("both", ["dtw", "other"])


def test_each_ablation_disables_one_component():
    whole = vars(Supervector())
    changed = [[name for name, value in vars(each).items() if value != whole[name]] for each in ABLATIONS.values()]
    assert all(len(names) == 1 for names in changed)
    sizes = {"states", "mixtures"}
    assert {names[0] for names in changed} == {field.name for field in fields(Supervector)} - sizes


def test_component_helps_if_its_ablation_raises_eer(corpus, monkeypatch):
    weak_system = sl.Embedding(lambda samples, rate: samples[4000:4008])
    monkeypatch.setattr(comparison, "ABLATIONS", {"sense": weak_system, "no idea": Supervector()})
    table = ablation(corpus, snr_db=15)
    assert table["finding"].tolist() == ["", "helps", "not shown"] * 2
    assert table["eer"][3] == sl.run_experiment(sl.with_noise(corpus, 15)).eer()
    assert table["eer_change"][1] == pytest.approx(table["eer"][1] - table["eer"][0])
    dots = plot_ablation(table[:3]).collections[-1].get_offsets()
    assert dots[:, 0].tolist() == pytest.approx([100 * table["eer_change"][1], 0])
    assert ablation(corpus.select(speakers=corpus.speakers[:4]))["finding"][1] == "too few speakers"


def test_curves_vary_the_takes_and_the_noise(corpus):
    takes, noise = by_takes(corpus, ["dtw"], protocol="closed"), by_noise(corpus, ["dtw"], levels=[0])
    assert takes["eer"].tolist() == [
        sl.run_experiment(corpus, "dtw", protocol="closed", takes=count).eer() for count in (1, 2, 3, 4)
    ]
    assert noise["snr_db"].tolist() == ["none", "0"] and noise["eer"][0] < noise["eer"][1]
    assert plot_curves(takes).lines[0].get_ydata().tolist() == (100 * takes["eer"]).tolist()


def test_radius_verdicts_cover_each_normalisation(dtw_and_gmm):
    experiment = dtw_and_gmm.experiments["dtw"]
    table = radius_verdicts({"dtw": experiment}).set_index("norm")
    study = sl.CohortStudy(experiment)
    assert table.loc["best of cohort", "claim"] == study.verdict.answer
    pairs = study.verdict.pairs[["lower_limit", "cohort_size"]].to_numpy()
    variable = [experiment.eer(replace(study.match_mean_size(size, limit), norm=sl.t_norm)) for limit, size in pairs]
    assert table.loc["T-norm", "variable_eer"] == pytest.approx(np.mean(variable))
    assert table.loc["T-norm", "whole_cohort_eer"] == experiment.eer(sl.t_norm)


def test_table_follows_edited_trials_and_uses_common_trials(corpus):
    systems = sl.Comparison(corpus)
    for name in ("dtw", "gmm-ubm"):
        systems.add_system(name, name)
    assert "common_trials" not in systems.table()
    subset = systems.trials["dtw"] = systems.trials["dtw"].query("claim != 's01'")
    expected = sl.evaluate(systems.trials["gmm-ubm"].query("claim != 's01'"))
    row = systems.table().set_index("system").loc["gmm-ubm"]
    assert (row.common_trials, row.eer, row.min_dcf) == (len(subset), expected.eer, expected.min_dcf)
