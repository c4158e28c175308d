"""Notebook output other than plots: results for sweeps, computed sentences and audio players."""

import base64
import dataclasses
import html
import io
import json
import math
import numbers
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from IPython.display import HTML, display

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.provenance import get_versions

_EER_NAME = re.compile(r"(.+_)?eer(_low|_high)?")


def record(settings: Any, corpus: Any, *, rates: Mapping[str, Any] | None = None, **figures: Any) -> None:
    """Print a run's results, and store them in the cell's metadata with the settings, versions and corpus digest.

    `speakerlab run` and `speakerlab sweep` write each result to a column of `results.csv`. Several calls are merged.

    Parameters
    ----------
    settings, corpus : the run's `Settings` or a mapping, and its `Corpus`
    rates : fractions by name, displayed in per cent. `results.csv` holds them as fractions
    **figures : numbers or text, displayed unscaled. `eer`, `NAME_eer`, and their `_low` and `_high` are always rates
    """
    eers = {name: figures[name] for name in filter(_EER_NAME.fullmatch, figures)}
    rates = eers if rates is None else eers | dict(rates)
    values = dict(settings) if isinstance(settings, Mapping) else dataclasses.asdict(settings)
    figures = {name: _convert_to_json(name, value) for name, value in (rates | figures).items()}
    result = {
        "settings": json.loads(json.dumps(values, default=str)),
        "versions": get_versions(),
        "corpus": {"label": corpus.label, "digest": corpus.digest, "synthetic": bool(corpus.synthetic)},
        "figures": figures,
        "rates": list(rates),
    }
    lines = [f"corpus: {corpus.label}"]
    lines += [f"{name}: {format_result(value, name in rates)}" for name, value in figures.items()]
    # nbval ignores metadata, so exact values and versions may differ between machines there.
    display({"text/plain": "\n".join(lines)}, metadata={"speakerlab": result}, raw=True)


def format_result(value: object, rate: bool = False) -> str:
    """Format `value` with three significant digits, or in per cent if it is a `rate`.

    >>> format_result(0.03125, rate=True), format_result(4.8123)
    ('3.12%', '4.81')
    """
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if rate and abs(value) <= 1:
        return f"{value:.2%}"
    return f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"


def listen(sound: Any, label: str = "") -> HTML:
    """Return a player for `sound`, an `Audio` or a `Recording`, with normalised level and a literal `label`.

    A second of audio takes about 6 kB. Reports of `speakerlab run` and `sweep` include audio only with `--audio`.
    """
    import soundfile

    from speakerlab.corpus.audio import WIDE_RATE, Audio

    samples = (sound if isinstance(sound, Audio) else sound.read()).resample(WIDE_RATE).samples
    peak = float(abs(samples).max(initial=0))
    buffer = io.BytesIO()
    soundfile.write(buffer, samples * (0.7 / peak if peak else 1), WIDE_RATE, format="MP3")
    source = "data:audio/mpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
    player = f'<audio controls style="vertical-align: middle" src="{source}"></audio>'
    return HTML(f"<div>{player} {escape_dollars(html.escape(label))}</div>")


def say(*sentences: str) -> None:
    """Display the non-empty `sentences` as one paragraph. Markup in them, as in a speaker's name, stays literal."""
    text = " ".join(filter(None, sentences))
    display({"text/plain": text, "text/html": f"<p>{escape_dollars(html.escape(text))}</p>"}, raw=True)


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Catch a `SpeakerlabError` in a `with` block, and display it after the prefix `what`, such as "No fusion"."""
    try:
        yield
    except SpeakerlabError as error:
        say(f"{what}: {error}.")


def escape_dollars(markup: str) -> str:
    """Return the HTML `markup` with each dollar sign in its own element, so that MathJax finds no formula."""
    return markup.replace("$", "<span>$</span>")


def _convert_to_json(name: str, value: object) -> int | float | str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(float(value))
    raise SpeakerlabError(f"the figure {name} must be one number or text, not {type(value).__name__}")
