"""The best linear forecast from the summaries of the past week that a request has.

Training stores the second moments of the summaries and the target. One small solve then gives the
weights for any subset of the summaries, and the remaining error. The summaries of the residuals
are, in stored order:

    0 to 2    the last three lags
    3, 4      the means of lags 4 to 6, and of lags 7 to 18
    5, 6      the means of the rest of the day, and of the rest of the week
    7, 8      yesterday's value and the week's mean, at the origin's time of day
    9, 10     the same at the forecast's time of day
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from overflight.schema.batch import Array, find_unique_values
from overflight.tasks.forecast.config import CONFIG, LAG_COUNT, RESOLUTION_DB
from overflight.tasks.forecast.features.lags import Lags, build_lags
from overflight.tasks.forecast.features.series import Series, subsample_indices
from overflight.tasks.forecast.features.time_grid import TimeGrid
from overflight.tasks.forecast.parameters import ForecasterParameters

SUMMARY_COUNT = 11
_KNOTS = np.array([1, 2, 3, 4, 5, 6, 8, 12, 18, 24, 36, 48, 72, 108, 144, 240, 480, 960, 1440])
# Ridge penalties, in rows, of each summary and then the target. Long means overlap between rows,
# so their penalties are higher.
_PENALTIES = np.array([2, 10, 20, 20, 30, 200, 600, 100, 200, 100, 200, 2.0])
_BITS = 1 << np.arange(SUMMARY_COUNT)
_MAX_CACHE_SIZE = 2**14
_MIN_DAY_COUNT = 3  # for a mean at one time of day
# The lags (5, LAG_COUNT) in each of the first five summaries, and how many must be present.
_LAG_BLOCKS = np.eye(5).repeat([1, 1, 1, 3, LAG_COUNT - 6], axis=1)[:, ::-1].copy()
_MIN_BLOCK_COUNTS = np.array([[1], [1], [1], [1], [4]])


def list_knots(steps_per_day: int) -> Array:
    """Return the leads at which moments and intervals are fitted. Others are interpolated."""
    return np.arange(1, 25) if steps_per_day == 24 else np.unique(np.minimum(_KNOTS, steps_per_day))


class LeadInterpolator:
    """Interpolates a table (forecasters, knots, ...) at any lead of less than two days."""

    def __init__(self, table: Array, steps_per_day: int) -> None:
        knots = list_knots(steps_per_day)
        positions = np.interp(np.arange(2 * steps_per_day), knots, np.arange(len(knots)))
        self._table = table
        self._lower_knots = np.minimum(positions.astype(int), len(knots) - 2)
        self._fractions = positions - self._lower_knots

    def interpolate(self, codes: Array, leads: Array, *indices: Array) -> Array:
        """Return entries in the shape of `leads`, then of the axes that `indices` leaves."""
        knots = self._lower_knots[leads]
        lower, upper = self._table[codes, knots, *indices], self._table[codes, knots + 1, *indices]
        return lower + (self._fractions[leads].T * (upper - lower).T).T


class LinearForecaster:
    """Forecasts from `moments` (forecasters, knots, 12, 12)."""

    def __init__(self, moments: Array, steps_per_day: int) -> None:
        self._moments = LeadInterpolator(moments, steps_per_day)
        # A key encodes a forecaster, a lead and the set of missing summaries.
        self._key_shape = (len(moments), 2 * steps_per_day, 2**SUMMARY_COUNT)
        self._cache: dict[int, Array] = {}

    def predict(self, summaries: Array, codes: Array, leads: Array) -> tuple[Array, Array]:
        """Return residuals (rows, leads) in dB, and their error relative to a full history's."""
        is_missing = np.isnan(summaries)
        patterns = (_BITS @ is_missing.reshape(SUMMARY_COUNT, -1)).reshape(leads.shape)
        keys = np.ravel_multi_index((codes[:, None], leads, patterns), self._key_shape)
        keys, indices = find_unique_values(keys)
        solutions = self._get_solutions(keys.tolist()).T.take(indices, axis=1)
        terms = np.multiply(solutions[:-1], summaries, out=solutions[:-1], where=~is_missing)
        return terms.sum(axis=0), solutions[-1]

    def _get_solutions(self, keys: list[int]) -> Array:
        solutions = self._cache
        if len(solutions) > _MAX_CACHE_SIZE:
            solutions = self._cache = {}  # not cleared, because another thread may be reading it
        if new_keys := [key for key in keys if key not in solutions]:
            solutions.update(zip(new_keys, self._solve_weights(new_keys), strict=True))
        return np.array([solutions[key] for key in keys])

    def _solve_weights(self, keys: list[int]) -> Array:
        """Return (keys, 12): the summaries' weights, 0 if missing, and then the relative error."""
        codes, leads, patterns = np.unravel_index(keys, self._key_shape)
        moments = self._moments.interpolate(codes, leads)
        is_present = patterns[:, None] & _BITS == 0
        pair_mask = is_present[:, :, None] & is_present[:, None, :]
        gram = np.where(pair_mask, moments[:, :-1, :-1], np.eye(SUMMARY_COUNT))
        cross_moments = moments[:, :-1, -1] * is_present
        weights = np.linalg.solve(gram, cross_moments[:, :, None])[:, :, 0]
        variance = moments[:, -1, -1] - np.vecdot(weights, cross_moments)
        return np.column_stack([weights, np.sqrt(variance)])


def fit_linear_forecaster(
    residual_series: Sequence[Series],
    grid: TimeGrid,
    spike_threshold_db: float,
    shift_threshold_db: float,
    ridge_scale: float = 1,
) -> ForecasterParameters:
    """Return a forecaster with a zero profile and no SVR."""
    knots = list_knots(grid.steps_per_day)
    # Fewer rows at short steps, where each row's week of history is long.
    max_row_count = min(CONFIG.max_linear_rows, CONFIG.max_linear_rows * grid.step_s // 300)
    summaries, targets, hours, differences = [], [], [], []
    for series in residual_series:
        origins = subsample_indices(series.measured_indices, max_row_count // len(residual_series))
        histories = series.get_histories(origins, grid.steps_per_week)
        lags = build_lags(histories.latest_db, spike_threshold_db, shift_threshold_db)
        days_db = lags.adjust_days(histories.long_rows, histories.days_db)
        leads = np.tile(knots, (len(origins), 1))
        summaries.append(build_summaries(lags, histories.long_rows, days_db, leads, grid))
        targets.append(series.get_targets(origins, knots) - lags.shift_db[:, None])
        differences_db = abs(np.diff(series.levels_db))
        is_measured = ~np.isnan(differences_db)
        differences.append(differences_db[is_measured])
        hours.append(grid.compute_hours(grid.compute_slots(series.intervals[1:][is_measured])))
    volatility_db, _ = compute_hourly_means(np.concatenate(hours), np.concatenate(differences))
    return ForecasterParameters(
        np.zeros(grid.steps_per_week),
        fit_moments(np.concatenate(summaries, axis=1), np.concatenate(targets), knots, ridge_scale),
        spike_threshold_db,
        shift_threshold_db,
        volatility_db,
        volatility_prior_db=CONFIG.volatility_prior_count * float(volatility_db.mean()),
    )


def fit_moments(summaries: Array, targets: Array, leads: Array, ridge_scale: float = 1) -> Array:
    """Return the moments (leads, 12, 12) of `summaries` and `targets` (rows, leads), ignoring NaN.

    They are scaled so that a forecast from all summaries has an error variance of 1.
    """
    values = np.concatenate([summaries, targets[None]])
    values[:, np.isnan(targets)] = np.nan
    counts = (~np.isnan(values)).sum(axis=1).T
    values = np.nan_to_num(values).transpose(2, 0, 1).copy()
    moments = values @ values.mT
    diagonal = np.arange(SUMMARY_COUNT + 1)
    mean_squares = (moments[:, diagonal, diagonal] + 1e-3) / (counts + 1)
    # Forecasts at a long lead overlap too, so a short log has few independent ones.
    overlap = np.minimum(leads - 1, 24)[:, None]
    moments[:, diagonal, diagonal] += mean_squares * (ridge_scale * _PENALTIES + overlap)
    return moments * np.linalg.inv(moments)[:, -1:, -1:]


def compute_hourly_means(hours: Array, values_db: Array) -> tuple[Array, Array]:
    """Return the mean (24,) per hour, shrunk towards the adjacent hours and the overall mean.

    Also returns, for each value, the leave-one-out mean (values,) of its hour.
    """
    sums, counts = (
        total + (np.roll(total, 1) + np.roll(total, -1)) / 8
        for total in (np.bincount(hours, values_db, 24), np.bincount(hours, minlength=24))
    )
    prior_count = 8 + len(values_db) / 200
    mean_db = max(values_db.sum() / max(len(values_db), 1), RESOLUTION_DB / 2)
    totals, weights = sums + prior_count * mean_db, counts + prior_count
    return totals / weights, (totals[hours] - values_db) / (weights[hours] - 1)


def build_summaries(
    lags: Lags, long_rows: Array, days_db: Array, leads: Array, grid: TimeGrid
) -> Array:
    """Return the summaries (11, rows, leads) for `leads` (rows, leads); NaN where data is missing.

    `days_db` (whole days of intervals, long_rows) has the residuals of the rows with older levels.
    """
    steps_per_day = grid.steps_per_day
    summaries = np.full((SUMMARY_COUNT, *leads.shape), np.nan)
    sums, counts = _LAG_BLOCKS @ (lags.filled_db * lags.has_started), _LAG_BLOCKS @ lags.has_started
    summaries[:5] = _compute_means(sums, counts, _MIN_BLOCK_COUNTS)[:, :, None]
    if leads.max() > steps_per_day - LAG_COUNT:  # the forecast's time yesterday may be a lag
        ages, rows = -leads % steps_per_day, np.arange(len(leads))[:, None]
        yesterday_db = lags.residuals_db[::-1][np.minimum(ages, LAG_COUNT - 1), rows]
        summaries[9] = np.where(ages < LAG_COUNT, yesterday_db, np.nan)
    if len(long_rows):
        summaries[5:, long_rows] = _summarize_days(days_db, leads[long_rows], steps_per_day)
    return summaries


def _summarize_days(days_db: Array, leads: Array, steps_per_day: int) -> Array:
    """Return summaries 5 to 10, as (6, rows, leads)."""
    is_measured = ~np.isnan(days_db)
    filled_db = np.where(is_measured, days_db, 0)
    summaries = np.empty((6, *leads.shape))
    blocks, min_counts = _build_day_blocks(len(days_db), steps_per_day)
    summaries[:4] = _compute_means(blocks @ filled_db, blocks @ is_measured, min_counts)[:, :, None]
    slots, rows = (leads - 1) % steps_per_day, np.arange(len(leads))[:, None]
    daily_shape = (-1, steps_per_day, len(leads))
    sums = filled_db.reshape(daily_shape)[:, slots, rows].sum(axis=0)
    counts = is_measured.reshape(daily_shape)[:, slots, rows].sum(axis=0)
    summaries[4] = days_db[slots - steps_per_day, rows]
    summaries[5] = _compute_means(sums, counts, _MIN_DAY_COUNT)
    return summaries


@cache
def _build_day_blocks(width: int, steps_per_day: int) -> tuple[Array, Array]:
    """Return the intervals (4, width) in summaries 5 to 8, and how many must be present."""
    ages = np.arange(width)[::-1]
    is_old, is_same_slot = ages >= steps_per_day, ages % steps_per_day == 0
    blocks = [(ages >= LAG_COUNT) & ~is_old, is_old, ages == steps_per_day, is_old & is_same_slot]
    min_counts = [(steps_per_day - LAG_COUNT) / 2, steps_per_day, 1, _MIN_DAY_COUNT]
    return np.array(blocks, float), np.array(min_counts)[:, None]


def _compute_means(sums: Array, counts: Array, min_counts: Array | float) -> Array:
    return sums / np.where(counts >= min_counts, counts, np.nan)
