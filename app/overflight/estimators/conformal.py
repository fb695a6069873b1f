"""Split-conformal interval widths, pooled over folds.

Lei, G'Sell, Rinaldo, Tibshirani and Wasserman, "Distribution-Free Predictive Inference for
Regression" (2018).
"""

from math import ceil
from statistics import NormalDist

import numpy as np

from overflight.estimators.arrays import Array

COVERAGE = 0.9
NORMAL_90 = 1.645  # standard deviations either side that hold 90 %
# A few held-out rows come from the same hours and understate later errors: the prior is wide.
PRIOR_MULTIPLIER = 2.0
PRIOR_ROW_COUNT = 100
MIN_FOLD_ROWS = 30  # a smaller fold's quantile cannot identify it as corrupt
MAX_FOLD_RATIO = 1.4


def compute_conformal_quantile(scores: Array, coverage: float = COVERAGE) -> float:
    """Return the bound on a new score's size that holds with probability `coverage`.

    `scores` (rows,) are held-out errors, each divided by its scale. Non-finite ones are ignored.
    """
    sizes = np.sort(np.abs(scores[np.isfinite(scores)]))
    if not (count := len(sizes)):
        raise ValueError("scores must contain at least 1 finite value; got 0")
    rank = ceil((count + 1) * (coverage - 1e-12))  # rounding must not add a rank
    if rank <= count:
        return float(sizes[rank - 1])
    # The exact bound is infinite: extrapolate from the largest score with a normal tail.
    quantile, attained = NormalDist().inv_cdf, count / (count + 1)
    return float(sizes[-1] * quantile((1 + coverage) / 2) / quantile((1 + attained) / 2))


def select_consistent_folds(scores: Array, fold_ids: Array) -> Array:
    """Return a mask, (rows,), without the folds whose errors are far larger than the others'.

    A fold of `MIN_FOLD_ROWS` or more is excluded if its conformal quantile exceeds
    `MAX_FOLD_RATIO` times the median fold's. It takes three such folds to exclude one.
    """
    is_finite = np.isfinite(scores)
    ids, counts = np.unique(fold_ids[is_finite], return_counts=True)
    ids = ids[counts >= MIN_FOLD_ROWS]
    if len(ids) < 3:
        return is_finite
    quantiles = np.array([compute_conformal_quantile(scores[fold_ids == i]) for i in ids])
    return is_finite & ~np.isin(fold_ids, ids[quantiles > MAX_FOLD_RATIO * np.median(quantiles)])


def compute_pooled_multiplier(scores: Array, fold_ids: Array) -> float:
    """Return the half-width of a 90 % interval in standard deviations.

    `scores` (rows,) are out-of-fold errors in standard deviations. The conformal quantile of the
    consistent folds is shrunk towards `PRIOR_MULTIPLIER`, which counts as `PRIOR_ROW_COUNT` rows.
    """
    scores = scores[select_consistent_folds(scores, fold_ids)]
    if not len(scores):
        return PRIOR_MULTIPLIER
    weight = len(scores) / (len(scores) + PRIOR_ROW_COUNT)
    return weight * compute_conformal_quantile(scores) + (1 - weight) * PRIOR_MULTIPLIER
