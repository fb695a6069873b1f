"""Bagged decision trees, combined by stacking.

Breiman, "Bagging Predictors" (1996), and Wolpert, "Stacked Generalization" (1992).
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from overflight.estimators.arrays import Array
from overflight.estimators.inference.stacking import StackedTrees
from overflight.estimators.inference.tree_ensemble import TreeEnsemble
from overflight.estimators.tree_export import export_decision_trees

_ABSENT_CLASS_LOGIT = -1e4


class StackedBaggingClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A logistic regression on the out-of-fold probabilities of `n_estimators` bootstrap trees.

    `cv` is the fold count. `classes` lists labels that get a column even if `y` lacks them.
    After `fit`, `parameters_` is a `StackedTrees`, which scores without scikit-learn.
    """

    def __init__(
        self,
        n_estimators: int = 9,
        *,
        cv: int = 5,
        max_leaf_nodes: int = 512,
        classes: Sequence[Any] | None = None,
        random_state: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.cv = cv
        self.max_leaf_nodes = max_leaf_nodes
        self.classes = classes
        self.random_state = random_state

    def fit(self, X: Array, y: Array) -> Self:
        """Fit to `X`, (rows, features), and the labels `y`, (rows,), of at least two classes."""
        X, y = validate_data(self, X, y, dtype=float, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_ = np.unique(y) if self.classes is None else np.union1d(self.classes, y)
        y, class_count = self.classes_.searchsorted(y), len(self.classes_)
        rng = np.random.default_rng(self.random_state)
        votes = np.empty((len(X), self.n_estimators, class_count))
        folds = rng.permutation(len(X)) % self.cv
        for fold in np.unique(folds):
            held_out = folds == fold
            trees = self._fit_trees(X[~held_out], y[~held_out], rng)
            votes[held_out] = trees.predict_per_tree(X[held_out])
        regression = LogisticRegression(max_iter=1000).fit(votes.reshape(len(X), -1), y)

        weights = np.zeros((class_count, self.n_estimators * class_count))
        intercepts = np.full(class_count, _ABSENT_CLASS_LOGIT)
        intercepts[regression.classes_] = 0
        # With two classes, only the second has coefficients.
        scored = regression.classes_[-len(regression.coef_) :]
        weights[scored], intercepts[scored] = regression.coef_, regression.intercept_
        self.parameters_ = StackedTrees(self._fit_trees(X, y, rng), weights, intercepts)
        return self

    def predict_proba(self, X: Array) -> Array:
        """Return the probabilities, (rows, classes), in the order of `classes_`."""
        check_is_fitted(self)
        return self.parameters_.predict_proba(validate_data(self, X, dtype=float, reset=False))

    def predict(self, X: Array) -> Array:
        """Return the most probable label of each row, (rows,)."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _fit_trees(self, X: Array, y: Array, rng: np.random.Generator) -> TreeEnsemble:
        trees = [
            DecisionTreeClassifier(
                max_leaf_nodes=self.max_leaf_nodes, random_state=rng.integers(2**31)
            ).fit(X[bootstrap], y[bootstrap])
            for bootstrap in rng.integers(len(X), size=(self.n_estimators, len(X)))
        ]
        return export_decision_trees(trees, len(self.classes_))
