"""Compute paper B's Table 2 on any corpus, and test its claim.

As in the paper, each speaker's threshold for each phrase is fitted on the test scores. That biases FA and FR downwards,
so the EER under one shared threshold is reported too. Intervals resample speakers and keep the thresholds fixed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from speakerlab.corpus.loading import load_corpus
from speakerlab.corpus.recordings import Corpus
from speakerlab.evaluation.experiment import Experiment
from speakerlab.evaluation.intervals import Bootstrap, compute_interval, with_ends
from speakerlab.evaluation.protocols import run_experiment
from speakerlab.models.features import PAPER_B, FrontEnd
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import get_bundled_directory
from speakerlab.support.settings import parse_setting
from speakerlab.systems.dtw import Dtw, WeightedDtw
from speakerlab.trials.scores import check_scores
from speakerlab.trials.table import encode_speakers, get_mask, require_columns

WEIGHTINGS = {"none": "no weighting", "features": "as printed", "distance": "weighted local distance"}
MEASURES = {"fa": "FA", "fr": "FR", "mean": "mean of FA and FR", "eer": "EER, one shared threshold"}

_MIN_SPEAKERS, _MIN_ERRORS = 10, 30


def fit_speaker_threshold(targets: ArrayLike, impostors: ArrayLike) -> float:
    """Return the paper's threshold: of those where FA and FR are closest, the one with the fewest false accepts.

    FR changes only at a target's score, so the threshold rises to the next of those at no cost. Scores at or above it
    are accepted, and minus infinity never is.

    >>> fit_speaker_threshold([1, 5, 6, 7], [-1, 0, 2, 3])
    5.0
    """
    targets, impostors = map(np.sort, check_scores(targets, impostors))
    candidates = np.unique(np.concatenate([targets, impostors, [np.inf]]))
    candidates = candidates[candidates > -np.inf]
    rejected, accepted = np.searchsorted(targets, candidates), len(impostors) - np.searchsorted(impostors, candidates)
    gaps = np.abs(rejected * len(impostors) - accepted * len(targets))
    is_not_closest = ~np.isin(rejected, rejected[gaps == gaps.min()])
    return float(candidates[np.lexsort([-candidates, rejected, accepted, is_not_closest])[0]])


def apply_speaker_thresholds(trials: pd.DataFrame) -> pd.DataFrame:
    """Add each model's `threshold`, and `accepted`. Drop the trials of models that lack targets or impostors."""
    require_columns(trials, "claim", "phrase", "fold", "score", "target")
    scores, target = trials["score"].to_numpy(float), get_mask(trials, "target")
    thresholds = np.full(len(trials), np.nan)
    for rows in trials.groupby(["claim", "phrase", "fold"], observed=True).indices.values():
        if 0 < target[rows].sum() < len(rows):
            thresholds[rows] = fit_speaker_threshold(scores[rows][target[rows]], scores[rows][~target[rows]])
    if np.isnan(thresholds).all():
        raise SpeakerlabError("no speaker has both target and impostor trials to fit a threshold on; add test takes")
    return trials.assign(threshold=thresholds, accepted=scores >= thresholds)[~np.isnan(thresholds)]


def load_published_rates() -> pd.DataFrame:
    """Return the paper's `fa`, `fr` and their `mean`, by weighting."""
    table = pd.read_csv(get_bundled_directory("data/papers") / "b_table_2.csv", index_col="weighting") / 100
    table = table.rename(columns={"false_accept_percent": "fa", "false_reject_percent": "fr"})
    return table.assign(mean=table.mean(axis=1))


def table_2(
    corpus: Corpus | str = "demo",
    *,
    protocol: str = "auto",
    takes: int | None = None,
    states: int | None = None,
    front: FrontEnd = PAPER_B,
) -> Table2:
    """Compute paper B's Table 2: DTW without weighting and with both interpretations of equation 5.

    Paper A's Table 2 is `CohortStudy.table_2`.

    Parameters
    ----------
    corpus : Corpus, or anything that `load_corpus` reads
    protocol, takes
        As in `run_experiment`.
    states : int, optional
        The states of each discrete HMM; by default, one per phoneme.
    front : FrontEnd
        By default the paper's, at 8 kHz.

    Examples
    --------
    >>> print(table_2("demo", states=3).verdict("features"))  # doctest: +SKIP
    """
    corpus = load_corpus(corpus)
    weighted = partial(WeightedDtw, front=front, states=states)
    systems = {name: Dtw(front=front) if name == "none" else weighted(weighting=name) for name in WEIGHTINGS}
    run = partial(run_experiment, corpus, protocol=protocol, takes=takes)
    return Table2({name: run(system) for name, system in systems.items()})


@dataclass(frozen=True, eq=False, repr=False)
class Table2:
    """Paper B's Table 2, from one experiment for each key of `WEIGHTINGS`."""

    experiments: Mapping[str, Experiment]

    @cached_property
    def trials(self) -> dict[str, pd.DataFrame]:
        """Each weighting's trials, with the decisions of `apply_speaker_thresholds`."""
        return {name: apply_speaker_thresholds(experiment.trials()) for name, experiment in self.experiments.items()}

    @cached_property
    def figures(self) -> pd.DataFrame:
        """By weighting and measure: `rate`, `low`, `high`, and the paired `change` from no weighting with bounds."""
        measures = {name: self._compute_measures(name) for name in self.experiments}
        rows = {}
        for name, measure in product(measures, MEASURES):
            (rate, resampled), (baseline, baseline_resampled) = measures[name][measure], measures["none"][measure]
            change = rate - baseline, *compute_interval(resampled - baseline_resampled)
            rows[name, measure] = rate, *compute_interval(resampled), *change
        index = pd.MultiIndex.from_tuples(rows, names=["weighting", "measure"])
        return pd.DataFrame(list(rows.values()), index, ["rate", "low", "high", "change", "change_low", "change_high"])

    def beside_paper(self) -> pd.DataFrame:
        """Tabulate the paper's rates and this corpus's as text, in per cent, with 95% intervals."""
        paper, columns = load_published_rates(), {}
        for name, experiment in self.experiments.items():
            column = {
                ("the paper's corpus", MEASURES[measure]): f"{100 * paper.loc[name, measure]:.2f}"
                for measure in (paper if name in paper.index else ())
            }
            for measure, row in self.figures.loc[name].iterrows():
                column["this corpus", MEASURES[measure]] = with_ends(row["rate"], row["low"], row["high"])
            column["this corpus", "identified correctly"] = f"{100 * experiment.identification():.2f}"
            columns[WEIGHTINGS[name]] = column
        return pd.DataFrame(columns).fillna("")

    def changes(self) -> pd.DataFrame:
        """Tabulate each weighting's change in the error rates as text, in percentage points, with paired intervals."""
        differences = self.figures.drop("none", level="weighting")[["change", "change_low", "change_high"]]
        columns: dict[str, dict[str, str]] = {}
        for (name, measure), row in differences.iterrows():
            columns.setdefault(WEIGHTINGS[name], {})[MEASURES[measure]] = with_ends(*row, sign="+")
        return pd.DataFrame(columns)

    def verdict(self, weighting: str = "features") -> str:
        """Describe whether `weighting` lowers the mean of FA and FR."""
        weighting = parse_setting("weighting", weighting)
        rows, baseline = self.figures.loc[weighting], self.figures.loc[("none", "mean"), "rate"]
        weighted_rate, change, low, high = rows.loc["mean", ["rate", "change", "change_low", "change_high"]]
        if baseline == 0:
            finding = "cannot be tested: without weighting there are no errors to remove"
        elif np.isnan(low):
            finding = "cannot be tested: the speakers are too few for an interval"
        elif high < 0:
            finding = "holds" if (rows.loc[["fa", "fr"], "change"] < 0).all() else "holds for only one of FA and FR"
        else:
            finding = "does not hold: the errors rise" if low > 0 else "is not shown: the interval includes zero"
        label = self.experiments[weighting].corpus.label
        sentences = [
            f"{WEIGHTINGS[weighting].capitalize()}. On {label}, the claim {finding}.",
            f"The mean of FA and FR goes from {baseline:.2%} to {weighted_rate:.2%}, "
            f"a change of {with_ends(change, low, high, sign='+')} points.",
            f"The EER under one shared threshold changes by {with_ends(*rows.loc['eer', 'change':], sign='+')} points.",
        ]
        if baseline == 0 or np.isnan(low):
            return " ".join(sentences)

        unweighted, paper = self.trials["none"], load_published_rates()["mean"]
        speakers = len(encode_speakers(unweighted)[0])
        errors = int((unweighted["accepted"] != unweighted["target"]).sum())
        reduction = 1 - paper["features"] / paper["none"]
        position = "inside" if low <= -reduction * baseline <= high else "outside"
        if speakers < _MIN_SPEAKERS or errors < _MIN_ERRORS:
            sentences.append(f"With {speakers} speakers and {errors:,} errors to start from, the interval is rough.")
        else:
            sentences.append(
                f"The paper's cut of {reduction:.0%} would be {-100 * reduction * baseline:+.2f} here, "
                f"{position} that interval."
            )
        return " ".join(sentences)

    def _compute_measures(self, name: str) -> dict[str, tuple[float, np.ndarray]]:
        """Return each of `MEASURES`, on all the trials and in each resample."""
        trials, experiment = self.trials[name], self.experiments[name]
        accepted, target = trials["accepted"], trials["target"]
        fa, fr = accepted[~target].mean(), (~accepted[target]).mean()
        resampled = Bootstrap(trials).resample_error_rates(accepted.to_numpy())
        shared = experiment.eer(), Bootstrap(experiment.trials()).resample_eers()
        mean = (fa + fr) / 2, resampled.mean(axis=0)
        return {"fa": (fa, resampled[0]), "fr": (fr, resampled[1]), "mean": mean, "eer": shared}
