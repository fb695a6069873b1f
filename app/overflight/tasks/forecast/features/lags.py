"""The levels up to a forecast's origin, which is the last measured interval.

Time is the first axis, oldest first: numpy is slow along a last axis of length 18.
"""

from dataclasses import dataclass

import numpy as np

from overflight.schema.batch import Array, Mask
from overflight.tasks.forecast.config import LAG_COUNT

_LAG_INDICES = np.arange(LAG_COUNT)[:, None]


@dataclass(frozen=True, slots=True)
class Histories:
    """Levels, with NaN in the gaps. Most requests have only the lags, so `days_db` is sparse."""

    origins: Array  # (rows,): interval numbers
    latest_db: Array  # (LAG_COUNT, rows)
    long_rows: Array  # the indices of the rows that have older levels
    days_db: Array  # (2 to 7 days of intervals, long_rows), including the lags

    @staticmethod
    def from_days(origins: Array, days_db: Array) -> "Histories":
        long_rows = np.flatnonzero(~np.isnan(days_db[:-LAG_COUNT]).all(axis=0))
        return Histories(origins, days_db[-LAG_COUNT:], long_rows, days_db.take(long_rows, axis=1))

    def compute_range_db(self) -> tuple[Array, Array]:
        """Return the minimum (rows,) and the maximum (rows,) level."""
        min_db, max_db = np.fmin.reduce(self.latest_db), np.fmax.reduce(self.latest_db)
        if len(self.long_rows):
            min_db[self.long_rows] = np.fmin.reduce(self.days_db)
            max_db[self.long_rows] = np.fmax.reduce(self.days_db)
        return min_db, max_db


@dataclass(frozen=True, slots=True)
class Lags:
    """The latest residuals, with spikes clipped and `shift_db` subtracted."""

    residuals_db: Array  # (LAG_COUNT, rows), NaN in the gaps; the last one is always measured
    filled_db: Array  # the same, with the gaps interpolated
    has_started: Mask  # (LAG_COUNT, rows): false before the first measured lag
    shift_db: Array  # (rows,): a persistent level shift
    has_spike: Mask  # (rows,)

    def adjust_days(self, row_indices: Array, days_db: Array) -> Array:
        """Return the residuals `days_db` (times, row_indices), shifted and clipped as the lags."""
        days_db = days_db - self.shift_db[row_indices]
        days_db[-LAG_COUNT:] = self.residuals_db[:, row_indices]
        return days_db


def build_lags(
    residuals_db: Array, spike_threshold_db: Array | float, shift_threshold_db: Array | float
) -> Lags:
    """Return the lag features of `residuals_db` (LAG_COUNT, rows). Thresholds may be per row."""
    is_gap = np.isnan(residuals_db)
    counts = LAG_COUNT - count_lags(is_gap)
    filled_db, has_started = residuals_db.copy(), ~is_gap
    if len(gap_rows := (counts < LAG_COUNT).nonzero()[0]):
        filled_db[:, gap_rows], has_started[:, gap_rows] = _fill_gaps(residuals_db[:, gap_rows])

    median_db = apply_median_filter(filled_db)
    excess_db = filled_db - median_db
    is_spike = abs(excess_db) > spike_threshold_db
    if np.count_nonzero(is_spike):
        # The last lag may be the start of a real change, so spikes are clipped and not removed.
        clipped_db = median_db + np.copysign(spike_threshold_db / 2, excess_db)
        np.copyto(filled_db, clipped_db, where=is_spike)

    residuals_db = np.where(is_gap, np.nan, filled_db)
    threshold_db = shift_threshold_db * np.sqrt(LAG_COUNT / counts)
    shift_db = _estimate_shift_db(residuals_db, counts, threshold_db)
    residuals_db -= shift_db
    filled_db -= shift_db
    return Lags(residuals_db, filled_db, has_started, shift_db, count_lags(is_spike) > 0)


def count_lags(mask: Mask) -> Array:
    """Return the column sums of `mask` (LAG_COUNT, rows). int8 sums faster than bool."""
    return np.add.reduce(mask.view(np.int8), dtype=np.int8)


def apply_median_filter(values: Array) -> Array:
    """Return the running median of 3 along the first axis. Each end repeats its neighbour's."""
    first, second, third = values[:-2], values[1:-1], values[2:]
    medians = np.empty(values.shape)
    inner = np.maximum(first, second, out=medians[1:-1])
    np.minimum(inner, third, out=inner)
    np.maximum(inner, np.minimum(first, second), out=inner)
    medians[0], medians[-1] = inner[0], inner[-1]
    return medians


def compute_medians(values: Array, counts: Array) -> Array:
    """Return `np.nanmedian(values, axis=0)`, much faster, given the `counts` of non-NaN values."""
    ordered, columns = np.sort(values, axis=0), np.arange(len(counts))
    return (ordered[(counts - 1) // 2, columns] + ordered[counts // 2, columns]) / 2


def _estimate_shift_db(residuals_db: Array, counts: Array, threshold_db: Array) -> Array:
    """Return the median residual (rows,), shrunk so that it is 0 within `threshold_db`."""
    shift_db = np.zeros(len(counts))
    # Counting is faster than sorting, and shows that most medians are within the threshold.
    above, below = count_lags(residuals_db > threshold_db), count_lags(residuals_db < -threshold_db)
    if len(rows := (2 * np.maximum(above, below) >= counts).nonzero()[0]):
        median_db = compute_medians(residuals_db[:, rows], counts[rows])
        shrinkage = 1 - threshold_db[rows] ** 2 / np.maximum(median_db**2, 1e-12)
        shift_db[rows] = median_db * np.maximum(shrinkage, 0)
    return shift_db


def _fill_gaps(values: Array) -> tuple[Array, Mask]:
    """Return `values` with each gap set to the mean of its two ends, and `Lags.has_started`."""
    is_measured, rows = ~np.isnan(values), np.arange(values.shape[1])
    has_started = np.logical_or.accumulate(is_measured)
    after = np.minimum.accumulate(np.where(is_measured, _LAG_INDICES, LAG_COUNT)[::-1])[::-1]
    before = np.where(has_started, np.maximum.accumulate(is_measured * _LAG_INDICES), after)
    return (values[before, rows] + values[after, rows]) / 2, has_started
