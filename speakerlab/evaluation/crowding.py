"""Analyse paper A's claim by client: whose EER a variable cohort lowers or raises, and which impostors pass.

Each function takes a `CohortStudy`. A client's EER here is under a per-client threshold, and a 95% interval
resamples the claimed speakers. Rates are fractions.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from speakerlab.evaluation.intervals import compute_interval
from speakerlab.evaluation.metrics import find_eer_threshold
from speakerlab.evaluation.verdict import LOWER_LIMITS
from speakerlab.papers.cohort_study import CohortStudy
from speakerlab.papers.neighbourhoods import Neighbourhood
from speakerlab.support.units import attach_units
from speakerlab.systems.matrix import Rule

_MAX_SIZE = 12


def by_crowding(study: CohortStudy, size: int = 5) -> pd.DataFrame:
    """Compare the clients whose variable cohort is larger than `size` with those whose cohort is smaller.

    The columns are `lower_limit`, `speakers` ("crowded" or "lonely"), their `share` of all clients, their `mean_size`,
    `fixed_eer`, `variable_eer`, and `eer_change` with its `_low` and `_high`.
    """
    fixed, fixed_eers, rows = study.compute_sizes(study.fixed(size)), study.compute_client_eers(study.fixed(size)), []
    for limit in LOWER_LIMITS[:size]:
        rule = study.match_mean_size(size, limit)
        sizes, variable_eers = study.compute_sizes(rule), study.compute_client_eers(rule)
        for name, group in (("crowded", sizes > fixed), ("lonely", sizes < fixed)):
            means = (study.resample_mean(values, group)[0] for values in (sizes, fixed_eers, variable_eers))
            rows.append((limit, name, group.mean(), *means, *_estimate_mean(study, variable_eers - fixed_eers, group)))
    rates, change = ["fixed_eer", "variable_eer"], ["eer_change", "eer_change_low", "eer_change_high"]
    table = pd.DataFrame(rows, columns=["lower_limit", "speakers", "share", "mean_size", *rates, *change])
    return attach_units(table, percent=["share", *rates], points=change)


def by_size(study: CohortStudy) -> pd.DataFrame:
    """Tabulate the EER of each fold's most and least crowded third of clients, with fixed cohorts of 1 to 12.

    The columns are `speakers` ("crowded" or "lonely"), `cohort_size`, and the mean `eer` with its `_low` and `_high`.
    """
    quantile = np.concatenate(
        [np.argsort(neighbourhood.by_crowding) / len(neighbourhood.names) for neighbourhood in study.neighbourhoods]
    )
    rows = [
        (name, size, *_estimate_mean(study, eers, group))
        for size in _list_sizes(study)
        for eers in [study.compute_client_eers(study.fixed(size))]
        for name, group in (("crowded", quantile < 1 / 3), ("lonely", quantile >= 2 / 3))
    ]
    rates = ["eer", "eer_low", "eer_high"]
    return attach_units(pd.DataFrame(rows, columns=["speakers", "cohort_size", *rates]), percent=rates)


def accepted_impostors(study: CohortStudy, rules: Mapping[str, Rule], size: int = 5) -> pd.DataFrame:
    """Tabulate each rule's false accepts at its equal-error threshold, by the speaker whom the impostor resembles.

    An impostor's take resembles the candidate whose model scores it highest. That is one of the claimed speaker's
    `size` nearest, or in the nearer or the farther half of the rest.

    The columns are `rule`, `resembles`, the rate `accepted` with its `_low` and `_high`, and `share`, the group's
    fraction of the rule's false accepts.
    """
    names, bands, rows = [f"one of the {size} nearest", "a middle speaker", "a far speaker"], [], []
    for neighbourhood in study.neighbourhoods:
        edges = [size, max(size, (size + neighbourhood.nearest.shape[1]) / 2)]
        band = np.digitize(neighbourhood.find_best_member_ranks(), edges)
        bands.append((band == np.arange(3)[:, None, None]) & neighbourhood.fold.impostors[neighbourhood.rows])
    trial_counts = np.hstack([band.sum(axis=2) for band in bands])
    for name, rule in rules.items():
        threshold = find_eer_threshold(*study.experiment.scores(rule))
        accepted_masks = (
            neighbourhood.fold.matrix.apply_rule(rule)[neighbourhood.rows] >= threshold
            for neighbourhood in study.neighbourhoods
        )
        counts = np.hstack([(band & mask).sum(axis=2) for band, mask in zip(bands, accepted_masks, strict=True)])
        for group, count, trials in zip(names, counts, trial_counts, strict=True):
            rate = _estimate_mean(study, count / np.maximum(trials, 1), trials)
            rows.append((name, group, *rate, count.sum() / max(counts.sum(), 1)))
    rates = ["accepted", "accepted_low", "accepted_high", "share"]
    return attach_units(pd.DataFrame(rows, columns=["rule", "resembles", *rates]), percent=rates)


def one_speaker(study: CohortStudy, folds: Sequence[Neighbourhood], *, place: int = 0) -> pd.DataFrame:
    """Tabulate one client's EER against all clients' mean cohort size, at lower limit 1, averaged over `folds`.

    `place` is the client's index in each fold's `by_crowding`: 0 is the most crowded, and -1 the least.
    The columns are `mean_size`, `fixed_eer` and `variable_eer`.
    """
    rows = [
        (size, *(study.compute_client_eers(rule, neighbourhood)[neighbourhood.by_crowding[place]] for rule in rules))
        for size in _list_sizes(study)
        for rules in [(study.fixed(size), study.match_mean_size(size))]
        for neighbourhood in folds
    ]
    table = pd.DataFrame(rows, columns=["mean_size", "fixed_eer", "variable_eer"]).groupby("mean_size").mean()
    return attach_units(table.reset_index(), percent=["fixed_eer", "variable_eer"])


def _list_sizes(study: CohortStudy) -> range:
    return range(1, min(_MAX_SIZE, study.others) + 1)


def _estimate_mean(study: CohortStudy, values: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    mean, resampled = study.resample_mean(values, weights)
    return mean, *compute_interval(resampled)
