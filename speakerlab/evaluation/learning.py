"""The learning curve of a GMM-HMM, on its enrolment takes and on held-out takes."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from speakerlab.models.hmm import GmmHmm, HmmBank
from speakerlab.models.training import VARIANCE_FLOOR, iterate_training
from speakerlab.systems.base import Takes


def learning_curve(
    enrolment: Takes, held_out: Takes, *, states: int, mixtures: int, floor: float = VARIANCE_FLOOR
) -> pd.DataFrame:
    """Return the log-likelihood per frame after each Baum-Welch step, averaged over speakers.

    `enrolment` and `held_out` hold features as `[speaker][take]`; takes with fewer frames than `states` are excluded.
    The other parameters are as in `train_hmm`. The table is indexed by step, from 1, and its columns are `enrolment`,
    `held_out` and `mixtures`, the Gaussians per state at that step.
    """
    curves = []
    for takes, held_out_takes in zip(enrolment, held_out, strict=True):
        models = [model for model, _ in iterate_training(takes, states=states, mixtures=mixtures, floor=floor)]
        sizes = [model.weights.shape[1] for model in models]
        columns = {"enrolment": _score_models(models, takes), "held_out": _score_models(models, held_out_takes)}
        curves.append(pd.DataFrame(columns, pd.RangeIndex(1, len(models) + 1, name="step")))
    return pd.concat(curves).groupby("step").mean().assign(mixtures=sizes)


def _score_models(models: Sequence[GmmHmm], takes: Sequence[np.ndarray]) -> np.ndarray:
    alignable = [take for take in takes if len(take) >= len(models[0].stay)]
    if not alignable:
        return np.full(len(models), np.nan)
    scores = [HmmBank(list(group)).score(alignable) for _, group in groupby(models, lambda model: model.weights.shape)]
    return np.average(np.vstack(scores), axis=1, weights=[len(take) for take in alignable])
