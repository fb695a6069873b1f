"""A back-propagation network whose slope in some features has an upper bound by construction.

The network is a linear term plus one tanh layer. Each unit's output weight is non-negative, and its
weights on the bounded features are non-positive, so the layer never rises with them: Archer and
Wang, "Application of the Back Propagation Neural Network Algorithm with Monotonicity Constraints"
(1993). Their linear weights are at most `max_slopes`. L-BFGS-B enforces all these bounds.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.optimize import fmin_l_bfgs_b
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from overflight.estimators.arrays import Array
from overflight.estimators.inference.bounded_network import NetworkParameters


class BoundedNetworkRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A tanh network for features of about unit scale.

    Args:
        max_slopes: Upper bounds of the derivative in the first `len(max_slopes)` features.
        unit_count: The number of hidden units.
        alpha: The L2 penalty on all weights, for a target of unit variance.
        max_iter: Iterations of L-BFGS-B.
        random_state: The seed of the initial weights.

    Attributes:
        parameters_: `NetworkParameters`, which predict on their own.
    """

    def __init__(
        self,
        max_slopes: Sequence[float] = (),
        *,
        unit_count: int = 10,
        alpha: float = 10.0,
        max_iter: int = 40,
        random_state: int = 0,
    ) -> None:
        self.max_slopes = max_slopes
        self.unit_count = unit_count
        self.alpha = alpha
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(
        self,
        X: Array,
        y: Array,
        sample_weight: Array | None = None,
        initial: NetworkParameters | None = None,
    ) -> Self:
        """Fit X (rows, features) to y (rows,), from random weights or from `initial`."""
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True)
        weights = _check_sample_weight(sample_weight, X, dtype=float).astype(np.float32)
        centre, scale, bounded_count = float(y.mean()), float(y.std()) or 1.0, len(self.max_slopes)
        inputs = np.column_stack([X, np.ones(len(X))]).astype(np.float32)
        target = ((y - centre) / scale).astype(np.float32)
        # One matrix holds all weights. Rows: features, bias, output. Columns: units, linear term.
        shape = (X.shape[1] + 2, self.unit_count + 1)
        lower, upper = np.full(shape, -np.inf), np.full(shape, np.inf)
        lower[-1], upper[:bounded_count, :-1] = 0.0, 0.0
        upper[:bounded_count, -1] = np.divide(self.max_slopes, scale)
        is_constant = np.flatnonzero(np.ptp(X, axis=0) == 0)
        lower[is_constant] = upper[is_constant] = 0.0
        penalties = np.full(shape, self.alpha)
        penalties[-2] = 0.0
        if initial is None:
            start = np.random.default_rng(self.random_state).normal(0, len(lower) ** -0.5, shape)
            start[:bounded_count], start[-1] = -np.abs(start[:bounded_count]), np.abs(start[-1])
            start[:, -1] = 0.0
        else:
            hidden = [initial.hidden_weights, initial.hidden_biases, initial.output_weights / scale]
            linear = np.append(initial.linear_weights, [initial.intercept - centre, 0.0]) / scale
            start = np.column_stack([np.vstack(hidden), linear])

        def compute_loss(vector: Array) -> tuple[float, Array]:
            matrix = vector.reshape(shape).astype(np.float32)
            activations = inputs @ matrix[:-1]
            linear_term = activations[:, -1].copy()
            np.tanh(activations, out=activations)
            matrix[-1, -1] = 0.0
            errors = activations @ matrix[-1] + linear_term - target
            weighted_errors = weights * errors
            output_gradient = weighted_errors @ activations
            output_gradient[-1] = 0.0
            deltas = (1 - activations * activations) * matrix[-1]
            deltas[:, -1] = 1.0
            deltas *= weighted_errors[:, None]
            gradient = np.vstack([inputs.T @ deltas, output_gradient]) + penalties * matrix
            loss = float(weighted_errors @ errors) + (penalties * matrix * matrix).sum()
            return loss / (2 * len(X)), gradient.ravel() / len(X)

        bounds = list(zip(lower.ravel().tolist(), upper.ravel().tolist(), strict=True))
        solution, _, details = fmin_l_bfgs_b(
            compute_loss, start.clip(lower, upper).ravel(), bounds=bounds, maxiter=self.max_iter
        )
        matrix, self.n_iter_ = solution.reshape(shape), details["nit"]
        self.parameters_ = NetworkParameters(
            hidden_weights=matrix[:-2, :-1],
            hidden_biases=matrix[-2, :-1],
            output_weights=scale * matrix[-1, :-1],
            linear_weights=scale * matrix[:-2, -1],
            intercept=centre + scale * float(matrix[-2, -1]),
        )
        return self

    def predict(self, X: Array) -> Array:
        """Return the predictions, (rows,)."""
        check_is_fitted(self)
        return self.parameters_.predict(validate_data(self, X, dtype=float, reset=False))


def average_networks(networks: Sequence[NetworkParameters]) -> NetworkParameters:
    """Return one wide network that predicts the mean of `networks`."""
    return NetworkParameters(
        hidden_weights=np.hstack([network.hidden_weights for network in networks]),
        hidden_biases=np.hstack([network.hidden_biases for network in networks]),
        output_weights=np.hstack([network.output_weights for network in networks]) / len(networks),
        linear_weights=np.mean([network.linear_weights for network in networks], axis=0),
        intercept=float(np.mean([network.intercept for network in networks])),
    )
