"""The belief network estimator, and the fitting of its tables to counts.

Most rows of a table with many parents have few counts or none, so each row is shrunk towards the
estimate from fewer parents, with the strength that maximises the marginal likelihood: MacKay and
Peto, "A Hierarchical Dirichlet Language Model" (1995).
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Self

import numpy as np
from scipy.special import gammaln
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from overflight.estimators.arrays import Array
from overflight.estimators.belief_network.inference import VariableElimination
from overflight.estimators.belief_network.ordinal import (
    build_group_codes,
    fit_additive_table,
    project_decreasing,
)
from overflight.estimators.belief_network.structure import (
    NetworkParameters,
    Node,
    OrdinalScale,
    compute_joint,
    compute_marginal,
    normalize_table,
)

PRIOR_STRENGTHS = 2.0 ** np.arange(1, 15)  # in rows
MIN_LOG_LIKELIHOOD_GAIN = 3.0  # a Bayes factor of 20
MAX_INTERACTION_ORDER = 3


class BeliefNetworkClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A belief network of categorical features, an ordinal target and the target's children.

    X holds state codes from 0: the features, then the children. In prediction, -1 is no evidence.

    Args:
        scale: The classes, which y codes from 0.
        state_counts: The number of states of each column. None takes it from X.
        target_parents: The features with an edge to the target. None is all of them.
        child_parents: For each child, the features that it depends on besides the target.
        prior_effects: For some features, the expected effect (states,) on the latent number.
        decreasing: A feature, and how many of its first states the target never rises along.

    Attributes:
        parameters_: `NetworkParameters`, which `VariableElimination` scores.
    """

    def __init__(
        self,
        scale: OrdinalScale,
        state_counts: Sequence[int] | None = None,
        target_parents: Sequence[int] | None = None,
        child_parents: Sequence[Sequence[int]] = (),
        prior_effects: Mapping[int, Array] | None = None,
        decreasing: tuple[int, int] | None = None,
    ) -> None:
        self.scale = scale
        self.state_counts = state_counts
        self.target_parents = target_parents
        self.child_parents = child_parents
        self.prior_effects = prior_effects
        self.decreasing = decreasing

    def fit(self, X: Array, y: Array) -> Self:
        """Fit the states `X` (rows, features + children) to the classes `y` (rows,)."""
        x, y = validate_data(self, X, y, dtype=np.intp)
        sizes = self.state_counts or (x.max(axis=0) + 1).tolist()
        features = range(x.shape[1] - len(self.child_parents))
        self.classes_ = np.arange(len(self.scale.centers))

        def count_rows(columns: Sequence[int]) -> Array:
            shape = [*(sizes[column] for column in columns), len(self.classes_)]
            cells = np.ravel_multi_index((*(x[:, column] for column in columns), y), shape)
            return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)

        counts, children = count_rows(features), []
        nodes = [_fit_feature_node(counts, feature) for feature in features]
        parents = list(features if self.target_parents is None else self.target_parents)
        nodes.append(self._fit_target_node(counts, parents, nodes))
        for column, child_parents in enumerate(map(sorted, self.child_parents), len(features)):
            other_axes = tuple(axis for axis in features if axis not in child_parents)
            child_counts = np.expand_dims(count_rows([*child_parents, column]), other_axes)
            children.append(_fit_child_node(child_counts, child_parents, self.scale))
        indices = np.flatnonzero(counts)
        self.parameters_ = NetworkParameters(
            nodes, children, counts.shape, indices, counts.flat[indices]
        )
        return self

    def predict_proba(self, X: Array) -> Array:
        """Return the posterior probabilities, (rows, classes)."""
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.intp, reset=False)
        return VariableElimination(self.parameters_).infer_target(x.T).probabilities

    def predict(self, X: Array) -> Array:
        """Return the most probable class, (rows,)."""
        return self.predict_proba(X).argmax(axis=1)

    def _fit_target_node(self, counts: Array, parents: list[int], features: list[Node]) -> Node:
        counts = compute_marginal(counts, [*parents, counts.ndim - 1])
        table = _fit_target_table(counts, parents, self.scale, self.prior_effects or {})
        if self.decreasing:
            axis, state_count = self.decreasing
            weights = np.moveaxis(compute_marginal(compute_joint(features), parents), axis, 0)
            view = np.moveaxis(table, axis, 0)[:state_count]
            view[:] = project_decreasing(view, weights[:state_count])
        return Node(parents, table.astype(np.float32))


def _fit_child_node(counts: Array, parents: Sequence[int], scale: OrdinalScale) -> Node:
    """Fit a child of the target and of `parents` to `counts` (*features, states, classes).

    The child is fitted as one more feature, and its edge is then reversed by Bayes' rule. That
    leaves the target's table unchanged for any number of children.
    """
    axis = target = counts.ndim - 2  # the child's axis here is the target's number in the network
    prior = _fit_feature_node(counts, axis).table
    joint = prior * _fit_target_table(counts, [*parents, axis], scale, {})
    return Node([*parents, target], normalize_table(joint, axis).astype(np.float32))


def _fit_feature_node(counts: Array, axis: int) -> Node:
    """Greedily add earlier features as parents, while the marginal likelihood improves."""
    counts = compute_marginal(counts, range(axis + 1))
    parents: list[int] = []
    table = normalize_table(compute_marginal(counts, [axis]) + 0.5, axis)
    while candidates := [feature for feature in range(axis) if feature not in parents]:
        fits = {
            c: _shrink_counts(compute_marginal(counts, [*parents, c, axis]), table, axis)
            for c in candidates
        }
        best = max(fits, key=lambda candidate: fits[candidate][1])
        best_table, gain = fits[best]
        if gain < MIN_LOG_LIKELIHOOD_GAIN:
            break
        parents, table = sorted([*parents, best]), best_table
    return Node(parents, table)


def _fit_target_table(
    counts: Array, parents: Sequence[int], scale: OrdinalScale, prior_effects: Mapping[int, Array]
) -> Array:
    """Start from additive effects, then correct them by the counts of interactions, by order."""
    table = fit_additive_table(counts, parents, scale, prior_effects)
    shape, seen = counts.shape[:-1], np.nonzero(counts.any(axis=-1))
    seen_counts = counts[seen]
    orders = sorted({*range(min(MAX_INTERACTION_ORDER, len(parents)) + 1), len(parents)})
    for subset in (subset for order in orders for subset in combinations(parents, order)):
        codes = build_group_codes(shape, subset)
        groups, group_ids = np.unique(np.broadcast_to(codes, shape)[seen], return_inverse=True)
        expected_counts = normalize_table(table[seen]) * seen_counts.sum(axis=1, keepdims=True)
        prior = normalize_table(_sum_groups(expected_counts, group_ids))
        posterior, gain = _shrink_counts(_sum_groups(seen_counts, group_ids), prior, -1)
        if gain >= MIN_LOG_LIKELIHOOD_GAIN:
            ratios = np.ones((codes.size, seen_counts.shape[1]))
            ratios[groups] = posterior / prior
            table *= ratios.take(codes, axis=0)
    return normalize_table(table)


def _sum_groups(rows: Array, group_ids: Array) -> Array:
    return np.column_stack([np.bincount(group_ids, column) for column in rows.T])


def _shrink_counts(counts: Array, prior: Array, axis: int) -> tuple[Array, float]:
    """Return the Dirichlet posterior mean along `axis`, and its log likelihood gain on `prior`."""
    totals, is_seen = counts.sum(axis, keepdims=True), counts > 0
    seen_counts, seen_priors = counts[is_seen], np.broadcast_to(prior, counts.shape)[is_seen]
    seen_totals = totals[totals > 0]
    log_likelihoods = [
        (gammaln(seen_counts + strength * seen_priors) - gammaln(strength * seen_priors)).sum()
        - (gammaln(seen_totals + strength) - gammaln(strength)).sum()
        for strength in PRIOR_STRENGTHS
    ]
    strength = PRIOR_STRENGTHS[np.argmax(log_likelihoods)]
    gain = max(log_likelihoods) - seen_counts @ np.log(seen_priors)
    return (counts + strength * prior) / (totals + strength), gain
