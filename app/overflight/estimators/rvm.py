"""The relevance vector machine as an estimator. `inference.rvm` has the algorithm and sources."""

from typing import Self

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from overflight.estimators.arrays import Array
from overflight.estimators.inference.rvm import fit_rvm


class RelevanceVectorRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Sparse Bayesian regression on a constant and kernels exp(-|(x - x') / widths|²).

    Args:
        widths: One kernel width, or one per feature.
        candidates: The centres to select from, (any, features). None uses the training rows.
        noise_variance: The fixed noise variance of a row of weight 1. None estimates it.

    Attributes:
        parameters_: `RvmParameters`, which predict on their own.
    """

    def __init__(
        self,
        widths: Array | float = 3.0,
        *,
        candidates: Array | None = None,
        noise_variance: float | None = None,
    ) -> None:
        self.widths = widths
        self.candidates = candidates
        self.noise_variance = noise_variance

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Fit X (rows, features) to y (rows,). `sample_weight` divides a row's noise variance."""
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, X, dtype=float)
        self.parameters_ = fit_rvm(X, y, sample_weight=sample_weight, **self.get_params())
        return self

    def predict(self, X: Array) -> Array:
        """Return the predictive mean, (rows,)."""
        check_is_fitted(self)
        return self.parameters_.predict(validate_data(self, X, dtype=float, reset=False))
