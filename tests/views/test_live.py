import io

import ipywidgets as widgets
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from speakerlab.views.live import LiveFigure
from speakerlab.views.saving import save_figure


def make_line_explorer(calls, on_overlay=lambda x: None):
    def draw_background(figure, label):
        calls.append(label)
        ax = figure.add_subplot(xlim=(0, 9), ylabel=label)

        def draw_overlay(x):
            calls.append(x)
            ax.axvline(x, color="red")
            on_overlay(x)
            return f"<b>{x}</b>"

        return draw_overlay

    choices = {"label": widgets.Dropdown(options=["one", "two\nlines"])}
    return LiveFigure(draw_background, choices=choices, sliders={"x": widgets.IntSlider(2, max=9)}, size=(4, 2))


def find_red_columns(explorer):
    pixels = np.array(Image.open(io.BytesIO(explorer.image.value))).astype(int)
    return np.flatnonzero((pixels[..., 0] - pixels[..., 1] > 128).any(axis=0))


def test_a_slider_redraws_only_the_overlay():
    calls, figures = [], plt.get_fignums()
    explorer = make_line_explorer(calls)
    first_image, initial_columns = explorer.image.value, find_red_columns(explorer)
    explorer.controls["x"].value = 7
    assert find_red_columns(explorer).min() > initial_columns.max()
    explorer.controls["x"].value = 2
    assert explorer.image.value == first_image
    assert calls == ["one", 2, 7, 2]
    assert plt.get_fignums() == figures


def test_a_choice_redraws_the_background_with_the_same_layout():
    calls = []
    explorer = make_line_explorer(calls)
    initial_columns = find_red_columns(explorer)
    explorer.controls["label"].value = "two\nlines"
    assert calls == ["one", 2, "two\nlines", 2]
    assert find_red_columns(explorer).tolist() == initial_columns.tolist()


def test_only_the_last_change_during_a_render_is_rendered():
    def continue_drag(x):
        for value in range(4, 9) if x == 3 else []:
            explorer.controls["x"].value = value

    calls = []
    explorer = make_line_explorer(calls, continue_drag)
    explorer.controls["x"].value = 3
    assert calls == ["one", 2, 3, 8]


def test_an_exception_is_raised_and_shown_and_the_figure_recovers():
    with pytest.raises(ZeroDivisionError):
        make_line_explorer([], lambda x: 1 / 0)
    explorer = make_line_explorer([], lambda x: 1 / x)
    first_image = explorer.image.value
    with pytest.raises(ZeroDivisionError):
        explorer.controls["x"].value = 0
    assert explorer.text.startswith("ZeroDivisionError")
    explorer.controls["x"].value = 2
    assert explorer.image.value == first_image


def test_the_status_line_is_escaped():
    assert "&lt;b&gt;2&lt;/b&gt;" in make_line_explorer([]).children[-2].value


def test_an_explorer_is_saved_one_column_wide_in_truetype_with_its_overlay(tmp_path, monkeypatch):
    def draw_background(figure):
        left, right = figure.subplots(1, 2)
        left.plot([0, 9], label="a $name$")
        left.legend()
        figure.legend()
        return lambda x: str(right.axvline(x, color="red"))

    explorer, saved_figures, savefig = (
        LiveFigure(draw_background, sliders={"x": widgets.IntSlider(2, max=9)}),
        [],
        Figure.savefig,
    )
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, *a, **k: (saved_figures.append(figure), savefig(figure, *a, **k))
    )
    first_image, explorer.controls["x"].value = explorer.image.value, 7
    save_figure(explorer, tmp_path / "figure.pdf")
    pdf = (tmp_path / "figure.pdf").read_bytes()
    assert (b"/FontFile2" in pdf, b"/Type3" in pdf, b"/MediaBox [ 0 0 237.6 " in pdf) == (True, False, True)
    above, below = saved_figures[0].axes
    assert below.get_position().y1 < above.get_position().y0
    assert [line.get_xdata()[0] for line in below.lines] == [7]
    assert min(text.get_fontsize() for text in saved_figures[0].findobj(plt.Text)) == 7
    explorer.controls["x"].value = 2
    assert explorer.image.value == first_image
