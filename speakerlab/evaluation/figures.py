"""The result of `evaluate`, and its formats: text, HTML, a DataFrame and JSON."""

import html
import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from speakerlab.evaluation.intervals import MIN_SPEAKERS
from speakerlab.support.units import attach_units

REVERSED_SCORES_WARNING = (
    "The scores look reversed: impostors score higher than targets. A higher score must mean the same speaker, "
    "so negate distances."
)
METRICS = {
    "eer": ("EER", "{:.2%}"),
    "hull_eer": ("convex-hull EER", "{:.2%}"),
    "min_dcf": ("minDCF", "{:.4f}"),
    "actual_dcf": ("actual DCF", "{:.4f}"),
    "cllr": ("Cllr", "{:.4f}"),
    "min_cllr": ("minCllr", "{:.4f}"),
}
_EER_COLUMNS = ["eer", "eer_low", "eer_high", "right_phrase_eer"]
_DECISION_COLUMNS = ["false_accept_rate", "false_reject_rate"]
_COLUMNS = ["targets", "impostors", *_EER_COLUMNS, *list(METRICS)[1:], *_DECISION_COLUMNS]


@dataclass(frozen=True)
class TrialKind:
    """One kind of trial. `eer` is that of the targets against this kind, and `accepted` is a count."""

    name: str
    trials: int
    eer: float | None
    accepted: int | None


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluate`. Rates are fractions, and a field is None or empty if the table cannot give it.

    Trials of a wrong phrase count as impostors; `right_phrase_eer` is the EER without them, as in an experiment.
    `unscored` counts the unscorable trials, `unreadable` the files that were no trial, `left_aside` the scores that the
    key lacks, and `spoofs` the excluded spoof trials. `cmc` is the identification accuracy at rank 1, 2 and so on.
    `groups` holds the counts and metrics for each value of the column `by`.
    """

    eer: float
    right_phrase_eer: float | None
    hull_eer: float
    min_dcf: float
    actual_dcf: float
    cllr: float
    min_cllr: float
    prior: float
    miss_cost: float
    false_accept_cost: float
    targets: int
    impostors: int
    unscored: int
    speakers: int | None
    intervals: dict[str, tuple[float, float]]
    false_accepts: int | None
    false_rejects: int | None
    false_accept_rate: float | None
    false_reject_rate: float | None
    false_rejects_by_reason: dict[str, int]
    kinds: tuple[TrialKind, ...]
    rank_1_accuracy: float | None
    cmc: list[float]
    unreadable: int
    left_aside: int
    spoofs: int
    looks_reversed: bool
    by: str | None
    groups: dict[str, dict[str, Any]]

    def table(self) -> pd.DataFrame:
        """Return the counts and metrics: a row for all trials, then one for each group."""
        low, high = self.intervals.get("eer", (None, None))
        rows = [vars(self) | {"eer_low": low, "eer_high": high}, *self.groups.values()]
        table = pd.DataFrame(rows, pd.Index(["all", *self.groups], name=self.by or "trials"), _COLUMNS)
        table = table.dropna(axis=1, how="all")
        return attach_units(table, percent=table.columns.intersection([*_EER_COLUMNS, "hull_eer", *_DECISION_COLUMNS]))

    def as_dict(self) -> dict[str, Any]:
        """Return every field as strict JSON values: an infinite Cllr becomes None."""
        return json.loads(json.dumps(asdict(self)), parse_constant=lambda _: None)

    def __repr__(self) -> str:
        return "\n\n".join(
            section if isinstance(section, str) else section.to_string() for section in self._build_sections()
        )

    def _repr_html_(self) -> str:
        return "".join(
            f"<section>{html.escape(section)}</section>"
            if isinstance(section, str)
            else section.to_html(border=0).replace("$", "<span>$</span>")
            for section in self._build_sections()
        )

    def _build_sections(self) -> list[str | pd.DataFrame]:
        """Return the paragraphs and tables that the text and HTML formats share."""
        heading = f"{self.targets:,} target and {self.impostors:,} impostor trials"
        heading += f" from {self.speakers:,} speakers." if self.speakers else "."
        remarks = {
            "Trials that could not be scored and stay in the count": self.unscored,
            "Files with no readable audio and so no trial": self.unreadable,
            "Scores that are not in the key and were left aside": self.left_aside,
            "Spoof trials, which are in neither class and were set aside": self.spoofs,
        }
        heading += "".join(f"\n{remark}: {count:,}." for remark, count in remarks.items() if count)
        rows = [["metric", "value", "95% interval"]]
        for name, (label, template) in METRICS.items():
            bounds = " to ".join(map(template.format, self.intervals.get(name, ())))
            rows.append([label, template.format(getattr(self, name)), bounds])
        sections: list[str | pd.DataFrame] = [heading, _build_table(rows)]
        if self.looks_reversed:
            sections.append(REVERSED_SCORES_WARNING)
        if self.right_phrase_eer is not None:
            wrong_count = sum(kind.trials for kind in self.kinds if "wrong" in kind.name)
            sections.append(
                f"These figures count the trials of a wrong phrase ({wrong_count:,}) as impostors. "
                f"Without them, as in an experiment, the EER is {self.right_phrase_eer:.2%}."
            )

        if self.false_accepts is not None:
            sections.append(
                f"As decided: {self.false_accepts:,} false accepts ({self.false_accept_rate:.2%}) and "
                f"{self.false_rejects:,} false rejects ({self.false_reject_rate:.2%})."
            )
        if reasons := ", ".join(f"{reason} {count:,}" for reason, count in self.false_rejects_by_reason.items()):
            sections.append(f"False rejects by reason: {reasons}.")
        if self.cmc:
            ranks = (f"rank {rank} {self.cmc[rank - 1]:.2%}" for rank in (1, 2, 3, 5, 10, 20) if rank < len(self.cmc))
            sections.append(f"Identification accuracy among up to {len(self.cmc):,} models: {', '.join(ranks)}.")
        if len(self.kinds) > 2 or any("wrong" in kind.name for kind in self.kinds):
            rows = [["kind of trial", "trials", "EER", "accepted"]]
            for kind in self.kinds:
                accepted = None if kind.accepted is None else kind.accepted / kind.trials
                rows.append([kind.name, f"{kind.trials:,}", _format_cell(kind.eer), _format_cell(accepted)])
            sections.append(_build_table(rows))
        if self.by:
            eers = "EER", "95% interval", "EER, right phrase"
            rows = [[self.by, "targets", "impostors", *eers, "minDCF", "false accepts", "false rejects"]]
            for value, group in self.groups.items():
                counts = f"{group['targets']:,}", f"{group['impostors']:,}"
                eer, low, high, right_eer, *rates = (
                    _format_cell(group.get(name)) for name in _EER_COLUMNS + _DECISION_COLUMNS
                )
                cost = _format_cell(group.get("min_dcf"), ".4f")
                rows.append([value or "(empty)", *counts, eer, low and f"{low} to {high}", right_eer, cost, *rates])
            sections.append(_build_table(rows))

        if self.intervals:
            source = "Intervals come from resampling speakers."
        elif self.speakers:
            source = f"No intervals: they resample speakers, and need at least {MIN_SPEAKERS}."
        else:
            source = "No intervals: they resample speakers, and these trials do not tell who spoke."
        notes = (
            f"DCF is normalised, for a target prior of {self.prior:g}, a miss cost of {self.miss_cost:g} and a "
            f"false-accept cost of {self.false_accept_cost:g}.\n"
            "Actual DCF and Cllr read the scores as log-likelihood ratios: they mean little for uncalibrated scores.\n"
        )
        return [*sections, notes + source]


def _format_cell(value: float | None, template: str = ".2%") -> str:
    return "" if value is None or math.isnan(value) else format(value, template)


def _build_table(rows: list[list[str]]) -> pd.DataFrame:
    """Return a DataFrame of `rows`, of which the first is the header, without its empty columns."""
    header, *body = rows
    table = pd.DataFrame([row[1:] for row in body], [row[0] for row in body], pd.Index(header[1:], name=header[0]))
    return table.loc[:, (table != "").any()]
