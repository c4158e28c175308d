"""Repeat paper A's experiments on stored score matrices: its three tables, and a test of its claim.

Rates are fractions. A mean size is taken over every client of every phrase and fold. Columns that start with `paper`
hold the paper's own figures, from its private corpus.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from speakerlab.evaluation.experiment import Experiment
from speakerlab.evaluation.intervals import RESAMPLES, Bootstrap, draw_speakers, eer_interval
from speakerlab.evaluation.metrics import eer
from speakerlab.evaluation.paper_a import CLAIM_SIZES, paper_table
from speakerlab.evaluation.verdict import LOWER_LIMITS, Verdict, build_verdict
from speakerlab.papers.neighbourhoods import Neighbourhood
from speakerlab.support.units import attach_units
from speakerlab.systems.cohorts import Cohort, Norm, sort_neighbours
from speakerlab.systems.matrix import raw
from speakerlab.systems.normalisation import best_of_cohort


@dataclass(frozen=True, kw_only=True)
class MatchedCohort(Cohort):
    """A variable cohort with the radius that gives `mean_size` in each matrix, since their scales differ."""

    mean_size: float

    def radius(self, distances: np.ndarray, background: int = 0) -> float:
        beyond_limit = sort_neighbours(distances, background)[1][background:, self.lower_limit :]
        extra_count = max(round((self.mean_size - self.lower_limit) * len(beyond_limit)), 0)
        return float(np.sort(beyond_limit, axis=None)[:extra_count].max(initial=-np.inf))


@dataclass(frozen=True, eq=False)
class CohortResult:
    """The result of one cohort rule: the EER, each client's cohort size, and the mean models scored per trial."""

    eer: float
    sizes: np.ndarray
    models_per_trial: float

    @property
    def mean_size(self) -> float:
        return float(self.sizes.mean())


class CohortStudy:
    """Evaluate cohort rules on one experiment, without training or scoring again.

    `measure` ("ratio" or "cross") and the score normalisation `norm` are as in `Cohort`.

    Attributes
    ----------
    neighbourhoods : list of Neighbourhood
        One for each fold. An array of shape (clients,) follows their concatenated `names`.
    others : int
        The maximum cohort size.
    advice : float
        The mean of the radii that `distance="auto"` gives, one for each phrase and fold.

    Examples
    --------
    >>> study = sl.CohortStudy(sl.run_experiment("demo", "hmm-cohort"))  # doctest: +SKIP
    >>> print(study.verdict, study.outcome(study.fixed(3, "covering")).eer)  # doctest: +SKIP
    """

    def __init__(self, experiment: Experiment, *, measure: str = "ratio", norm: Norm = best_of_cohort) -> None:
        self.experiment, self.measure, self.norm = experiment, measure, norm
        self.neighbourhoods = [Neighbourhood(fold, measure=measure) for fold in experiment.folds]
        self.others = max(neighbourhood.nearest.shape[1] for neighbourhood in self.neighbourhoods)
        self.advice = float(np.mean([neighbourhood.advice for neighbourhood in self.neighbourhoods]))
        trial_counts = [fold.get_trial_mask()[fold.matrix.background :].sum(axis=1) for fold in experiment.folds]
        names = [neighbourhood.names for neighbourhood in self.neighbourhoods]
        self._trial_counts = np.concatenate(trial_counts)
        self._speaker_codes = pd.factorize(np.concatenate(names), sort=True)[0]
        self._eer_cache: dict[tuple[Any, ...], float] = {}

    @property
    def label(self) -> str:
        """The corpus and the protocol, to show beside any result."""
        return self.experiment.label

    def fixed(self, cohort_size: int | None = None, selection: str = "nearest") -> Cohort:
        """Return the rule with `cohort_size` members; by default, all other speakers."""
        size = self.others if cohort_size is None else cohort_size
        return Cohort(cohort_size=size, selection=selection, measure=self.measure, norm=self.norm)

    def variable(self, distance: float | str, lower_limit: int, selection: str = "nearest") -> Cohort:
        """Return the rule of equation 4."""
        return replace(self.fixed(1, selection), cohort_size=None, distance=distance, lower_limit=lower_limit)

    def match_mean_size(self, mean_size: float, lower_limit: int = 1) -> Cohort:
        """Return the rule of equation 4 with `mean_size` in every phrase and fold. Its radii use no test scores."""
        return MatchedCohort(mean_size=mean_size, lower_limit=lower_limit, measure=self.measure, norm=self.norm)

    def compute_sizes(self, cohort: Cohort) -> np.ndarray:
        """Return the cohort sizes, shape (clients,)."""
        return np.concatenate([cohort.members_of(n.fold.matrix)[n.rows].sum(axis=1) for n in self.neighbourhoods])

    def outcome(self, cohort: Cohort) -> CohortResult:
        """Evaluate `cohort` on all trials, under one shared threshold."""
        sizes = self.compute_sizes(cohort)
        models_per_trial = 1 + float(np.average(sizes, weights=self._trial_counts))
        return CohortResult(self.experiment.eer(cohort), sizes, models_per_trial)

    def compute_client_eers(self, cohort: Cohort, neighbourhood: Neighbourhood | None = None) -> np.ndarray:
        """Return each client's EER under its own threshold, in all folds or one. It is NaN if a class is empty."""
        if neighbourhood is None:
            return np.concatenate([self.compute_client_eers(cohort, fold) for fold in self.neighbourhoods])
        fold, members = neighbourhood.fold, cohort.members_of(neighbourhood.fold.matrix)
        rows = range(len(members))[neighbourhood.rows]
        keys = {row: (fold, row, cohort.norm, members[row].tobytes()) for row in rows}
        if uncached := [row for row, key in keys.items() if key not in self._eer_cache]:
            scores = fold.matrix.apply_rule(cohort.norm, members)
            for row in uncached:
                class_scores = scores[row, fold.targets[row]], scores[row, fold.impostors[row]]
                self._eer_cache[keys[row]] = eer(*class_scores) if all(map(len, class_scores)) else np.nan
        return np.array([self._eer_cache[key] for key in keys.values()])

    def resample_mean(self, values: np.ndarray, weights: np.ndarray | float = 1) -> tuple[float, np.ndarray]:
        """Return the weighted mean of the clients' finite `values`, and that mean in each resample of the speakers."""
        weights = np.isfinite(values) * weights
        sums = np.array([np.bincount(self._speaker_codes, term) for term in (np.nan_to_num(values) * weights, weights)])
        with np.errstate(invalid="ignore"):
            return float(np.divide(*sums.sum(axis=1))), np.divide(*(sums @ draw_speakers(sums.shape[1])))

    @cached_property
    def baseline(self) -> float:
        """The EER of equation 2: one fixed threshold and no cohort."""
        return self.experiment.eer(raw)

    @cached_property
    def fixed_curve(self) -> pd.DataFrame:
        """`cohort_size`, `mean_size` and `eer` for K = 1 to 25, and in a few steps from there to the whole cohort."""
        large_sizes = np.geomspace(min(25, self.others), self.others, 5).round()
        sizes = sorted({*range(1, min(25, self.others)), *map(int, large_sizes)})
        return self._tabulate_cohorts(map(self.fixed, sizes), cohort_size=sizes)

    @cached_property
    def covering_curve(self) -> pd.DataFrame:
        """Like `fixed_curve`, for covering cohorts of 1 to 25 members."""
        sizes = range(1, min(25, self.others) + 1)
        return self._tabulate_cohorts((self.fixed(size, "covering") for size in sizes), cohort_size=sizes)

    def costs(self, cohorts: Mapping[str, Cohort]) -> pd.DataFrame:
        """Tabulate the EER, its interval and the models scored per trial, for no cohort and for each of `cohorts`."""
        rows = [("fixed threshold", self.baseline, *eer_interval(self.experiment.trials(raw)), 0.0, 1.0, 1)]
        for name, cohort in cohorts.items():
            result, bounds = self.outcome(cohort), eer_interval(self.experiment.trials(cohort))
            rows.append((name, result.eer, *bounds, result.mean_size, result.models_per_trial, 1 + result.sizes.max()))
        names = ["rule", "eer", "eer_low", "eer_high", "mean_size", "models_per_trial", "most_models"]
        return attach_units(pd.DataFrame(rows, columns=names), percent=names[1:4])

    def table_1(self) -> pd.DataFrame:
        """Tabulate fixed cohorts of 1 to 25 speakers, or to `others` if that is smaller."""
        return _join_paper_columns(self.fixed_curve.query("cohort_size <= 25").drop(columns="mean_size"), 1, ["eer"])

    def table_2(self, distance: float | str = "auto") -> pd.DataFrame:
        """Tabulate variable cohorts at one `distance`, with lower limits of 1 to 25."""
        limits = range(1, min(25, self.others) + 1)
        table = self._tabulate_cohorts((self.variable(distance, limit) for limit in limits), lower_limit=limits)
        return _join_paper_columns(table, 2, ["mean_size", "eer"])

    def table_3(self) -> pd.DataFrame:
        """Tabulate variable cohorts at lower limit 1 and the paper's mean sizes. `distance` is the mean radius."""
        rules = [self.match_mean_size(size) for size in paper_table(3)["mean_size"] if size <= max(self.others, 1.5)]
        radii = pd.DataFrame([map(neighbourhood.radius, rules) for neighbourhood in self.neighbourhoods])
        table = self._tabulate_cohorts(rules, distance=radii.replace(-np.inf, np.nan).mean())
        return _join_paper_columns(table, 3, ["distance", "mean_size", "eer"])

    @cached_property
    def verdict(self) -> Verdict:
        """Each fixed cohort in `CLAIM_SIZES` against the variable ones of that mean size, under a shared threshold."""
        template = Bootstrap(self.experiment.trials(raw))

        def compute_eer(rule: Cohort) -> tuple[float, np.ndarray]:
            bootstrap = template.replace_scores(self.experiment.trials(rule)["score"].to_numpy())
            return bootstrap.eer, bootstrap.resample_eers()

        return self._compute_verdict(compute_eer)

    @cached_property
    def own_threshold_verdict(self) -> Verdict:
        """The same test on the mean of the clients' EERs, each under its own threshold."""
        return self._compute_verdict(lambda rule: self.resample_mean(self.compute_client_eers(rule)))

    def _compute_verdict(self, compute_eer: Callable[[Cohort], tuple[float, np.ndarray]]) -> Verdict:
        rows, resampled = [], []
        for size in range(CLAIM_SIZES.start, min(CLAIM_SIZES.stop, self.others)):
            rules = [self.match_mean_size(size, limit) for limit in LOWER_LIMITS]
            sizes = [self.compute_sizes(rule).mean() for rule in rules]
            fixed_size = self.compute_sizes(self.fixed(size)).mean()
            if np.ptp([*sizes, fixed_size]) > 0.25:  # tied distances can prevent a match
                continue
            fixed, fixed_resampled = compute_eer(self.fixed(size))
            for rule, mean_size in zip(rules, sizes, strict=True):
                is_fixed = rule.lower_limit >= size
                variable, variable_resampled = (fixed, fixed_resampled) if is_fixed else compute_eer(rule)
                rows.append((rule.lower_limit, size, mean_size, fixed, variable))
                resampled.append(variable_resampled - fixed_resampled)
        pairs = pd.DataFrame(rows, columns=["lower_limit", "cohort_size", "mean_size", "fixed_eer", "variable_eer"])
        speaker_count = self._speaker_codes.max() + 1
        return build_verdict(self.label, pairs, np.reshape(resampled, (len(rows), RESAMPLES)), speaker_count)

    def _tabulate_cohorts(self, cohorts: Iterable[Cohort], **setting: Iterable[float]) -> pd.DataFrame:
        results = pd.DataFrame([(r.mean_size, r.eer) for r in map(self.outcome, cohorts)], columns=["mean_size", "eer"])
        table = pd.DataFrame({**setting, **results})
        return attach_units(table, percent=["eer"])


def _join_paper_columns(table: pd.DataFrame, number: int, columns: list[str]) -> pd.DataFrame:
    return attach_units(table.join(paper_table(number)[columns].add_prefix("paper_")), percent=["eer", "paper_eer"])
