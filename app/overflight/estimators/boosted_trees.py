"""Histogram gradient boosting with monotonic constraints, exported to a `TreeEnsemble`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from overflight.estimators.arrays import Array
from overflight.estimators.tree_export import export_boosting


class BoostedTreesRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """HistGradientBoostingRegressor on numeric features, in which NaN is a missing value.

    The options are scikit-learn's. `monotonic_cst` has 1, 0 or -1 for each feature.

    Attributes:
        parameters_: A `TreeEnsemble`, which predicts on its own.
    """

    def __init__(
        self,
        *,
        monotonic_cst: Sequence[int] | None = None,
        max_iter: int = 100,
        learning_rate: float = 0.1,
        max_leaf_nodes: int = 16,
        min_samples_leaf: int = 20,
        max_features: float = 0.5,
        max_bins: int = 64,
        random_state: int = 0,
    ) -> None:
        self.monotonic_cst = monotonic_cst
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_bins = max_bins
        self.random_state = random_state

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Fit X (rows, features) to y (rows,)."""
        X, y = validate_data(self, X, y, dtype=float, ensure_all_finite="allow-nan", y_numeric=True)
        sample_weight = _check_sample_weight(sample_weight, X, dtype=float)
        quantized = np.column_stack([_quantize_column(column, self.max_bins) for column in X.T])
        model = HistGradientBoostingRegressor(**self.get_params(), early_stopping=False)
        model.fit(quantized, y, sample_weight / sample_weight.mean())
        self.parameters_, self.n_iter_ = export_boosting(model), model.n_iter_
        return self

    def predict(self, X: Array) -> Array:
        """Return the predictions, (rows,)."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        return self.parameters_.predict(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _quantize_column(column: Array, bin_count: int) -> Array:
    """Round to `bin_count` quantiles: scikit-learn's weighted binning is slower than the trees."""
    is_missing = np.isnan(column)
    present = np.sort(column[~is_missing])
    if not len(present):
        return np.zeros(len(column))
    if np.count_nonzero(np.diff(present)) < bin_count:
        return column
    values = np.unique(present[np.linspace(0, len(present) - 1, bin_count).astype(np.intp)])
    nearest = values[((values[1:] + values[:-1]) / 2).searchsorted(column)]
    return np.where(is_missing, np.nan, nearest)
