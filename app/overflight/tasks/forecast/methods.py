"""The values of the `method` option, and how each fits a monitor's forecaster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from overflight.schema.batch import Array
from overflight.tasks.forecast.cleaning import remove_spikes
from overflight.tasks.forecast.components.blend import build_svr_features
from overflight.tasks.forecast.components.linear_forecaster import fit_linear_forecaster
from overflight.tasks.forecast.components.seasonal_profile import fit_profile
from overflight.tasks.forecast.config import CONFIG, LAG_COUNT, RESOLUTION_DB
from overflight.tasks.forecast.features.lags import Lags, build_lags, compute_medians, count_lags
from overflight.tasks.forecast.features.series import Series, subsample_indices
from overflight.tasks.forecast.features.time_grid import TimeGrid
from overflight.tasks.forecast.parameters import ForecasterParameters, SvrSetting


@dataclass(frozen=True)
class BaseFit:
    """A forecaster without its SVR, and the SVR's training rows in time order."""

    forecaster: ForecasterParameters
    x: Array  # (rows, features)
    y: Array  # (rows,)


@dataclass(frozen=True)
class Method:
    fit_base: Callable[[Series, TimeGrid, bool], BaseFit]  # the flag enables the profile
    cluster_counts: tuple[int, ...]
    svr_settings: tuple[SvrSetting, ...]
    epsilon: float  # in units of `residual_scale_db`
    svr_weight: float = 1.0
    min_svr_rows: int = 1
    min_rows_per_cluster: int | None = None
    prune_tolerance: float | None = None  # of the final SVR
    has_shared_setting: bool = False  # the backtest selects C and gamma, and not each cluster
    allows_profile: bool = False
    removes_outliers: bool = False

    def fit_svr(
        self,
        base: BaseFit,
        cluster_count: int,
        svr_settings: Sequence[SvrSetting],
        seed: int,
        max_row_count: int,
        prune: bool = False,
    ) -> ForecasterParameters:
        """Return `base.forecaster` with an SVR of the latest rows, if it has enough rows."""
        from overflight.estimators.cluster_svr import ClusteredSVR

        if len(base.y) < self.min_svr_rows:
            return base.forecaster
        tolerance = self.prune_tolerance if prune else None
        svr = ClusteredSVR(cluster_count, svr_settings, self.epsilon, tolerance, seed)
        svr.fit(base.x[-max_row_count:], base.y[-max_row_count:])
        return replace(base.forecaster, svr=svr.parameters_)


def fit_pooled_forecaster(all_series: Sequence[Series], grid: TimeGrid) -> ForecasterParameters:
    """Return the forecaster for unknown monitors: its level shift is the readings' median."""
    cleaned = [remove_spikes(series, grid)[0] for series in all_series]
    forecaster = fit_linear_forecaster(
        cleaned, grid, CONFIG.pooled_spike_threshold_db, 0.0, CONFIG.pooled_ridge_scale
    )
    volatility_db = float(forecaster.hourly_volatility_db.mean())
    return replace(
        forecaster,
        hourly_volatility_db=np.full(24, volatility_db),
        volatility_prior_db=CONFIG.pooled_volatility_prior_count * volatility_db,
    )


def _fit_blend_base(series: Series, grid: TimeGrid, use_profile: bool) -> BaseFit:
    series, spike_threshold_db = remove_spikes(series, grid)
    levels_db = series.levels_db[series.measured_indices]
    mean_db = float(levels_db.mean())
    profile_db = np.full(grid.steps_per_week, mean_db)
    fitted_db = np.full(len(series.levels_db), mean_db)
    if use_profile:
        profile_db, fitted_db = fit_profile(series, grid)
    residuals = Series(series.intervals, series.levels_db - fitted_db)
    scale_db = _compute_rms_db(residuals.levels_db)
    level_scale_db = _compute_rms_db(levels_db - mean_db)
    origins = subsample_indices(series.measured_indices, CONFIG.max_linear_rows)
    windows_db = residuals.get_windows(origins, LAG_COUNT)
    medians_db = compute_medians(windows_db, count_lags(~np.isnan(windows_db)))
    shift_threshold_db = CONFIG.shift_threshold_factor * _compute_rms_db(medians_db)
    forecaster = replace(
        fit_linear_forecaster([residuals], grid, spike_threshold_db, shift_threshold_db),
        profile_db=profile_db,
        mean_db=mean_db,
        residual_scale_db=scale_db,
        level_scale_db=level_scale_db,
    )

    origins, lags, targets_db = _build_one_step_rows(residuals, forecaster)
    centered_db = Series(series.intervals, fitted_db - mean_db).get_windows(origins + 1, 4)
    days = grid.compute_slots(series.intervals[origins] + 1) / grid.steps_per_day
    x = build_svr_features(lags.filled_db / scale_db, centered_db, days, scale_db, level_scale_db)
    return BaseFit(forecaster, x.T, targets_db / scale_db)


def _fit_min_max_base(series: Series, grid: TimeGrid, use_profile: bool) -> BaseFit:
    """The paper's features: the last 18 levels, scaled from 0 to 1, with no profile."""
    min_db = float(np.nanmin(series.levels_db))
    range_db = max(float(np.nanmax(series.levels_db)) - min_db, RESOLUTION_DB)
    residuals = Series(series.intervals, series.levels_db - min_db)
    # The linear forecaster has weight 0 here, but it gives the error scale of a short history.
    forecaster = replace(
        fit_linear_forecaster([residuals], grid, np.inf, np.inf),
        has_lag_features_only=True,
        profile_db=np.full(grid.steps_per_week, min_db),
        residual_scale_db=range_db,
    )
    _, lags, targets_db = _build_one_step_rows(residuals, forecaster)
    return BaseFit(forecaster, lags.filled_db.T / range_db, targets_db / range_db)


def _build_one_step_rows(
    series: Series, forecaster: ForecasterParameters
) -> tuple[Array, Lags, Array]:
    """Return the latest origins with half their lags and a target, their lags and the targets."""
    indices = series.measured_indices
    origins = indices[:-1][np.diff(indices) == 1][-CONFIG.max_svr_rows :]
    origins = origins[
        count_lags(np.isnan(series.get_windows(origins, LAG_COUNT))) <= LAG_COUNT // 2
    ]
    windows_db = series.get_windows(origins, LAG_COUNT)
    lags = build_lags(windows_db, forecaster.spike_threshold_db, forecaster.shift_threshold_db)
    return origins, lags, series.levels_db[origins + 1] - lags.shift_db


def _compute_rms_db(values_db: Array) -> float:
    return max(float(np.sqrt(np.nanmean(values_db**2))), RESOLUTION_DB)


_PAPER_SETTINGS = tuple(product((0.25, 1.0, 4.0), (0.125, 0.5, 2.0)))
DEFAULT_METHOD = "blend"
METHODS = {
    "blend": Method(
        _fit_blend_base,
        cluster_counts=(1, 2, 3, 4, 5),
        svr_settings=tuple(product((0.5, 2.0), (0.02, 0.05))),
        epsilon=0.4,
        svr_weight=0.5,  # a weight selected by each monitor's backtest was no better on test rows
        min_svr_rows=60,
        min_rows_per_cluster=200,  # on a short log, some cluster count would win by chance
        prune_tolerance=0.4 / 20,
        has_shared_setting=True,
        allows_profile=True,
        removes_outliers=True,
    ),
    "cluster-svr": Method(_fit_min_max_base, (2, 3, 4, 5), _PAPER_SETTINGS, epsilon=0.01),
    "svr": Method(_fit_min_max_base, (1,), _PAPER_SETTINGS, epsilon=0.01),
}
