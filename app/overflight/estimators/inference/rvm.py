"""The relevance vector machine: its parameters, its scoring and the fast sequential solver.

The solver is here because just-in-time learning fits an RVM while it predicts.

Tipping, "Sparse Bayesian Learning and the Relevance Vector Machine" (2001). Tipping and Faul,
"Fast Marginal Likelihood Maximisation for Sparse Bayesian Models" (2003), whose symbols are used
here: alpha and beta are the precisions of a weight and of the noise, and S and Q are a candidate's
sparsity and quality.

They change one basis per step. Here an iteration adds several, deletes those that lower the
marginal likelihood, and re-estimates every alpha at once by Tipping's first rule, which takes far
fewer array operations.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from overflight.estimators.arrays import Array

# Q² / S of a basis that is added; one is deleted at 1. The hysteresis prevents oscillation.
MIN_THETA = 2.0
MAX_COSINE = 0.999  # a candidate this close to an active basis adds only rounding error
MIN_SPARSITY = 1e-7  # of beta; so does one that the active bases span this closely
JITTER = 1e-13  # of beta, against rounding errors that would make the Cholesky factorisation fail
MAX_ADDITIONS = 16  # per iteration
MAX_ITERATIONS = 100
ALPHA_TOLERANCE, BETA_TOLERANCE = 1.0, 0.05  # changes in their logarithms
# Estimating the noise from the start underfits: it would absorb all that is not yet explained.
INITIAL_NOISE_FRACTION = 0.003
WARMUP_BASES_PER_ROOT_ROW = 2.2  # times the square root of the row count
MAX_WARMUP_ITERATIONS = 4
MIN_NOISE_FRACTION = 1e-6
CHUNK_ROWS = 2048


@dataclass(frozen=True)
class RvmParameters:
    """A weighted sum of an optional constant and kernels exp(-|(x - x') / widths|²)."""

    widths: Array  # (features,)
    has_constant: bool
    vectors: Array  # (vectors, features), divided by `widths`
    weights: Array  # (bases,): the constant's, if any, then the vectors'
    precisions: Array  # (bases,): alpha
    noise_variance: float

    def compute_basis(self, X: Array) -> Array:
        """Return the basis functions, (rows, bases), for X (rows, features)."""
        return compute_kernels(augment_points(X / self.widths) @ self.augmented_vectors)

    def predict(self, X: Array) -> Array:
        """Return the predictive mean, (rows,)."""
        chunks = np.split(X, range(CHUNK_ROWS, len(X), CHUNK_ROWS))
        return np.concatenate([self.compute_basis(chunk) @ self.weights for chunk in chunks])

    @cached_property
    def augmented_vectors(self) -> Array:
        return augment_centres(self.vectors, self.has_constant).T.copy()


def fit_rvm(
    X: Array,
    y: Array,
    widths: Array | float,
    *,
    sample_weight: Array | None = None,
    candidates: Array | None = None,
    noise_variance: float | None = None,
) -> RvmParameters:
    """Return the RVM of X (rows, features) and y (rows,). See `RelevanceVectorRegressor`."""
    widths = np.broadcast_to(widths, X.shape[1:]).astype(float)
    vectors = (X if candidates is None else candidates) / widths
    centres = augment_centres(vectors, has_constant=True)
    design = compute_kernels(centres @ augment_points(X / widths).T)
    if sample_weight is not None:
        design *= np.sqrt(sample_weight)
        y = y * np.sqrt(sample_weight)
    norms = np.sqrt(np.vecdot(design, design))
    design /= norms[:, None]
    scale = float(y.std() or np.abs(y).max() or 1.0)
    scaled_variance = None if noise_variance is None else noise_variance / scale**2
    solver = _SequentialSolver(design, y / scale, scaled_variance)
    solver.maximize_likelihood()

    order = np.argsort(solver.active)
    active = solver.active[order]
    units = scale / norms[active]
    return RvmParameters(
        widths=widths,
        has_constant=0 in active,
        vectors=vectors[active[active > 0] - 1],
        weights=solver.mu[order] * units,
        precisions=solver.alpha[order] / units**2,
        noise_variance=float(scale**2 / solver.beta),
    )


def augment_points(points: Array) -> Array:
    """Return (points, features + 2) for (points, features).

    The product of an augmented point and an augmented centre is minus their squared distance, so
    one matrix product gives it for every pair.
    """
    augmented = np.empty((len(points), points.shape[1] + 2))
    augmented[:, :-2], augmented[:, -2], augmented[:, -1] = points, np.vecdot(points, points), 1.0
    return augmented


def augment_centres(centres: Array, has_constant: bool = False) -> Array:
    """Return the counterpart of `augment_points`. The constant is a first centre at distance 0."""
    augmented = np.zeros((has_constant + len(centres), centres.shape[1] + 2))
    view = augmented[int(has_constant) :]
    view[:, :-2], view[:, -2], view[:, -1] = 2 * centres, -1.0, -np.vecdot(centres, centres)
    return augmented


def compute_kernels(exponents: Array) -> Array:
    """Return Gaussian kernels, computed in place from negative squared distances."""
    # The limit keeps subnormal numbers, which are very slow, out of later products.
    return np.exp(np.maximum(exponents, -80.0, out=exponents), out=exponents)


class _SequentialSolver:
    """The active bases and their posterior, for a (candidates, rows) design with unit rows."""

    def __init__(self, design: Array, target: Array, noise_variance: float | None) -> None:
        self.design, self.target = design, target
        self.estimates_noise = noise_variance is None
        self.beta = 1 / (noise_variance or INITIAL_NOISE_FRACTION)
        self.projections = design @ target
        self.active = np.empty(0, dtype=np.intp)
        self.alpha = self.mu = np.empty(0)
        self.gram = np.empty((0, len(design)))  # active bases against every candidate
        self.root = np.empty((0, 0))  # the posterior covariance is root.T @ root

    def maximize_likelihood(self) -> None:
        warmup_count = WARMUP_BASES_PER_ROOT_ROW * np.sqrt(len(self.target)) / MAX_ADDITIONS
        warmup_count = min(warmup_count, MAX_WARMUP_ITERATIONS)
        for iteration in range(MAX_ITERATIONS):
            has_added = self._add_bases()
            update_noise = self.estimates_noise and (iteration >= warmup_count or not has_added)
            if not self._update_precisions(*self._delete_bases(), update_noise) and not has_added:
                break

    def _add_bases(self) -> bool:
        """Add the bases with the largest gains, in sequence. Return whether any was added.

        An addition is one more step of a Cholesky factorisation, which keeps S and Q up to date.
        """
        count, beta = len(self.active), self.beta
        factor = np.empty((count + MAX_ADDITIONS, len(self.design)))
        projected = np.matmul(self.root, self.gram, out=factor[:count])
        projected *= np.sqrt(beta)
        # S, Q and alpha are divided by beta here.
        sparsity = 1 - np.einsum("ij,ij->j", projected, projected)
        quality = self.projections - self.mu @ self.gram
        # An infinite S rules a candidate out.
        sparsity[self.gram.max(axis=0, initial=0.0) > MAX_COSINE] = np.inf
        added = []
        for index in range(count, count + MAX_ADDITIONS):
            sparsity[sparsity <= MIN_SPARSITY] = np.inf
            gains = quality * quality / sparsity
            best = int(gains.argmax())
            if (theta := beta * gains.item(best)) < MIN_THETA:
                break
            cosines, alpha = self.design.dot(self.design[best]), sparsity.item(best) / (theta - 1)
            pivot = (alpha + sparsity.item(best)) ** -0.5
            unexplained = cosines - factor[:index, best].dot(factor[:index])
            row = np.multiply(unexplained, pivot, out=factor[index])
            quality -= pivot * quality.item(best) * row
            sparsity -= row * row
            sparsity[cosines > MAX_COSINE] = np.inf
            added.append((best, beta * alpha, cosines))
        if added:
            bases, alphas, rows = zip(*added, strict=True)
            self.active = np.concatenate([self.active, bases])
            self.alpha = np.concatenate([self.alpha, alphas])
            self.gram = np.concatenate([self.gram, rows])
            self._update_posterior()
        return bool(added)

    def _delete_bases(self) -> tuple[Array, Array]:
        """Delete the bases that lower the marginal likelihood, the worst first.

        Return the remaining weights, and gamma: how well the data determine each of them.
        """
        sigma, mu = self.root.T @ self.root, self.mu.copy()
        variances, is_kept = sigma.diagonal(), np.ones(len(mu), dtype=bool)
        while len(mu):
            gamma = np.maximum(1 - self.alpha * variances, 1e-9)
            theta = mu * mu / (variances * gamma)
            if theta[worst := theta.argmin()] > 1:
                self.active, self.alpha = self.active[is_kept], self.alpha[is_kept]
                self.gram = self.gram[is_kept]
                return mu[is_kept], gamma[is_kept]
            column = sigma[worst] / variances[worst]
            mu -= mu[worst] * column
            sigma -= sigma[worst] * column[:, None]
            # Its row and column are now zero. These values keep it from being selected again.
            is_kept[worst], sigma[worst, worst], mu[worst] = False, 1.0, np.inf
        return mu, mu

    def _update_precisions(self, mu: Array, gamma: Array, update_noise: bool) -> bool:
        """Update the precisions and the posterior. Return False if they have converged."""
        alpha, beta = gamma / (mu * mu), self.beta
        if update_noise:
            residuals = self.target - mu @ self.design[self.active]
            freedom = max(len(residuals) - gamma.sum(), 1e-3)
            beta = 1 / max(residuals @ residuals / freedom, MIN_NOISE_FRACTION)
        has_changed = np.abs(np.log(alpha / self.alpha)).max(initial=0.0) > ALPHA_TOLERANCE
        has_changed |= abs(np.log(beta / self.beta)) > BETA_TOLERANCE
        self.alpha, self.beta = alpha, beta
        self._update_posterior()
        return bool(has_changed)

    def _update_posterior(self) -> None:
        from scipy.linalg.lapack import dpotrf, dtrtri

        if not (count := len(self.active)):
            self.root, self.mu = np.empty((0, 0)), np.empty(0)
            return
        precision = self.beta * self.gram.take(self.active, axis=1)
        precision.flat[:: count + 1] += self.alpha + JITTER * self.beta
        factor, failed = dpotrf(precision, lower=True)
        if failed:
            raise np.linalg.LinAlgError("the weights' precision is not positive definite")
        self.root, _ = dtrtri(factor, lower=True, overwrite_c=True)
        self.mu = self.beta * (self.root @ self.projections[self.active]) @ self.root
