import unicodedata

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure

from speakerlab.views import style
from speakerlab.views.score_plots import plot_det, plot_scores, plot_speaker_errors

NAMES = [unicodedata.normalize("NFD", "김성준"), r"$\bad{$", "ann", "bob"]


@pytest.fixture
def ax(monkeypatch):
    """Yield axes on a machine that has only matplotlib's own fonts, and so no CJK font."""
    fonts = [font for font in font_manager.fontManager.ttflist if font.fname.startswith(mpl.get_data_path())]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", fonts)
    style._find_font_family.cache_clear()
    yield Figure().subplots()
    style._find_font_family.cache_clear()


@pytest.fixture
def trials():
    claim, speaker, _ = np.indices((4, 4, 100)).reshape(3, -1)
    score = np.random.default_rng(0).normal(2.0 * (claim == speaker))
    score[:10] = -np.inf
    names = np.array(NAMES)
    return pd.DataFrame({"claim": names[claim], "speaker": names[speaker], "score": score, "target": claim == speaker})


def get_legend_labels(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_det_is_on_probit_axes_and_lists_the_best_first(ax, trials):
    settings = dict(mpl.rcParams)
    perfect = trials.assign(score=1.0 * trials.target)
    assert plot_det({NAMES[1]: trials.assign(score=0.0), NAMES[0]: perfect}, ax=ax) is ax
    assert get_legend_labels(ax) == ["김성준: 0.00%", r"$\bad{$: 50.00%"]
    np.testing.assert_allclose(ax.xaxis.get_transform().transform(np.array([2.275, 50])), [-2, 0], atol=1e-3)
    chance = ax.lines[1].get_xydata()
    assert len(chance) > 100
    np.testing.assert_allclose(chance.sum(axis=1), 100)
    assert dict(mpl.rcParams) == settings


def test_scores_off_the_axis_are_counted(ax, trials):
    trials.loc[150, "score"] = -1e30
    plot_scores(trials, ax=ax)
    assert get_legend_labels(ax)[:2] == ["400 targets (10 off the axis)", "1,200 impostors (1 off the axis)"]
    assert ax.patches[0].get_data().values.sum() == pytest.approx(97.5)


@pytest.mark.parametrize(("score", "ending"), [(0.0, "targets"), (-np.inf, "(400 off the axis)")])
def test_equal_scores_are_plotted(ax, trials, score, ending):
    assert get_legend_labels(plot_scores(trials.assign(score=score), ax=ax))[0].endswith(ending)


def test_speaker_errors_show_the_worst_first_by_name(ax, trials):
    plot_speaker_errors(trials.assign(accepted=trials.target & np.isfinite(trials.score)), ax=ax)
    assert get_legend_labels(ax) == ["false rejects", "false accepts"]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["김성준", *NAMES[1:]]
    assert [bar.get_height() for bar in ax.patches] == [10, 0, 0, 0, 0, 0, 0, 0]


def test_log_axis_tick_labels_remain_formulas(ax):
    ax.set(xscale="log", xlim=(1, 1000), title=NAMES[1], ylabel=NAMES[0])
    style.render_text_literally(ax).figure.draw_without_rendering()
    assert all(label.get_parse_math() for label in ax.get_xticklabels())
    assert ax.get_ylabel() == "김성준"


def test_an_installed_font_is_used_for_a_korean_name():
    installed = font_manager.get_font_names()
    if not any(name.startswith(("Noto Sans CJK", "Nanum", "Apple SD", "Malgun")) for name in installed):
        pytest.skip("no Korean font is installed")
    _, family = style.plain_text(NAMES[0])["fontfamily"]
    assert "Resort" not in family
    assert font_manager.get_font(font_manager.findfont(family)).get_char_index(ord("김"))
