"""Class probabilities for a fitted `StackedBaggingClassifier`."""

from dataclasses import dataclass

import numpy as np

from overflight.estimators.arrays import Array
from overflight.estimators.inference.tree_ensemble import TreeEnsemble

_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class StackedTrees:
    trees: TreeEnsemble
    weights: Array  # of the logistic regression, (classes, trees * classes)
    intercepts: Array  # (classes,)

    def predict_proba(self, X: Array) -> Array:
        """Return the class probabilities, (rows, classes)."""
        logits = np.empty((len(self.intercepts), len(X)))
        for start in range(0, len(X), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            votes = self.trees.predict_per_tree(X[rows])
            logits[:, rows] = np.einsum("rv,cv->cr", votes.reshape(len(votes), -1), self.weights)
        return compute_softmax(logits + self.intercepts[:, None])


def compute_softmax(logits: Array) -> Array:
    """Return the probabilities, (rows, classes), for `logits` of shape (classes, rows)."""
    odds = logits - logits.max(axis=0)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=0)
    return odds.T
