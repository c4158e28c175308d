"""The accept rule, and a verifier's results: one decision, an identification, or a table of scores."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

import speakerlab
from speakerlab.corpus.takes import LeftOut, TrialList
from speakerlab.support.files import check_replaceable
from speakerlab.support.tables import write_table
from speakerlab.trials.labels import add_target_column
from speakerlab.verifier.explanation import Explanation

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_RESULT_COLUMNS = "claim", "phrase", "path", "speaker", "score", "accepted", "phrase_score", "reason"
_LISTED_CANDIDATES = 5


def find_reasons(scores: ArrayLike, thresholds: ArrayLike, phrase_scores: ArrayLike) -> np.ndarray:
    """Apply the accept rule to each trial: return "accepted", or "unusable", "voice" or "phrase" for a rejection."""
    conditions = [
        np.isnan(phrase_scores) | np.equal(thresholds, np.inf),
        np.less(scores, thresholds),
        np.less(phrase_scores, 0),
    ]
    return np.array(["accepted", "unusable", "voice", "phrase"], object)[np.select(conditions, [1, 2, 3])]


@dataclass(frozen=True)
class CheckResult:
    """The result of both checks. Its truth value is `accepted`.

    Attributes
    ----------
    score, threshold : float
        The voice check passes if `score` is at least `threshold`.
    phrase_score : float
        The score of the worst segment of the phrase. The phrase check passes if it is at least 0.
    """

    score: float
    threshold: float
    phrase_score: float

    @property
    def reason(self) -> str:
        """The result: "accepted", or the first check that failed, which is "voice" or "phrase"."""
        return str(find_reasons(self.score, self.threshold, self.phrase_score))

    @property
    def accepted(self) -> bool:
        """Whether both checks passed."""
        return self.reason == "accepted"

    def __bool__(self) -> bool:
        return self.accepted

    def __str__(self) -> str:
        if self.reason == "unusable":
            return "rejected: this model has no threshold, or the recording cannot be used"
        digits = next((n for n in range(3, 9) if round(self.score, n) != round(self.threshold, n)), 3)
        numbers = f"score {self.score:.{digits}f}, threshold {self.threshold:.{digits}f}"
        numbers += f", phrase score {self.phrase_score:.3f}"
        reasons = find_reasons([self.score, np.inf], self.threshold, [0, self.phrase_score])
        failed = " and the ".join(reason for reason in reasons if reason != "accepted")
        return f"rejected: {numbers}; failed the {failed} check" if failed else f"accepted: {numbers}"


@dataclass(frozen=True)
class Decision(CheckResult):
    """The result of one claim: `score`, `threshold`, `phrase_score`, `reason` and `accepted`, as in `CheckResult`.

    Attributes
    ----------
    speaker, phrase : str
        The claim.
    is_narrowed : bool
        Whether the recording has less bandwidth than the enrolment, and was judged at telephone bandwidth.
    is_enrolment_take : bool
        Whether the recording is a copy of a take that the verifier was trained on.
    explain : callable
        Returns the `Explanation` that `plot` draws.
    """

    speaker: str
    phrase: str
    is_narrowed: bool
    is_enrolment_take: bool
    explain: Callable[[], Explanation] = field(compare=False, repr=False)

    def plot(self) -> Sequence[Axes]:
        """Draw the score among held-out scores, and each segment's part in both checks; return the axes."""
        return speakerlab.plot_explanation(self)

    def __str__(self) -> str:
        text = super().__str__() + "; judged at telephone bandwidth" * self.is_narrowed
        return text + "; this is an enrolment take, so its score is too high" * self.is_enrolment_take


@dataclass(frozen=True)
class Identification:
    """The result of a search among the enrolled speakers. Its truth value says whether somebody was identified.

    Attributes
    ----------
    ranking : tuple of Decision
        One for each speaker of the phrase, the best first. The thresholds are those of the whole search.
    """

    ranking: tuple[Decision, ...]

    @property
    def speaker(self) -> str | None:
        """The identified speaker, or None for nobody."""
        return self.ranking[0].speaker if self else None

    def __bool__(self) -> bool:
        return self.ranking[0].accepted

    def __str__(self) -> str:
        candidates = enumerate(self.ranking[:_LISTED_CANDIDATES], 1)
        return "\n".join(
            [self.speaker or "nobody", *(f"  {rank}. {each.speaker}: {each}" for rank, each in candidates)]
        )


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """The results of a list of trials.

    Attributes
    ----------
    listed : TrialList
    scores, phrase_scores, reasons : ndarray, shape (trials,)
    left_out : tuple of LeftOut
        The files and models that could not be used. Their trials score minus infinity, with the reason "unusable".
    notes : list of str
        Other findings that affect error rates counted from these scores.
    """

    listed: TrialList
    scores: np.ndarray
    phrase_scores: np.ndarray
    reasons: np.ndarray
    left_out: tuple[LeftOut, ...]
    notes: list[str]

    @property
    def accepted(self) -> np.ndarray:
        """The (trials,) decisions."""
        return self.reasons == "accepted"

    def __repr__(self) -> str:
        counts = len(self.scores), len(self.listed.recordings), self.accepted.sum()
        return "\n".join(["{:,} trials of {:,} recordings, {:,} accepted.".format(*counts), *self.notes])

    def trials(self) -> pd.DataFrame:
        """Return the rows of the score file as a table, with a boolean `target` if the labels determine it."""
        import pandas as pd

        return add_target_column(pd.DataFrame(self._build_columns()))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the CSV file at `path`. It replaces an older score file, unless that has columns that this lacks."""
        columns = self._build_columns()
        names = [name if name in _RESULT_COLUMNS else self.listed.original_names.get(name, name) for name in columns]
        check_score_path(Path(path), names)
        write_table(path, names, zip(*columns.values(), strict=True))

    def _build_columns(self) -> dict[str, Sequence[Any]]:
        listed = self.listed
        paths = np.array([recording.path for recording in listed.recordings], object)[listed.files].tolist()
        columns: dict[str, Sequence[Any]] = {"claim": listed.claims, "phrase": listed.phrases, "path": paths}
        if "speaker" in listed.columns:
            columns["speaker"] = listed.columns["speaker"]
        columns |= {
            "score": self.scores.astype(float).round(7).tolist(),
            "accepted": self.accepted.tolist(),
            "phrase_score": np.where(np.isnan(self.phrase_scores), -np.inf, self.phrase_scores).round(5).tolist(),
            "reason": self.reasons.tolist(),
        }
        return columns | {name: values for name, values in listed.columns.items() if name not in columns}


def check_score_path(path: Path, columns: Sequence[str] | None = None) -> None:
    """Raise an error if `path` exists and is not a score file, or has columns other than `columns`."""
    remainder = ".*" if columns is None else '(,"?\'?(?i:{})"?)*\r?\n'.format("|".join(map(re.escape, columns)))
    header = f"claim,phrase,path,(speaker,)?score,accepted{remainder}"
    check_replaceable(path, "a score file with these columns", header.encode())
