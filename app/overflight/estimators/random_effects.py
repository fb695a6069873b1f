"""Crossed random effects with bounded random slopes.

The model is that of Henderson, "Best Linear Unbiased Estimation and Prediction under a Selection
Model" (1975). Each term's variance is estimated by the update in MacKay, "Bayesian Interpolation"
(1992). The normal equations are solved by conjugate gradients, and bounds by an active set.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, splu
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from overflight.estimators.arrays import Array
from overflight.estimators.inference.random_effects import (
    RandomEffectsParameters,
    Term,
    TermEncoder,
)
from overflight.estimators.robust import compute_huber_weights

INITIAL_PENALTY = 3.0
MIN_PENALTY = 1e-3  # keeps the equations solvable when there is no noise
# Each term has one pseudo-level with this fraction of the noise variance, so that a term with few
# levels cannot conclude that an unseen level has no effect.
PRIOR_VARIANCE_FRACTION = 0.05
MAX_CG_ITERATIONS = 200
MAX_KEY = 2**53  # keys are computed in float64
GROUP_CHUNK_SIZE = 256


class RandomEffectsRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """An intercept plus shrunk offsets and slopes for combinations of categories.

    Args:
        terms: The model's terms. None gives each column of X a slope.
        huber_sds: The threshold of Huber's loss in robust standard deviations; None for squares.
        fit_intercept: Whether to fit an unpenalised intercept.
        max_iter: Iterations that update the penalties and the Huber weights.
        tol: Relative tolerance of conjugate gradients.

    Attributes:
        parameters_: `RandomEffectsParameters`, which predict on their own.
    """

    def __init__(
        self,
        terms: Sequence[Term] | None = None,
        *,
        huber_sds: float | None = None,
        fit_intercept: bool = True,
        max_iter: int = 6,
        tol: float = 1e-3,
    ) -> None:
        self.terms = terms
        self.huber_sds = huber_sds
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Fit X (rows, columns) to y (rows,). A row counts as `sample_weight` rows."""
        X, y = validate_data(self, X, y, dtype=float, ensure_all_finite="allow-nan", y_numeric=True)
        sample_weight = _check_sample_weight(sample_weight, X, dtype=float)
        terms = self.terms or [Term(slope=column) for column in range(X.shape[1])]
        encoder = _fit_encoder(terms, X, sample_weight)
        level_keys, level_indices = zip(
            *(np.unique(keys, return_inverse=True) for keys in encoder.compute_keys(X)), strict=True
        )
        level_counts = [len(keys) for keys in level_keys]
        term_indices = np.repeat(np.arange(len(terms)), level_counts)
        indices = np.array(level_indices) + np.cumsum([0, *level_counts[:-1]])[:, None]
        design = _build_design(encoder, X, indices, len(term_indices))
        if self.fit_intercept:
            design = sparse.hstack([design, np.ones((len(y), 1))], format="csr")
        centre = float(np.median(y)) if self.fit_intercept else 0.0
        bounds = np.tile([[-np.inf], [np.inf]], design.shape[1])
        bounds[:, : len(term_indices)] = np.array([_get_bounds(t) for t in terms])[term_indices].T

        squared_design = design.power(2)
        is_estimated = np.array([term.penalty is None for term in terms])
        penalties = np.array([INITIAL_PENALTY if t.penalty is None else t.penalty for t in terms])
        target = residuals = y - centre
        solution, ridge = np.zeros((2, design.shape[1]))
        levels, row_count = slice(len(term_indices)), sample_weight.sum()
        self.n_iter_ = self.max_iter if is_estimated.any() or self.huber_sds else 1
        for iteration in range(self.n_iter_):
            weights = sample_weight
            if self.huber_sds:
                weights = sample_weight * compute_huber_weights(residuals, self.huber_sds)
            ridge[levels] = penalties[term_indices]
            precisions = squared_design.T @ weights + ridge
            system = _NormalEquations(design, weights, ridge, precisions)
            solution = system.solve_bounded(target, solution, bounds, self.tol)
            residuals = target - design @ solution
            determined = np.bincount(term_indices, (1 - ridge / precisions)[levels])
            # Squared Huber weights make this the sum of squares of the winsorised residuals.
            squared_error = (weights * residuals) ** 2 @ (1 / np.maximum(sample_weight, 1e-300))
            freedom = max(row_count - 1 - determined.sum(), row_count / 4)
            noise_variance = max(float(squared_error / freedom), 1e-18)
            if iteration < self.n_iter_ - 1:
                prior_square = PRIOR_VARIANCE_FRACTION * noise_variance
                squares = np.bincount(term_indices, solution[levels] ** 2) + prior_square
                estimates = np.maximum(noise_variance * (determined + 1) / squares, MIN_PENALTY)
                penalties = np.where(is_estimated, estimates, penalties)

        self._system = system
        self.parameters_ = RandomEffectsParameters(
            encoder=encoder,
            keys=np.concatenate(level_keys),
            coefficients=np.append(solution[levels], np.zeros(len(terms))),
            variances=noise_variance / np.append(precisions[levels], penalties),
            intercept=centre + float(solution[-1]) if self.fit_intercept else 0.0,
            noise_variance=noise_variance,
            penalties=penalties,
        )
        return self

    def predict(self, X: Array) -> Array:
        """Return the posterior mean, (rows,)."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        return self.parameters_.predict(X)

    def compute_sum_variances(
        self, X: Array, row_weights: Array, group_ids: Array, group_count: int
    ) -> Array:
        """Return the posterior variance of each group's sum of `row_weights` times the prediction.

        The result, (group_count,), uses the full covariance, excludes the rows' own noise, and is
        in units of the noise variance. Rows that share an unseen level share its error.
        """
        check_is_fitted(self)
        parameters, fitted_count = self.parameters_, self._system.design.shape[1]
        indices = parameters.find_indices(X)
        is_unseen = indices >= len(parameters.keys)
        unseen_keys = parameters.encoder.compute_keys(X)[is_unseen]
        _, first_indices, inverse = np.unique(unseen_keys, return_index=True, return_inverse=True)
        unseen_penalties = parameters.penalties[is_unseen.nonzero()[0][first_indices]]
        indices[is_unseen] = fitted_count + inverse
        design = _build_design(parameters.encoder, X, indices, fitted_count + len(first_indices))
        membership = sparse.csr_array(
            (row_weights, (group_ids, np.arange(len(X)))), (group_count, len(X))
        )
        exposures = membership @ design
        variances = exposures[:, fitted_count:].power(2) @ (1 / unseen_penalties)
        factorization, group_weights = self._system.factorize(), membership.sum(axis=1)
        for start in range(0, group_count, GROUP_CHUNK_SIZE):
            groups = slice(start, start + GROUP_CHUNK_SIZE)
            chunk = exposures[groups, :fitted_count].toarray().T
            if self.fit_intercept:
                chunk[-1] = group_weights[groups]
            variances[groups] += (chunk * factorization.solve(chunk)).sum(axis=0)
        return variances

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class _NormalEquations:
    """(design' diag(weights) design + diag(ridge)) solution = design' diag(weights) target."""

    def __init__(self, design: Any, weights: Array, ridge: Array, diagonal: Array) -> None:
        self.design, self._transposed = design, design.T
        self._weights, self._ridge, self._diagonal = weights, ridge, diagonal

    def solve_bounded(self, target: Array, start: Array, bounds: Array, tol: float) -> Array:
        """Return the solution within `bounds` (2, coefficients), iterating from feasible `start`.

        Coefficients that the gradient holds at a bound are fixed. Any that a solve moves past a
        bound are fixed there too, and the others are solved again.
        """
        moments = self._transposed @ (self._weights * target)
        # Jacobi scaling, so that the tolerance applies to rare levels as it does to common ones.
        scales = self._diagonal**-0.5
        tolerance = tol * float(np.linalg.norm(scales * moments))
        solution, descent = start, moments - self._multiply(start)
        is_free = np.where(descent > 0, solution < bounds[1], solution > bounds[0])
        while True:
            free_scales = scales * is_free
            operator = LinearOperator(
                (len(start), len(start)),
                lambda vector, s=free_scales: s * self._multiply(s * vector),
                dtype=float,
            )
            step, _ = cg(
                operator, free_scales * descent, rtol=0, atol=tolerance, maxiter=MAX_CG_ITERATIONS
            )
            unbounded = solution + free_scales * step
            solution = np.clip(unbounded, *bounds)
            if not (is_violated := solution != unbounded).any():
                return solution
            is_free &= ~is_violated
            descent = moments - self._multiply(solution)

    def factorize(self) -> Any:
        """Return the sparse LU factorization of the system matrix."""
        matrix = self._transposed @ self.design.multiply(self._weights[:, None])
        matrix += sparse.diags_array(self._ridge)
        return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)

    def _multiply(self, vector: Array) -> Array:
        return self._transposed @ (self._weights * (self.design @ vector)) + self._ridge * vector


def _get_bounds(term: Term) -> tuple[float, float]:
    lower = -np.inf if term.lower is None else term.lower
    upper = np.inf if term.upper is None else term.upper
    if not lower <= 0 <= upper:
        raise ValueError(f"a term's bounds must include 0; got lower={lower}, upper={upper}")
    if term.penalty is not None and term.penalty <= 0:
        raise ValueError(f"a term's penalty must be positive; got penalty={term.penalty}")
    return lower, upper


def _fit_encoder(terms: Sequence[Term], X: Array, sample_weight: Array) -> TermEncoder:
    factor_columns = sorted({column for term in terms for column in term.factors})
    unseen_codes = np.fmax.reduce(X[:, factor_columns], initial=-1.0) + 1
    strides, key_offsets, key_count = np.zeros((len(terms), len(factor_columns))), [], 1
    for term_strides, term in zip(strides, terms, strict=True):
        positions = [factor_columns.index(column) for column in term.factors]
        sizes = [int(unseen_codes[position]) + 2 for position in positions]
        term_strides[positions] = [prod(sizes[:index]) for index in range(len(sizes))]
        key_offsets.append(key_count + term_strides.sum())  # so that code -1 has a key
        key_count += prod(sizes)
    if key_count > MAX_KEY:
        raise ValueError(f"terms may have {MAX_KEY} combinations of codes; got {key_count}")
    slope_terms = [index for index, term in enumerate(terms) if term.slope is not None]
    slope_columns = np.array([terms[index].slope for index in slope_terms], dtype=np.intp)
    slope_ranges = np.zeros((3, len(slope_terms), 1))
    for index, column in enumerate(X.T[slope_columns]):
        if (is_present := ~np.isnan(column) & (sample_weight > 0)).any():
            values = column[is_present]
            centre = np.average(values, weights=sample_weight[is_present])
            slope_ranges[:, index, 0] = values.min(), values.max(), centre
    return TermEncoder(
        factor_columns=np.array(factor_columns, dtype=np.intp),
        unseen_codes=unseen_codes[:, None],
        strides=strides,
        key_offsets=np.array(key_offsets)[:, None],
        slope_terms=np.array(slope_terms, dtype=np.intp),
        slope_columns=slope_columns,
        slope_ranges=slope_ranges,
    )


def _build_design(encoder: TermEncoder, X: Array, indices: Array, column_count: int) -> Any:
    """Return the sparse (rows, column_count) design matrix for `indices` (terms, rows)."""
    values = np.ones(indices.shape)
    values[encoder.slope_terms] = encoder.compute_covariates(X)
    row_starts = np.arange(len(X) + 1, dtype=np.int32) * len(indices)
    columns = indices.T.astype(np.int32).ravel()
    return sparse.csr_array((values.T.ravel(), columns, row_starts), (len(X), column_count))
