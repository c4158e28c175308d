"""Widgets with a static fallback, and a figure that follows its controls without flicker or queued redraws.

A live figure is one image of fixed size, rendered off screen. The background is rendered once, and a slider only adds
overlay artists to a copy of it. Rendering runs inside the control's event handler. The browser sends only the newest
value after the handler returns, so a drag skips values and always ends on the last one.
"""

import base64
import html
import io
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import ipywidgets as widgets
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

SEPARATOR = "   |   "
_CSS_PIXELS_PER_INCH = 96
_DPI = 120
# A hidden, slightly longer text reserves the width of each part of the status line. Line breaks therefore depend on
# the page width and not on the values, and the image below does not move.
_STYLE_SHEET = """<style>
.speakerlab-line { display: flex; flex-wrap: wrap; font: 500 15px/24px var(--jp-ui-font-family); white-space: pre-wrap }
.speakerlab-line > span { display: grid }
.speakerlab-line > span::after { content: attr(data-spacer); visibility: hidden }
.speakerlab-line > span::after, .speakerlab-line > span > span { grid-area: 1 / 1 }
.speakerlab-panel.jupyter-widgets-disconnected > * { opacity: 0.35; pointer-events: none }
.jp-OutputArea-output > .speakerlab-panel.jupyter-widgets-disconnected::before {
  content: "The kernel was restarted or disconnected. Run the cells above and this cell to use these controls.";
  font: 500 15px/24px var(--jp-ui-font-family); color: var(--jp-warn-color0)
}
</style>"""

type DrawOverlay = Callable[..., str | None]


class Panel(widgets.VBox):
    """A box that reports a disconnected kernel. A saved notebook, a report or GitHub shows its `fallback` instead."""

    fallback: Any = ""

    def __init__(self, children: list[Any], **traits: Any) -> None:
        super().__init__([widgets.HTML(_STYLE_SHEET, layout={"display": "none"}), *children], **traits)
        self.add_class("speakerlab-panel")

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        fallback = self.fallback if isinstance(self.fallback, dict) else {"text/plain": self.fallback}
        return super()._repr_mimebundle_(**options) | fallback, {"speakerlab_still": True}  # read by workbook.lab


class TextLabel(widgets.HTML):
    """A widget that displays `text` literally, with no HTML or formulas."""

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self.add_class("mathjax_ignore")
        self.text = text

    @property
    def text(self) -> str:
        return html.unescape(self.value)

    @text.setter
    def text(self, text: str) -> None:
        self.value = html.escape(" ".join(text.split()))


def make_row(*children: Any) -> widgets.HBox:
    """Return a horizontal box of `children` that wraps on a narrow page."""
    return widgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def render_image(figure: Figure, description: str) -> widgets.HTML:
    """Return `figure` as an image widget with the alternative text `description`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DPI)
    source = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    width = round(figure.get_figwidth() * _CSS_PIXELS_PER_INCH)
    return widgets.HTML(f'<img alt="{description}" width="{width}" style="max-width: 100%" src="{source}">')


class LiveFigure(Panel):
    """Controls, a status line and an image. The constructor renders the first image, so an error fails the cell.

    Parameters
    ----------
    draw_background : callable
        `draw_background(figure, **choices)` draws on an empty figure, sets the axis limits and returns `draw_overlay`.
        `draw_overlay(**sliders)` adds artists for one image and may return the status line, which wraps at `SEPARATOR`.
    choices, sliders : mapping of name to widget
        A change in `choices` calls both functions. A change in `sliders` calls only `draw_overlay`.
    size : (width, height) in inches

    >>> def draw_background(figure):
    ...     ax = figure.add_subplot(xlim=(0, 9))
    ...     return lambda x: f"at {ax.axvline(x).get_xdata()[0]}"
    >>> explorer = LiveFigure(draw_background, sliders={"x": widgets.IntSlider(2, max=9)})
    >>> explorer.controls["x"].value = 5
    >>> explorer.text
    'at 5'
    """

    def __init__(
        self,
        draw_background: Callable[..., DrawOverlay],
        *,
        choices: Mapping[str, Any] | None = None,
        sliders: Mapping[str, Any] | None = None,
        size: tuple[float, float] = (9.6, 4),
    ) -> None:
        self._draw_background, self._choices, self._sliders = draw_background, dict(choices or {}), dict(sliders or {})
        self.figure = Figure(size, _DPI, layout="constrained")
        self._canvas = FigureCanvasAgg(self.figure)
        self._rendered_choices: dict[str, Any] | None = None
        self._axes_positions: list[Any] = []
        self._spacers: dict[int, str] = {}
        self._render_lock, self._is_stale = threading.Lock(), False

        width, height = (round(inches * _CSS_PIXELS_PER_INCH) for inches in size)
        self.controls = self._choices | self._sliders
        self.text, self._status_line = "", widgets.HTML()
        self.image = widgets.Image(format="png", layout={"width": "100%", "margin": "0"})
        self.image.width, self.image.height = width, height
        for control in self.controls.values():
            control.style.description_width = "initial"
            control.layout.margin = "2px 14px 2px 2px"
            control.observe(self._handle_change, "value")
        rows = [make_row(*controls.values()) for controls in (self._choices, self._sliders) if controls]
        super().__init__([*rows, self._status_line, self.image], layout={"width": "100%", "max_width": f"{width}px"})
        self._handle_change()

    @property
    def fallback(self) -> dict[str, Any]:
        return {"text/plain": f"<explorer: {self.text}>", "image/png": bytes(self.image.value)}

    @contextmanager
    def add_overlay(self) -> Iterator[str]:
        """Add the sliders' artists to `figure` for the duration of a `with` block, and yield the status line."""
        try:
            yield self._draw_overlay(**{name: control.value for name, control in self._sliders.items()}) or ""
        finally:
            for artist in self._get_overlay_artists():
                artist.remove()

    def _handle_change(self, _: object = None) -> None:
        """Render the newest values. All changes during a render, from any thread, cause one more render."""
        self._is_stale = True
        while self._is_stale and self._render_lock.acquire(blocking=False):
            try:
                self._is_stale = False
                self._render_frame()
            except Exception as error:
                self._set_status(f"{type(error).__name__}: {error}")  # JupyterLab writes tracebacks only to its log
                raise
            finally:
                self._render_lock.release()

    def _render_frame(self) -> None:
        choices = {name: control.value for name, control in self._choices.items()}
        if choices != self._rendered_choices:
            self._render_background(choices)
        self._canvas.restore_region(self._background)
        with self.add_overlay() as text:
            for artist in sorted(self._get_overlay_artists(), key=lambda artist: artist.get_zorder()):
                self.figure.draw_artist(artist)
        buffer = io.BytesIO()
        pixels = Image.frombuffer("RGBA", self._canvas.get_width_height(), self._canvas.buffer_rgba())
        pixels.convert("RGB").save(buffer, "png", compress_level=1)
        self.image.value = buffer.getvalue()
        self._set_status(text)

    def _set_status(self, text: str) -> None:
        spans = ""
        for index, part in enumerate(text.split(SEPARATOR)):
            if len(part) >= len(self._spacers.get(index, "")):
                self._spacers[index] = part + " 00000"
            spans += f'<span data-spacer="{html.escape(self._spacers[index])}"><span>{html.escape(part)} </span></span>'
        self.text, self._status_line.value = text, f'<div class="speakerlab-line mathjax_ignore">{spans}</div>'

    def _render_background(self, choices: dict[str, Any]) -> None:
        """Render the background for `choices`. Later backgrounds reuse the axes positions of the first one."""
        self._rendered_choices = None
        self.figure.clear()
        self._draw_overlay = self._draw_background(self.figure, **choices)
        reuse_layout = len(self._axes_positions) == len(self.figure.axes)
        self.figure.set_layout_engine("none" if reuse_layout else "constrained")
        for ax, position in zip(self.figure.axes, self._axes_positions if reuse_layout else [], strict=False):
            ax.set_position(position)
        self._canvas.draw()
        self._axes_positions = [ax.get_position(original=True) for ax in self.figure.axes]
        for ax in self.figure.axes:
            ax.set_autoscale_on(False)
        self._static_artists = {child for ax in self.figure.axes for child in ax.get_children()}
        self._background, self._rendered_choices = self._canvas.copy_from_bbox(self.figure.bbox), choices

    def _get_overlay_artists(self) -> list[Any]:
        return [child for ax in self.figure.axes for child in ax.get_children() if child not in self._static_artists]
