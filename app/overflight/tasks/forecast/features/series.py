"""Resampling of readings by energy, and a log as one regular series per monitor."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from overflight.schema.batch import Array, RecordBatch, build_category_index, encode_categories
from overflight.schema.timestamps import DAY_S, HOUR_S, UTC_OFFSET
from overflight.schema.validation import InputError
from overflight.tasks.forecast.config import CONFIG, DEFAULT_MONITOR
from overflight.tasks.forecast.features.lags import Histories
from overflight.tasks.forecast.features.time_grid import DAYS_PER_WEEK, EPOCH_WEEKDAY, TimeGrid

_NEIGHBOUR_COUNT = 7  # on each side, for a reading's typical duration
_SUNDAY = 6
_STEP_UNITS_S = {"s": 1, "sec": 1, "": 60, "m": 60, "min": 60, "h": HOUR_S}


@dataclass(frozen=True)
class Series:
    """Consecutive intervals, with NaN in the gaps. A long gap is cut to a week, by whole days."""

    intervals: Array
    levels_db: Array

    @property
    def measured_indices(self) -> Array:
        return np.flatnonzero(~np.isnan(self.levels_db))

    def truncate(self, length: int) -> "Series":
        return Series(self.intervals[:length], self.levels_db[:length])

    def get_windows(self, origins: Array, width: int) -> Array:
        """Return the levels (width, origins) up to and including the indices `origins`."""
        padded = np.concatenate([np.full(width - 1, np.nan), self.levels_db])
        return sliding_window_view(padded, width)[origins].T.copy()

    def get_histories(self, origins: Array, width: int) -> Histories:
        return Histories.from_days(self.intervals[origins], self.get_windows(origins, width))

    def get_targets(self, origins: Array, leads: Array) -> Array:
        """Return the levels (origins, leads) after the indices `origins`; NaN past the end."""
        indices = np.minimum(origins[:, None] + leads, len(self.levels_db))
        return np.append(self.levels_db, np.nan)[indices]


@dataclass(frozen=True)
class MonitorLog:
    series: Series
    row_indices: Array  # of the monitor's readings in the table, in time order
    series_indices: Array  # of the same readings in `series`
    is_too_coarse: bool  # the readings are further apart than the grid's step
    statistics: dict[str, int]


def resample_levels(times_s: Array, levels_db: Array, step_s: int) -> tuple[Array, Array, Array]:
    """Average sorted readings, with NaN for an invalid level, by energy into intervals.

    Returns the numbers of the intervals that contain a reading, their levels (NaN for a gap), and
    each reading's index into those two arrays.
    """
    spacings_s = times_s[1:] - times_s[:-1]
    if not len(spacings_s) or spacings_s.min() >= step_s:
        return assign_intervals(times_s, step_s, step_s), levels_db, np.arange(len(times_s))
    unique_s, time_ids = _factorize_sorted(times_s)
    durations_s = np.minimum(_estimate_durations_s(unique_s), step_s)
    intervals, indices = _factorize_sorted(
        assign_intervals(unique_s, durations_s, step_s)[time_ids]
    )
    is_valid = ~np.isnan(levels_db)
    # Readings with the same time divide its duration, so a duplicate adds no weight or coverage.
    weights = is_valid * (durations_s / np.maximum(np.bincount(time_ids, is_valid), 1))[time_ids]
    covered_s = np.bincount(indices, weights)
    energy = np.bincount(indices, weights * 10 ** (np.where(is_valid, levels_db, 0) / 10))
    covered_s[covered_s < (CONFIG.min_coverage - 1e-6) * step_s] = np.nan
    return intervals, 10 * np.log10(energy / covered_s), indices


def assign_intervals(times_s: Array, durations_s: Array | int, step_s: int) -> Array:
    """Return the interval number of each reading, allowing for timestamp jitter."""
    return np.floor((times_s + CONFIG.jitter * durations_s) / step_s).astype(int)


def compute_spacing_s(times_s: Array) -> float:
    """Return the median positive difference of the sorted `times_s`, or 0 if there is none."""
    spacings_s = np.diff(times_s)
    spacings_s = spacings_s[spacings_s > 0]
    middle = (len(spacings_s) - 1) // 2  # the lower median: half of a short log may be gaps
    return float(np.partition(spacings_s, middle)[middle]) if len(spacings_s) else 0.0


def is_coarser(spacing_s: float, step_s: int) -> bool:
    return spacing_s > (1 + CONFIG.jitter) * step_s


def is_finer(spacing_s: float, step_s: int) -> bool:
    return 0 < spacing_s < (1 - CONFIG.jitter) * step_s


def subsample_indices(indices: Array, max_count: int) -> Array:
    """Return at most `max_count` sorted `indices`, at random: a stride would alias with hours."""
    if len(indices) <= max_count:
        return indices
    return np.sort(np.random.default_rng(0).choice(indices, max_count, replace=False))


def group_by_monitor(rows: RecordBatch) -> dict[str, Array]:
    """Return the row indices of each monitor, in time order."""
    names = np.where(rows.is_present("monitor"), rows["monitor"], DEFAULT_MONITOR)
    category_index = build_category_index(sorted(set(names.tolist())))
    codes = encode_categories(names, category_index)
    order = np.lexsort((rows["time"], codes))
    return dict(zip(category_index, np.split(order, np.bincount(codes).cumsum()), strict=False))


def parse_step_s(text: str) -> int:
    """Return the value of the `step` option, such as `5min`, in seconds."""
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([a-z]*)", text.lower())
    step_s = float(match[1]) * _STEP_UNITS_S.get(match[2], 0) if match else 0
    if step_s < 60 or step_s % 60 or HOUR_S % step_s:
        template = (
            "step must be whole minutes that divide an hour, such as 5min or 1h; got {step!r}"
        )
        raise InputError("invalid_step", template, step=text)
    return int(step_s)


def infer_step_s(rows: RecordBatch) -> int:
    """Return the shortest default step that no monitor's log is too coarse for."""
    # Each third is checked separately, because a monitor's spacing may change during the log.
    spacings_s = (
        compute_spacing_s(times_s)
        for indices in group_by_monitor(rows).values()
        if (part_count := min(3, len(indices) // CONFIG.min_interval_count))
        for times_s in np.array_split(rows["time"][indices], part_count)
    )
    coarsest_s = max((s for s in spacings_s if not is_coarser(s, HOUR_S)), default=0)
    return next((s for s in CONFIG.default_steps_s if not is_coarser(coarsest_s, s)), HOUR_S)


def build_monitor_logs(rows: RecordBatch, grid: TimeGrid) -> dict[str, MonitorLog]:
    """Return each monitor's readings, resampled to `grid`."""
    groups = group_by_monitor(rows)
    return {name: _build_monitor_log(rows, indices, grid) for name, indices in groups.items()}


def _build_monitor_log(rows: RecordBatch, row_indices: Array, grid: TimeGrid) -> MonitorLog:
    times_s = grid.convert_to_base_time(
        rows["time"][row_indices], rows[UTC_OFFSET][row_indices], np.array([0, len(row_indices)])
    )
    order = np.argsort(times_s, kind="stable")
    row_indices, times_s = row_indices[order], times_s[order]
    intervals, levels_db, ids = resample_levels(times_s, rows["level_db"][row_indices], grid.step_s)
    series, series_indices = _build_series(intervals, levels_db, grid)
    measured_count = len(series.measured_indices)
    statistics = {
        "intervals": measured_count,
        "gaps": int(intervals[-1] - intervals[0] + 1 - measured_count),
        "gaps_from_too_little_coverage": len(intervals) - measured_count,
        "repeated_times": int((np.diff(times_s) == 0).sum()),
        "clock_changes": _count_clock_changes(times_s, grid),
    }
    is_too_coarse = is_coarser(compute_spacing_s(times_s), grid.step_s)
    return MonitorLog(series, row_indices, series_indices[ids], is_too_coarse, statistics)


def _build_series(intervals: Array, levels_db: Array, grid: TimeGrid) -> tuple[Series, Array]:
    """Return the series of the non-empty `intervals`, and their indices in it."""
    strides, limit = np.diff(intervals, prepend=intervals[0]), grid.steps_per_week + 1
    indices = np.minimum(strides, limit + (strides - limit) % grid.steps_per_day).cumsum()
    all_indices = np.arange(indices[-1] + 1)
    # A gap's intervals are numbered backwards from the reading that ends it.
    all_intervals = all_indices + (intervals - indices)[indices.searchsorted(all_indices)]
    series = Series(all_intervals, np.full(len(all_indices), np.nan))
    series.levels_db[indices] = levels_db
    return series, indices


def _count_clock_changes(times_s: Array, grid: TimeGrid) -> int:
    """Count the zone's changes or, for naive times, hours skipped or repeated early on Sundays."""
    if not np.isnan(grid.offset_s):
        change_count = int(np.count_nonzero(np.diff(grid.get_shifts_s(times_s))))
        return change_count if grid.is_zone_confirmed else 0
    spacing_s, spacings_s = compute_spacing_s(times_s), np.diff(times_s)
    days, seconds = np.divmod(times_s[1:], DAY_S)
    is_early_sunday = ((days + EPOCH_WEEKDAY) % DAYS_PER_WEEK == _SUNDAY) & (seconds < 5 * HOUR_S)
    skip_days = set(days[is_early_sunday & (spacings_s == spacing_s + HOUR_S)].tolist())
    repeat_counts = np.unique_counts(days[is_early_sunday & (spacings_s == 0)]).counts
    return len(skip_days) + int((repeat_counts * spacing_s == HOUR_S).sum())


def _factorize_sorted(values: Array) -> tuple[Array, Array]:
    """Return `np.unique(values, return_inverse=True)` of sorted `values`, without sorting."""
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first], is_first.cumsum() - 1


def _estimate_durations_s(times_s: Array) -> Array:
    """Return the time to the next reading, capped at the neighbours' median: the rest is a gap."""
    if len(times_s) == 1:
        return np.array([np.inf])
    spacings_s = times_s[1:] - times_s[:-1]
    if spacings_s.min() == spacings_s.max():
        return np.full(len(times_s), spacings_s[0])
    durations_s = np.append(spacings_s, np.inf)
    long_indices = np.flatnonzero(durations_s > durations_s.min())
    padded_s = np.pad(spacings_s, (_NEIGHBOUR_COUNT, _NEIGHBOUR_COUNT + 1), mode="symmetric")
    windows_s = sliding_window_view(padded_s, 2 * _NEIGHBOUR_COUNT + 1)[long_indices]
    medians_s = np.partition(windows_s, _NEIGHBOUR_COUNT)[:, _NEIGHBOUR_COUNT]
    durations_s[long_indices] = np.minimum(durations_s[long_indices], medians_s)
    return durations_s
