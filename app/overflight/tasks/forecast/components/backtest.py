"""The rolling-origin backtest of one series.

Its folds are cut at measured intervals and not at rows, so they depend on the time grid.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from overflight.schema.batch import Array
from overflight.tasks.forecast.components.blend import BatchForecaster, blend_forecasts, list_chunks
from overflight.tasks.forecast.config import CONFIG, LAG_COUNT, RESOLUTION_DB
from overflight.tasks.forecast.features.lags import Histories
from overflight.tasks.forecast.features.series import Series, subsample_indices
from overflight.tasks.forecast.features.time_grid import TimeGrid
from overflight.tasks.forecast.parameters import ForecasterParameters


@dataclass(frozen=True)
class SeriesFold:
    series: Series  # up to the end of the fold
    train_length: int

    @property
    def train_series(self) -> Series:
        return self.series.truncate(self.train_length)


class BacktestErrors(NamedTuple):
    """Arrays (origins, leads). An error is measured minus forecast, and NaN in a gap."""

    linear_db: Array
    svr_db: Array
    error_scale: Array
    hours: Array

    @staticmethod
    def concat(parts: Iterable["BacktestErrors"]) -> "BacktestErrors":
        return BacktestErrors(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_loss(self, svr_weight: float) -> float:
        """Return the clipped mean squared error at the first lead, in dB²."""
        squares = blend_forecasts(self.linear_db, self.svr_db, svr_weight)[:, 0] ** 2
        squares = squares[~np.isnan(squares)]
        return (float(clip_errors(squares).mean()) if len(squares) else 0) + RESOLUTION_DB**2


def clip_errors(errors: Array) -> Array:
    return errors.clip(max=np.quantile(errors, CONFIG.error_clip_quantile))


def split_series(series: Series) -> list[SeriesFold]:
    indices = np.append(series.measured_indices, len(series.levels_db))
    cuts = [int(indices[round(b * (len(indices) - 1))]) for b in CONFIG.fold_boundaries]
    return [SeriesFold(series.truncate(stop), start) for start, stop in pairwise(cuts)]


def run_backtest(
    forecaster: ForecasterParameters, fold: SeriesFold, grid: TimeGrid, leads: Array
) -> BacktestErrors:
    """Return the errors on the fold's validation part, from both short and long histories."""
    batch_forecaster, series = BatchForecaster(grid, [forecaster]), fold.series
    indices, week = series.measured_indices, grid.steps_per_week
    candidates = indices[indices.searchsorted(fold.train_length) - 1 : -1]
    all_origins = subsample_indices(candidates, CONFIG.max_fold_origins)
    lengths = np.resize(
        [LAG_COUNT, week, LAG_COUNT, 2 * grid.steps_per_day, week], len(all_origins)
    )
    ages = np.arange(week)[::-1, None]
    errors = []
    for chunk in list_chunks(len(all_origins), len(leads), grid):
        origins = all_origins[chunk]
        days_db = series.get_windows(origins, week)
        days_db[ages >= lengths[chunk]] = np.nan
        histories = Histories.from_days(series.intervals[origins], days_db)
        row_leads = np.tile(leads, (len(origins), 1))
        forecast = batch_forecaster.predict(np.zeros_like(origins), histories, row_leads)
        actual_db = series.get_targets(origins, leads) - forecast.base_db
        linear_db, svr_db = actual_db - forecast.linear_db, actual_db - forecast.svr_db
        errors.append(BacktestErrors(linear_db, svr_db, forecast.error_scale, forecast.hours))
    return BacktestErrors.concat(errors)
