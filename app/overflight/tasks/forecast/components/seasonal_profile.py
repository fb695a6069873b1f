"""A monitor's typical level in each slot of the week."""

import numpy as np

from overflight.schema.batch import Array
from overflight.tasks.forecast.features.series import Series
from overflight.tasks.forecast.features.time_grid import DAYS_PER_WEEK, TimeGrid

HALF_LIFE_DAYS = 21  # timetables and seasons change
MAX_DAY_COUNT = 182
# Each layer maps weekdays to groups, and fits the residuals of the previous layers. The last is
# repeated, because a weekday can have both a smooth shape and sharp peaks.
LAYERS = ((0,) * 7, (0, 0, 0, 0, 0, 1, 1), tuple(range(7)), tuple(range(7)))
BANDWIDTHS_H = (0.001, 0.17, 0.5, 1.2, 4.0)
SHRINKAGES = np.array([0.1, 1, 3, 10, 30, 100])  # prior weights, in days


def fit_profile(series: Series, grid: TimeGrid) -> tuple[Array, Array]:
    """Return the profile (slots of the week,) in dB, and its leave-one-day-out values (series,).

    Residuals from the second are as large as a future day's residuals from the first.
    """
    indices, width = series.measured_indices, grid.steps_per_day
    local_intervals = grid.convert_to_local(series.intervals[indices])
    days, day_ids = np.unique(local_intervals // width, return_inverse=True)
    ages = np.arange(len(days))[::-1]
    is_used = ages[day_ids] < MAX_DAY_COUNT
    indices, slots = indices[is_used], local_intervals[is_used] % width
    day_ids = day_ids[is_used] - day_ids[is_used][0]
    days, ages = days[-MAX_DAY_COUNT:], ages[-MAX_DAY_COUNT:]

    levels_db, weights = np.zeros((2, len(days), width))
    levels_db[day_ids, slots] = series.levels_db[indices]
    weights[day_ids, slots] = 0.5 ** (ages[day_ids] / HALF_LIFE_DAYS)
    weights /= weights[day_ids, slots].mean()
    mean_db = np.average(levels_db, weights=weights)
    profile_db = np.full((DAYS_PER_WEEK, width), mean_db)
    held_out_db = np.full(levels_db.shape, mean_db)
    for groups in map(np.array, LAYERS):
        group_db, day_db = _fit_layer(
            levels_db - held_out_db, weights, groups[days % DAYS_PER_WEEK]
        )
        profile_db += group_db[groups]
        held_out_db += day_db

    fitted_db = profile_db.ravel()[grid.compute_slots(series.intervals)]
    fitted_db[indices] = held_out_db[day_ids, slots]
    return profile_db.ravel(), fitted_db


def _fit_layer(residuals: Array, weights: Array, group_ids: Array) -> tuple[Array, Array]:
    """Return smoothed, shrunk means of `residuals` (days, slots): by group, and without each day.

    The bandwidth and the shrinkage minimise the leave-one-day-out error.
    """
    from scipy.ndimage import gaussian_filter1d

    membership, width = np.eye(DAYS_PER_WEEK)[group_ids], residuals.shape[1]
    min_error = (weights * residuals**2).sum()
    best_fit = np.zeros((DAYS_PER_WEEK, width)), 0 * residuals
    for bandwidth_h in BANDWIDTHS_H:
        sigma = bandwidth_h * width / 24
        smoothed = gaussian_filter1d(np.stack([weights * residuals, weights]), sigma, mode="wrap")
        smoothed *= max(1, sigma * np.sqrt(2 * np.pi))  # a reading has weight 1 in its slot
        sums, counts = totals = membership.T @ smoothed
        other_sums, other_counts = totals[:, group_ids] - smoothed
        held_out = other_sums / (other_counts + SHRINKAGES[:, None, None])
        errors = (weights * (residuals - held_out) ** 2).sum(axis=(1, 2))
        if errors[best := errors.argmin()] < min_error:
            min_error, best_fit = errors[best], (sums / (counts + SHRINKAGES[best]), held_out[best])
    return best_fit
