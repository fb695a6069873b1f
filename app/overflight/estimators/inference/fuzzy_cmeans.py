"""Cluster membership for a fitted `FuzzyCMeans`."""

from dataclasses import dataclass

import numpy as np

from overflight.estimators.arrays import Array

DISTANCE_EPSILON = 1e-12  # added to squared distances, because a row may equal a centre


@dataclass(frozen=True)
class FuzzyClusters:
    centres: Array  # (clusters, features)

    def compute_squared_distances(self, X: Array) -> Array:
        """Return (clusters, rows). Summed by feature, so a row's result is equal in any batch."""
        distances = np.zeros((len(self.centres), len(X)))
        for values, coordinates in zip(X.T, self.centres.T, strict=True):
            distances += np.square(values - coordinates[:, None])
        return distances

    def predict(self, X: Array) -> Array:
        """Return the index of each row's nearest centre, (rows,)."""
        return self.compute_squared_distances(X).argmin(axis=0)

    def predict_proba(self, X: Array) -> Array:
        """Return the memberships, (rows, clusters). Each row sums to 1."""
        inverse_distances = 1 / (self.compute_squared_distances(X) + DISTANCE_EPSILON)
        return (inverse_distances / inverse_distances.sum(axis=0)).T
