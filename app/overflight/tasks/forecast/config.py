"""The hyperparameters and thresholds of the forecast task."""

from dataclasses import dataclass

LAG_COUNT = 18  # the paper's three hours of ten-minute levels
MIN_LEVEL_DB, MAX_LEVEL_DB = 10.0, 150.0  # an outdoor monitor's other values are error codes
RESOLUTION_DB = 0.1  # of a monitor, and the lower bound of every scale estimate
DEFAULT_MONITOR = "monitor"  # the name of a log that has no monitor column


@dataclass(frozen=True)
class ForecastConfig:
    # Resampling
    default_steps_s: tuple[int, ...] = (600, 900, 1200, 1800, 3600)
    min_coverage: float = 0.5  # an interval with a smaller measured fraction is a gap
    jitter: float = 0.05  # a timestamp may be early by this fraction of the reading's duration
    min_interval_count: int = 24  # a monitor with fewer uses the pooled forecaster

    # Outliers
    max_plausible_level_db: float = 130.0
    max_exposure_db: float = 135.0  # of one interval: 100 flyovers with an SEL of 115 dB
    min_spike_db: float = 6.0
    shift_threshold_factor: float = 2.5  # times the root mean square of the lags' median

    # Fitting
    max_linear_rows: int = 2500
    max_svr_rows: int = 2000  # the latest rows: an SVR's cost is quadratic in its row count
    max_search_svr_rows: int = 700
    max_backtest_svr_rows: int = 1200
    max_blended_lead: int = 6  # beyond it, a blend is the linear forecast alone
    volatility_prior_count: int = 24  # the weight of the training volatility, in readings

    # Hyperparameter search
    searched_monitor_count: int = 3  # the longest logs
    max_loss_ratio: float = 0.98  # that more clusters must reach, relative to the fewest

    # The pooled forecaster, for unknown monitors
    pooled_monitor_count: int = 10  # the longest logs
    pooled_spike_threshold_db: float = 40.0  # it has no profile: a morning's rise is not a spike
    pooled_ridge_scale: float = 0.2  # past days replace the profile, so they are shrunk less
    pooled_volatility_prior_count: int = 2
    min_pooled_lag_count: int = 6

    # Backtest and intervals
    fold_boundaries: tuple[float, ...] = (0.55, 0.7, 0.85, 1.0)  # fractions of a series
    max_fold_origins: int = 600
    error_clip_quantile: float = 0.97  # larger errors may be outliers
    min_calibration_errors: int = 9  # for a 90 % interval
    shift_warning_db: float = 3.0


CONFIG = ForecastConfig()
