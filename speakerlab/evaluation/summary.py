"""Summarise tables of trials: all metrics in one call, system comparisons, identification and errors by speaker."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from speakerlab.corpus.takes import make_natural_sort_key
from speakerlab.evaluation import metrics
from speakerlab.evaluation.calibration import TooFewSpeakersError, calibrate
from speakerlab.evaluation.figures import METRICS, Evaluation, TrialKind
from speakerlab.evaluation.intervals import MIN_SPEAKERS, Bootstrap, compute_interval, eer_interval
from speakerlab.evaluation.metrics import Costs
from speakerlab.support.errors import SpeakerlabError, make_unknown_name_error
from speakerlab.support.units import attach_units
from speakerlab.trials.table import (
    align_trials,
    compare_names,
    encode_rows,
    encode_speakers,
    get_mask,
    require_columns,
    split_scores,
    validate_systems,
)

KINDS = ("client, right phrase", "client, wrong phrase", "stranger, right phrase", "stranger, wrong phrase")
"""The names of the trial types TC, TW, IC and IW in an `Evaluation` and its JSON."""


def evaluate(
    trials: pd.DataFrame,
    *,
    by: str | None = None,
    prior: float = 0.01,
    miss_cost: float = 1,
    false_accept_cost: float = 1,
) -> Evaluation:
    """Compute every metric of a table of trials, with counts and intervals.

    Parameters
    ----------
    trials : DataFrame
        `score` and `target`; `claim` and `speaker` for intervals; optionally `accepted`, `reason` and `spoken`.
    by : str, optional
        A column, such as "gender". The trials of each of its values are also evaluated alone.
    prior, miss_cost, false_accept_cost : float
        The parameters of minDCF and actual DCF.

    Examples
    --------
    >>> evaluate(pd.DataFrame({"score": [1, 3, 4, 5, -1, 0, 0.5, 2], "target": [True] * 4 + [False] * 4})).eer
    0.25
    """
    costs = Costs(prior, miss_cost, false_accept_cost)
    split_scores(trials)
    if by is not None and by not in trials and (by := by.casefold()) not in trials:
        raise make_unknown_name_error("column", by, map(str, trials))
    results, kinds, cmc = _compute_metrics(trials, costs), _summarise_kinds(trials), compute_cmc(trials).tolist()
    speaker_count = len(encode_speakers(trials)[0]) if "speaker" in trials else None
    resampled = Bootstrap(trials).resample_metrics(costs) if (speaker_count or 0) >= MIN_SPEAKERS else {}
    finite_metrics = [name for name in METRICS if math.isfinite(results[name])]
    subsets = [] if by is None else trials.groupby(by, observed=True, dropna=False)
    groups = {str(value): _summarise_group(subset, costs) for value, subset in subsets}
    return Evaluation(
        **results,
        **asdict(costs),
        **{name: int(trials.attrs.get(name, 0)) for name in ("unreadable", "left_aside", "spoofs")},
        unscored=int((trials["score"].eq(-np.inf) | trials.get("unscorable", False)).sum()),
        speakers=speaker_count,
        intervals={name: compute_interval(resampled[name]) for name in finite_metrics if name in resampled},
        false_rejects_by_reason=_count_reasons(trials),
        kinds=kinds,
        right_phrase_eer=_get_right_phrase_eer(kinds),
        rank_1_accuracy=cmc[0] if cmc else None,
        cmc=cmc,
        looks_reversed=results["eer"] > 0.55,
        by=by,
        groups={value: groups[value] for value in sorted(groups, key=make_natural_sort_key)},
    )


def compare(
    systems: Mapping[str, pd.DataFrame], *, prior: float = 0.01, miss_cost: float = 1, false_accept_cost: float = 1
) -> pd.DataFrame:
    """Compare systems on the same trials and the same resamples of speakers: one row each, in the given order.

    Parameters
    ----------
    systems : dict from each name to its trials
        The same trials, in any order. See `keep_common_trials`.
    prior, miss_cost, false_accept_cost : float
        The parameters of minDCF.

    Returns
    -------
    DataFrame indexed by system
        `eer`, `eer_low`, `eer_high`; `difference`, `difference_low`, `difference_high`, the EER above the best
        system's; `min_dcf`; and `calibrated_cllr`, which is NaN where speakers are too few to calibrate on.
    """
    costs = Costs(prior, miss_cost, false_accept_cost)
    for trials in validate_systems(systems).values():
        align_trials(next(iter(systems.values())), trials)
    return tabulate_systems({name: SystemSummary.from_trials(trials, costs) for name, trials in systems.items()})


class SystemSummary(NamedTuple):
    """The part of a row of `compare` that does not depend on the other systems."""

    eer: float
    resampled_eers: np.ndarray
    min_dcf: float
    calibrated_cllr: float

    @classmethod
    def from_trials(cls, trials: pd.DataFrame, costs: Costs) -> Self:
        scores, cllr = split_scores(trials), math.nan
        with suppress(TooFewSpeakersError):
            cllr = metrics.cllr(*split_scores(calibrate(trials)))
        return cls(metrics.eer(*scores), Bootstrap(trials).resample_eers(), metrics.min_dcf(*scores, costs=costs), cllr)


def tabulate_systems(summaries: Mapping[str, SystemSummary]) -> pd.DataFrame:
    """Return the table of `compare`."""
    best = min(summaries.values(), key=lambda summary: summary.eer)
    rows = [
        (eer, *compute_interval(resampled), eer - best.eer, *compute_interval(resampled - best.resampled_eers), *costs)
        for eer, resampled, *costs in summaries.values()
    ]
    columns = [name + suffix for name in ("eer", "difference") for suffix in ("", "_low", "_high")]
    table = pd.DataFrame(rows, pd.Index(list(summaries), name="system"), [*columns, "min_dcf", "calibrated_cllr"])
    return attach_units(table, percent=columns[:3], points=columns[3:])


def errors_per_speaker(trials: pd.DataFrame, *, threshold: float | None = None) -> pd.DataFrame:
    """Count each speaker's errors, with the highest error rates first. A rate with no trials is NaN.

    Errors are those at `threshold`; by default those of `accepted`, or else those at the equal-error threshold.
    The index is the speaker, and the columns are:

    - `targets`, `false_rejects`, `false_reject_rate`: the speaker's target trials.
    - `impostors`, `false_accepts`, `false_accept_rate`: impostor trials that claim the speaker.
    - `attempts`, `break_ins`, `break_in_rate`: the speaker's takes as an impostor.
    """
    errors, target = _find_errors(trials, threshold), get_mask(trials, "target")
    names, claims, speakers = encode_speakers(trials)
    table = pd.DataFrame(index=pd.Index(names, name="speaker"))
    for total, error, codes, mask in (
        ("targets", "false_reject", claims, target),
        ("impostors", "false_accept", claims, ~target),
        ("attempts", "break_in", speakers, ~target),
    ):
        table[total] = np.bincount(codes[mask], minlength=len(names))
        table[f"{error}s"] = np.bincount(codes[mask & errors], minlength=len(names))
        table[f"{error}_rate"] = table[f"{error}s"] / table[total]
    table = attach_units(table, percent=["false_reject_rate", "false_accept_rate", "break_in_rate"])
    return table.iloc[np.argsort(-table[["false_reject_rate", "false_accept_rate"]].sum(axis=1), kind="stable")]


def worst_errors(trials: pd.DataFrame, count: int = 5, *, threshold: float | None = None) -> pd.DataFrame:
    """Return up to `count` false rejects with the lowest scores, then up to `count` false accepts with the highest.

    Each group holds a recording once, and the new column `error` names it. `threshold` is as in `errors_per_speaker`.
    """
    if count < 0:
        raise SpeakerlabError(f"count must be 0 or more, not {count}")
    require_columns(trials, "path")
    errors, target = _find_errors(trials, threshold), get_mask(trials, "target")
    groups = [
        trials[errors & mask]
        .sort_values("score", ascending=mask is target, kind="stable")
        .drop_duplicates("path")
        .head(count)
        .assign(error=error)
        for error, mask in (("false reject", target), ("false accept", ~target))
    ]
    return pd.concat(groups, ignore_index=True)


def compute_cmc(trials: pd.DataFrame) -> np.ndarray:
    """Return the cumulative match characteristic: element k - 1 is the fraction of test recordings at rank <= k.

    A recording's rank is 1 plus the number of non-target models that score at least as high as its best target model.
    Recordings without a target trial are ignored. The result is empty unless each of the others was scored against
    every model of its phrase and fold, and there are at least two such models.

    >>> trials = pd.DataFrame({"claim": [*"abab"], "path": [*"xxyy"], "score": [2, 1, 4, 3], "target": [1, 0, 0, 1]})
    >>> compute_cmc(trials).tolist()
    [0.5, 1.0]
    """
    split_scores(trials)
    if "path" not in trials or "claim" not in trials:
        return np.empty(0)
    scores, target = trials["score"].to_numpy(float), get_mask(trials, "target")
    gallery_columns = [name for name in ("fold", "phrase") if name in trials]
    galleries, models, tests = (
        pd.factorize(encode_rows([*gallery_columns, *columns], trials)[0])[0]
        for columns in ([], ["model" if "model" in trials else "claim"], ["path"])
    )
    model_galleries = np.empty(models.max() + 1, int)
    model_galleries[models] = galleries
    gallery_sizes = np.bincount(model_galleries)[galleries[target]]
    trial_counts = np.bincount(tests)
    if gallery_sizes.min() < 2 or (trial_counts[tests[target]] != gallery_sizes).any():
        return np.empty(0)
    best_target_scores = np.full(len(trial_counts), -np.inf)
    np.maximum.at(best_target_scores, tests[target], scores[target])
    outranks = ~target & (scores >= best_target_scores[tests])
    errors = np.bincount(tests[outranks], minlength=len(trial_counts))[np.unique(tests[target])]
    return np.bincount(errors, minlength=gallery_sizes.max()).cumsum() / len(errors)


def _find_errors(trials: pd.DataFrame, threshold: float | None) -> np.ndarray:
    scores = split_scores(trials)
    if threshold is None and "accepted" in trials:
        return get_mask(trials, "accepted") != get_mask(trials, "target")
    threshold = np.float64(metrics.find_eer_threshold(*scores) if threshold is None else threshold)
    return (trials["score"].to_numpy() >= threshold) != get_mask(trials, "target")


def _compute_metrics(trials: pd.DataFrame, costs: Costs) -> dict[str, Any]:
    """Return the trial counts, the errors of `accepted` and, if both classes are present, the metrics."""
    target = get_mask(trials, "target")
    results: dict[str, Any] = dict.fromkeys(METRICS)
    for class_name, error, mask in (("targets", "false_reject", target), ("impostors", "false_accept", ~target)):
        count = results[class_name] = int(mask.sum())
        errors = int((get_mask(trials, "accepted") != target)[mask].sum()) if "accepted" in trials and count else None
        results |= {f"{error}s": errors, f"{error}_rate": None if errors is None else errors / count}
    if results["targets"] and results["impostors"]:
        scores = split_scores(trials)
        results |= metrics.compute_hull_metrics(metrics.find_roc_segments(*scores)[1], costs)
        results |= {"eer": metrics.eer(*scores), "cllr": metrics.cllr(*scores)}
        results["actual_dcf"] = metrics.actual_dcf(*scores, costs=costs)
    return results


def _count_reasons(trials: pd.DataFrame) -> dict[str, int]:
    """Count the rejected target trials by their `reason`, the most frequent first."""
    if "reason" not in trials or "accepted" not in trials:
        return {}
    counts = trials["reason"][get_mask(trials, "target") & ~get_mask(trials, "accepted")].value_counts()
    return {str(reason): int(count) for reason, count in counts.items() if count}


def _summarise_group(trials: pd.DataFrame, costs: Costs) -> dict[str, Any]:
    results = _compute_metrics(trials, costs)
    client_count = trials["speaker"][get_mask(trials, "target")].nunique() if "speaker" in trials else 0
    low, high = eer_interval(trials) if client_count >= MIN_SPEAKERS and results["impostors"] else (None, None)
    right_phrase_eer = _get_right_phrase_eer(_summarise_kinds(trials))
    return results | {"eer_low": low, "eer_high": high, "right_phrase_eer": right_phrase_eer}


def _classify_trials(trials: pd.DataFrame) -> np.ndarray:
    """Return each trial's index into `KINDS`, or -1 if the columns do not determine it."""
    target = get_mask(trials, "target")
    if "trial_type" in trials and trials["trial_type"].isin(["TC", "TW", "IC", "IW"]).all():
        impostor, wrong_phrase = (trials["trial_type"].isin(types).to_numpy() for types in (["IC", "IW"], ["TW", "IW"]))
    elif "speaker" in trials:
        impostor = np.not_equal(*encode_speakers(trials)[1:]) & ~target
        wrong_phrase = ~target & ~impostor
        if "spoken" in trials:
            require_columns(trials, "phrase")
            wrong_phrase |= ~compare_names(trials["spoken"], trials["phrase"]) & (trials["spoken"] != "").to_numpy()
    else:
        return np.full(len(trials), -1)
    if (target & wrong_phrase).any():
        raise SpeakerlabError("a trial whose `spoken` is not its `phrase` is marked as a target; it never is one")
    return 2 * impostor + wrong_phrase


def _summarise_kinds(trials: pd.DataFrame) -> tuple[TrialKind, ...]:
    scores, target = trials["score"].to_numpy(), get_mask(trials, "target")
    indices, kinds = _classify_trials(trials), []
    for index, name in enumerate(KINDS):
        if (rows := indices == index).any():
            impostors = scores[rows & ~target]
            eer = metrics.eer(scores[target], impostors) if len(impostors) and target.any() else None
            accepted = int(get_mask(trials, "accepted")[rows].sum()) if "accepted" in trials else None
            kinds.append(TrialKind(name, int(rows.sum()), eer, accepted))
    return tuple(kinds)


def _get_right_phrase_eer(kinds: tuple[TrialKind, ...]) -> float | None:
    eers = {kind.name: kind.eer for kind in kinds}
    return eers.get(KINDS[2]) if any("wrong" in name for name in eers) else None
