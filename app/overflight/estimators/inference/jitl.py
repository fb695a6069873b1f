"""The parameters and scoring of just-in-time learning. `estimators.jitl` has the sources."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from overflight.estimators.arrays import Array
from overflight.estimators.inference.rvm import (
    RvmParameters,
    augment_centres,
    augment_points,
    compute_kernels,
    fit_rvm,
)

DISTANCE_WEIGHT = 0.7  # lambda: the distance's weight in the similarity; the angle has the rest


@dataclass(frozen=True)
class JustInTimeParameters:
    """The training rows, from which an RVM is fitted for every query."""

    widths: Array  # (features,)
    inputs: Array  # (rows, features)
    target: Array  # (rows,)
    neighbour_count: int

    def predict(self, X: Array, steps: Array | None = None) -> Array:
        """Return predictions, (rows,). `steps` (rows, features): see `find_similar_rows`."""
        inputs, predictions = self.inputs / self.widths, np.empty(len(X))
        for index, query in enumerate(X / self.widths):
            step = None if steps is None else steps[index] / self.widths
            neighbours = find_similar_rows(inputs, query, self.neighbour_count, step)
            mean = self.target[neighbours].mean()
            rvm = fit_rvm(inputs[neighbours], self.target[neighbours] - mean, 1.0)
            predictions[index] = mean + rvm.predict(query[None])[0]
        return predictions


@dataclass(frozen=True)
class LocalRvmParameters:
    """A global RVM, and other weights for its basis in the neighbourhood of each anchor."""

    rvm: RvmParameters
    anchors: Array  # (anchors, features), divided by the RVM's widths
    weights: Array  # (anchors, bases)

    def predict_local_and_global(self, X: Array) -> tuple[Array, Array]:
        """Return the predictions of the nearest local model and of the global RVM, both (rows,)."""
        points = augment_points(X / self.rvm.widths)
        basis = compute_kernels(points @ self.rvm.augmented_vectors)
        nearest = (points @ self._augmented_anchors).argmax(axis=1)
        return np.vecdot(basis, self.weights.take(nearest, axis=0)), basis @ self.rvm.weights

    @cached_property
    def _augmented_anchors(self) -> Array:
        return augment_centres(self.anchors).T.copy()


def find_similar_rows(inputs: Array, query: Array, count: int, step: Array | None = None) -> Array:
    """Return the indices of at most `count` rows of `inputs`, the most similar to `query` first.

    Similarity is by distance. Given the query's `step` from its predecessor, `inputs` is a series:
    the angle between the steps counts too, and rows with an opposite step are excluded.
    """
    squares = np.square(inputs - query).sum(axis=1)
    if step is None or not step.any():
        return np.argsort(squares, kind="stable")[:count]
    steps = np.diff(inputs, axis=0, prepend=inputs[:1])
    cosines = steps @ step / np.maximum(np.linalg.norm(steps, axis=1) * np.linalg.norm(step), 1e-12)
    similarity = DISTANCE_WEIGHT * np.exp(-squares / 2) + (1 - DISTANCE_WEIGHT) * cosines
    # The first row has no step and a cosine of 0, so at least one row is eligible.
    eligible = np.flatnonzero(cosines >= 0)
    return eligible[np.argsort(-similarity[eligible], kind="stable")[:count]]
