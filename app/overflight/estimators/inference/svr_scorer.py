"""The fitted parameters of `ClusteredSVR`, and their scorer, which needs only numpy."""

from dataclasses import dataclass

import numpy as np

from overflight.estimators.arrays import Array

CHUNK_ROW_COUNT = 96  # the kernel matrix of one chunk stays in the CPU cache


@dataclass(frozen=True)
class SvrParameters:
    """One epsilon-SVR with an RBF kernel."""

    penalty: float  # C
    gamma: float
    support_vectors: Array  # (vectors, features)
    weights: Array  # (vectors,)
    intercept: float


@dataclass(frozen=True)
class ClusteredSvrParameters:
    centers: Array  # (clusters, features)
    svrs: list[SvrParameters]  # one per center


def assign_clusters(centers: Array, x: Array) -> Array:
    """Return the index (rows,) of the center nearest to each row of `x` (rows, features)."""
    return ((centers**2).sum(axis=1) - 2 * x @ centers.T).argmin(axis=1)


class SvrScorer:
    """Evaluates the RBF kernel with one matrix product and one exponential.

    -gamma |x - v|^2 is the product of (x, |x|^2, 1) and gamma (2 v, -1, -|v|^2). float32 makes that
    three times as fast, and subtracting `center` keeps the terms and their rounding errors small.
    Rows are multiplied separately: the rounding of a matrix product depends on its shape, so a
    row's prediction would depend on its batch.
    """

    def __init__(self, svr: SvrParameters, center: Array) -> None:
        vectors = svr.support_vectors - center
        terms = np.vstack([2 * vectors.T, -np.ones(len(vectors)), -np.vecdot(vectors, vectors)])
        self._center = center
        self._terms = np.ascontiguousarray(svr.gamma * terms, np.float32)
        self._weights = svr.weights.astype(np.float32)
        self._intercept = svr.intercept

    def predict(self, x: Array) -> Array:
        """Return the predictions (rows,) for `x` (rows, features)."""
        terms = np.ones((len(x), len(self._terms)), np.float32)
        terms[:, :-2] = x - self._center
        terms[:, -2] = np.vecdot(terms[:, :-2], terms[:, :-2])
        y = np.empty(len(x))
        for start in range(0, len(x), CHUNK_ROW_COUNT):
            chunk = slice(start, start + CHUNK_ROW_COUNT)
            kernel = np.vecmat(terms[chunk], self._terms)
            y[chunk] = np.vecdot(np.exp(kernel, out=kernel), self._weights)
        return y + self._intercept


class ClusteredSvrScorer:
    def __init__(self, parameters: ClusteredSvrParameters) -> None:
        self._centers = parameters.centers
        self._scorers = list(map(SvrScorer, parameters.svrs, self._centers))

    def predict(self, x: Array) -> Array:
        """Return the predictions (rows,) for `x` (rows, features), each by its nearest cluster."""
        if len(self._scorers) == 1:
            return self._scorers[0].predict(x)
        labels = assign_clusters(self._centers, x)
        y = np.empty(len(x))
        for label in set(labels.tolist()):
            in_cluster = labels == label
            y[in_cluster] = self._scorers[label].predict(x[in_cluster])
        return y
