"""Just-in-time learning: a query is predicted by a model of the most similar training rows.

Chen and Wang, on predicting aircraft fuel consumption from reconstructed samples, after Cheng and
Chiu, "A New Data-Based Methodology for Nonlinear Process Modeling" (2004).
"""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from overflight.estimators.arrays import Array
from overflight.estimators.inference.jitl import JustInTimeParameters, LocalRvmParameters
from overflight.estimators.rvm import RelevanceVectorRegressor


class JustInTimeRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """As published: fits an RVM to each query's most similar rows, and then discards it.

    Args:
        widths: One kernel width, or one per feature. They also scale the distances.
        neighbour_count: The number of rows in each fit.

    Attributes:
        parameters_: `JustInTimeParameters`, which predict on their own.
    """

    def __init__(self, widths: Array | float = 3.0, *, neighbour_count: int = 60) -> None:
        self.widths = widths
        self.neighbour_count = neighbour_count

    def fit(self, X: Array, y: Array) -> Self:
        """Store X (rows, features) and y (rows,)."""
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True)
        widths = np.broadcast_to(self.widths, X.shape[1:]).astype(float)
        self.parameters_ = JustInTimeParameters(widths, X, y, self.neighbour_count)
        return self

    def predict(self, X: Array, steps: Array | None = None) -> Array:
        """Return the predictions, (rows,).

        If the training rows form a series, `steps` (rows, features) may give each query's
        difference from its predecessor. The angle between steps then enters the similarity.
        """
        check_is_fitted(self)
        return self.parameters_.predict(validate_data(self, X, dtype=float, reset=False), steps)


class LocalRvmRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Just-in-time learning with the local models precomputed, so that prediction fits nothing.

    A local model keeps the global RVM's basis, and solves its weights again on the rows nearest to
    an anchor. The global weights are the prior mean. A query uses the nearest anchor's model.

    Args:
        rvm: The global `RelevanceVectorRegressor`. None uses its defaults.
        neighbour_count: The number of rows in each neighbourhood.
        anchors: The neighbourhoods' centres, (anchors, features). None uses the training rows.

    Attributes:
        parameters_: `LocalRvmParameters`, which predict on their own.
    """

    def __init__(
        self,
        rvm: RelevanceVectorRegressor | None = None,
        *,
        neighbour_count: int = 100,
        anchors: Array | None = None,
    ) -> None:
        self.rvm = rvm
        self.neighbour_count = neighbour_count
        self.anchors = anchors

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Fit X (rows, features) to y (rows,). `sample_weight` divides a row's noise variance."""
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True)
        sample_weight = _check_sample_weight(sample_weight, X, dtype=float)
        rvm = clone(self.rvm or RelevanceVectorRegressor()).fit(X, y, sample_weight).parameters_
        basis, points = rvm.compute_basis(X), X / rvm.widths
        residuals = y - basis @ rvm.weights
        prior = np.diag(rvm.precisions * rvm.noise_variance)
        anchors = points if self.anchors is None else self.anchors / rvm.widths
        count, shifts = min(self.neighbour_count, len(X)), np.empty((len(anchors), len(prior)))
        for index, anchor in enumerate(anchors):
            offsets = points - anchor
            neighbours = np.argpartition(np.vecdot(offsets, offsets), count - 1)[:count]
            weighted = basis[neighbours].T * sample_weight[neighbours]
            precision = weighted @ basis[neighbours] + prior
            shifts[index] = np.linalg.solve(precision, weighted @ residuals[neighbours])
        self.parameters_ = LocalRvmParameters(rvm, anchors, rvm.weights + shifts)
        return self

    def predict(self, X: Array) -> Array:
        """Return the predictions of the nearest local models, (rows,)."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=float, reset=False)
        return self.parameters_.predict_local_and_global(X)[0]
