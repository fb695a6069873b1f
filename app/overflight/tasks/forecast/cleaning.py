"""Rows that are rejected, and outliers that are excluded from fitting."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from overflight.errors import Message
from overflight.schema.batch import Mask, RecordBatch
from overflight.schema.timestamps import HOUR_S
from overflight.schema.validation import RowError, build_row_errors
from overflight.tasks.forecast.config import CONFIG
from overflight.tasks.forecast.features.lags import apply_median_filter
from overflight.tasks.forecast.features.requests import HOURLY_LIMIT_DB, compute_limit_db
from overflight.tasks.forecast.features.series import (
    Series,
    compute_spacing_s,
    group_by_monitor,
    is_coarser,
    parse_step_s,
)
from overflight.tasks.forecast.features.time_grid import DAYS_PER_WEEK, TimeGrid

_MIN_SPIKE_RATE = 0.01
_SUSTAINED_QUANTILE = 0.999  # two consecutive outliers are rarer than 1 in 1,000
_MISSING_MONITOR = Message("missing_monitor", "is missing, though other rows name theirs")
_IMPLAUSIBLE = Message("implausible_level", "is implausibly high for the length of its interval")


def find_invalid_training_rows(rows: RecordBatch, options: Mapping[str, Any]) -> list[RowError]:
    """Return an error for each row with no monitor, or in a log coarser than the `step` option."""
    step_s = parse_step_s(options["step"]) if options["step"] else HOUR_S
    has_monitor = rows.is_present("monitor")
    errors = build_row_errors(~has_monitor & has_monitor.any(), rows, "monitor", _MISSING_MONITOR)
    for indices in group_by_monitor(rows).values():
        if is_coarser(spacing_s := compute_spacing_s(rows["time"][indices]), step_s):
            reason = Message(
                "log_too_coarse",
                "is in a log with a reading every {spacing_min:g} min,"
                " too few for a step of {step_min:g} min",
                spacing_min=spacing_s / 60,
                step_min=step_s / 60,
            )
            errors += [RowError(index, "time", reason) for index in indices.tolist()]
    return errors


def find_implausible_rows(rows: RecordBatch) -> list[RowError]:
    """Return an error for each reading of a log that exceeds the limit for its monitor's step."""
    is_outlier = rows["level_db"] > HOURLY_LIMIT_DB
    for monitor in set(rows["monitor"][is_outlier].tolist()):
        in_log = np.equal(rows["monitor"], np.array(monitor, object))
        is_outlier[in_log] = rows["level_db"][in_log] > compute_limit_db(rows["time"][in_log])
    return build_row_errors(is_outlier, rows, "level_db", _IMPLAUSIBLE)


def mark_isolated_peaks(rows: RecordBatch, step_s: int) -> Mask:
    """Return which readings of logs finer than `step_s` are far above every sustained level.

    One such reading dominates its interval's energy. Aircraft are peaks too, but they often span
    two readings, so their levels count as sustained.
    """
    is_peak = np.zeros(len(rows), dtype=bool)
    for indices in group_by_monitor(rows).values():
        times_s = rows["time"][indices]
        if 0 < compute_spacing_s(times_s) <= step_s / 2:
            # Each time counts once, or a duplicate row would make its level a sustained one.
            _, first_indices, time_ids = np.unique(times_s, return_index=True, return_inverse=True)
            levels_db = rows["level_db"][indices[first_indices]]
            pair_minima_db = np.minimum(levels_db[:-1], levels_db[1:])
            padded_db = np.pad(levels_db, 1).clip(np.quantile(pair_minima_db, _SUSTAINED_QUANTILE))
            limits_db = np.maximum(padded_db[:-2], padded_db[2:]) + CONFIG.min_spike_db
            is_peak[indices] = rows["level_db"][indices] > limits_db[time_ids]
    return is_peak


def remove_spikes(series: Series, grid: TimeGrid) -> tuple[Series, float]:
    """Return `series` with gaps in place of isolated spikes, and the spike threshold in dB."""
    indices = series.measured_indices
    levels_db = series.levels_db[indices]
    # Subtract the daily pattern first, or the first flight of each morning would be a spike.
    slots = grid.compute_slots(series.intervals[indices]) % grid.steps_per_day
    order, counts = np.lexsort((levels_db, slots)), np.bincount(slots)
    if np.median(counts[slots]) >= DAYS_PER_WEEK:
        median_ranks = counts.cumsum() - (counts + 1) // 2
        levels_db = levels_db - levels_db[order[median_ranks[slots]]]
    threshold_db = max(CONFIG.min_spike_db, 3 * float(np.quantile(abs(np.diff(levels_db)), 0.9)))
    is_spike = abs(levels_db - apply_median_filter(levels_db)) > threshold_db
    # Spikes that are frequent at one hour, such as occasional night flights, are signal.
    hours = grid.compute_hours(slots)
    expected_counts = max(is_spike.mean(), _MIN_SPIKE_RATE) * np.bincount(hours)
    is_frequent = np.bincount(hours, is_spike) > 1 + expected_counts + 3 * np.sqrt(expected_counts)
    is_spike &= ~is_frequent[hours]
    # Two consecutive outliers pass the median filter, so the remaining levels are winsorised.
    low_db, high_db = np.quantile(levels_db[~is_spike], (0.01, 0.99))
    clipped_db = levels_db.clip(low_db - CONFIG.min_spike_db, high_db + CONFIG.min_spike_db)
    cleaned_db = series.levels_db.copy()
    cleaned_db[indices] -= np.where(is_spike, np.nan, levels_db - clipped_db)
    return Series(series.intervals, cleaned_db), threshold_db
