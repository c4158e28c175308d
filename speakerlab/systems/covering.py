"""Covering cohorts: each next member is the model that best separates a speaker's takes from all other takes.

Only enrolment takes are used. With s(t) the score of take t under the claim and its cohort (paper A's equation 3), the
cost of a cohort is the exponential loss of both kinds of error:

    mean of exp(s(t) / tau) over other speakers' takes  +  mean of exp((m - s(t)) / tau) over the speaker's own takes

A take scores far higher under the model that it trained than a new take would, and two corrections remove that bias. As
a cohort member, a take's own model gets the score of the best other model. And the target scores are reduced by `m`,
the own model's mean margin among speakers with the same take count. Notebook 05 has this in plain NumPy.
"""

import numpy as np

from speakerlab.support.jit import kernel
from speakerlab.systems.matrix import ScoreMatrix, floored

_TEMPERATURE = 0.5  # tau, in standard deviations of a take's scores under other speakers' models
_MAX_EXPONENT = 30  # products of two such terms fit in float32


def compute_covering_order(matrix: ScoreMatrix, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each speaker's first `depth` members, in order of selection, and how much each lowers the cost.

    Both arrays are (models, depth). The first member's gain is infinite. After the last candidate, `order` holds the
    speaker's own row, and the gain is minus infinity.
    """
    pool, owner, take_counts = matrix.pool, matrix.owner, np.bincount(matrix.owner)
    scores = floored(matrix.enrolment, pool).astype(float)
    is_impostor, pool_take_count = owner != np.arange(pool)[:, None], np.count_nonzero(owner < pool)
    tau = _TEMPERATURE * scores[:pool, :pool_take_count].std(axis=0, where=is_impostor[:, :pool_take_count]).mean() or 1
    margins = (scores - scores[:pool].max(axis=0, where=is_impostor, initial=-np.inf)) / tau
    target_margins = np.bincount(owner, margins[owner, np.arange(len(owner))]) / take_counts

    def compute_factors(exponents: np.ndarray) -> np.ndarray:
        return np.exp(exponents.clip(-_MAX_EXPONENT, _MAX_EXPONENT)).astype(np.float32)

    # exp(s / tau) is the product of a factor from the claimed model and the smallest of its members' factors.
    factors = compute_factors(-np.where(is_impostor, margins[:pool], 0)[:, :pool_take_count])
    order, gains = np.empty((len(scores), depth), int), np.empty((len(scores), depth))
    for i, take_count in enumerate(take_counts):
        is_target = owner == i
        margin = target_margins[sorted({i, *np.flatnonzero(take_counts[:pool] == take_count).tolist()})].mean()
        is_nontarget = ~is_target[:pool_take_count]
        weights = compute_factors(margins[i, :pool_take_count]) * is_nontarget / np.float32(is_nontarget.sum())
        target_exponents = margin - margins[i, is_target] + margins[:pool, is_target]
        target_costs = compute_factors(target_exponents) / np.float32(take_count)
        _select_members(i, weights, factors, np.ascontiguousarray(target_costs), order[i], gains[i])
    return order, gains


@kernel
def _select_members(
    row: int, weights: np.ndarray, factors: np.ndarray, target_costs: np.ndarray, order: np.ndarray, gains: np.ndarray
) -> None:
    """Fill `order` and `gains`. The cost is `weights @ factors[members].min(0) + target_costs[members].max(0).sum()`.

    A candidate's reduction of the impostor cost can only decrease as the cohort grows. So its last reduction is an
    upper bound, and is recomputed only while the candidate could still have the highest gain (lazy greedy selection).
    """
    min_factors, max_target_costs = np.zeros(factors.shape[1], np.float32), np.zeros(target_costs.shape[1], np.float32)
    upper_bounds, is_available = np.full(len(factors), np.inf), np.arange(len(factors)) != row
    for step in range(len(order)):
        best_row, best_gain = row, -np.inf
        for j in range(len(factors)):
            added_cost = 0.0
            for t in range(len(max_target_costs)):
                added_cost += max(target_costs[j, t] - max_target_costs[t], 0)
            if is_available[j] and upper_bounds[j] - added_cost > best_gain:
                reduction = np.float32(0)
                for t in range(len(min_factors)):
                    change = min_factors[t] - factors[j, t]
                    reduction += weights[t] * (change if change > 0 or step == 0 else np.float32(0))
                upper_bounds[j] = reduction if step else np.inf
                if reduction - added_cost > best_gain:
                    best_row, best_gain = j, float(reduction) - added_cost
        order[step], gains[step] = best_row, best_gain if step else np.inf
        if best_row != row:
            is_available[best_row] = False
            for t in range(len(min_factors)):
                min_factors[t] = min(min_factors[t], factors[best_row, t]) if step else factors[best_row, t]
            for t in range(len(max_target_costs)):
                max_target_costs[t] = max(max_target_costs[t], target_costs[best_row, t])
