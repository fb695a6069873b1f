"""The additive prior of the target's table: its latent number is logistic about a fitted mean."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np

from overflight.estimators.arrays import Array
from overflight.estimators.belief_network.structure import (
    OrdinalScale,
    compute_marginal,
    convert_log_odds,
)
from overflight.estimators.inference.random_effects import Term
from overflight.estimators.random_effects import RandomEffectsRegressor

EFFECT_ITERATIONS = 12
PRIOR_WEIGHT_ITERATIONS = 2


class StateEffects(NamedTuple):
    """Each array is (states + 1,). The last entry is that of an unseen state."""

    intercept: float
    effects: list[Array]
    variances: list[Array]


def fit_state_effects(
    codes: Sequence[Array], sizes: Sequence[int], y: Array, counts: Array, tol: float = 1e-3
) -> StateEffects:
    """Fit a random effect to each column of `codes`. `y` (cells,) is a mean of `counts` rows."""
    terms = [Term((column,)) for column in range(len(codes))]
    regressor = RandomEffectsRegressor(terms, max_iter=EFFECT_ITERATIONS, tol=tol)
    fitted = regressor.fit(np.column_stack(codes), y, counts / counts.mean()).parameters_
    all_codes = np.tile(np.arange(max(sizes) + 1.0)[:, None], len(codes))
    indices = [row[: n + 1] for row, n in zip(fitted.find_indices(all_codes), sizes, strict=True)]
    effects = [fitted.coefficients[row] for row in indices]
    return StateEffects(fitted.intercept, effects, [fitted.variances[row] for row in indices])


def fit_additive_table(
    counts: Array, parents: Sequence[int], scale: OrdinalScale, prior_effects: Mapping[int, Array]
) -> Array:
    """Return probabilities in the shape of `counts`, (*features, classes).

    The mean has an effect for each parent and each pair, so it generalises to unseen combinations.
    """
    shape, rows = counts.shape[:-1], counts.reshape(-1, len(scale.centers))
    seen = np.flatnonzero(rows.any(axis=1))
    totals = rows[seen].sum(axis=1)
    terms = [term for size in (1, 2) for term in combinations(parents, size)] or [()]
    sizes = [math.prod(shape[axis] for axis in term) for term in terms]
    codes = [np.broadcast_to(build_group_codes(shape, term), shape).ravel() for term in terms]
    means = np.zeros(len(rows))
    for parent, effects in _weight_prior_effects(counts, parents, scale, prior_effects).items():
        means += effects[codes[terms.index((parent,))]]
    residuals = rows[seen] @ scale.centers / totals - means[seen]
    fitted = fit_state_effects([column[seen] for column in codes], sizes, residuals, totals)
    means += sum(map(np.take, fitted.effects, codes), fitted.intercept)
    squared_error = (rows[seen] * (scale.centers - means[seen, None]) ** 2).sum()
    # One pseudo-row with an error of a whole class keeps the variance of few rows above zero.
    variance = (squared_error + np.diff(scale.centers).max() ** 2) / totals.sum()
    logistic_scale = np.sqrt(3 * variance) / np.pi
    return convert_log_odds((scale.edges - means[:, None]) / logistic_scale).reshape(counts.shape)


def build_group_codes(shape: Sequence[int], axes: Sequence[int]) -> Array:
    """Return a code for each combination of states on `axes`. It broadcasts to `shape`."""
    group_shape = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return np.arange(math.prod(group_shape)).reshape(group_shape)


def project_decreasing(table: Array, weights: Array) -> Array:
    """Return the nearest `table` (states, ..., classes) whose class never rises along axis 0.

    This is isotonic regression of the cumulative probabilities, with `weights` (states, ..., 1).
    The max-min formula solves the whole table at once, where SciPy takes one series at a time.
    """
    weighted = np.ascontiguousarray(table.cumsum(axis=-1) * weights)
    cumulative = np.full(table.shape, -np.inf)
    for start in range(len(table)):
        sums = zip(accumulate(weighted[start:]), accumulate(weights[start:]), strict=True)
        means = [total / weight for total, weight in sums]  # from `start` to each later state
        for from_end, minimum in enumerate(accumulate(reversed(means), np.minimum), 1):
            np.maximum(cumulative[-from_end], minimum, out=cumulative[-from_end])
    return np.diff(cumulative, prepend=0)


def _weight_prior_effects(
    counts: Array, parents: Sequence[int], scale: OrdinalScale, prior_effects: Mapping[int, Array]
) -> dict[int, Array]:
    """Return each parent's prior effects, times a weight from 0 to 1 that is fitted to `counts`.

    Fitted effects correct a wrong prior only for seen states. So if a parent has unseen states,
    its weight moves from 1 by the slope of its fitted effects on the prior.
    """
    weights = {parent: 1.0 for parent in parents if parent in prior_effects}
    state_counts = {
        p: compute_marginal(counts, [p, counts.ndim - 1]).reshape(counts.shape[p], -1)
        for p in weights
    }
    incomplete_parents = [p for p in weights if not state_counts[p].any(axis=1).all()]
    seen = np.nonzero(counts.any(axis=-1))
    totals = counts[seen].sum(axis=1)
    means = counts[seen] @ scale.centers / totals
    codes, sizes = [seen[p] for p in parents], [counts.shape[p] for p in parents]
    for parent in incomplete_parents * PRIOR_WEIGHT_ITERATIONS:
        prior_means = sum(weight * prior_effects[p][seen[p]] for p, weight in weights.items())
        fitted, index = (
            fit_state_effects(codes, sizes, means - prior_means, totals),
            parents.index(parent),
        )
        effects, variances = fitted.effects[index], fitted.variances[index]
        slope = _fit_slope(effects, variances, prior_effects[parent], state_counts[parent])
        weights[parent] = min(max(weights[parent] + slope, 0), 1)
    return {parent: weight * prior_effects[parent] for parent, weight in weights.items()}


def _fit_slope(effects: Array, variances: Array, prior_effects: Array, counts: Array) -> float:
    """Return the ridge slope of `effects` (states + 1,) on `prior_effects` (states,).

    The first and last classes are censored and would hide a slope, so a state is weighted by the
    fraction of its `counts` (states, classes) in the other classes.
    """
    inner_fractions = counts[:, 1:-1].sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    prior_variance = variances[-1]
    weights = inner_fractions * (1 - variances[:-1] / prior_variance)  # times the shrinkage factor
    if weights.sum() <= 0:
        return 0.0
    centered = prior_effects - np.average(prior_effects, weights=weights)
    covariance = (inner_fractions * centered) @ effects[:-1]
    return float(covariance / (weights @ centered**2 + prior_variance))
