"""Rows to the indicator matrix. A missing saturation is derived from the segment's capacity."""

from collections.abc import Sequence

import numpy as np

from overflight.schema.batch import (
    Array,
    Mask,
    RecordBatch,
    build_category_index,
    encode_categories,
)
from overflight.tasks.congestion.config import CONFIG
from overflight.tasks.congestion.parameters import SegmentCapacity
from overflight.tasks.congestion.schema import ASSUMED, DECLARED, ESTIMATED, INDICATORS


def stack_indicators(rows: RecordBatch) -> Array:
    """Return the indicators as (rows, indicators), in column-major order."""
    return np.array([rows[name] for name in INDICATORS]).T


def estimate_capacities(rows: RecordBatch) -> tuple[SegmentCapacity, ...]:
    """Return each segment's median declared capacity, or else a high percentile of its flow."""
    segments = list(dict.fromkeys(rows["segment"].tolist()))
    codes = encode_categories(rows["segment"], build_category_index(segments))
    flow, saturation = rows["flow"], _compute_declared_saturation(rows)
    implied = flow / np.where((flow > 0) & (saturation > 0), saturation, np.nan)
    declared = np.where(rows.is_present("capacity") & _is_declared(rows), rows["capacity"], implied)
    groups = np.split(np.argsort(codes), np.cumsum(np.bincount(codes))[:-1])
    capacities = []
    for segment, indices in zip(segments, groups, strict=True):
        if np.isnan(declared[indices]).all():
            capacity = max(np.percentile(flow[indices], CONFIG.capacity_percentile), 1)
            capacities.append(SegmentCapacity(segment, float(capacity), ESTIMATED))
        else:
            capacity = np.nanmedian(declared[indices])
            capacities.append(SegmentCapacity(segment, float(capacity), DECLARED))
    return tuple(capacities)


class CapacityTable:
    """Capacities by segment. An unknown segment has the code -1: the last entry, the median."""

    def __init__(self, capacities: Sequence[SegmentCapacity]) -> None:
        values = [entry.capacity for entry in capacities]
        self._codes = build_category_index(entry.segment for entry in capacities)
        self._values = np.append(values, np.median(values))
        self.bases = np.array([*(entry.basis for entry in capacities), ASSUMED], dtype=object)
        self.is_estimated = self.bases == ESTIMATED
        self.segments = frozenset(self._codes)

    def resolve_capacities(self, rows: RecordBatch) -> tuple[Array, Array]:
        """Return each row's capacity, from this table if it has none, and its index in `bases`."""
        codes = encode_categories(rows["segment"], self._codes)
        return np.where(rows.is_present("capacity"), rows["capacity"], self._values[codes]), codes

    def fill_saturation(self, rows: RecordBatch) -> RecordBatch:
        """Return training `rows` with this table's saturation where no capacity is declared."""
        declared = _compute_declared_saturation(rows)
        derived = rows["flow"] / self._values[encode_categories(rows["segment"], self._codes)]
        return rows.replace(saturation=np.where(np.isnan(declared), derived, declared))


def _compute_declared_saturation(rows: RecordBatch) -> Array:
    """Return the saturation of training `rows`, or NaN where the capacity is not declared."""
    derived = rows["flow"] / rows["capacity"]
    saturation = np.where(rows.is_present("saturation"), rows["saturation"], derived)
    return np.where(_is_declared(rows), saturation, np.nan)


def _is_declared(rows: RecordBatch) -> Mask:
    return ~rows.is_present("capacity_basis") | (rows["capacity_basis"] == DECLARED)
