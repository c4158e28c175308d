"""The verdict on paper A's claim, from the EERs of fixed and variable cohorts of equal mean size."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from speakerlab.evaluation.intervals import Difference, compute_interval, with_ends

LOWER_LIMITS = (1, 2)
"""The paper advises either, so a verdict needs both to agree."""

VERDICT_SPEAKERS = 10
"""Resampling fewer speakers than this gives intervals too narrow for a verdict."""


@dataclass(frozen=True, eq=False)
class Verdict:
    """Whether the variable cohort has the lower EER at equal mean size. `str()` gives a summary.

    Attributes
    ----------
    pairs : DataFrame
        One row for each lower limit and size. `eer_change` is the variable cohort's EER minus the fixed one's, with a
        95% interval from `eer_change_low` to `eer_change_high`.
    changes : dict of Difference
        For each lower limit, the mean of `eer_change` with its 95% interval. The answer uses only these.
    """

    label: str
    pairs: pd.DataFrame
    changes: dict[int, Difference]
    speakers: int

    @property
    def answer(self) -> str:
        """One of "holds", "is reversed", "is not shown" and "cannot be judged". The first two need both limits."""
        _, low, high = np.transpose(list(self.changes.values()))
        if self.speakers < VERDICT_SPEAKERS or np.isnan(low).any():
            return "cannot be judged"
        return "holds" if (high < 0).all() else "is reversed" if (low > 0).all() else "is not shown"

    def build_row(self) -> dict[str, Any]:
        """Return the mean `fixed_eer` and `variable_eer`, each lower limit's change as text, and `claim`."""
        changes = {f"change at lower limit {k}": with_ends(*change, sign="+") for k, change in self.changes.items()}
        return {**self.pairs[["fixed_eer", "variable_eer"]].astype(float).mean(), **changes, "claim": self.answer}

    def __str__(self) -> str:
        heading, sizes = f"On {self.label}, the claim {self.answer}.", self.pairs["cohort_size"]
        if sizes.empty:
            return f"{heading} With {self.speakers} speakers, there is no size at which the two rules can be compared."
        low, high = sizes.min(), sizes.max()
        size_range = f"Over mean sizes {low} to {high}" if low < high else f"At size {low}"
        first, second = (
            f"{with_ends(*change, sign='+')} points at lower limit {k}" for k, change in self.changes.items()
        )
        warning = f" A verdict needs {VERDICT_SPEAKERS} speakers, and there are {self.speakers}."
        return (
            f"{heading} {size_range}, fixed cohorts have an EER of {self.pairs['fixed_eer'].mean():.2%}. "
            f"Variable cohorts change it by {first}, and by {second}." + warning * (self.speakers < VERDICT_SPEAKERS)
        )


def build_verdict(label: str, pairs: pd.DataFrame, resampled: np.ndarray, speakers: int) -> Verdict:
    """Build the verdict from `pairs` and their `resampled` EER differences, shape (pairs, resamples)."""
    change, changes = pairs["variable_eer"] - pairs["fixed_eer"], {}
    for limit in LOWER_LIMITS:
        rows = (pairs["lower_limit"] == limit).to_numpy()
        bounds = compute_interval(resampled[rows].mean(axis=0)) if rows.any() else (np.nan, np.nan)
        changes[limit] = Difference(float(change[rows].mean()), *bounds)
    low, high = np.reshape([compute_interval(row) for row in resampled], (-1, 2)).T
    return Verdict(
        label, pairs.assign(eer_change=change, eer_change_low=low, eer_change_high=high), changes, int(speakers)
    )
