"""Rows are split by time, never at random: one flight is heard at several monitors."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from overflight.schema.batch import Array, RecordBatch


def sort_by_time(rows: RecordBatch) -> Array:
    """Return the row indices, earliest first. Rows with no time come first, in file order."""
    if "time" not in rows:
        return np.arange(len(rows))
    return np.argsort(np.nan_to_num(rows["time"], nan=-np.inf), kind="stable")


def split_by_time(rows: RecordBatch, test_fraction: float = 0.2) -> tuple[Array, Array]:
    """Return the indices of the train rows and of the later test rows, each in time order."""
    order = sort_by_time(rows)
    cut = len(order) - int(len(order) * test_fraction)
    return order[:cut], order[cut:]


def split_rolling_origin(
    rows: RecordBatch, boundaries: Sequence[float] = (0.55, 0.7, 0.85, 1.0)
) -> list[tuple[Array, Array]]:
    """Return the train and validation indices of each rolling-origin fold, in time order.

    A fold validates on the rows between two consecutive `boundaries`, which are fractions of the
    row count, and trains on all earlier rows.
    """
    order = sort_by_time(rows)
    cuts = [int(boundary * len(order)) for boundary in boundaries]
    return [(order[:start], order[start:stop]) for start, stop in pairwise(cuts) if start < stop]
