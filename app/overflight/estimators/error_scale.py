"""Locally scaled conformal intervals from out-of-fold errors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from overflight.estimators.arrays import Array
from overflight.estimators.conformal import compute_pooled_multiplier, select_consistent_folds
from overflight.estimators.inference.error_scale import ErrorScaleParameters
from overflight.estimators.inference.random_effects import Term
from overflight.estimators.random_effects import RandomEffectsRegressor

SD_PER_MEAN_SIZE = 1.2533
PRIOR_ROW_COUNT = 10
MAX_RELATIVE_SIZE = 4.0
# Errors of adjacent rows are correlated, so a term's penalty is fixed and high, not estimated.
TERM_PENALTY = 50.0


def fit_error_scale(
    terms: Sequence[Term],
    X: Array,
    errors: Array,
    model_variance: Array,
    fold_ids: Array,
    prior_sd: float,
    is_calibration_row: Array,
) -> ErrorScaleParameters:
    """Return the interval model for at least one out-of-fold error.

    Args:
        terms: What the size of an error depends on.
        X: The columns that `terms` refer to, (rows, columns).
        errors: Out-of-fold errors, (rows,).
        model_variance: The variance known in advance, such as that of unseen levels, (rows,).
        fold_ids: Each row's fold, (rows,).
        prior_sd: The standard deviation to assume with few rows, in the unit of `errors`.
        is_calibration_row: False for augmented rows, which inform only the relative sizes.
    """
    scores = errors / np.sqrt(prior_sd**2 + model_variance)
    mask = select_consistent_folds(scores, fold_ids)
    X, errors, model_variance, fold_ids, is_calibration_row = (
        array[mask] for array in (X, errors, model_variance, fold_ids, is_calibration_row)
    )
    sd = prior_sd
    for _ in range(3):  # the noise's part of each error depends on `sd` itself
        sizes = SD_PER_MEAN_SIZE * np.abs(errors) * sd / np.sqrt(sd**2 + model_variance)
        sizes = np.minimum(sizes, MAX_RELATIVE_SIZE * sd)
        sd = float((sizes.sum() + PRIOR_ROW_COUNT * prior_sd) / (len(sizes) + PRIOR_ROW_COUNT))
    regressor = RandomEffectsRegressor(
        [replace(term, penalty=term.penalty or TERM_PENALTY) for term in terms], fit_intercept=False
    )
    relative_size = replace(regressor.fit(X, sizes / sd - 1).parameters_, intercept=1.0)
    scale = ErrorScaleParameters(sd, relative_size, multiplier=1.0)
    scores = (errors / scale.predict_sd(X, model_variance))[is_calibration_row]
    return replace(
        scale, multiplier=compute_pooled_multiplier(scores, fold_ids[is_calibration_row])
    )
