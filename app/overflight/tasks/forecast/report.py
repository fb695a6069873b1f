"""The forecast model's part of the training report."""

from dataclasses import dataclass, replace

import numpy as np

from overflight.reporting import charts, score_tables
from overflight.reporting.groups import MIN_GROUP_ROWS, Grouping, group_by_name
from overflight.reporting.residuals import (
    NOMINAL_COVERAGE,
    Estimates,
    Quantity,
    build_coverage_headline,
    build_residual_sections,
)
from overflight.reporting.score_tables import MODEL, ScoreFormat, Scores
from overflight.reporting.sections import Chart, Headline, Section
from overflight.schema.batch import Array, RecordBatch, build_object_array
from overflight.schema.timestamps import HOUR_S
from overflight.tasks.base import Task, TrainingResult, ValidationResult
from overflight.tasks.forecast.features.series import Series, build_monitor_logs
from overflight.tasks.forecast.model import ForecastModel

LEVEL = Quantity("level", "dB")
SCORE_FORMATS = {
    "rmse_db": ScoreFormat("Typical error (RMSE)", "dB"),
    "mape_percent": ScoreFormat("Mean error (MAPE)", "%"),
    "theil_u1": ScoreFormat("Theil's inequality coefficient", decimals=4),
    "coverage": score_tables.COVERAGE,
}
MAX_ORIGIN_COUNT = 1500
MAX_LEAD_COUNT = 14
EXCERPT_COUNT, EXCERPT_STEP_COUNT = 2, 168


@dataclass(frozen=True)
class MonitorBacktest:
    """One monitor's series, with the origins of its test forecasts."""

    model: ForecastModel
    monitor: str
    series: Series
    origins: Array  # the indices that precede a measured test level

    def forecast_levels(self, origins: Array, leads: Array) -> Array:
        """Return the measured, predicted, lower and upper levels (4, origins, leads)."""
        row_leads = np.tile(leads, (len(origins), 1))
        level, half_width = self.model.forecast_series(
            self.monitor, self.series, origins, row_leads
        )
        return np.array(
            [self.series.get_targets(origins, leads), level, level - half_width, level + half_width]
        )

    def compute_local_times_s(self, indices: Array) -> Array:
        base_s = self.series.intervals[indices] * self.model.grid.step_s
        return base_s + self.model.grid.get_shifts_s(base_s)


def build_report_sections(task: Task[ForecastModel], result: TrainingResult) -> list[Section]:
    assert result.validation is not None
    model = task.load_model(result.validation.parameters)
    step_min = model.grid.step_s // 60
    accuracy = _build_accuracy_section(result.validation.evaluation.scores, step_min)
    if not (backtests := _build_backtests(model, result.validation)):
        return [accuracy]
    leads = np.unique(np.geomspace(1, model.grid.steps_per_day, MAX_LEAD_COUNT).round().astype(int))
    levels_db, origin_rows = _forecast_sample(backtests, leads)
    quarters = [
        (f"{h:02}:00 to {h + 6:02}:00", origin_rows["hour"] // 6 == h // 6) for h in (0, 6, 12, 18)
    ]
    groups = [group_by_name("monitor", origin_rows["monitor"]), Grouping("time of day", quarters)]
    scope = f"{len(origin_rows):,} forecasts of the next {step_min} min, from the test readings"
    text = "Each level was forecast one step ahead, by a model that was not trained on it."
    return [
        accuracy,
        Section(
            "Backtest excerpt", text, list(map(_build_excerpt_chart, backtests[:EXCERPT_COUNT]))
        ),
        *_build_horizon_sections(levels_db, origin_rows, leads * step_min / 60),
        *build_residual_sections(Estimates(LEVEL, *levels_db[:, :, 0]), groups, scope),
    ]


def _build_backtests(model: ForecastModel, validation: ValidationResult) -> list[MonitorBacktest]:
    """Return one backtest per monitor, the longest first."""
    backtests, rows = [], RecordBatch.concat([validation.test_rows, validation.train_rows])
    for name, log in build_monitor_logs(rows, model.grid).items():
        measured = log.series.measured_indices
        targets = np.intersect1d(
            log.series_indices[log.row_indices < len(validation.test_rows)], measured
        )
        origins = np.intersect1d(targets - 1, measured)
        if len(origins) and not log.is_too_coarse:
            backtests.append(MonitorBacktest(model, name, log.series, origins))
    return sorted(backtests, key=lambda backtest: -len(backtest.origins))


def _forecast_sample(backtests: list[MonitorBacktest], leads: Array) -> tuple[Array, RecordBatch]:
    """Return forecasts from a sample of the origins, and their groups and baselines."""
    fraction = MAX_ORIGIN_COUNT / sum(len(backtest.origins) for backtest in backtests)
    levels_db, origin_rows = [], []
    for backtest in backtests:
        series, count = backtest.series, len(backtest.origins)
        origins = backtest.origins[charts.sample_indices(count, int(fraction * count) + 1)]
        levels_db.append(backtest.forecast_levels(origins, leads))
        columns = {
            "monitor": build_object_array([backtest.monitor] * len(origins)),
            "hour": backtest.compute_local_times_s(origins + 1) // HOUR_S % 24,
            "latest_db": series.levels_db[origins],
            "mean_db": np.full(len(origins), np.nanmean(series.levels_db[: origins[0] + 1])),
        }
        origin_rows.append(RecordBatch(columns))
    return np.concatenate(levels_db, axis=1), RecordBatch.concat(origin_rows)


def _build_accuracy_section(scores: Scores, step_min: int) -> Section:
    rmse = SCORE_FORMATS["rmse_db"]
    text = (
        f"The model and its baselines forecast each test interval of {step_min} min from those "
        "before it. Persistence repeats the latest level. Gradient boosting is a general-purpose "
        "regressor, given the latest levels and the calendar."
    )
    headlines = [
        Headline(
            rmse.show(scores[MODEL]["rmse_db"]), f"typical error (RMSE), {step_min} min ahead"
        ),
        *score_tables.compare_with_baselines(scores, "rmse_db"),
        build_coverage_headline(scores[MODEL]["coverage"]),
    ]
    table = score_tables.build_score_table("One step ahead", scores, SCORE_FORMATS)
    return Section("How accurate it is", text, [table], headlines)


def _build_excerpt_chart(backtest: MonitorBacktest) -> Chart:
    last = backtest.origins[-1]
    origins = backtest.origins[backtest.origins > last - EXCERPT_STEP_COUNT]
    levels_db = np.full((4, last - origins[0] + 1), np.nan)
    levels_db[:, origins - origins[0]] = backtest.forecast_levels(origins, np.array([1]))[:, :, 0]
    measured, level, lower, upper = levels_db
    times = charts.format_axis_times(
        backtest.compute_local_times_s(np.arange(origins[0], last + 1) + 1)
    )
    # Bars, since a filled band would be drawn across the gaps.
    band = charts.build_bars("90 % interval", times, upper - lower, "#CFE6F5")
    traces = [
        band | {"base": lower, "hoverinfo": "skip"},
        charts.build_line("Forecast", times, level, charts.BLUE),
        charts.build_scatter("Measured", times, measured, charts.BLACK, opacity=1, size=4),
    ]
    chart = charts.build_chart(
        backtest.monitor, traces, charts.build_time_axis(), charts.build_axis("Level, dB")
    )
    return replace(chart, layout=chart.layout | {"bargap": 0, "hovermode": "x"}, wide=True)


def _build_horizon_sections(
    levels_db: Array, origin_rows: RecordBatch, hours: Array
) -> list[Section]:
    is_measured = ~np.isnan(levels_db[0])
    leads = np.flatnonzero(is_measured.sum(axis=0) >= MIN_GROUP_ROWS)
    if not len(leads):
        return []
    estimates = [Estimates(LEVEL, *levels_db[:, is_measured[:, lead], lead]) for lead in leads]
    errors = {"This model": [LEVEL.compute_mean_error(estimate.errors) for estimate in estimates]}
    for baseline, column in (("Persistence", "latest_db"), ("The monitor's mean", "mean_db")):
        squares = (origin_rows[column][:, None] - levels_db[0][:, leads]) ** 2
        errors[baseline] = np.sqrt(np.nanmean(squares, axis=0))
    x_axis, hours = charts.build_axis("Hours ahead", rangemode="tozero"), hours[leads]
    coverage = {"Inside": [100 * estimate.covered.mean() for estimate in estimates]}
    nominal_line = charts.build_reference_line(hours, np.full(len(hours), 100 * NOMINAL_COVERAGE))
    horizon_charts = [
        charts.build_chart(
            "Error by horizon",
            charts.build_lines(hours, errors, "lines+markers"),
            x_axis,
            charts.build_axis(LEVEL.error_name, rangemode="tozero"),
        ),
        charts.build_chart(
            "Coverage by horizon",
            [*charts.build_lines(hours, coverage, "lines+markers"), nominal_line],
            x_axis,
            charts.build_axis(
                "Inside the 90 % interval, %", range=[min(70, *coverage["Inside"]) - 2, 101]
            ),
        ),
    ]
    text = (
        f"Forecasts up to a day ahead, made at {len(origin_rows):,} origins in the test readings."
    )
    return [Section("Further ahead", text, horizon_charts)]
