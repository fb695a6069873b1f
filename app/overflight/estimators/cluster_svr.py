"""Clustering, then support vector regression: Xia, Wang, Zhang and Wang's airport noise method."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR
from sklearn.utils.validation import check_is_fitted, validate_data

from overflight.estimators.arrays import Array
from overflight.estimators.inference.svr_scorer import (
    ClusteredSvrParameters,
    ClusteredSvrScorer,
    SvrParameters,
    SvrScorer,
    assign_clusters,
)

KMEANS_INIT_COUNT = 10
FOLD_COUNT = 3
MAX_UNPRUNED_VECTORS = 128  # pruning an SVR of this size saves no measurable time


class ClusteredSVR(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """k-means, then one RBF epsilon-SVR per cluster. A row is predicted by its nearest cluster.

    `n_clusters` is reduced to the number of distinct rows. Each cluster selects one of the
    (C, gamma) pairs in `svr_settings` by cross-validation; ties go to the smallest C.
    `prune_tolerance` is the root mean square change of the training predictions that is allowed
    for removing support vectors. The fitted model is `parameters_`.
    """

    def __init__(
        self,
        n_clusters: int = 2,
        svr_settings: Sequence[tuple[float, float]] = ((1.0, 0.1),),
        epsilon: float = 0.1,
        prune_tolerance: float | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.svr_settings = svr_settings
        self.epsilon = epsilon
        self.prune_tolerance = prune_tolerance
        self.random_state = random_state

    def fit(self, X: Array, y: Array) -> Self:
        """Fit `X` (rows, features) to `y` (rows,)."""
        x, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        centers = self._fit_centers(x)
        labels = assign_clusters(centers, x)
        used_labels = np.unique(labels)
        svrs = [self._fit_cluster(x[labels == label], y[labels == label]) for label in used_labels]
        self.parameters_ = ClusteredSvrParameters(centers[used_labels], svrs)
        return self

    def predict(self, X: Array) -> Array:
        """Return the predictions (rows,) for `X` (rows, features)."""
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.float64, reset=False)
        return ClusteredSvrScorer(self.parameters_).predict(x)

    def _fit_centers(self, x: Array) -> Array:
        if self.n_clusters == 1:
            return x.mean(axis=0, keepdims=True)
        cluster_count = min(self.n_clusters, len(np.unique(x.round(6), axis=0)))
        kmeans = KMeans(cluster_count, n_init=KMEANS_INIT_COUNT, random_state=self.random_state)
        return kmeans.fit(x).cluster_centers_

    def _fit_cluster(self, x: Array, y: Array) -> SvrParameters:
        settings = sorted(self.svr_settings)
        if len(settings) > 1 and len(x) >= FOLD_COUNT:
            settings.sort(key=lambda setting: self._cross_validate(x, y, setting))
        svr = self._fit_svr(x, y, settings[0])
        return svr if self.prune_tolerance is None else _prune_vectors(svr, x, self.prune_tolerance)

    def _cross_validate(self, x: Array, y: Array, setting: tuple[float, float]) -> float:
        """Return the sum of squared errors over contiguous folds."""
        fold_ids, squared_error = np.arange(len(x)) * FOLD_COUNT // len(x), 0.0
        for fold_id in range(FOLD_COUNT):
            in_fold = fold_ids == fold_id
            scorer = SvrScorer(self._fit_svr(x[~in_fold], y[~in_fold], setting), x.mean(axis=0))
            squared_error += ((scorer.predict(x[in_fold]) - y[in_fold]) ** 2).sum()
        return squared_error

    def _fit_svr(self, x: Array, y: Array, setting: tuple[float, float]) -> SvrParameters:
        penalty, gamma = setting
        svr = SVR(C=penalty, gamma=gamma, epsilon=self.epsilon).fit(x, y)
        weights, intercept = svr.dual_coef_[0].copy(), float(svr.intercept_[0])
        return SvrParameters(penalty, gamma, svr.support_vectors_, weights, intercept)


def _prune_vectors(svr: SvrParameters, x: Array, tolerance: float) -> SvrParameters:
    """Keep the fewest vectors whose refitted weights reproduce `svr` on `x` within `tolerance`.

    `svr` is returned unchanged if that takes more than half of its vectors.
    """
    vectors = svr.support_vectors
    if len(vectors) <= MAX_UNPRUNED_VECTORS:
        return svr
    # Pivoted Cholesky ranks the vectors: each is the least similar to all those before it.
    _, pivots, rank, _ = lapack.dpstrf(rbf_kernel(vectors, gamma=svr.gamma))
    ranking = pivots[: min(rank, len(vectors) // 2)] - 1
    kernel = rbf_kernel(x, vectors, gamma=svr.gamma)
    # One QR decomposition gives the least-squares fit of every prefix of `ranking`.
    (r,) = qr(np.column_stack([kernel[:, ranking], kernel @ svr.weights]), mode="r")
    residual_squares = np.cumsum(r[::-1, -1] ** 2)[::-1][: len(ranking) + 1]
    sufficient_counts = np.flatnonzero(residual_squares <= len(x) * tolerance**2)
    if not len(sufficient_counts):
        return svr
    count = max(1, sufficient_counts[0])
    weights = solve_triangular(r[:count, :count], r[:count, -1])
    return replace(svr, support_vectors=vectors[ranking[:count]], weights=weights)
