"""FP-Growth-Cube: frequent itemsets and association rules, mined on a data cube.

Xu, Yang and Xie, "Exploration and Belief Network Representation of Association Rules between Noise
Event Sets for Single Flight" (2016). Rows are counted once into the cube's cells. Patterns then
grow one attribute at a time, each within the cells that contain it, as on an FP-tree.

Values are coded from 0, and -1 is missing. An itemset has a code for every attribute.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import hypergeom
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from overflight.estimators.arrays import Array

Itemset = tuple[int, ...]

MIN_RULE_ROWS = 5  # in a small table, `min_support` can be a single row


class Cube(NamedTuple):
    """The distinct rows of a table, and their frequencies."""

    cells: Array  # (attributes, cells)
    counts: Array  # (cells,)


class Rule(NamedTuple):
    antecedent: Itemset  # over the columns of X
    consequent: int  # a value of y
    row_count: int
    support: float
    confidence: float
    lift: float


class FPGrowthCube(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Mines the non-redundant rules that conclude y. They are `rules_`, the shortest first.

    A rule must be more confident than each of its generalisations. Against those that are rules,
    and against the empty antecedent, Fisher's exact test must also give a p-value of at most
    `significance`: see Webb, "Discovering Significant Patterns" (2007).
    """

    def __init__(
        self, min_support: float = 0.01, min_confidence: float = 0.5, significance: float = 0.001
    ) -> None:
        self.min_support = min_support
        self.min_confidence = min_confidence
        self.significance = significance

    def fit(self, X: Array, y: Array) -> Self:
        """Mine the integer codes `X` (rows, attributes) and `y` (rows,). `cube_` counts both."""
        x, y = validate_data(self, X, y, dtype=np.intp)
        self.cube_ = build_cube([*x.T, y])
        counts = find_frequent_itemsets(self.cube_, self.min_support)
        empty, rules = (-1,) * x.shape[1], dict[Itemset, Rule]()
        for itemset in sorted(counts, key=lambda itemset: itemset.count(-1), reverse=True):
            antecedent, consequent, count = itemset[:-1], itemset[-1], counts[itemset]
            match_count = counts[*antecedent, -1]
            confidence = count / match_count
            is_strong = count >= MIN_RULE_ROWS and confidence >= self.min_confidence
            if consequent < 0 or antecedent == empty or not is_strong:
                continue
            subsets = set(product(*({code, -1} for code in antecedent))) - {antecedent}
            if any(counts[*s, consequent] * match_count >= count * counts[*s, -1] for s in subsets):
                continue
            baselines = [s for s in subsets if s == empty or (*s, consequent) in rules]
            totals = [counts[*subset, -1] for subset in baselines]
            successes = [counts[*subset, consequent] for subset in baselines]
            if hypergeom.sf(count - 1, totals, successes, match_count).max() <= self.significance:
                support, lift = count / len(y), confidence * len(y) / counts[*empty, consequent]
                rules[itemset] = Rule(antecedent, consequent, count, support, confidence, lift)
        self.rules_ = list(rules.values())
        return self

    def transform(self, X: Array) -> Array:
        """Return whether each row of `X` matches each rule's antecedent, (rows, rules)."""
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.intp, reset=False)
        antecedents = np.reshape([rule.antecedent for rule in self.rules_], (-1, x.shape[1]))
        return ((antecedents < 0) | (antecedents == x[:, None])).all(axis=2)


def build_cube(columns: Sequence[Array]) -> Cube:
    """Return the distinct rows of the code `columns`, each (rows,), with their counts."""
    shape = [int(column.max()) + 2 for column in columns]
    keys = np.ravel_multi_index(tuple(column + 1 for column in columns), shape)
    unique_keys, counts = np.unique(keys, return_counts=True)
    return Cube(np.array(np.unravel_index(unique_keys, shape)) - 1, counts)


def find_frequent_itemsets(cube: Cube, min_support: float) -> dict[Itemset, int]:
    """Return the count of each itemset with at least `min_support`, including the empty one."""
    row_count = int(cube.counts.sum())

    def grow_patterns(
        patterns: Array, cells: Array, pattern_ids: Array, first_attribute: int
    ) -> Iterator[tuple[Itemset, int]]:
        """Extend `patterns` (patterns, attributes). Cube cell `cells[i]` has `pattern_ids[i]`."""
        for attribute in range(first_attribute, len(cube.cells)):
            codes = cube.cells[attribute, cells]
            width = int(codes.max()) + 2
            keys = pattern_ids * width + codes + 1
            counts = np.bincount(keys, cube.counts[cells], len(patterns) * width)
            is_frequent = counts / row_count >= min_support
            is_frequent[::width] = False  # a missing value is not an item
            if is_frequent.any():
                parents, values = np.divmod(np.flatnonzero(is_frequent), width)
                extended = patterns[parents]
                extended[:, attribute] = values - 1
                extended_counts = counts[is_frequent].astype(int).tolist()
                yield from zip(map(tuple, extended.tolist()), extended_counts, strict=True)
                mask, new_ids = is_frequent[keys], np.cumsum(is_frequent) - 1
                yield from grow_patterns(extended, cells[mask], new_ids[keys[mask]], attribute + 1)

    empty, cells = (-1,) * len(cube.cells), np.arange(len(cube.counts))
    itemsets = grow_patterns(np.array([empty]), cells, np.zeros_like(cells), 0)
    return {empty: row_count} | dict(itemsets)
