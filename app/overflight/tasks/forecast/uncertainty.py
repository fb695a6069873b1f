"""The calibration of the 90 % intervals, and the warnings of a forecast."""

import math

import numpy as np

from overflight.errors import Message
from overflight.estimators.conformal import compute_conformal_quantile
from overflight.schema.batch import Array, Mask
from overflight.tasks.forecast.components.backtest import BacktestErrors, clip_errors
from overflight.tasks.forecast.components.blend import blend_forecasts
from overflight.tasks.forecast.components.linear_forecaster import compute_hourly_means
from overflight.tasks.forecast.config import (
    CONFIG,
    LAG_COUNT,
    MAX_LEVEL_DB,
    MIN_LEVEL_DB,
    RESOLUTION_DB,
)
from overflight.tasks.forecast.features.lags import Lags
from overflight.tasks.forecast.features.requests import RequestFeatures
from overflight.tasks.forecast.features.time_grid import TimeGrid

_UNKNOWN_MONITOR = Message(
    "unknown_monitor",
    "the model does not know this monitor, so the forecast uses only the readings",
)
_INVALID_LEVELS = Message(
    "invalid_levels",
    "levels that are null or outside {min_db:g} to {max_db:g} dB were taken as gaps",
    min_db=MIN_LEVEL_DB,
    max_db=MAX_LEVEL_DB,
)
_IMPLAUSIBLE_LEVELS = Message(
    "implausible_levels", "levels that are implausibly high for their interval were taken as gaps"
)
_UNCALIBRATED_HORIZON = Message(
    "uncalibrated_horizon", "the training log was too short to test intervals this far ahead"
)
_NAIVE_TRAINING_LOG = Message(
    "naive_training_log",
    "the training log had no time zone, so these UTC times were taken as its clock",
)
_SPIKE = Message("clipped_spike", "an isolated reading far from its neighbours was clipped")
_LEVEL_SHIFT = Message(
    "level_shift",
    "the readings are far from this monitor's typical levels; the forecast follows them",
)


def calibrate_half_widths(
    errors: BacktestErrors, svr_weight: float, knots: Array, sd_db: float, per_hour: bool
) -> tuple[Array, int]:
    """Return split-conformal half-widths (knots, 24 hours) in dB, and the last calibrated lead.

    Beyond that lead, the half-width is at least twice `sd_db`, the levels' standard deviation.
    """
    scores = abs(blend_forecasts(errors.linear_db, errors.svr_db, svr_weight)) / errors.error_scale
    widths_db, max_lead = np.full((len(knots), 24), 2 * sd_db), 0
    for index, lead in enumerate(knots.tolist()):
        is_measured = ~np.isnan(scores[:, index])
        if is_measured.sum() < max(CONFIG.min_calibration_errors, lead):
            widths_db[index:] = np.maximum(widths_db[index], widths_db[index - 1])
            break
        lead_scores, hours = scores[is_measured, index], errors.hours[is_measured, index]
        hourly_scales, held_out_scales = np.ones(24), np.ones(len(lead_scores))
        if per_hour:
            hourly_scales, held_out_scales = compute_hourly_means(hours, clip_errors(lead_scores))
        widths_db[index] = hourly_scales * compute_conformal_quantile(lead_scores / held_out_scales)
        max_lead = lead
    return widths_db.clip(RESOLUTION_DB), max_lead


class WarningBuilder:
    def __init__(self, grid: TimeGrid) -> None:
        self._is_naive = math.isnan(grid.offset_s)
        self._missing_lags = Message(
            "missing_lags",
            "some of the last {lag_count} intervals of {step_min} min have no level",
            lag_count=LAG_COUNT,
            step_min=grid.step_s // 60,
        )

    def build_warnings(
        self, features: RequestFeatures, lags: Lags, is_known: Mask, is_uncalibrated: Mask
    ) -> dict[Message, Mask]:
        """Return the rows (requests,) that each warning applies to."""
        has_gap = (features.lag_counts < LAG_COUNT) | (features.trailing_gap_counts > 0)
        return {
            _UNKNOWN_MONITOR: ~is_known,
            _INVALID_LEVELS: features.has_invalid_level,
            _IMPLAUSIBLE_LEVELS: features.has_implausible_level,
            self._missing_lags: has_gap,
            _UNCALIBRATED_HORIZON: is_uncalibrated,
            _NAIVE_TRAINING_LOG: is_known & (features.offsets_s == 0) & self._is_naive,
            _SPIKE: lags.has_spike,
            _LEVEL_SHIFT: is_known & (abs(lags.shift_db) > CONFIG.shift_warning_db),
        }
