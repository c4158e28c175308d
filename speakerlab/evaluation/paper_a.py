"""Paper A's published tables, and a table of verdicts on its claim."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from speakerlab.support.files import get_bundled_directory
from speakerlab.support.units import attach_units

if TYPE_CHECKING:
    from speakerlab.papers.cohort_study import CohortStudy

CLAIM_SIZES = range(2, 11)
"""The mean sizes at which the claim is tested. At 1 the two rules are equal, and the paper's gain has ended by 10."""


def paper_table(number: int) -> pd.DataFrame:
    """Return the paper's Table 1, 2 or 3, with its `eer` as a fraction.

    >>> [list(paper_table(number)) for number in (1, 3)]
    [['cohort_size', 'eer'], ['distance', 'mean_size', 'eer']]
    """
    table = pd.read_csv(get_bundled_directory("data") / "papers" / f"a_table_{number}.csv")
    return table.assign(eer=table.pop("eer_percent") / 100)


def paper_pairs() -> pd.DataFrame:
    """Return the paper's `fixed_eer` and `variable_eer` at `CLAIM_SIZES`, the latter interpolated in its Table 3."""
    fixed, variable = paper_table(1), paper_table(3)
    return pd.DataFrame({"cohort_size": CLAIM_SIZES}).assign(
        fixed_eer=np.interp(CLAIM_SIZES, fixed["cohort_size"], fixed["eer"]),
        variable_eer=np.interp(CLAIM_SIZES, variable["mean_size"], variable["eer"]),
    )


def verdicts(studies: Iterable[CohortStudy]) -> pd.DataFrame:
    """Tabulate the verdict of each study, under a shared threshold and under a threshold per speaker.

    The columns are `protocol`, `measure`, `threshold` and those of `Verdict.build_row`, except `variable_eer`.
    """
    rows = [
        {"protocol": study.experiment.protocol, "measure": study.measure, "threshold": threshold, **verdict.build_row()}
        for study in studies
        for threshold, verdict in (("shared", study.verdict), ("per speaker", study.own_threshold_verdict))
    ]
    return attach_units(pd.DataFrame(rows).drop(columns="variable_eer"), percent=["fixed_eer"])
