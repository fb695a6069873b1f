"""Everything that a forecast artifact holds."""

from dataclasses import dataclass

from overflight.estimators.inference.svr_scorer import ClusteredSvrParameters
from overflight.schema.batch import Array
from overflight.tasks.forecast.features.time_grid import TimeGrid

SvrSetting = tuple[float, float]  # C and gamma


@dataclass(frozen=True)
class ForecasterParameters:
    """A point forecaster. Its residuals are the levels minus `profile_db`."""

    profile_db: Array  # (slots of the week,)
    moments: Array  # (knots, 12, 12), from `linear_forecaster.fit_moments`
    spike_threshold_db: float  # a lag that differs by more from both neighbours is clipped
    shift_threshold_db: float  # a larger median of the lags is a persistent level shift
    hourly_volatility_db: Array  # (24,): the residuals' mean absolute first difference
    volatility_prior_db: float  # shrinks a request's relative volatility towards 1
    svr: ClusteredSvrParameters | None = None
    has_lag_features_only: bool = False  # the paper's SVR features, applied at every lead
    # These three scale the SVR's features.
    mean_db: float = 0.0
    residual_scale_db: float = 1.0
    level_scale_db: float = 1.0


@dataclass(frozen=True)
class MonitorParameters:
    """A calibrated forecaster."""

    forecaster: ForecasterParameters
    svr_weight: float  # the linear forecast has the remaining weight
    level_range_db: Array  # (2,): the minimum and maximum training level
    half_widths_db: Array  # (knots, 24 hours): of the 90 % interval, at an error scale of 1
    max_calibrated_lead: int


@dataclass(frozen=True)
class ForecastParameters:
    grid: TimeGrid
    method: str  # a key of `METHODS`
    cluster_count: int
    svr_settings: list[SvrSetting]
    monitors: dict[str, MonitorParameters]
    pooled: MonitorParameters  # for every monitor that is not in `monitors`
    skipped_monitors: list[str]  # their training logs were too short
    log_statistics: dict[str, int]  # counts of readings, gaps and outliers, for `describe`
