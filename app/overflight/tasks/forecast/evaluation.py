"""One-step forecasts against measured levels: on a test log, and as reported outcomes."""

import numpy as np

from overflight.formats.json_codec import read_records
from overflight.schema.batch import Array, RecordBatch
from overflight.schema.timestamps import UTC_OFFSET, parse_times
from overflight.schema.validation import InputError
from overflight.tasks.base import (
    Evaluation,
    Json,
    OutcomeSpec,
    PredictionError,
    compute_interval_error,
)
from overflight.tasks.forecast.config import CONFIG
from overflight.tasks.forecast.features.series import (
    Series,
    build_monitor_logs,
    compute_spacing_s,
    is_finer,
    resample_levels,
    subsample_indices,
)
from overflight.tasks.forecast.features.time_grid import TimeGrid
from overflight.tasks.forecast.model import ForecastModel
from overflight.tasks.forecast.schema import REQUEST, TRAINING

BOOSTING_LAG_COUNT = 24
MAX_BOOSTING_ROWS = 20_000
MIN_STEP_S = 60  # every model's step is a multiple of it
_LEVEL = TRAINING.by_name["level_db"]


def evaluate_model(
    model: ForecastModel, rows: RecordBatch, train_rows: RecordBatch | None
) -> Evaluation:
    """Score the forecast of each interval of `rows` from all earlier ones, with `train_rows`."""
    batches = [rows] if train_rows is None else [rows, train_rows]
    all_rows = RecordBatch.concat([TRAINING.build_batch(batch.columns) for batch in batches])
    grid, losses = model.grid, np.full(len(rows), np.nan)
    logs = build_monitor_logs(all_rows, grid)
    train_parts, test_parts = [], []
    for code, (name, log) in enumerate(logs.items()):
        if log.is_too_coarse:
            continue
        series, is_test_row = log.series, log.row_indices < len(rows)
        origins, targets = series.measured_indices[:-1], series.measured_indices[1:]
        is_test = np.isin(targets, log.series_indices[is_test_row])
        train_targets = subsample_indices(targets[~is_test], MAX_BOOSTING_ROWS // len(logs) + 1)
        train_parts.append(_build_baseline_rows(series, train_targets, grid, code))

        is_scored = is_test & (targets - origins <= grid.steps_per_day)
        origins, targets = origins[is_scored], targets[is_scored]
        leads = (targets - origins)[:, None]
        levels_db, half_widths_db = model.forecast_series(name, series, origins, leads)[..., 0]
        test_parts.append(
            _build_baseline_rows(series, targets, grid, code).replace(
                model=levels_db, half_width_db=half_widths_db, persistence=series.levels_db[origins]
            )
        )
        squares = np.full(len(series.levels_db), np.nan)
        squares[targets] = (levels_db - series.levels_db[targets]) ** 2
        losses[log.row_indices[is_test_row]] = squares[log.series_indices[is_test_row]]

    if np.isnan(losses).all():
        raise InputError(
            "nothing_to_score",
            "there is nothing to score: no monitor has an interval of {step_min} min"
            " that is measured and follows another",
            step_min=grid.step_s // 60,
        )
    train, test = RecordBatch.concat(train_parts), RecordBatch.concat(test_parts)
    actual_db = test["level_db"]
    scores = {name: compute_scores(actual_db, test[name]) for name in ("model", "persistence")}
    is_covered = abs(actual_db - test["model"]) <= test["half_width_db"]
    scores["model"]["coverage"] = float(is_covered.mean())
    if len(train) > 1:
        scores["gradient_boosting"] = compute_scores(actual_db, _predict_boosting(train, test))
    return Evaluation(len(test), scores, losses, f"levels over {grid.step_s} s")


def compute_scores(actual: Array, forecast: Array) -> dict[str, float]:
    """Return the paper's three scores: RMSE, MAPE and Theil's inequality coefficient."""
    squares = np.square([forecast - actual, actual, forecast])
    rmse, actual_rms, forecast_rms = np.sqrt(squares.mean(axis=1))
    return {
        "rmse_db": float(rmse),
        "mape_percent": float(100 * np.mean(abs(forecast / actual - 1))),
        "theil_u1": float(rmse / (actual_rms + forecast_rms)),
    }


def build_baseline_features(series: Series, targets: Array, grid: TimeGrid, code: int = 0) -> Array:
    """Return the boosting baseline's features (targets, 27): lags, weekday, slot and monitor."""
    weekdays, slots = np.divmod(grid.compute_slots(series.intervals[targets]), grid.steps_per_day)
    lags = series.get_windows(targets - 1, BOOSTING_LAG_COUNT)
    return np.column_stack([lags.T, weekdays, slots, np.full(len(targets), code)])


def _build_baseline_rows(series: Series, targets: Array, grid: TimeGrid, code: int) -> RecordBatch:
    features = build_baseline_features(series, targets, grid, code)
    return RecordBatch({"level_db": series.levels_db[targets], "features": features})


def _predict_boosting(train: RecordBatch, test: RecordBatch) -> Array:
    from sklearn.ensemble import HistGradientBoostingRegressor

    has_values = ~np.isnan(train["features"]).all(axis=0)
    booster = HistGradientBoostingRegressor(learning_rate=0.05, random_state=0)
    booster.fit(train["features"][:, has_values], train["level_db"])
    return booster.predict(test["features"][:, has_values])


def compute_outcome_error(request: Json, response: Json, measured: Json) -> PredictionError:
    """Return the error in dB of the response's first step."""
    step = response["steps"][0]
    return compute_interval_error(
        step["level_db"], step["lower_db"], step["upper_db"], measured["level_db"]
    )


def _build_training_row(request: Json, response: Json) -> Json:
    return {"monitor": request["monitor"], "time": response["steps"][0]["time"]}


def _extract_readings(request: Json, response: Json) -> RecordBatch:
    """Return the request's valid readings in time order, at a step of `MIN_STEP_S` or more."""
    readings, _ = read_records(request["readings"], REQUEST.by_name["readings"].item_schema)
    # A batch's `timezone` option is not recorded, but the response's times carry its offset.
    [offset_s] = parse_times([response["steps"][0]["time"]])[1]
    has_offset = readings.is_present(UTC_OFFSET)
    times_s = np.where(has_offset, readings["time"], readings["time"] - np.nan_to_num(offset_s))
    offsets_s = np.where(has_offset, readings[UTC_OFFSET], offset_s)
    readings = readings.replace(time=times_s, **{UTC_OFFSET: offsets_s})
    is_valid = readings.is_present("time") & ~_LEVEL.find_invalid(readings["level_db"])
    readings = readings.take(is_valid)
    readings = readings.take(np.argsort(readings["time"], kind="stable"))
    if is_finer(compute_spacing_s(readings["time"]), MIN_STEP_S):
        readings = _average_by_minute(readings)
    return readings.take(readings.is_present("level_db"))


def _average_by_minute(readings: RecordBatch) -> RecordBatch:
    times_s = readings["time"]
    minutes, levels_db, indices = resample_levels(times_s, readings["level_db"], MIN_STEP_S)
    starts_s, spacing_s = minutes * float(MIN_STEP_S), compute_spacing_s(times_s)
    offsets_s = readings[UTC_OFFSET][indices.searchsorted(np.arange(len(minutes)))]
    # A partial minute at either end would overwrite the complete one of an overlapping request.
    is_complete = starts_s > times_s[0] - spacing_s
    is_complete &= starts_s + MIN_STEP_S <= times_s[-1] + (1 + CONFIG.jitter) * spacing_s
    averages = RecordBatch({"time": starts_s, UTC_OFFSET: offsets_s, "level_db": levels_db})
    return averages.take(is_complete)


OUTCOME = OutcomeSpec(
    (_LEVEL,), "dB", compute_outcome_error, _build_training_row, _extract_readings
)
