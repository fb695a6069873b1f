"""Training: backtests select the hyperparameters, then each monitor's profile and intervals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from overflight.parallel import map_parallel
from overflight.schema.batch import Array, RecordBatch
from overflight.schema.validation import InputError
from overflight.tasks.base import Fold, Trainer, TrainingContext
from overflight.tasks.forecast.cleaning import mark_isolated_peaks, remove_spikes
from overflight.tasks.forecast.components.backtest import (
    BacktestErrors,
    SeriesFold,
    run_backtest,
    split_series,
)
from overflight.tasks.forecast.components.linear_forecaster import list_knots
from overflight.tasks.forecast.config import CONFIG
from overflight.tasks.forecast.features.series import (
    Series,
    build_monitor_logs,
    group_by_monitor,
    infer_step_s,
    parse_step_s,
)
from overflight.tasks.forecast.features.time_grid import TimeGrid, build_time_grid
from overflight.tasks.forecast.methods import METHODS, BaseFit, Method, fit_pooled_forecaster
from overflight.tasks.forecast.parameters import ForecastParameters, MonitorParameters, SvrSetting
from overflight.tasks.forecast.uncertainty import calibrate_half_widths
from overflight.tasks.splitting import split_by_time


@dataclass(frozen=True)
class FoldFits:
    """The base fit of each backtest fold of one series."""

    use_profile: bool
    folds: list[tuple[SeriesFold, BaseFit]]


@dataclass(frozen=True)
class TrainingSet:
    rows: RecordBatch
    grid: TimeGrid
    series: dict[str, Series]  # of the monitors with enough intervals, the longest first
    fold_fits: dict[str, FoldFits]  # of the monitors in the hyperparameter search
    skipped_monitors: list[str]
    statistics: dict[str, int]


@dataclass(frozen=True)
class Hyperparameters:
    step_s: int
    cluster_count: int
    svr_settings: list[SvrSetting]
    search_set: TrainingSet  # reused by a fit to the same rows


def split_by_monitor(rows: RecordBatch) -> tuple[Array, Array]:
    """Return train and test indices, split per monitor because logs cover different periods."""
    splits = [
        [indices[part] for part in split_by_time(RecordBatch({"time": rows["time"][indices]}))]
        for indices in group_by_monitor(rows).values()
    ]
    train_indices, test_indices = map(np.concatenate, zip(*splits, strict=True))
    return train_indices, test_indices


def select_hyperparameters(
    rows: RecordBatch, folds: Sequence[Fold], context: TrainingContext
) -> Hyperparameters:
    """Select C and gamma with one cluster, then the cluster count. Near ties go to the fewest."""
    method, seed, step = METHODS[context.options["method"]], context.seed, context.options["step"]
    data = _build_training_set(rows, parse_step_s(step) if step else infer_step_s(rows), context)
    grid = data.grid
    last_folds = [fold for fits in data.fold_fits.values() for fold in fits.folds[-2:]]

    def compute_loss(cluster_count: int, settings: Sequence[SvrSetting]) -> float:
        losses = []
        for fold, base in last_folds:
            fitted = method.fit_svr(base, cluster_count, settings, seed, CONFIG.max_search_svr_rows)
            errors = run_backtest(fitted, fold, grid, np.array([1]))
            losses.append(errors.compute_loss(method.svr_weight))
        return float(np.exp(np.log(losses).mean()))

    settings, candidates = list(method.svr_settings), method.cluster_counts
    if method.min_rows_per_cluster:
        max_length = max(len(series.measured_indices) for series in data.series.values())
        candidates = candidates[: max(1, max_length // method.min_rows_per_cluster)]
    if method.has_shared_setting:
        settings = [min(settings, key=lambda setting: compute_loss(1, [setting]))]
    steps = context.progress(candidates, "Choosing clusters")
    losses = list(map_parallel(partial(compute_loss, settings=settings), steps))
    best = int(np.argmin(losses)) if min(losses) < CONFIG.max_loss_ratio * losses[0] else 0
    return Hyperparameters(grid.step_s, candidates[best], settings, data)


def fit_parameters(
    rows: RecordBatch, hyperparameters: Hyperparameters, context: TrainingContext
) -> ForecastParameters:
    """Fit a forecaster per monitor and a pooled one, each calibrated on its backtest's errors."""
    data = hyperparameters.search_set
    if rows is not data.rows:
        data = _build_training_set(rows, hyperparameters.step_s, context)
    method_name, seed = context.options["method"], context.seed
    method, grid, all_series, fold_fits = (
        METHODS[method_name],
        data.grid,
        data.series,
        data.fold_fits,
    )
    cluster_count, settings = hyperparameters.cluster_count, hyperparameters.svr_settings
    knots = list_knots(grid.steps_per_day)

    def fit_monitor(name: str) -> MonitorParameters:
        series = all_series[name]
        fits = fold_fits.get(name) or _fit_folds(series, grid, method)
        fit_svr = partial(
            method.fit_svr, cluster_count=cluster_count, svr_settings=settings, seed=seed
        )
        errors = BacktestErrors.concat(
            run_backtest(
                fit_svr(base, max_row_count=CONFIG.max_backtest_svr_rows), fold, grid, knots
            )
            for fold, base in fits.folds
        )
        base = method.fit_base(series, grid, fits.use_profile)
        sd_db = float(np.nanstd(series.levels_db))
        return MonitorParameters(
            fit_svr(base, max_row_count=CONFIG.max_svr_rows, prune=True),
            method.svr_weight,
            np.nanquantile(series.levels_db, (0, 1)),
            *calibrate_half_widths(errors, method.svr_weight, knots, sd_db, per_hour=True),
        )

    monitors = map_parallel(fit_monitor, context.progress(list(all_series), "Fitting monitors"))
    return ForecastParameters(
        grid,
        method_name,
        cluster_count,
        settings,
        dict(zip(all_series, monitors, strict=True)),
        _fit_pooled(list(all_series.values())[: CONFIG.pooled_monitor_count], grid),
        data.skipped_monitors,
        data.statistics,
    )


def _build_training_set(rows: RecordBatch, step_s: int, context: TrainingContext) -> TrainingSet:
    method, grid = METHODS[context.options["method"]], build_time_grid(rows, step_s, context.zone)
    is_peak = mark_isolated_peaks(rows, step_s) & method.removes_outliers
    logs = build_monitor_logs(
        rows.replace(level_db=np.where(is_peak, np.nan, rows["level_db"])), grid
    )
    lengths = Counter({name: len(log.series.measured_indices) for name, log in logs.items()})
    series = {
        name: logs[name].series
        for name, n in lengths.most_common()
        if n >= CONFIG.min_interval_count
    }
    if not series:
        raise InputError(
            "log_too_short",
            "a forecast needs {min_count} measured intervals of {step_min} min from one monitor;"
            " the longest log has {count}. Use a longer log or a shorter step",
            min_count=CONFIG.min_interval_count,
            step_min=step_s // 60,
            count=max(lengths.values()),
        )
    statistics = Counter(readings=len(rows))
    for log in logs.values():
        statistics.update(log.statistics)
    if method.removes_outliers:
        statistics["spikes_not_learnt_from"] = sum(
            lengths[name] - len(remove_spikes(series[name], grid)[0].measured_indices)
            for name in series
        )
        statistics["wild_readings_not_learnt_from"] = int(is_peak.sum())
    searched_names = list(series)[: CONFIG.searched_monitor_count]
    fold_fits = {name: _fit_folds(series[name], grid, method) for name in searched_names}
    return TrainingSet(
        rows, grid, series, fold_fits, sorted(logs.keys() - series), dict(statistics)
    )


def _fit_folds(series: Series, grid: TimeGrid, method: Method) -> FoldFits:
    """Fit each fold's base, with a profile if that lowers the linear forecast's loss."""
    folds = split_series(series)

    def fit_bases(use_profile: bool) -> FoldFits:
        bases = [method.fit_base(fold.train_series, grid, use_profile) for fold in folds]
        return FoldFits(use_profile, list(zip(folds, bases, strict=True)))

    def compute_loss(fits: FoldFits) -> float:
        # A profile matters most some hours ahead, where the lags are no longer informative.
        loss = 1.0
        for leads in np.array([[1], [grid.steps_per_day // 4]]):
            errors = (run_backtest(base.forecaster, fold, grid, leads) for fold, base in fits.folds)
            loss *= BacktestErrors.concat(errors).compute_loss(svr_weight=0)
        return loss

    if not method.allows_profile:
        return fit_bases(False)
    return min(fit_bases(True), fit_bases(False), key=compute_loss)


def _fit_pooled(all_series: Sequence[Series], grid: TimeGrid) -> MonitorParameters:
    knots, errors = list_knots(grid.steps_per_day), []
    for folds in zip(*map(split_series, all_series), strict=True):
        forecaster = fit_pooled_forecaster([fold.train_series for fold in folds], grid)
        errors += [run_backtest(forecaster, fold, grid, knots) for fold in folds]
    sd_db = max(float(np.nanstd(series.levels_db)) for series in all_series)
    intervals = calibrate_half_widths(
        BacktestErrors.concat(errors), 0, knots, sd_db, per_hour=False
    )
    # The level range is relative to the shift, so (0, 0) clips to the range of the readings alone.
    return MonitorParameters(fit_pooled_forecaster(all_series, grid), 0.0, np.zeros(2), *intervals)


TRAINER = Trainer(select_hyperparameters, fit_parameters)
