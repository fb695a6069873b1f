"""Convex weights for candidates' out-of-fold predictions.

Breiman, "Stacked Regressions" (1996). The weights are non-negative and sum to at most 1, and a
reference model takes the rest. So the blend is monotone wherever every candidate is.
"""

import numpy as np

from overflight.estimators.arrays import Array
from overflight.estimators.robust import compute_huber_weights, estimate_robust_sd

PRIOR_ROW_COUNT = 30.0
IRLS_ITERATIONS = 4
SUM_CONSTRAINT_WEIGHT = 1e3


def fit_blend_weights(
    deviations: Array,
    residuals: Array,
    fold_ids: Array,
    prior_weights: Array,
    huber_sds: float = 3.0,
) -> Array:
    """Return weights (candidates,) for which `deviations @ weights` best predicts `residuals`.

    Args:
        deviations: Each candidate's prediction minus the reference's, (rows, candidates).
        residuals: The target minus the reference's prediction, (rows,).
        fold_ids: Each row's fold, (rows,). Residuals are scaled per fold, so that a corrupt fold
            counts for less.
        prior_weights: The result without rows. It counts as `PRIOR_ROW_COUNT` rows.
        huber_sds: The threshold of Huber's loss in robust standard deviations.
    """
    from scipy.optimize import nnls

    if not len(residuals):
        return prior_weights
    scales = np.empty(len(residuals))
    for fold_id in np.unique(fold_ids):
        scales[fold_ids == fold_id] = estimate_robust_sd(residuals[fold_ids == fold_id])
    scales = np.maximum(scales, np.median(scales))  # an unusually accurate fold must not dominate
    # The last column is the reference's, whose deviation is zero.
    design = np.column_stack([deviations / scales[:, None], np.zeros(len(scales))])
    target = residuals / scales
    weights = prior = np.append(prior_weights, 1 - prior_weights.sum())
    # A prior row is one in which a candidate deviates by half a standard deviation.
    penalty = np.sqrt(PRIOR_ROW_COUNT) / 2 * np.eye(len(prior))[:-1]
    total = np.full((1, len(prior)), SUM_CONSTRAINT_WEIGHT * np.sqrt(len(target)))
    for _ in range(IRLS_ITERATIONS):
        roots = np.sqrt(compute_huber_weights(target - design @ weights, huber_sds))
        weights, _ = nnls(
            np.vstack([design * roots[:, None], penalty, total]),
            np.concatenate([target * roots, penalty @ prior, total[:, 0]]),
        )
    return weights[:-1] / weights.sum()
