"""The fitted parameters of a network, and operations on its probability tables.

Nodes are numbered by table axis: the features, then the target. A feature may depend on earlier
features. A child is a further node that depends on the target.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from overflight.estimators.arrays import Array

CONTAMINATION = 1e-3  # the probability that the class is independent of its predicted mean


class OrdinalScale(NamedTuple):
    """The target's classes, as intervals of a latent number."""

    centers: Array  # (classes,)
    edges: Array  # (classes - 1,)


@dataclass(frozen=True)
class Node:
    parents: list[int]
    # (*features, classes), with length 1 on each axis that is neither a parent's nor the node's.
    # A child's is (*features, its states, classes).
    table: Array


@dataclass(frozen=True)
class NetworkParameters:
    nodes: list[Node]  # the features, then the target
    children: list[Node]
    # The training counts (*features, classes), as flat indices and values of the non-zero cells.
    count_shape: tuple[int, ...]
    count_indices: Array
    count_values: Array

    def build_dense_counts(self) -> Array:
        counts = np.zeros(self.count_shape, dtype=np.int32)
        counts.flat[self.count_indices] = self.count_values
        return counts


def compute_joint(nodes: Sequence[Node]) -> Array:
    """Return the probability of every combination of the states of `nodes`."""
    return reduce(np.multiply, (node.table for node in nodes), np.ones(()))


def compute_marginal(table: Array, axes: Collection[int]) -> Array:
    """Return `table` summed over every axis that is not in `axes`, keeping its dimensions."""
    return table.sum(tuple(axis for axis in range(table.ndim) if axis not in axes), keepdims=True)


def normalize_table(table: Array, axis: int = -1) -> Array:
    return table / table.sum(axis, keepdims=True)


def convert_log_odds(log_odds: Array) -> Array:
    """Return probabilities (rows, classes) from the log odds (rows, edges) of being below."""
    cumulative = (1 + np.tanh(log_odds / 2)) / 2
    probabilities = np.ones((len(cumulative), cumulative.shape[1] + 1))
    probabilities[:, :-1] = cumulative
    probabilities[:, 1:] -= cumulative
    return (1 - CONTAMINATION) * probabilities + CONTAMINATION / probabilities.shape[1]


def shift_probabilities(probabilities: Array, edges: Array, shifts: Array) -> Array:
    """Return `probabilities` (rows, classes) with `shifts` (rows,) added to the latent number."""
    cumulative = np.clip(probabilities.cumsum(axis=1)[:, :-1], 1e-9, 1 - 1e-9)
    log_odds = np.log(cumulative / (1 - cumulative))
    # Log odds are nearly linear in the latent number, so they extrapolate past the outer edges.
    positions = edges - shifts[:, None]
    left, rows = edges[1:-1].searchsorted(positions), np.arange(len(positions))[:, None]
    low, high = log_odds[rows, left], log_odds[rows, left + 1]
    widths = edges[left + 1] - edges[left]
    return convert_log_odds(low + (high - low) * (positions - edges[left]) / widths)
