"""Convert one system's scores, or several systems', to log-likelihood ratios by prior-weighted logistic regression.

`fit_calibration` fits on development trials. `calibrate` and `fuse` cross-validate instead: speakers are assigned to
`GROUP_COUNT` groups in name order, and each trial is mapped by a fit that excludes the groups of its claim and speaker.

A trial that every system scores minus infinity is unscorable: its log-likelihood ratio is 0, and no fit uses it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from speakerlab.evaluation.metrics import Costs
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.workers import limit_blas_threads
from speakerlab.trials.table import align_trials, encode_speakers, get_mask, require_columns, split_scores

GROUP_COUNT = 5
_MAX_CLASS_SIZE = 20_000  # enough for a few weights; the sample is spread evenly over the class's scores
_RIDGE = 1e-7  # makes the weights of collinear systems unique

type Systems = pd.DataFrame | Sequence[pd.DataFrame] | Mapping[str, pd.DataFrame]


class TooFewSpeakersError(SpeakerlabError):
    """No scorable targets or no scorable impostors remain to fit on."""


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """The log-likelihood ratio `weights @ scores + offset`, clipped to `bounds`.

    `infinite_terms`, shape (2, systems), replaces `weight * score` for a score of minus and of plus infinity.
    `bounds` is `-log(targets + 1)` and `log(impostors + 1)` of the fit, whose trials cannot show a smaller error rate.
    """

    systems: tuple[str, ...]
    weights: np.ndarray
    offset: float
    infinite_terms: np.ndarray
    bounds: tuple[float, float]

    def apply(self, systems: Systems) -> pd.DataFrame:
        """Return the first table, which needs no labels, with log-likelihood ratios as `score`, and `unscorable`."""
        if isinstance(systems, Mapping) and set(systems) == set(self.systems):
            systems = [systems[name] for name in self.systems]
        names, trials, scores = _stack_scores(systems)
        if len(names) != len(self.systems) or isinstance(systems, Mapping):
            raise SpeakerlabError(f"this was fitted on {', '.join(self.systems)}, not on {', '.join(names)}")
        return _replace_scores(trials, scores, self._compute_llrs(scores))

    def table(self) -> pd.DataFrame:
        """Return the `weight` of each system, and then the offset."""
        return pd.DataFrame({"weight": [*self.weights, self.offset]}, pd.Index([*self.systems, "offset"], name="term"))

    def __repr__(self) -> str:
        terms = (f"{weight:+.4g} * {name}" for weight, name in zip(self.weights, self.systems, strict=True))
        return "log-likelihood ratio = {} {:+.4g}, from {:+.2f} to {:+.2f}".format(
            " ".join(terms), self.offset, *self.bounds
        )

    def _compute_llrs(self, scores: np.ndarray) -> np.ndarray:
        llrs = self.weights @ np.where(np.isinf(scores), 0, scores) + self.offset
        llrs += self.infinite_terms[0] @ np.isneginf(scores) + self.infinite_terms[1] @ np.isposinf(scores)
        return np.clip(llrs, *self.bounds)


def fit_calibration(systems: Systems, *, prior: float = 0.5) -> Calibration:
    """Fit a calibration of one system, or a fusion of several, on development trials.

    Parameters
    ----------
    systems : DataFrame, or a list or dict of them
        The same trials, in any order, as each system scored them. The first table needs `target`.
    prior : float
        The weight of the targets in the fit, which is most accurate at this prior. The result includes no prior.

    Examples
    --------
    >>> development = pd.DataFrame({"score": [1.0, 3, 4, -2, 0, 2], "target": [True] * 3 + [False] * 3})
    >>> fit_calibration(development).apply(pd.DataFrame({"score": [-1.0, 4.0]})).score.round(1).tolist()
    [-1.1, 1.2]
    """
    names, trials, scores = _stack_scores(systems)
    class_rows = _sort_class_rows(trials, scores)
    if not all(map(len, class_rows)):
        raise SpeakerlabError("every target or every impostor trial scores -inf; a calibration needs scores of both")
    return _fit_regression(names, scores, class_rows, prior)


def calibrate(trials: pd.DataFrame, *, prior: float = 0.5) -> pd.DataFrame:
    """Return a copy of `trials` whose scores are natural-log likelihood ratios, cross-validated by speaker.

    `trials` needs `claim`, `speaker`, `score` and `target`. `prior` is the weight of the targets in the fit.
    """
    return fuse([trials], prior=prior)


def fuse(systems: Systems, *, prior: float = 0.5) -> pd.DataFrame:
    """Combine several systems' scores into log-likelihood ratios, cross-validated by speaker.

    Parameters
    ----------
    systems : list or dict of DataFrame
        The same trials, in any order, as each system scored them. The first needs `claim`, `speaker` and `target`.
    prior : float
        The weight of the targets in the fit.

    Returns
    -------
    DataFrame
        The first table with a new `score` and `unscorable`, and without the decisions of the old scores.
    """
    names, trials, scores = _stack_scores(systems)
    class_rows, (speaker_names, claims, speakers) = _sort_class_rows(trials, scores), encode_speakers(trials)
    group_masks = ((1 << claims % GROUP_COUNT) | (1 << speakers % GROUP_COUNT)).astype(np.uint8)
    llrs = np.zeros(len(trials))
    for held_out in pd.unique(group_masks[np.concatenate(class_rows)]):
        training_rows = [rows[(group_masks[rows] & held_out) == 0] for rows in class_rows]
        if not all(map(len, training_rows)):
            raise TooFewSpeakersError(
                f"these trials of {len(speaker_names)} speakers are too few to calibrate: with a trial's own speakers "
                "left out, both targets and impostors must remain. Six speakers, each also an impostor, are enough"
            )
        rows = group_masks == held_out
        llrs[rows] = _fit_regression(names, scores, training_rows, prior)._compute_llrs(scores[:, rows])
    return _replace_scores(trials, scores, llrs)


def _stack_scores(systems: Systems) -> tuple[tuple[str, ...], pd.DataFrame, np.ndarray]:
    """Return the systems' names, the first table, and all scores in its row order, shape (systems, trials)."""
    if isinstance(systems, pd.DataFrame):
        systems = {"score": systems}
    elif not isinstance(systems, Mapping):
        systems = {f"system {number}": trials for number, trials in enumerate(systems, 1)}
    if not systems:
        raise SpeakerlabError("give a table of trials for each system, in a list or a dict")
    first, scores = next(iter(systems.values())), []
    for name, trials in systems.items():
        require_columns(trials, "score")
        scores.append(trials["score"].to_numpy(float)[align_trials(first, trials, unique=True)])
        if np.isnan(scores[-1]).any():
            raise SpeakerlabError(f"{name}: some scores are NaN; give a trial that has no score -inf")
    return tuple(map(str, systems)), first, np.array(scores)


def _sort_class_rows(trials: pd.DataFrame, scores: np.ndarray) -> list[np.ndarray]:
    """Return the rows of the scorable targets and of the scorable impostors, each by rising score."""
    split_scores(trials)
    order = np.argsort(np.clip(scores, -1e300, 1e300).sum(axis=0))
    order = order[~np.isneginf(scores).all(axis=0)[order]]
    target = get_mask(trials, "target")[order]
    return [order[target], order[~target]]


def _replace_scores(trials: pd.DataFrame, scores: np.ndarray, llrs: np.ndarray) -> pd.DataFrame:
    unscorable = np.isneginf(scores).all(axis=0)
    trials = trials.drop(columns=["accepted", "reason"], errors="ignore")
    return trials.assign(score=np.where(unscorable, 0.0, llrs), unscorable=unscorable)


def _fit_regression(
    names: tuple[str, ...], scores: np.ndarray, class_rows: list[np.ndarray], prior: float
) -> Calibration:
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression

    threshold, counts = Costs(prior).threshold, np.array([len(rows) for rows in class_rows])
    sizes = np.minimum(counts, _MAX_CLASS_SIZE)
    sampled = [
        rows[((np.arange(n) + 0.5) * len(rows) / n).astype(int)] for rows, n in zip(class_rows, sizes, strict=True)
    ]
    sample = scores[:, np.concatenate(sampled)]
    finite = [row[np.isfinite(row)] if np.isfinite(row).any() else np.zeros(1) for row in sample]
    lowest, highest, centre, scale = np.transpose([(x.min(), x.max(), x.mean(), x.std() or 1) for x in finite])
    # An infinite score is clipped to the finite range. In a fusion, one system's minus infinity ("no alignment") beside
    # another's finite score is separate evidence, so an indicator gives it a weight.
    has_indicator, indicator_weights = np.isneginf(sample).any(axis=1), np.zeros(len(names))
    inputs = np.hstack([(np.clip(sample.T, lowest, highest) - centre) / scale, np.isneginf(sample[has_indicator].T)])
    balance = np.repeat([prior, 1 - prior] / sizes, sizes) / min(prior, 1 - prior)
    # Platt's soft labels: n trials show no error rate under 1 / (n + 2), so separable data has a finite fit. Each
    # trial enters once as a target and once as an impostor, weighted by its label.
    soft = np.repeat([1 - 1 / (sizes[0] + 2), 1 / (sizes[1] + 2)], sizes)
    model = LogisticRegression(alpha=_RIDGE, solver="newton-cholesky", tol=1e-7)
    # The fits are small, so contention between thread pools and input validation would dominate their time.
    with limit_blas_threads(), config_context(assume_finite=True, skip_parameter_validation=True):
        model.fit(np.tile(inputs, (2, 1)), np.repeat([1, 0], len(soft)), np.r_[balance * soft, balance * (1 - soft)])
    slopes, indicator_weights[has_indicator] = np.split(model.coef_[0], [len(names)])
    weights = slopes / scale
    offset = float(model.intercept_[0] + threshold - weights @ centre)
    infinite_terms = np.array([weights * lowest + indicator_weights, weights * highest])
    return Calibration(names, weights, offset, infinite_terms, (-np.log1p(counts[0]), np.log1p(counts[1])))
