"""Decision trees as bit tables, scored without traversal.

Lucchese and others, "QuickScorer: a Fast Algorithm to Rank Documents with Additive Ensembles of
Regression Trees" (2015). Each leaf is one bit of a word. Thresholds divide each feature into bins,
and a table holds the leaves that each bin allows. A row's leaves are the AND of one table row per
feature. Three optimisations apply:

1. A value's bin is read from a uniform grid, not searched for.
2. Features with few bins share one table of their combinations, so there are fewer rows to AND.
3. One multiplication identifies a word's set bit: Leiserson, Prokop and Randall, "Using de Bruijn
   Sequences to Index a 1 in a Computer Word" (1998).

The table has a bit per distinct threshold and leaf: keep unbinned trees to a few thousand leaves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from operator import iand

import numpy as np

from overflight.estimators.arrays import Array

GRID_CELL_COUNT = 1024
MAX_JOINT_ROWS = 4096
CHUNK_BYTES = 1 << 18  # a chunk's words stay in the processor's cache
DE_BRUIJN_MULTIPLIERS = {8: 0x17, 16: 0x09AF, 32: 0x077CB531}  # by bits per word


@dataclass(frozen=True)
class TreeEnsemble:
    """Exported trees. See `overflight.estimators.tree_export`."""

    feature_indices: Array  # (features,): the columns that are split on
    bin_edges: tuple[Array, ...]  # per feature: upper edges, ending with infinity; then a NaN bin
    leaf_masks: Array  # (bins of all features, words)
    leaf_values: Array  # (words * (bits + 1),) or with (classes,): a word's last value is 0
    first_words: Array  # (trees,)
    baseline: float

    def predict(self, X: Array) -> Array:
        """Return `baseline` plus the sum of single-output trees, (rows,), to about six digits."""
        kernel, total = self._kernel, np.empty(len(X))
        for rows, slots in kernel.iterate_leaf_slots(X):
            total[rows] = np.vecdot(kernel.float32_values.take(slots, mode="wrap"), kernel.ones)
        return total + self.baseline

    def predict_per_tree(self, X: Array) -> Array:
        """Return every tree's prediction, (rows, trees) or (rows, trees, classes)."""
        predictions = np.empty((len(X), len(self.first_words), *self.leaf_values.shape[1:]))
        for rows, slots in self._kernel.iterate_leaf_slots(X):
            word_values = self._kernel.values.take(slots, axis=0)
            predictions[rows] = np.add.reduceat(word_values, self.first_words, axis=1)
        return predictions

    @cached_property
    def _kernel(self) -> "_LeafKernel":
        return _LeafKernel(self)


class _LeafKernel:
    """Lookup tables derived from a `TreeEnsemble` on first use."""

    def __init__(self, trees: TreeEnsemble) -> None:
        self._feature_indices, self._binner = trees.feature_indices, _Binner(trees.bin_edges)
        self._masks, self._strides, self._offsets = _build_joint_table(trees)
        word_count, bits = self._masks.shape[1], 8 * self._masks.itemsize
        self._chunk_size = max(CHUNK_BYTES // self._masks[0].nbytes, 1)
        # A word has at most one bit set. The top bits of its product tell which, or that none is.
        self._multiplier, self._shift = DE_BRUIJN_MULTIPLIERS[bits], bits - bits.bit_length()
        slots = [(self._multiplier << bit) % 2**bits >> self._shift for bit in range(bits + 1)]
        output_shape = trees.leaf_values.shape[1:]
        values = np.zeros((word_count, 2 * bits, *output_shape))
        values[:, slots] = trees.leaf_values.reshape(word_count, bits + 1, *output_shape)
        self.values = values.reshape(-1, *output_shape)
        self.float32_values = self.values.astype(np.float32)
        self.ones = np.ones(word_count, np.float32)
        first_slots = 2 * bits * np.arange(word_count)
        first_slots = first_slots.astype(np.min_scalar_type(len(self.values)))
        self._first_slots = np.tile(first_slots, (self._chunk_size, 1))  # faster than broadcasting

    def iterate_leaf_slots(self, X: Array) -> Iterator[tuple[slice, Array]]:
        """Yield each chunk's rows, and its indices into `values`, (chunk rows, words)."""
        bins = self._binner.find_bins(X.T[self._feature_indices].astype(float, copy=False))
        mask_indices = (self._strides.dot(bins.astype(float)) + self._offsets).astype(np.intp)
        for start in range(0, len(X), self._chunk_size):
            rows = slice(start, start + self._chunk_size)
            words = reduce(iand, (self._masks.take(i, axis=0) for i in mask_indices[:, rows]))
            words *= self._multiplier
            words >>= self._shift
            yield rows, words + self._first_slots[: len(words)]


class _Binner:
    """Equivalent to `searchsorted` on each feature's edges, with bins numbered across features."""

    def __init__(self, bin_edges: Sequence[Array]) -> None:
        finite = [edges[:-1] if len(edges) > 1 else np.zeros(1) for edges in bin_edges]
        self._low, self._high = np.array([edges[[0, -1]] for edges in finite]).T[..., None]
        self._gain = GRID_CELL_COUNT / np.maximum(self._high - self._low, 1e-100)
        self._first_cells = (GRID_CELL_COUNT + 2.0) * np.arange(len(bin_edges))[:, None]
        self._nan_cells = self._first_cells + GRID_CELL_COUNT + 1
        self._upper_edges = np.concatenate([np.append(edges, np.nan) for edges in bin_edges])
        # A cell's first bin is the first whose upper edge is not in an earlier cell.
        edge_cells = []
        for index, edges in enumerate(bin_edges):
            infinity_and_nan_cells = self._nan_cells[index] - [1, 0]
            edge_cells += [self._find_cells(edges[None, :-1])[index], infinity_and_nan_cells]
        all_cells = np.arange(self._nan_cells.max() + 1)
        self._first_bins = np.concatenate(edge_cells).searchsorted(all_cells)

    def find_bins(self, columns: Array) -> Array:
        """Return the bins of `columns`, both (features, rows)."""
        values = columns.ravel()
        bins = self._first_bins.take(self._find_cells(columns).ravel())
        # Only a value that shares its cell with an edge can belong to a later bin.
        (pending,) = (values > self._upper_edges.take(bins)).nonzero()
        while len(pending):
            bins[pending] += 1
            pending = pending[values[pending] > self._upper_edges[bins[pending]]]
        return bins.reshape(columns.shape)

    def _find_cells(self, columns: Array) -> Array:
        cells = np.minimum(columns, self._high)
        np.maximum(cells, self._low, out=cells)
        cells -= self._low
        cells *= self._gain
        cells += self._first_cells
        return np.fmin(cells, self._nan_cells, out=cells).astype(np.intp)


def _build_joint_table(trees: TreeEnsemble) -> tuple[Array, Array, Array]:
    """Return masks for each combination of bins in each feature group, with strides and offsets.

    A row's mask indices, (groups,), are strides (groups, features) times its bins, plus offsets.
    """
    bin_counts = [len(edges) + 1 for edges in trees.bin_edges]
    first_bins = np.cumsum([0, *bin_counts[:-1]])
    feature_masks, groups = np.split(trees.leaf_masks, first_bins[1:]), _group_features(bin_counts)
    tables, strides = [], np.zeros((len(groups), len(bin_counts)))
    for group_strides, group in zip(strides, groups, strict=True):
        group_strides[group] = np.cumprod([1, *(bin_counts[feature] for feature in group[:-1])])
        tables.append(reduce(_combine_masks, (feature_masks[feature] for feature in group)))
    offsets = np.cumsum([0, *map(len, tables[:-1])]) - strides @ first_bins
    return np.concatenate(tables), strides, offsets[:, None]


def _group_features(bin_counts: Sequence[int]) -> list[list[int]]:
    """Pack the features into groups of at most `MAX_JOINT_ROWS` combinations, by first fit."""
    groups: list[list[int]] = []
    for feature in sorted(range(len(bin_counts)), key=bin_counts.__getitem__, reverse=True):
        for group in groups:
            if prod(bin_counts[member] for member in [*group, feature]) <= MAX_JOINT_ROWS:
                group.append(feature)
                break
        else:
            groups.append([feature])
    return groups


def _combine_masks(inner: Array, outer: Array) -> Array:
    return (outer[:, None] & inner).reshape(-1, inner.shape[1])
