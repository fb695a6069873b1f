"""Exact inference by variable elimination, for many rows of evidence at once."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from overflight.estimators.arrays import Array
from overflight.estimators.belief_network.structure import (
    NetworkParameters,
    compute_joint,
    compute_marginal,
)

MAX_CHUNK_CELLS = 1 << 13  # their probabilities stay in the CPU cache
PLAN_CACHE_SIZE = 128


class Posterior(NamedTuple):
    probabilities: Array  # (rows, classes)
    match_counts: Array  # (rows,): training rows that equal the evidence on the features


class _Plan(NamedTuple):
    """The factors to multiply and sum, for rows that have evidence on the same nodes."""

    counts: Array  # (cells,)
    factors: list[Array]  # each (cells, classes)
    strides: Array  # (1 + factors, nodes): from states to a cell of the counts and of each factor
    # A feature is hidden if it has no evidence, and is a parent of a child that has evidence.
    hidden_offsets: Array  # (factors, combinations of the hidden states)


class VariableElimination:
    def __init__(self, network: NetworkParameters) -> None:
        self.counts = network.build_dense_counts()
        *feature_sizes, self._class_count = network.count_shape
        self._feature_count, self._children = len(feature_sizes), network.children
        self._sizes = [*feature_sizes, *(child.table.shape[-2] for child in network.children)]
        self._bits = 1 << np.arange(len(self._sizes), dtype=np.int16)[:, None]
        # Eliminating a set of features gives the same table for every row, so it is cached.
        joint, totals = compute_joint(network.nodes), self.counts.sum(-1, keepdims=True)
        self._get_marginal = cache(partial(compute_marginal, np.ascontiguousarray(joint)))
        self._get_counts = cache(partial(compute_marginal, totals))
        self._get_plan = lru_cache(PLAN_CACHE_SIZE)(self._build_plan)

    def infer_target(self, evidence: Array) -> Posterior:
        """Return the posterior, given the states (features + children, rows); -1 is no evidence."""
        patterns = (self._bits * (evidence >= 0)).sum(axis=0, dtype=np.int16)
        states, pattern_counts = np.maximum(evidence, 0), np.bincount(patterns, minlength=1)
        # Applying the most common pattern to all rows costs less than selecting its rows.
        common_pattern = int(pattern_counts.argmax())
        probabilities, counts = _execute_plan(self._get_plan(common_pattern), states)
        pattern_counts[common_pattern] = 0
        for pattern in pattern_counts.nonzero()[0].tolist():
            (rows,), plan = (patterns == pattern).nonzero(), self._get_plan(pattern)
            probabilities[rows], counts[rows] = _execute_plan(plan, states.take(rows, axis=1))
        return Posterior(probabilities, counts)

    def _build_plan(self, pattern: int) -> _Plan:
        """`pattern` has a bit set for each node with evidence."""
        target = self._feature_count
        observed = {node for node in range(len(self._sizes)) if pattern >> node & 1}
        features = frozenset(node for node in observed if node < target)
        # An unobserved child sums to 1. An observed one prevents the elimination of its parents.
        children = {node: self._children[node - target] for node in sorted(observed - features)}
        axes = features.union([target], *(child.parents for child in children.values()))
        counts, marginal = self._get_counts(features), self._get_marginal(axes)
        child_strides = [self._compute_strides(c.table, node) for node, c in children.items()]
        strides = np.array([*map(self._compute_strides, (counts, marginal)), *child_strides])
        hidden = sorted(axes - features - {target})
        sizes = [self._sizes[node] for node in hidden]
        offsets = strides[1:, hidden] @ np.indices(sizes).reshape(len(sizes), math.prod(sizes))
        strides[:, hidden] = 0
        tables = [marginal, *(child.table for child in children.values())]
        factors = [table.reshape(-1, self._class_count) for table in tables]
        return _Plan(counts.ravel(), factors, strides, offsets)

    def _compute_strides(self, table: Array, *child: int) -> Array:
        """Return the stride (nodes,) of each node in `table`, in cells."""
        strides, shape = np.zeros(len(self._sizes), np.int32), table.shape[:-1]
        for axis, node in enumerate([*range(self._feature_count), *child]):
            if shape[axis] > 1:
                strides[node] = math.prod(shape[axis + 1 :])
        return strides


def _execute_plan(plan: _Plan, states: Array) -> Posterior:
    """Infer every row as if it had evidence on exactly the plan's nodes."""
    cells = np.einsum("tn,nr->tr", plan.strides, states)
    if plan.hidden_offsets.shape[1] > 1:
        weights = _sum_hidden_states(plan, cells[1:])
    else:
        weights = _multiply_factors(plan.factors, cells[1:])
    weights /= np.einsum("ro->r", weights)[:, None]
    return Posterior(weights, plan.counts.take(cells[0]))


def _sum_hidden_states(plan: _Plan, cells: Array) -> Array:
    """Return the weights (rows, classes), given the cells (factors, rows) at hidden state 0."""
    size, offsets = max(MAX_CHUNK_CELLS // plan.hidden_offsets.shape[1], 1), plan.hidden_offsets
    inverse: Array | slice = slice(None)
    if cells.shape[1] > size:  # each row costs a long sum, so duplicates are computed once
        cells, inverse = _find_unique_columns(cells)
    chunks = (cells[:, start : start + size, None] for start in range(0, cells.shape[1], size))
    sums = [_multiply_factors(plan.factors, c + offsets[:, None]).sum(axis=1) for c in chunks]
    return np.concatenate(sums)[inverse]


def _find_unique_columns(cells: Array) -> tuple[Array, Array]:
    """Return `np.unique(cells, axis=1, return_inverse=True)`, much faster."""
    inverse = np.zeros(cells.shape[1], np.int64)
    for factor_cells in cells:
        keys = inverse * (factor_cells.max() + 1) + factor_cells
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return cells[:, first_indices], inverse


def _multiply_factors(factors: Sequence[Array], cells: Array) -> Array:
    """Return the product (..., classes) of `factors` at `cells` (factors, ...)."""
    product = factors[0].take(cells[0], axis=0)
    for factor, factor_cells in zip(factors[1:], cells[1:], strict=True):
        product *= factor.take(factor_cells, axis=0)
    return product
