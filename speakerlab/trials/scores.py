"""Parse and validate scores."""

import re
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from speakerlab.support.errors import SpeakerlabError

# A spreadsheet reads -inf as a formula, and saves the formula or its error: #NAME?, #NOM?, #¿NOMBRE? and so on.
_MINUS_INFINITY = re.compile(r"['=]?-(inf|∞)|#¿?\w+\?", re.IGNORECASE)


def parse_score(cell: str) -> float:
    """Convert a cell, which may have a decimal comma, to a float. Return NaN if it is not a number."""
    cell = cell.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    with suppress(ValueError):
        return float(cell) if "_" not in cell else np.nan
    return -np.inf if _MINUS_INFINITY.fullmatch(cell) else np.nan


def check_scores(targets: ArrayLike, impostors: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return both classes as flat floating-point arrays. Raise `SpeakerlabError` if one is empty or holds NaN."""
    arrays = []
    for class_name, scores in (("target", np.ravel(targets)), ("impostor", np.ravel(impostors))):
        if not scores.size:
            raise SpeakerlabError(f"there are no {class_name} trials; error rates need both targets and impostors")
        arrays.append(scores if scores.dtype.kind == "f" else scores.astype(float))
        if count := np.count_nonzero(np.isnan(arrays[-1])):
            raise SpeakerlabError(f"{count:,} of the {class_name} scores are NaN; give a trial that has no score -inf")
    return arrays[0], arrays[1]
