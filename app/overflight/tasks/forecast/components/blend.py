"""The point forecast: profile + level shift + a blend of the linear and recursive SVR forecasts.

The classes hold many monitors' parameters as stacked arrays, so the cost of a call does not depend
on how many monitors it has. `codes` (rows,) is each row's index into the forecasters.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from overflight.estimators.inference.svr_scorer import ClusteredSvrScorer
from overflight.schema.batch import Array
from overflight.tasks.forecast.components.linear_forecaster import LinearForecaster, build_summaries
from overflight.tasks.forecast.config import CONFIG, LAG_COUNT
from overflight.tasks.forecast.features.lags import Histories, Lags, build_lags
from overflight.tasks.forecast.features.time_grid import TimeGrid
from overflight.tasks.forecast.parameters import ForecasterParameters

MAX_CHUNK_CELLS = 2**20
_CELLS_PER_LEAD = 144  # one matrix of moments
_VOLATILITY_LAG_COUNT = 48
_LAG_WEIGHTS = np.arange(LAG_COUNT, 0, -1)[:, None] ** -0.75  # the latest lag weighs the most
_CALENDAR_WEIGHT = 1.5


@dataclass(frozen=True, slots=True)
class ForecastComponents:
    """Every array has the shape (rows, leads)."""

    lags: Lags
    hours: Array  # of the local day
    base_db: Array  # the profile plus the level shift
    linear_db: Array  # relative to `base_db`
    svr_db: Array  # relative to `base_db`; equal to `linear_db` where the SVR does not apply
    error_scale: Array  # 1 for a full history with typical volatility


def blend_forecasts(linear_db: Array, svr_db: Array, svr_weight: Array | float) -> Array:
    return linear_db + svr_weight * (svr_db - linear_db)


def compute_chunk_size(lead_count: int, grid: TimeGrid) -> int:
    """Return the row count at which the working arrays have about `MAX_CHUNK_CELLS` cells."""
    return max(1, MAX_CHUNK_CELLS // (grid.steps_per_week + _CELLS_PER_LEAD * lead_count))


def list_chunks(row_count: int, lead_count: int, grid: TimeGrid) -> list[slice]:
    size = compute_chunk_size(lead_count, grid)
    return [slice(start, start + size) for start in range(0, row_count, size)]


def build_svr_features(
    lags: Array,
    profile_db: Array,
    days: Array,
    residual_scale_db: Array | float,
    level_scale_db: Array | float,
) -> Array:
    """Return the blend's SVR features (24, rows): the lags, the latest levels and the time of day.

    `lags` (LAG_COUNT, rows) is in units of `residual_scale_db`. `profile_db` (4, rows) is the
    centred profile at the last three lags and at the forecast, which is `days` into the week.
    """
    levels_db = lags[-3:] * residual_scale_db + profile_db[:3] - profile_db[3]
    angle = 2 * np.pi * days
    calendar = np.array([np.sin(angle), np.cos(angle), profile_db[3] / level_scale_db])
    features = [lags * _LAG_WEIGHTS, levels_db / level_scale_db, calendar * _CALENDAR_WEIGHT]
    return np.concatenate(features)


class RecursiveSvr:
    """One-step SVRs, applied recursively to their own forecasts."""

    def __init__(self, forecasters: Sequence[ForecasterParameters], steps_per_day: int) -> None:
        self._steps_per_day = steps_per_day
        self._has_lag_features_only = forecasters[0].has_lag_features_only
        self._scorers = {i: ClusteredSvrScorer(f.svr) for i, f in enumerate(forecasters) if f.svr}
        self._has_svr = np.array([f.svr is not None for f in forecasters])
        self._scales_db = np.array(
            [(f.mean_db, f.residual_scale_db, f.level_scale_db) for f in forecasters]
        )

    def predict(
        self,
        codes: Array,
        lags: Lags,
        profile_db: Array,
        slots: Array,
        leads: Array,
        fallback_db: Array,
    ) -> Array:
        """Return the residuals at `leads` (rows, leads), or `fallback_db` where no SVR applies.

        `profile_db` and `slots` (times, rows) cover the lags and then each blended step.
        """
        uses_svr, step_count = self._has_svr[codes], len(slots) - LAG_COUNT
        if self._has_lag_features_only:
            step_count = int(leads.max())
        else:
            uses_svr &= lags.has_started[LAG_COUNT // 2]
        if not (used_codes := set(codes[uses_svr].tolist())):
            return fallback_db
        groups = [(self._scorers[code], (codes == code).nonzero()[0]) for code in used_codes]
        mean_db, scale_db, level_scale_db = self._scales_db.T.take(codes, axis=1)
        values = np.zeros((LAG_COUNT + step_count, len(codes)))  # in units of `scale_db`
        values[:LAG_COUNT] = lags.filled_db / scale_db
        for step in range(LAG_COUNT, LAG_COUNT + step_count):
            x = values[step - LAG_COUNT : step]
            if not self._has_lag_features_only:
                centered_db = profile_db[step - 3 : step + 1] - mean_db
                days = slots[step] / self._steps_per_day
                x = build_svr_features(x, centered_db, days, scale_db, level_scale_db)
            for scorer, rows in groups:
                values[step, rows] = scorer.predict(x.take(rows, axis=1).T)
        steps = LAG_COUNT - 1 + np.minimum(leads, step_count)
        forecasts_db = values[steps, np.arange(len(codes))[:, None]] * scale_db[:, None]
        return np.where(uses_svr[:, None] & (leads <= step_count), forecasts_db, fallback_db)


class BatchForecaster:
    def __init__(self, grid: TimeGrid, forecasters: Sequence[ForecasterParameters]) -> None:
        self._grid = grid
        moments = np.array([f.moments for f in forecasters])
        self._linear = LinearForecaster(moments, grid.steps_per_day)
        self._svr = RecursiveSvr(forecasters, grid.steps_per_day)
        self._spike_thresholds_db = np.array([f.spike_threshold_db for f in forecasters])
        self._shift_thresholds_db = np.array([f.shift_threshold_db for f in forecasters])
        self._volatility_priors_db = np.array([f.volatility_prior_db for f in forecasters])
        # These two are indexed by cell: code * steps_per_week + slot.
        hours = grid.compute_hours(np.arange(grid.steps_per_week))
        self._profile_db = np.concatenate([f.profile_db for f in forecasters])
        self._volatility_db = np.concatenate([f.hourly_volatility_db[hours] for f in forecasters])

    def predict(self, codes: Array, histories: Histories, leads: Array) -> ForecastComponents:
        """Return the forecasts at `leads` (rows, leads) intervals after each origin."""
        grid, long_rows = self._grid, histories.long_rows
        first_cells = codes * grid.steps_per_week
        step_count = min(int(leads.max()), CONFIG.max_blended_lead)
        slots = grid.compute_slot_windows(histories.origins, 1 - LAG_COUNT, step_count)
        cells = slots + first_cells
        profile_db = self._profile_db.take(cells)
        lags = build_lags(
            histories.latest_db - profile_db[:LAG_COUNT],
            self._spike_thresholds_db[codes],
            self._shift_thresholds_db[codes],
        )
        volatility = self._compute_volatility(codes, lags.residuals_db, cells[:LAG_COUNT])

        days_db = histories.days_db
        if len(long_rows):
            cells = grid.compute_slot_windows(histories.origins[long_rows], 1 - len(days_db), 0)
            cells += first_cells[long_rows]
            days_db = lags.adjust_days(long_rows, days_db - self._profile_db.take(cells))
            volatility[long_rows] = self._compute_volatility(
                codes[long_rows], days_db[-_VOLATILITY_LAG_COUNT:], cells[-_VOLATILITY_LAG_COUNT:]
            )

        summaries = build_summaries(lags, long_rows, days_db, leads, grid)
        linear_db, error_scale = self._linear.predict(summaries, codes, leads)
        target_slots = grid.compute_slots(histories.origins[:, None] + leads)
        return ForecastComponents(
            lags,
            grid.compute_hours(target_slots),
            self._profile_db.take(target_slots + first_cells[:, None]) + lags.shift_db[:, None],
            linear_db,
            self._svr.predict(codes, lags, profile_db, slots, leads, fallback_db=linear_db),
            error_scale * volatility[:, None],
        )

    def _compute_volatility(self, codes: Array, residuals_db: Array, cells: Array) -> Array:
        """Return the volatility (rows,) of `residuals_db` (times, rows), relative to training."""
        differences_db = abs(residuals_db[1:] - residuals_db[:-1])
        expected_db, is_missing = self._volatility_db.take(cells[1:]), np.isnan(differences_db)
        differences_db[is_missing] = expected_db[is_missing] = 0
        prior_db = self._volatility_priors_db[codes]
        return (differences_db.sum(axis=0) + prior_db) / (expected_db.sum(axis=0) + prior_db)
