"""The real series that the forecast benchmarks share, and the baselines that run on them."""

import json
import subprocess
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.harness import load_training_table
from overflight.schema.batch import Array, ListColumn, RecordBatch, build_object_array
from overflight.tasks.forecast import TASK
from overflight.tasks.forecast.evaluation import build_baseline_features
from overflight.tasks.forecast.features.series import (
    Series,
    build_monitor_logs,
    group_by_monitor,
    infer_step_s,
)
from overflight.tasks.forecast.features.time_grid import TimeGrid, build_time_grid
from overflight.tasks.forecast.model import ForecastModel
from overflight.tasks.scoring import score_as_requests

FILES = ("luxembourg_hourly.csv", "ballymun_hourly.csv")
ARMA_ORDERS = ((1, 1), (2, 1), (2, 2), (3, 2))


@dataclass(frozen=True)
class Case:
    """One monitor's log, whose last fifth is forecast."""

    name: str
    rows: RecordBatch
    grid: TimeGrid
    series: Series
    indices: Array  # of the rows in the series
    train_length: int  # the first row of the last fifth

    @property
    def targets(self) -> Array:
        return self.indices[self.train_length :]

    @property
    def actual(self) -> Array:
        return self.series.levels_db[self.targets]


def load_cases(data: Path) -> Iterator[tuple[RecordBatch, list[Case]]]:
    """Yield each file's train rows, which are all that a model may be trained on, and its cases."""
    for file in FILES:
        rows = load_training_table(TASK, data / "levels" / file).get_valid_rows()
        grid = build_time_grid(rows, infer_step_s(rows))
        train_rows, logs = TASK.split(rows)[0], build_monitor_logs(rows, grid)
        cases = []
        for name, row_indices in group_by_monitor(rows).items():
            log, train_length = logs[name], int(np.isin(row_indices, train_rows).sum())
            cases.append(
                Case(
                    name,
                    rows.take(log.row_indices),
                    grid,
                    log.series,
                    log.series_indices,
                    train_length,
                )
            )
        yield rows.take(train_rows), cases


def request_forecasts(
    model: ForecastModel, case: Case, readings: int = 168, horizon: int = 1, name: str | None = None
) -> Array:
    """Return the level and its bounds (targets, horizon, 3), requested just before each target.

    After an outage, the request ends with a null reading, as a monitor's client would send it.
    """
    requests = []
    for row in range(case.train_length, len(case.rows)):
        history = case.rows.take(np.append(np.arange(max(row - readings, 0), row), row))
        history["time"][-1] -= case.grid.step_s
        history["level_db"][-1] = np.nan
        requests.append(
            history.take(slice(-1)) if history["time"][-1] <= history["time"][-2] else history
        )
    columns = {
        "monitor": build_object_array([name or case.name] * len(requests)),
        "readings": ListColumn.from_lengths(
            RecordBatch.concat(requests), np.array(list(map(len, requests)))
        ),
        "horizon": np.full(len(requests), float(horizon)),
    }
    scored = score_as_requests(model, TASK.request, RecordBatch(columns))
    predictions = np.full((len(requests), horizon, 3), np.nan)
    steps = scored.prediction.columns["steps"].items
    levels = np.column_stack([steps["level_db"], steps["lower_db"], steps["upper_db"]])
    predictions[scored.scored_mask] = levels.reshape(-1, horizon, 3)
    return predictions


def predict_persistence(case: Case) -> Array:
    return case.series.levels_db[case.indices[case.train_length - 1 : -1]]


def predict_boosting(case: Case, learning_rate: float) -> Array:
    """On the last 24 levels, the level a week before, the hour and the weekday."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    def build_features(indices: Array) -> Array:
        week_before = case.series.get_windows(indices - 1, case.grid.steps_per_week)[0]
        return np.column_stack(
            [build_baseline_features(case.series, indices, case.grid), week_before]
        )

    train = case.indices[1 : case.train_length]
    booster = HistGradientBoostingRegressor(learning_rate=learning_rate, random_state=0)
    return booster.fit(build_features(train), case.series.levels_db[train]).predict(
        build_features(case.targets)
    )


def predict_arma(case: Case) -> Array:
    """The best by AIC of some short ARMA models and an autoregression on a day and two steps."""
    from statsmodels.tsa.arima.model import ARIMA

    levels, train_length = case.series.levels_db, case.targets[0]
    with warnings.catch_warnings(action="ignore"):
        fits = [
            ARIMA(levels[:train_length], order=(p, 0, q)).fit(cov_type="none")
            for p, q in ARMA_ORDERS
        ]
        long = ARIMA(_fill_gaps(case)[:train_length], order=(case.grid.steps_per_day + 2, 0, 0))
        fits.append(long.fit(method="burg", cov_type="none").apply(levels[:train_length]))
        return min(fits, key=lambda fit: fit.aic).apply(levels).fittedvalues[case.targets]


def predict_auto_ets(case: Case, python: Path) -> Array:
    job = {
        "levels": _fill_gaps(case).tolist(),
        "season": case.grid.steps_per_day,
        "train_length": int(case.targets[0]),
    }
    command = [python, "-I", Path(__file__).with_name("forecast_ets.py")]
    output = subprocess.check_output(command, input=json.dumps(job), text=True)
    return np.array(json.loads(output))[case.targets]


def _fill_gaps(case: Case) -> Array:
    """For baselines that take no gaps: each is filled from the day before."""
    levels = case.series.levels_db.copy()
    for index in np.flatnonzero(np.isnan(levels)):
        levels[index] = levels[max(index - case.grid.steps_per_day, 0)]
    return levels
