"""A fitted forecast model: request validation, prediction and metadata."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from overflight.errors import Message
from overflight.schema.batch import (
    Array,
    ListColumn,
    RecordBatch,
    build_category_index,
    encode_categories,
)
from overflight.schema.validation import RowError, suggest_names
from overflight.tasks.base import Prediction
from overflight.tasks.forecast.components.blend import (
    BatchForecaster,
    blend_forecasts,
    compute_chunk_size,
    list_chunks,
)
from overflight.tasks.forecast.components.linear_forecaster import LeadInterpolator
from overflight.tasks.forecast.config import CONFIG, LAG_COUNT, MAX_LEVEL_DB, MIN_LEVEL_DB
from overflight.tasks.forecast.features.lags import Histories, Lags
from overflight.tasks.forecast.features.requests import (
    encode_requests,
    format_step_times,
    mark_regular_requests,
)
from overflight.tasks.forecast.features.series import Series
from overflight.tasks.forecast.methods import METHODS
from overflight.tasks.forecast.parameters import ForecastParameters
from overflight.tasks.forecast.uncertainty import WarningBuilder
from overflight.tasks.scoring import predict_in_chunks


class ForecastModel:
    def __init__(self, parameters: ForecastParameters) -> None:
        self._parameters, self.grid = parameters, parameters.grid
        self._monitor_codes = build_category_index(parameters.monitors)
        self._pooled_code = len(parameters.monitors)
        monitors = [*parameters.monitors.values(), parameters.pooled]
        self._forecaster = BatchForecaster(self.grid, [m.forecaster for m in monitors])
        half_widths_db = np.array([m.half_widths_db for m in monitors])
        self._half_widths_db = LeadInterpolator(half_widths_db, self.grid.steps_per_day)
        self._svr_weights = np.array([m.svr_weight for m in monitors])
        self._min_levels_db, self._max_levels_db = np.array([m.level_range_db for m in monitors]).T
        self._max_calibrated_leads = np.array([m.max_calibrated_lead for m in monitors])
        self._warning_builder = WarningBuilder(self.grid)

    def validate_requests(self, rows: RecordBatch) -> list[RowError]:
        """Return an error for each request with too long a horizon or too few readings."""
        errors: list[RowError] = []
        chunks = list_chunks(len(rows), 1, self.grid)
        for chunk in chunks:
            subset = rows.take(chunk) if len(chunks) > 1 else rows  # `take` copies a list column
            # Most requests pass these cheap checks; only the others are resampled.
            is_valid = mark_regular_requests(subset.get_list_column("readings"), self.grid)
            is_valid &= encode_categories(subset["monitor"], self._monitor_codes) >= 0
            is_valid &= subset["horizon"] <= self.grid.steps_per_day
            if not is_valid.all():
                errors += self._find_errors(rows, chunk.start + np.flatnonzero(~is_valid))
        return errors

    def predict(self, rows: RecordBatch) -> Prediction:
        """Return the `steps` column: `horizon` levels per request, with 90 % intervals in dB."""
        parts, horizons = [], set(rows["horizon"].tolist())
        for horizon in map(int, horizons):
            indices = (rows["horizon"] == horizon).nonzero()[0]
            subset = rows.take(indices) if len(horizons) > 1 else rows
            predict_chunk = partial(self._predict_steps, horizon=horizon)
            chunk_size = compute_chunk_size(horizon, self.grid)
            parts.append((indices, predict_in_chunks(predict_chunk, subset, chunk_size)))
        return Prediction.merge(parts)

    def forecast_series(self, monitor: str, series: Series, origins: Array, leads: Array) -> Array:
        """Return levels and half-widths (2, origins, leads) in dB, from a week of history each."""
        codes = np.full(len(origins), self._monitor_codes.get(monitor, self._pooled_code))
        results_db = np.empty((2, *leads.shape))
        for chunk in list_chunks(len(origins), leads.shape[1], self.grid):
            histories = series.get_histories(origins[chunk], self.grid.steps_per_week)
            results_db[:, chunk] = self._forecast_levels(codes[chunk], histories, leads[chunk])[:2]
        return results_db

    def describe(self) -> dict[str, Any]:
        parameters = self._parameters
        metadata: dict[str, Any] = {
            "method": parameters.method,
            "step_min": self.grid.step_s // 60,
            "longest_horizon": self.grid.steps_per_day,
            "monitors": sorted(parameters.monitors),
            "monitors_with_a_profile": sorted(
                name for name, m in parameters.monitors.items() if np.ptp(m.forecaster.profile_db)
            ),
            "monitors_too_short_to_learn": parameters.skipped_monitors,
            "clusters": parameters.cluster_count,
        }
        if METHODS[parameters.method].has_shared_setting:
            metadata["svr_c"], metadata["svr_gamma"] = parameters.svr_settings[0]
        return metadata | parameters.log_statistics

    def _predict_steps(self, rows: RecordBatch, horizon: int) -> Prediction:
        codes = encode_categories(rows["monitor"], self._monitor_codes)
        is_known = codes >= 0
        codes = np.where(is_known, codes, self._pooled_code)
        features = encode_requests(rows.get_list_column("readings"), self.grid)
        steps = np.arange(1, horizon + 1)
        leads = features.trailing_gap_counts[:, None] + steps
        levels_db, half_widths_db, lags = self._forecast_levels(codes, features.histories, leads)
        columns = {
            "time": format_step_times(features, steps, self.grid).ravel(),
            "level_db": levels_db.ravel(),
            "lower_db": np.maximum(levels_db - half_widths_db, 0).ravel(),
            "upper_db": (levels_db + half_widths_db).ravel(),
        }
        is_uncalibrated = leads[:, -1] > self._max_calibrated_leads[codes]
        return Prediction(
            {"steps": ListColumn.from_lengths(RecordBatch(columns), np.full(len(rows), horizon))},
            self._warning_builder.build_warnings(features, lags, is_known, is_uncalibrated),
        )

    def _forecast_levels(
        self, codes: Array, histories: Histories, leads: Array
    ) -> tuple[Array, Array, Lags]:
        """Return the levels and half-widths at `leads` (rows, leads), and the lag features."""
        forecast, code_column = self._forecaster.predict(codes, histories, leads), codes[:, None]
        weights, shift_db = self._svr_weights[code_column], forecast.lags.shift_db
        levels_db = forecast.base_db + blend_forecasts(forecast.linear_db, forecast.svr_db, weights)
        # Weights fitted to a short log overshoot: clip to the range of the log or of the request.
        min_db, max_db = histories.compute_range_db()
        min_db = np.minimum(min_db, self._min_levels_db[codes] + shift_db)
        max_db = np.maximum(max_db, self._max_levels_db[codes] + shift_db)
        levels_db = np.minimum(np.maximum(levels_db, min_db[:, None]), max_db[:, None])
        half_widths_db = self._half_widths_db.interpolate(code_column, leads, forecast.hours)
        half_widths_db *= forecast.error_scale
        return levels_db.clip(MIN_LEVEL_DB, MAX_LEVEL_DB), half_widths_db, forecast.lags

    def _find_errors(self, rows: RecordBatch, indices: Array) -> Iterator[RowError]:
        features = encode_requests(rows.get_list_column("readings")[indices], self.grid)
        max_horizon, step_min = self.grid.steps_per_day, self.grid.step_s // 60
        is_too_far = rows["horizon"][indices] > max_horizon
        has_no_origin = (features.lag_counts == 0) | (features.trailing_gap_counts >= max_horizon)
        is_too_short = encode_categories(rows["monitor"][indices], self._monitor_codes) < 0
        is_too_short &= features.lag_counts < CONFIG.min_pooled_lag_count
        for position in np.flatnonzero(is_too_far | has_no_origin | is_too_short).tolist():
            row = int(indices[position])
            if is_too_far[position]:
                reason = Message(
                    "horizon_too_long",
                    "must be at most {max_horizon}, which is a day in steps of {step_min} min",
                    max_horizon=max_horizon,
                    step_min=step_min,
                )
                yield RowError(row, "horizon", reason, int(rows["horizon"][row]))
            elif has_no_origin[position]:
                reason = Message(
                    "no_measured_interval",
                    "must cover at least half of one {step_min} min interval in their last day with"
                    " plausible levels from {min_db:g} to {max_db:g} dB",
                    step_min=step_min,
                    min_db=MIN_LEVEL_DB,
                    max_db=MAX_LEVEL_DB,
                )
                yield RowError(row, "readings", reason)
            else:
                reason = Message(
                    "too_few_readings",
                    "must cover at least {min_count} of the last {lag_count} intervals of"
                    " {step_min} min, as the model does not know this monitor{suggestions}",
                    min_count=CONFIG.min_pooled_lag_count,
                    lag_count=LAG_COUNT,
                    step_min=step_min,
                    suggestions=suggest_names(rows["monitor"][row], self._monitor_codes),
                )
                yield RowError(row, "readings", reason, int(features.lag_counts[position]))
