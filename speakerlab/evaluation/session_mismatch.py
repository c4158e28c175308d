"""Measure how the EER changes when a client's test comes from another session or device than the enrolment."""

from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from speakerlab.corpus.takes import Recording
from speakerlab.evaluation.experiment import Experiment
from speakerlab.evaluation.intervals import eer_interval
from speakerlab.evaluation.metrics import eer
from speakerlab.support.units import attach_units
from speakerlab.trials.table import split_scores

_GROUPS = ("same session", "another session", "another session, same device", "another session, another device")


def compare_sessions(experiments: Mapping[str, Experiment]) -> pd.DataFrame:
    """Return each experiment's EER for each group of target trials, always against all impostor trials.

    A target trial is in the same session if an enrolment take of its model has its value in the column `session`.
    A column `device` divides the other trials in the same way. The table is empty if the corpus has no sessions.

    The columns are `system`, `tests` (the group), `targets` (its number of trials), `eer`, `eer_low` and `eer_high`.
    """
    rows, rates = [], ["eer", "eer_low", "eer_high"]
    for name, experiment in experiments.items():
        trials, groups = experiment.trials(), defaultdict(list)
        if "session" not in trials:
            continue
        enrolment = {
            (fold.phrase, fold.number, client): takes
            for fold in experiment.folds
            for client, takes in zip(fold.clients, fold.enrolment, strict=True)
        }
        for index, trial in trials[trials["target"]].to_dict("index").items():
            groups[_classify_trial(trial, enrolment[trial["phrase"], trial["fold"], trial["claim"]])].append(index)
        for group in filter(groups.__contains__, _GROUPS):
            subset = trials[~trials["target"] | trials.index.isin(groups[group])]
            rows.append((name, group, len(groups[group]), eer(*split_scores(subset)), *eer_interval(subset)))
    return attach_units(pd.DataFrame(rows, columns=["system", "tests", "targets", *rates]), percent=rates)


def _classify_trial(trial: Mapping, enrolment_takes: tuple[Recording, ...]) -> str:
    """Return the entry of `_GROUPS` for a target `trial`, or "" if its session or the enrolment's is unknown."""
    sessions, devices = (
        {take.columns.get(name) for take in enrolment_takes} - {"", None} for name in ("session", "device")
    )
    if not (trial["session"] and sessions):
        return ""
    if trial["session"] in sessions:
        return "same session"
    if not (trial.get("device") and devices):
        return "another session"
    return f"another session, {'same' if trial['device'] in devices else 'another'} device"
