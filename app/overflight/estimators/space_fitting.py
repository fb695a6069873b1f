"""Space fitting: a surface through points whose distance from the origin is their target.

Xu, Su and Yang, "Airport noise prediction ensemble model based on space fitting and neural
network" (2016). For a triple a of features with target m, the point is m a / |a|, and a prediction
is where the query's ray meets the surface.

The paper's equations are reconstructed. A least-squares quadric may meet a ray twice or never, so
the surface is a ridge quadratic of the direction. Direction alone loses a's magnitude, so a gets a
constant fourth coordinate, the mean of |a|.
"""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Self

import numpy as np
from scipy.optimize import nnls
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from overflight.estimators.arrays import Array
from overflight.estimators.inference.space_fitting import SurfaceParameters

SPAN = 10.0  # the paper scales each feature to [0, SPAN]
# Slope limits are imposed on a grid of the feature cube, with a margin for the points between.
GRID_SIZE, GRID_MARGIN, GRID_STEP = 7, 0.9, 1e-4


class SpaceFittingRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """One space-fitting surface over three features.

    Args:
        triple: The indices of the features. None selects the first of `rank_triples`.
        feature_count: Only the first `feature_count` features may be used; None allows all.
        feature_range: The range of every feature, which is mapped to the paper's [0, 10].
        max_slopes: Upper bounds of the derivative in the first `len(max_slopes)` features, within
            `feature_range`.
        alpha: The ridge penalty.

    Attributes:
        parameters_: `SurfaceParameters`, which predict on their own.
    """

    def __init__(
        self,
        triple: Sequence[int] | None = None,
        *,
        feature_count: int | None = None,
        feature_range: tuple[float, float] = (0.0, SPAN),
        max_slopes: Sequence[float] = (),
        alpha: float = 0.01,
    ) -> None:
        self.triple = triple
        self.feature_count = feature_count
        self.feature_range = feature_range
        self.max_slopes = max_slopes
        self.alpha = alpha

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Fit X (rows, features) to y (rows,)."""
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True)
        weights = _check_sample_weight(sample_weight, X, dtype=float)
        triple = self.triple or self.rank_triples(X, y, weights)[0]
        self.parameters_ = self._fit_surface(X, y, weights, triple, self.max_slopes)
        return self

    def predict(self, X: Array) -> Array:
        """Return the predictions, (rows,)."""
        check_is_fitted(self)
        return self.parameters_.predict(validate_data(self, X, dtype=float, reset=False))

    def rank_triples(self, X: Array, y: Array, weights: Array) -> list[tuple[int, ...]]:
        """Return all triples by their error on the last quarter of the rows, lowest first.

        The paper keeps those with 60 % of errors within 1 dB, which no triple reaches on real
        measurements. With fewer than three features, the only "triple" is all of them.
        """
        train, validation = slice(-(-len(y) * 3 // 4)), slice(len(y) * 3 // 4, None)

        def compute_error(triple: Sequence[int]) -> float:
            surface = self._fit_surface(X[train], y[train], weights[train], triple, ())
            return float(np.mean((surface.predict(X[validation]) - y[validation]) ** 2))

        feature_count = self.feature_count or X.shape[1]
        return sorted(combinations(range(feature_count), min(feature_count, 3)), key=compute_error)

    def _fit_surface(
        self, X: Array, y: Array, weights: Array, triple: Sequence[int], max_slopes: Sequence[float]
    ) -> SurfaceParameters:
        (low, high), feature_count = self.feature_range, self.feature_count or X.shape[1]
        gain = SPAN / (high - low)
        points = (X[:, triple] - low) * gain
        constant = max(float(np.linalg.norm(points, axis=1).mean()), 1.0)
        weights = weights / weights.mean() if weights.any() else np.ones(len(y))
        design, mean = _build_design(points, constant), float(np.average(y, weights=weights))
        gram = design.T @ (design * weights[:, None]) + self.alpha * np.eye(design.shape[1])
        solution = np.linalg.solve(gram, design.T @ (weights * (y - mean)))
        if limits := {a: max_slopes[f] / gain for a, f in enumerate(triple) if f < len(max_slopes)}:
            slopes, bounds = _build_slope_constraints(len(triple), constant, limits)
            solution = _project_solution(solution, gram / len(y), slopes, bounds)

        size = len(triple) + 1
        embedding = gain * np.eye(feature_count + 1)[:, [*triple, -1]]  # from (features, 1)
        embedding[-1] = [*[-low * gain] * len(triple), constant]
        forms = np.zeros((3, feature_count + 1, feature_count + 1))
        forms[0] = embedding @ embedding.T
        forms[1, -1] = embedding @ solution[:size]
        forms[2] = embedding @ solution[size:].reshape(size, size) @ embedding.T
        return SurfaceParameters(feature_count, forms.reshape(3, 1, -1), mean)


def _build_design(points: Array, constant: float) -> Array:
    """Return the coordinates of each point's direction, then their pairwise products."""
    directions = np.column_stack([points, np.full(len(points), constant)])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    products = directions[:, :, None] * directions[:, None]
    return np.hstack([directions, products.reshape(len(points), -1)])


def _build_slope_constraints(
    axis_count: int, constant: float, limits: dict[int, float]
) -> tuple[Array, Array]:
    """Return A and b such that A @ solution <= b bounds the slope along each axis in `limits`."""
    grid = np.array(list(product(np.linspace(0, SPAN, GRID_SIZE), repeat=axis_count)))
    steps = GRID_STEP * np.eye(axis_count)[list(limits)]
    rises = [_build_design(grid + step, constant) - _build_design(grid, constant) for step in steps]
    return np.vstack(rises) / GRID_STEP, GRID_MARGIN * np.repeat(list(limits.values()), len(grid))


def _project_solution(solution: Array, gram: Array, slopes: Array, bounds: Array) -> Array:
    """Return the least-squares solution subject to `slopes` @ solution <= `bounds`.

    This is least-distance programming: Lawson and Hanson, "Solving Least Squares Problems", ch. 23.
    """
    root = np.linalg.inv(np.linalg.cholesky(gram)).T
    system = np.vstack([-(slopes @ root).T, slopes @ solution - bounds])
    target = np.eye(len(system))[-1]
    residual = system @ nnls(system, target)[0] - target
    return solution - root @ residual[:-1] / residual[-1]
