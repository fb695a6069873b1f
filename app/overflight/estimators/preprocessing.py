"""Imputation, sample weights, subsampling and standard scores."""

from dataclasses import dataclass

import numpy as np

from overflight.estimators.arrays import Array

MAX_STANDARD_SCORE = 4.0


def fill_nan(values: Array, default: Array | float) -> Array:
    """Return `values` with `default` for NaN. If there is no NaN, the result is not a copy."""
    missing = np.isnan(values)
    return np.where(missing, default, values) if np.count_nonzero(missing) else values


def subsample_by_group(group_ids: Array, priorities: Array, max_count: int) -> Array:
    """Return the sorted indices of at most `max_count` rows, round-robin over `group_ids`.

    Within a group, rows with lower `priorities` are selected first.
    """
    order = np.lexsort([priorities, group_ids])
    ranks = np.arange(len(order)) - group_ids[order].searchsorted(group_ids[order])
    return np.sort(order[np.argsort(ranks, kind="stable")[:max_count]])


def compute_recency_weights(age_days: Array, half_life_days: float, min_weight: float) -> Array:
    """Return weights that sum to the effective row count. NaN age counts as 0."""
    weights = min_weight + (1 - min_weight) * 0.5 ** (np.fmax(age_days, 0) / half_life_days)
    return weights * (weights.sum() / (weights @ weights))


def subsample_rows(weights: Array, max_count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return about `max_count` sorted indices, drawn in proportion to `weights`, and weights."""
    if len(weights) <= max_count:
        return np.arange(len(weights)), weights
    probabilities = np.minimum(weights * max_count / weights.sum(), 1.0)
    indices = np.flatnonzero(rng.random(len(weights)) < probabilities)
    new_weights = weights[indices] / probabilities[indices]
    return indices, new_weights / new_weights.mean()


@dataclass(frozen=True)
class Standardizer:
    """Standard scores of the selected columns, clipped. A missing value is 0."""

    columns: Array
    means: Array
    sds: Array

    def transform(self, X: Array) -> Array:
        """Return the scores, (rows, len(`columns`))."""
        scores = (X[:, self.columns] - self.means) / self.sds
        scores[np.isnan(scores)] = 0.0
        return np.minimum(np.maximum(scores, -MAX_STANDARD_SCORE), MAX_STANDARD_SCORE)


def fit_standardizer(X: Array, columns: list[int]) -> Standardizer:
    """Return the standardizer of those `columns` of X that vary."""
    is_varying = np.fmax.reduce(X) - np.fmin.reduce(X) > 1e-6
    selected = np.array([column for column in columns if is_varying[column]], dtype=np.intp)
    return Standardizer(selected, np.nanmean(X[:, selected], 0), np.nanstd(X[:, selected], 0))
