"""The readings of a batch of requests on the time grid, and the times of the forecast steps."""

import math
from dataclasses import dataclass

import numpy as np

from overflight.schema.batch import Array, ListColumn, Mask, build_object_array
from overflight.schema.timestamps import HOUR_S, UTC_OFFSET, format_times
from overflight.tasks.forecast.config import CONFIG, LAG_COUNT, MAX_LEVEL_DB, MIN_LEVEL_DB
from overflight.tasks.forecast.features.lags import Histories, count_lags
from overflight.tasks.forecast.features.series import (
    assign_intervals,
    compute_spacing_s,
    is_finer,
    resample_levels,
)
from overflight.tasks.forecast.features.time_grid import TimeGrid

HOURLY_LIMIT_DB = CONFIG.max_exposure_db - 10 * np.log10(HOUR_S)  # the lowest of any step
_LAG_OFFSETS = np.arange(-LAG_COUNT, 0)[:, None]


@dataclass(frozen=True, slots=True)
class RequestFeatures:
    """Every array has the shape (requests,)."""

    histories: Histories
    trailing_gap_counts: Array  # intervals after the origin that have only invalid readings
    lag_counts: Array  # measured intervals among the lags; 0 if the request has none at all
    last_times_s: Array  # the start of the last interval, measured or not, as in a time column
    offsets_s: Array  # the UTC offset of the last reading
    has_invalid_level: Mask  # null or out of range
    has_implausible_level: Mask


def mark_regular_requests(requests: ListColumn, grid: TimeGrid) -> Mask:
    """Return which requests need no resampling and end with a valid level."""
    items, bounds = requests.items, requests.bounds
    last_indices = bounds[1:] - 1
    is_regular = _is_in_range(items["level_db"][last_indices])
    is_regular &= ~_mark_implausible_readings(requests)[last_indices]
    base_s = grid.convert_to_base_time(items["time"], items[UTC_OFFSET], bounds)
    is_regular[_find_irregular_requests(base_s, bounds, grid.step_s)] = False
    return is_regular


def encode_requests(requests: ListColumn, grid: TimeGrid) -> RequestFeatures:
    """Return the features of a `readings` column, in which every list has at least one item."""
    items, bounds, step_s = requests.items, requests.bounds, grid.step_s
    starts, last_indices = bounds[:-1], bounds[1:] - 1
    base_s = grid.convert_to_base_time(items["time"], items[UTC_OFFSET], bounds)
    irregular_rows = _find_irregular_requests(base_s, bounds, step_s)
    if len(irregular_rows) and len(_find_irregular_requests(base_s, bounds, step_s=0)):
        order = np.lexsort((base_s, np.arange(len(requests)).repeat(requests.lengths)))
        items, base_s = items.take(order), base_s[order]
        irregular_rows = _find_irregular_requests(base_s, bounds, step_s)
    in_range = _is_in_range(items["level_db"])
    is_outlier = in_range & _mark_implausible_readings(ListColumn(items, bounds, requests.present))
    levels_db = np.where(in_range ^ is_outlier, items["level_db"], np.nan)

    intervals, last_times_s = assign_intervals(base_s, step_s, step_s), items["time"][last_indices]
    for row in irregular_rows.tolist():
        span = slice(bounds[row], bounds[row + 1])
        numbers, means_db, indices = resample_levels(base_s[span], levels_db[span], step_s)
        # An interval's mean is stored at its first reading.
        intervals[span], levels_db[span] = numbers[indices], np.nan
        levels_db[span][indices.searchsorted(np.arange(len(numbers)))] = means_db
        # Readings at the model's step keep their phase; finer readings are aligned to the grid.
        if is_finer(compute_spacing_s(base_s[span]), step_s):
            last_times_s[row] -= base_s[last_indices[row]] - numbers[-1] * step_s

    histories = _build_histories(intervals, levels_db, bounds, grid)
    return RequestFeatures(
        histories,
        trailing_gap_counts=intervals[last_indices] - histories.origins,
        lag_counts=LAG_COUNT - count_lags(np.isnan(histories.latest_db)),
        last_times_s=last_times_s,
        offsets_s=items[UTC_OFFSET][last_indices],
        has_invalid_level=~np.logical_and.reduceat(in_range, starts),
        has_implausible_level=np.logical_or.reduceat(is_outlier, starts),
    )


def format_step_times(features: RequestFeatures, steps: Array, grid: TimeGrid) -> Array:
    """Return the timestamps (requests, steps) after each last reading, with its UTC offset."""
    times_s, offsets_s = features.last_times_s[:, None] + steps * grid.step_s, features.offsets_s
    is_naive = np.isnan(offsets_s)
    groups = [(offset_s, offsets_s == offset_s) for offset_s in set(offsets_s[~is_naive].tolist())]
    if np.count_nonzero(is_naive):
        groups.append((math.nan, is_naive))
        if grid.is_zone_confirmed:  # naive times are local, and the clock may change between steps
            intervals = (features.histories.origins + features.trailing_gap_counts)[is_naive, None]
            shifts_s = grid.get_shifts_s((intervals + steps) * grid.step_s)
            times_s[is_naive] += shifts_s - grid.get_shifts_s(intervals * grid.step_s)
    timestamps = np.empty(times_s.shape, dtype=object)
    for offset_s, in_group in groups:
        texts = build_object_array(format_times(times_s[in_group].ravel(), offset_s))
        timestamps[in_group] = texts.reshape(-1, len(steps))
    return timestamps


def compute_limit_db(times_s: Array) -> float:
    """Return the highest plausible level of readings with the spacing of `times_s`."""
    step_s = np.clip(compute_spacing_s(np.sort(times_s)), 1, HOUR_S)
    return float(min(CONFIG.max_plausible_level_db, CONFIG.max_exposure_db - 10 * np.log10(step_s)))


def _mark_implausible_readings(requests: ListColumn) -> Mask:
    """Return which of the requests' readings exceed the limit for their request's step."""
    levels_db, bounds = requests.items["level_db"], requests.bounds
    is_outlier = levels_db > HOURLY_LIMIT_DB
    if np.count_nonzero(is_outlier):
        for end in np.unique(bounds.searchsorted(np.flatnonzero(is_outlier), "right")).tolist():
            items = slice(bounds[end - 1], bounds[end])
            is_outlier[items] = levels_db[items] > compute_limit_db(requests.items["time"][items])
    return is_outlier


def _is_in_range(levels_db: Array) -> Mask:
    return (levels_db >= MIN_LEVEL_DB) & (levels_db <= MAX_LEVEL_DB)


def _find_irregular_requests(times_s: Array, bounds: Array, step_s: int) -> Array:
    """Return the indices of the requests with a reading less than `step_s` after the previous."""
    is_early = np.empty(len(times_s), bool)
    is_early[1:] = times_s[1:] - times_s[:-1] < step_s
    is_early[bounds[:-1]] = False
    if not np.count_nonzero(is_early):
        return bounds[:0]
    return np.logical_or.reduceat(is_early, bounds[:-1]).nonzero()[0]


def _build_histories(
    intervals: Array, levels_db: Array, bounds: Array, grid: TimeGrid
) -> Histories:
    """`intervals` (readings,) is non-decreasing within a request; `levels_db` may be NaN."""
    starts, ends = bounds[:-1], bounds[1:]
    # Fast path: these two are final for a request that consists of exactly the lags.
    origins, latest_db = intervals[ends - 1], levels_db.take(ends + _LAG_OFFSETS, mode="clip")
    lengths, spans = ends - starts, origins - intervals[starts] + 1
    is_general = (lengths != LAG_COUNT) | (spans != LAG_COUNT)
    is_general |= count_lags(np.isnan(latest_db)) > 0
    if len(rows := is_general.nonzero()[0]):
        item_mask = is_general.repeat(lengths)
        origins[rows], windows_db = _build_windows(
            intervals[item_mask], levels_db[item_mask], lengths[rows], grid
        )
        latest_db[:, rows] = windows_db[-LAG_COUNT:]
        if len(windows_db) > LAG_COUNT:
            return Histories(origins, latest_db, rows, windows_db)
    return Histories(origins, latest_db, rows[:0], np.empty((0, 0)))


def _build_windows(
    intervals: Array, levels_db: Array, lengths: Array, grid: TimeGrid
) -> tuple[Array, Array]:
    """Return the origins, and the levels (times, requests) up to them: the lags, or whole days."""
    is_measured, starts = ~np.isnan(levels_db), lengths.cumsum() - lengths
    origins = np.maximum.reduceat(np.where(is_measured, intervals, intervals.min()), starts)
    ages = origins.repeat(lengths) - intervals
    is_used = is_measured & (ages < grid.steps_per_week)
    max_age = ages.max(where=is_used, initial=0)
    day_count = max(2, max_age // grid.steps_per_day + 1)
    width = LAG_COUNT if max_age < LAG_COUNT else day_count * grid.steps_per_day
    windows_db = np.full((len(lengths), width), np.nan)
    flat_indices = np.arange(width - 1, windows_db.size, width).repeat(lengths) - ages
    windows_db.ravel()[flat_indices[is_used]] = levels_db[is_used]
    return origins, windows_db.T.copy()
