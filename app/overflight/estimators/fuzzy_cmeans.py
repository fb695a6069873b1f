"""Fuzzy c-means with the exponent m = 2.

Bezdek, "Pattern Recognition with Fuzzy Objective Function Algorithms" (1981). It minimises
J = sum of u_ik² d_ik² by alternating two updates:

    u_ik = d_ik^-2 / sum_j d_jk^-2        centre_i = sum_k u_ik² x_k / sum_k u_ik²
"""

from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from overflight.estimators.arrays import Array
from overflight.estimators.inference.fuzzy_cmeans import DISTANCE_EPSILON, FuzzyClusters

_CHUNK_ROWS = 4096  # a chunk's distances stay in the processor's cache
_MAX_SAMPLE_ROWS = 20_000
_MAX_ITERATIONS = 1000
_COARSE_TOLERANCE, _FINE_TOLERANCE = 1e-3, 1e-5  # of the largest shift of a centre


class FuzzyCMeans(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Fuzzy clusters of standardised features, numbered in the order of their centres' sums.

    It starts from the centres `init`, (clusters, features), whose order it keeps, or else from the
    best of `n_init` runs on a sample. If `ordered`, no feature decreases from one centre to the
    next, so increasing a feature never moves a row to an earlier cluster.
    After `fit`, `parameters_` is a `FuzzyClusters`, which scores without scikit-learn.
    """

    def __init__(
        self,
        n_clusters: int = 4,
        *,
        ordered: bool = False,
        init: Array | None = None,
        n_init: int = 5,
        random_state: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.ordered = ordered
        self.init = init
        self.n_init = n_init
        self.random_state = random_state

    def fit(self, X: Array, y: object = None) -> Self:
        """Fit to `X`, (rows, features). `y` is ignored."""
        X = validate_data(self, X, dtype=float)
        chunks = _build_chunks(X)
        if self.init is None:
            centres, _ = _minimize_objective(chunks, self._search_centres(X), _FINE_TOLERANCE)
            centres = centres[np.argsort(centres.sum(axis=1))]
        elif (centres := np.asarray(self.init, float)).shape != (self.n_clusters, X.shape[1]):
            raise ValueError(f"init must have shape (n_clusters, features); got {centres.shape}")
        if self.ordered or self.init is not None:
            centres, _ = _minimize_objective(chunks, centres, _FINE_TOLERANCE, self.ordered)
        self.parameters_ = FuzzyClusters(centres)
        self.cluster_centers_, self.labels_ = centres, self.parameters_.predict(X)
        return self

    def predict_proba(self, X: Array) -> Array:
        """Return the memberships, (rows, clusters). Each row sums to 1."""
        check_is_fitted(self)
        return self.parameters_.predict_proba(validate_data(self, X, dtype=float, reset=False))

    def predict(self, X: Array) -> Array:
        """Return the cluster in which each row has its largest membership, (rows,)."""
        return self.predict_proba(X).argmax(axis=1)

    def score(self, X: Array, y: object = None) -> float:
        """Return -J on `X`, so that a higher score is better."""
        check_is_fitted(self)
        chunks = _build_chunks(validate_data(self, X, dtype=float, reset=False))
        return -_update_centres(chunks, self.cluster_centers_)[2]

    def _search_centres(self, X: Array) -> Array:
        rng = np.random.default_rng(self.random_state)
        sample = _sample_rows(X, rng)
        chunks = _build_chunks(sample)
        starts = [_initialize_centres(sample, self.n_clusters, rng) for _ in range(self.n_init)]
        runs = [_minimize_objective(chunks, centres, _COARSE_TOLERANCE) for centres in starts]
        return min(runs, key=lambda run: run[1])[0]


def compute_elbow_curve(X: Array, max_clusters: int = 9, seed: int = 0) -> list[float]:
    """Return the mean squared distance to the cluster's mean, for 1 to `max_clusters` clusters."""
    sample = _sample_rows(X, np.random.default_rng(seed))
    errors = []
    for cluster_count in range(1, max_clusters + 1):
        labels = FuzzyCMeans(cluster_count, n_init=3, random_state=seed).fit_predict(sample)
        clusters = (sample[labels == label] for label in np.unique(labels))
        squared_error = sum(len(rows) * rows.var(axis=0).sum() for rows in clusters)
        errors.append(float(squared_error / len(sample)))
    return errors


def _sample_rows(X: Array, rng: np.random.Generator) -> Array:
    if len(X) <= _MAX_SAMPLE_ROWS:
        return X
    return X[rng.choice(len(X), _MAX_SAMPLE_ROWS, replace=False)]


def _initialize_centres(X: Array, cluster_count: int, rng: np.random.Generator) -> Array:
    """Return rows of `X` that are far from each other, as in k-means++."""
    centres = X[rng.integers(len(X), size=1)]
    for _ in range(cluster_count - 1):
        weights = FuzzyClusters(centres).compute_squared_distances(X).min(axis=0) + DISTANCE_EPSILON
        centres = np.vstack([centres, X[rng.choice(len(X), p=weights / weights.sum())]])
    return centres


def _build_chunks(X: Array) -> list[Array]:
    """Return rows as columns (x, 1, |x|²): one product gives distances, and one weighted sums."""
    chunks = (X[start : start + _CHUNK_ROWS].T for start in range(0, len(X), _CHUNK_ROWS))
    return [
        np.ascontiguousarray(np.vstack([x, np.ones(x.shape[1]), np.square(x).sum(axis=0)]))
        for x in chunks
    ]


def _minimize_objective(
    chunks: list[Array], centres: Array, tolerance: float, ordered: bool = False
) -> tuple[Array, float]:
    """Iterate until no centre moves by `tolerance`. Return the centres and J."""
    for _ in range(_MAX_ITERATIONS):
        previous = centres
        centres, weights, objective = _update_centres(chunks, previous)
        if ordered and (np.diff(centres, axis=0) < 0).any():
            # J is a weighted square in each centre, so isotonic regression is the optimal update.
            centres = np.column_stack(
                [isotonic_regression(c, weights=weights).x for c in centres.T]
            )
        if np.abs(centres - previous).max() < tolerance:
            break
    return centres, objective


def _update_centres(chunks: list[Array], centres: Array) -> tuple[Array, Array, float]:
    """Return the next centres, each cluster's sum of u², and J at `centres`."""
    norms = np.square(centres).sum(axis=1)
    # Expanding |x - c|² loses digits in proportion to |c|², which the epsilon must exceed.
    coefficients = np.column_stack(
        [-2 * centres, norms + DISTANCE_EPSILON * (1 + norms), np.ones_like(norms)]
    )
    sums = np.zeros((len(centres), centres.shape[1] + 1))
    objective = 0.0
    for chunk in chunks:
        u = coefficients @ chunk
        np.reciprocal(u, out=u)
        row_objectives = 1 / u.sum(axis=0)
        u *= row_objectives
        u *= u
        sums += u @ chunk[:-1].T
        objective += row_objectives.sum()
    return sums[:, :-1] / sums[:, -1:], sums[:, -1], objective
