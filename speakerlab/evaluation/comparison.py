"""Compare systems and rules on the same trials, and vary one condition at a time.

Rates are fractions. An `eer_change` comes with its 95% interval, from the same resamples of speakers on both sides.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256

import numpy as np
import pandas as pd

from speakerlab.corpus.conditions import with_noise
from speakerlab.corpus.recordings import Corpus
from speakerlab.evaluation.calibration import fuse
from speakerlab.evaluation.experiment import Experiment
from speakerlab.evaluation.intervals import eer_difference, eer_interval
from speakerlab.evaluation.metrics import Costs
from speakerlab.evaluation.protocols import run_experiment
from speakerlab.evaluation.splits import Protocol
from speakerlab.evaluation.summary import SystemSummary, tabulate_systems
from speakerlab.evaluation.verdict import VERDICT_SPEAKERS
from speakerlab.papers.cohort_study import CohortStudy
from speakerlab.support.errors import make_unknown_name_error
from speakerlab.support.units import attach_units
from speakerlab.support.workers import map_steps
from speakerlab.systems.base import System
from speakerlab.systems.cohorts import Norm
from speakerlab.systems.matrix import Rule
from speakerlab.systems.normalisation import best_of_cohort, s_norm, t_norm, z_norm
from speakerlab.systems.supervector import Supervector
from speakerlab.trials.table import keep_common_trials

NORMS: dict[str, Norm] = {"best of cohort": best_of_cohort, "Z-norm": z_norm, "T-norm": t_norm, "S-norm": s_norm}
ABLATIONS = {
    "mel stream": Supervector(streams=Supervector.streams[1:]),
    "linear stream": Supervector(streams=Supervector.streams[:1]),
    "harmonics stream": Supervector(harmonics=0),
    "context": Supervector(streams=tuple(replace(stream, lags=()) for stream in Supervector.streams)),
    "root compression": Supervector(streams=tuple(replace(stream, exponent=0) for stream in Supervector.streams)),
    "soft alignment": Supervector(sharpness=1),
    "pseudo-speakers": Supervector(warps=()),
    "noisy copies": Supervector(noisy=False),
    "reverberant copies": Supervector(reverberant=False),
    "WCCN": Supervector(whiten=False),
    "NAP": Supervector(nuisance=0),
    "nearest take": Supervector(nearest=0),
    "adaptive cohort": Supervector(rivals=0),
}
"""The default system without each of its components, by component name."""

_EER_COLUMNS = ("eer", "eer_low", "eer_high")
_CHANGE_COLUMNS = ("eer_change", "eer_change_low", "eer_change_high")


class Comparison:
    """Systems, rules and fusions on the same trials. Adding a name again replaces its row.

    `protocol` is as for `run_experiment`.

    Attributes
    ----------
    trials : dict of DataFrame
        Every row's trials, as `plot_det`, `evaluate` and `worst_errors` take them.
    experiments : dict of Experiment
        The experiment of each row that is a system.

    Examples
    --------
    >>> import speakerlab as sl
    >>> comparison = Comparison(sl.load_corpus("demo"))
    >>> comparison.add_system("DTW", "dtw")
    >>> comparison.add_rule("DTW with T-norm", sl.t_norm, on="DTW")
    >>> len(comparison.table())
    2
    """

    def __init__(self, corpus: Corpus, *, protocol: str = "auto") -> None:
        self.corpus, self.protocol = corpus, Protocol(corpus, protocol).name
        self.trials: dict[str, pd.DataFrame] = {}
        self.experiments: dict[str, Experiment] = {}
        self._seconds: dict[str, np.ndarray] = {}
        self._summaries: dict[bytes, SystemSummary] = {}

    @property
    def label(self) -> str:
        """The corpus and the protocol, to show beside any result."""
        return Experiment(self.corpus, Supervector(), self.protocol, (), ()).label

    def add_system(self, name: str, system: System | str) -> None:
        """Run `system`, which may be a system's name, and add its row."""
        self.experiments[name] = run_experiment(self.corpus, system, protocol=self.protocol)
        self.add_rule(name, self.experiments[name].system.rule, on=name)

    def add_rule(self, name: str, rule: Rule, *, on: str) -> None:
        """Apply a rule to the score matrices of the system `on`, instead of that system's own rule."""
        if on not in self.experiments:
            raise make_unknown_name_error("system", on, self.experiments)
        self.trials[name] = self.experiments[on].trials(rule)
        self._seconds[name] = np.median([fold.seconds for fold in self.experiments[on].folds], axis=0)

    def add_fusion(self, name: str, rows: Sequence[str]) -> None:
        """Add the fusion of `rows`. Its time is the sum of their times."""
        if missing := [row for row in rows if row not in self.trials]:
            raise make_unknown_name_error("row", missing[0], self.trials)
        self.trials[name] = fuse([self.trials[row] for row in rows])
        self._seconds[name] = np.sum([self._seconds[row] for row in rows], axis=0)

    def table(self) -> pd.DataFrame:
        """Return the columns of `compare`, with the lowest EER first, and the times of the original scoring runs.

        `enrol_ms` is from audio to one speaker's model. `trial_ms` is from audio to every model's score for one test.
        If a system could not enrol a speaker, all rows use the remaining trials, and `common_trials` counts those.
        """
        common = keep_common_trials(self.trials)
        table = tabulate_systems({name: self._summarise_trials(trials) for name, trials in common.items()})
        if (count := min(map(len, common.values()))) < max(map(len, self.trials.values())):
            table["common_trials"] = count
        table = table.rename(columns=lambda name: name.replace("difference", "eer_change"))
        table[["enrol_ms", "trial_ms"]] = 1000 * np.array([self._seconds[name] for name in table.index])
        return attach_units(
            table.sort_values("eer", kind="stable").reset_index(), percent=_EER_COLUMNS, points=_CHANGE_COLUMNS
        )

    def _summarise_trials(self, trials: pd.DataFrame) -> SystemSummary:
        """Compute a summary once for each distinct table, so that adding a row does not recalibrate the others."""
        hashes = pd.util.hash_pandas_object(trials[["claim", "speaker", "target", "score"]], index=False)
        if (key := sha256(hashes.to_numpy()).digest()) not in self._summaries:
            self._summaries[key] = SystemSummary.from_trials(trials, Costs())
        return self._summaries[key]


def ablation(corpus: Corpus, *, snr_db: float = 10, protocol: str = "auto") -> pd.DataFrame:
    """Run the default system without each component, on the tests as recorded and with white noise at `snr_db`.

    The columns are `tests`, `without`, `eer`, `eer_change` from the full system with its `_low` and `_high`, and
    `finding`: "helps" or "hurts" if the interval excludes zero, "not shown" if it does not, or "too few speakers".
    """
    systems, rows = [Supervector(), *ABLATIONS.values()], []
    for tests, test_corpus in (("as recorded", corpus), (f"noise at {snr_db:g} dB", with_noise(corpus, snr_db))):
        full, *ablated = map_steps(partial(run_experiment, test_corpus, protocol=protocol), systems, "Ablation")
        clients = {name for fold in full.folds for name in fold.clients[fold.background :]}
        rows.append((tests, "nothing", full.eer(), np.nan, np.nan, np.nan, ""))
        for component, experiment in zip(ABLATIONS, ablated, strict=True):
            change = eer_difference(experiment.trials(), full.trials())
            finding = "helps" if change.low > 0 else "hurts" if change.high < 0 else "not shown"
            finding = finding if len(clients) >= VERDICT_SPEAKERS else "too few speakers"
            rows.append((tests, component, experiment.eer(), *change, finding))
    table = pd.DataFrame(rows, columns=["tests", "without", "eer", *_CHANGE_COLUMNS, "finding"])
    return attach_units(table, percent=["eer"], points=_CHANGE_COLUMNS)


def by_takes(corpus: Corpus, systems: Sequence[str], *, protocol: str = "auto") -> pd.DataFrame:
    """Run the named `systems` with one to four enrolment takes, on the same tests.

    The columns are `system`, `takes`, `eer`, `eer_low` and `eer_high`.
    """
    max_takes = Protocol(corpus, protocol, 1).reserved_take_count
    return _run_curves("takes", {takes: (corpus, takes) for takes in range(1, max_takes + 1)}, systems, protocol)


def by_noise(
    corpus: Corpus, systems: Sequence[str], *, levels: Iterable[float] = (20, 10, 0), protocol: str = "auto"
) -> pd.DataFrame:
    """Run the named `systems` with white noise added to the tests, at each SNR in `levels`, in dB.

    The columns are `system`, `snr_db` (first "none", for no noise), `eer`, `eer_low` and `eer_high`.
    """
    noisy = {f"{level:g}": (with_noise(corpus, level), None) for level in levels}
    return _run_curves("snr_db", {"none": (corpus, None), **noisy}, systems, protocol)


def _run_curves(column: str, steps: Mapping, systems: Sequence[str], protocol: str) -> pd.DataFrame:
    def run_point(job: tuple[str, object]) -> tuple[object, ...]:
        corpus, takes = steps[job[1]]
        experiment = run_experiment(corpus, job[0], protocol=protocol, takes=takes)
        return *job, experiment.eer(), *eer_interval(experiment.trials())

    rows = map_steps(run_point, [(system, step) for step in steps for system in systems], "Experiments")
    return attach_units(pd.DataFrame(rows, columns=["system", column, *_EER_COLUMNS]), percent=_EER_COLUMNS)


def radius_verdicts(experiments: Mapping[str, Experiment]) -> pd.DataFrame:
    """Test paper A's claim, as `CohortStudy.verdict` does, on each system's matrices under each of `NORMS`.

    The columns are `system`, `norm`, those of `Verdict.build_row`, and `whole_cohort_eer`, for the maximum cohort.
    """

    def build_row(job: tuple[str, str]) -> dict[str, object]:
        study = CohortStudy(experiments[job[0]], norm=NORMS[job[1]])
        whole_cohort_eer = study.outcome(study.fixed()).eer
        return {"system": job[0], "norm": job[1], **study.verdict.build_row(), "whole_cohort_eer": whole_cohort_eer}

    rows = map_steps(build_row, [(system, norm) for system in experiments for norm in NORMS], "Cohorts")
    return attach_units(pd.DataFrame(rows), percent=["fixed_eer", "variable_eer", "whole_cohort_eer"])
