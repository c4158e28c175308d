"""Format error rates with 95% intervals from resampling speakers."""

import numpy as np
import pandas as pd

import speakerlab as sl
from speakerlab.evaluation.intervals import compute_interval, draw_speakers, with_ends


def format_eer(trials: pd.DataFrame) -> str:
    """Return the EER of `trials` and its interval, in per cent."""
    eer = sl.eer(trials["score"][trials["target"]], trials["score"][~trials["target"]])
    return with_ends(eer, *sl.eer_interval(trials))


def format_rate(trials: pd.DataFrame, is_error: pd.Series) -> str:
    """Return the percentage of `trials` where `is_error`, which may have more rows, is True, and its interval."""
    if trials.empty:
        return ""
    names, codes = np.unique(trials[["claim", "speaker"]].to_numpy(str), return_inverse=True)
    pairs, pair_indices = np.unique(codes.reshape(-1, 2), axis=0, return_inverse=True)
    draws, errors = draw_speakers(len(names)), is_error[trials.index].to_numpy(float)
    weights = draws[pairs[:, 0]] * np.where(pairs[:, :1] == pairs[:, 1:], 1, draws[pairs[:, 1]])
    with np.errstate(invalid="ignore"):
        rates = np.bincount(pair_indices, errors) @ weights / (np.bincount(pair_indices) @ weights)
    return with_ends(errors.mean(), *compute_interval(rates))


def split_trials(trials: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the trials of clients, of impostors who say the phrase, and of clients who say another phrase."""
    is_client, is_phrase = (
        trials["claim"] == trials["speaker"],
        trials.get("spoken", trials["phrase"]) == trials["phrase"],
    )
    return trials[is_client & is_phrase], trials[~is_client & is_phrase], trials[is_client & ~is_phrase]


def format_decisions(trials: pd.DataFrame) -> tuple[str, str, str]:
    """Return the rates of clients rejected, impostors accepted and wrong phrases accepted."""
    trials = trials.reset_index(drop=True)
    clients, impostors, wrong_phrases = split_trials(trials)
    accepted = trials["accepted"]
    return format_rate(clients, ~accepted), format_rate(impostors, accepted), format_rate(wrong_phrases, accepted)
