"""Conversion of fitted scikit-learn trees to a `TreeEnsemble`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from overflight.estimators.arrays import Array
from overflight.estimators.inference.tree_ensemble import TreeEnsemble


class _Nodes(NamedTuple):
    """One tree, with parents before their children. Each array is (nodes,) or (nodes, classes)."""

    is_leaf: Array
    feature: Array
    threshold: Array
    missing_left: Array
    left: Array
    right: Array
    value: Array


def export_boosting(model: Any) -> TreeEnsemble:
    """Return the trees of a fitted HistGradientBoostingRegressor with numeric features only.

    `TreeEnsemble.predict` equals its `predict`, or the logarithm for gamma and Poisson losses.
    This reads scikit-learn's private `_predictors`; an equivalence test guards it.
    """
    if model.is_categorical_ is not None:
        raise ValueError("categorical splits cannot be exported; encode categories as numbers")
    names = ("feature_idx", "num_threshold", "missing_go_to_left", "left", "right", "value")
    records = [predictor.nodes for (predictor,) in model._predictors]
    trees = [_Nodes(nodes["is_leaf"] == 1, *(nodes[name] for name in names)) for nodes in records]
    return _tabulate_trees(trees, model._baseline_prediction.item())


def export_decision_trees(models: Sequence[Any], class_count: int | None = None) -> TreeEnsemble:
    """Return fitted DecisionTreeRegressors, or classifiers of labels 0 to `class_count` - 1.

    `TreeEnsemble.predict_per_tree` equals their `predict`, or their `predict_proba` with a column
    for every class, including those absent from a tree's training rows.
    """
    trees = []
    for model in models:
        tree = model.tree_
        value = tree.value[:, 0]
        value = value[:, 0] if class_count is None else value @ np.eye(class_count)[model.classes_]
        splits = tree.feature, _convert_thresholds(tree.threshold), tree.missing_go_to_left
        left, right = tree.children_left, tree.children_right
        trees.append(_Nodes(left < 0, *splits, left, right, value))
    return _tabulate_trees(trees, 0.0)


def _tabulate_trees(trees: Sequence[_Nodes], baseline: float) -> TreeEnsemble:
    features = np.concatenate([tree.feature[~tree.is_leaf] for tree in trees])
    thresholds = np.concatenate([tree.threshold[~tree.is_leaf] for tree in trees])
    feature_indices = np.unique(features) if len(features) else np.zeros(1, dtype=np.intp)
    bin_edges = [np.union1d(thresholds[features == index], [np.inf]) for index in feature_indices]
    upper_edges = np.concatenate([np.append(edges, np.nan) for edges in bin_edges])
    bin_features = np.repeat(feature_indices, [len(edges) + 1 for edges in bin_edges])
    max_leaf_count = max(tree.is_leaf.sum() for tree in trees)
    bits = 8 if max_leaf_count <= 8 else 16 if max_leaf_count <= 16 else 32
    bit_values = (1 << np.arange(bits)).astype(f"uint{bits}")[:, None]
    words: list[Array] = []
    values, first_words = [], []
    for tree in trees:
        first_words.append(len(words))
        allowed = _compute_allowed_bins(tree, upper_edges, bin_features)
        leaf_values = tree.value[tree.is_leaf]
        for start in range(0, len(allowed), bits):
            leaves = allowed[start : start + bits]
            words.append(np.bitwise_or.reduce(leaves * bit_values[: len(leaves)]))
            values.append(np.zeros((bits + 1, *leaf_values.shape[1:])))
            values[-1][: len(leaves)] = leaf_values[start : start + bits]
    return TreeEnsemble(
        feature_indices=feature_indices,
        bin_edges=tuple(bin_edges),
        leaf_masks=np.column_stack(words),
        leaf_values=np.concatenate(values),
        first_words=np.array(first_words),
        baseline=baseline,
    )


def _compute_allowed_bins(tree: _Nodes, upper_edges: Array, bin_features: Array) -> Array:
    """Return which bins of each feature can lead to each leaf, (leaves, bins)."""
    allowed = np.ones((len(tree.is_leaf), len(upper_edges)), dtype=bool)
    for node in np.flatnonzero(~tree.is_leaf):
        bins = slice(*bin_features.searchsorted([tree.feature[node], tree.feature[node] + 1]))
        goes_left = upper_edges[bins] <= tree.threshold[node]
        goes_left[-1] = tree.missing_left[node]
        allowed[tree.left[node]] = allowed[tree.right[node]] = allowed[node]
        allowed[tree.left[node], bins] &= goes_left
        allowed[tree.right[node], bins] &= ~goes_left
    return allowed[tree.is_leaf]


def _convert_thresholds(thresholds: Array) -> Array:
    """Return the largest float64 values that go left, given that trees round X to float32."""
    nearest = thresholds.astype(np.float32)
    below = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
    middle = (below.astype(float) + np.nextafter(below, np.inf)) / 2
    return np.where(middle.astype(np.float32) > below, np.nextafter(middle, -np.inf), middle)
