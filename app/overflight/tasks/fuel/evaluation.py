"""A model's errors against measured fuel, beside the physics, the group mean and boosting."""

import numpy as np

from overflight.schema.batch import Array, Mask, RecordBatch
from overflight.tasks.base import (
    Evaluation,
    Json,
    Prediction,
    PredictionError,
    Tolerance,
    compute_interval_error,
)
from overflight.tasks.baselines import predict_boosting, predict_group_means
from overflight.tasks.fuel.features import clear_fields
from overflight.tasks.fuel.model import FuelModel
from overflight.tasks.fuel.schema import REQUEST
from overflight.tasks.scoring import score_as_requests

# The keys of the scores that are also computed without the flight time.
UNTIMED_KEYS = {
    name: f"{name}, no flight time" for name in ("model", "physics", "gradient boosting")
}
BAND_WIDTH = 0.1  # in log distance, for the group mean
PLAN_TOLERANCES = {
    "flight_time_min": Tolerance(15, 0.15),
    "payload_kg": Tolerance(500, 0.25),
    "passengers": Tolerance(5, 0.25),
    "takeoff_mass_kg": Tolerance(0, 0.1),
    "cruise_altitude_m": Tolerance(1900),
    "headwind_mps": Tolerance(20),
    "time": Tolerance(4 * 3600),
}


def evaluate_model(
    model: FuelModel, rows: RecordBatch, train_rows: RecordBatch | None
) -> Evaluation:
    """Return the scores of `rows` and, if they have flight times, also without those.

    A row's loss is its absolute error in percent.
    """
    result = score_as_requests(model, REQUEST, rows)
    losses = 100 * np.abs(result.get_numeric_column("fuel_kg") / rows["fuel_kg"] - 1)
    if not len(rows := rows.take(result.scored_mask)):
        return Evaluation(0, {"model": {}}, losses)
    scores = _compare_with_baselines(model, result.prediction, rows, train_rows)
    if rows.is_present("flight_time_min").any():
        rows = clear_fields(rows, "flight_time_min")
        train_rows = train_rows and clear_fields(train_rows, "flight_time_min")
        untimed = _compare_with_baselines(model, model.predict(rows), rows, train_rows)
        scores |= {key: untimed[name] for name, key in UNTIMED_KEYS.items() if name in untimed}
    return Evaluation(len(rows), scores, losses)


def compute_outcome_error(request: Json, response: Json, outcome: Json) -> PredictionError:
    """Return the prediction's error in percent of the measured fuel."""
    interval = response["fuel_kg"], response["lower_kg"], response["upper_kg"]
    return compute_interval_error(*interval, outcome["fuel_kg"], outcome["fuel_kg"] / 100)


def compute_metrics(predicted_kg: Array, measured_kg: Array) -> dict[str, float]:
    """Return the MAPE, the RMSE, R² if `measured_kg` varies, and the bias of the total."""
    errors_kg = predicted_kg - measured_kg
    metrics = {
        "mape_percent": float(100 * np.mean(np.abs(errors_kg) / measured_kg)),
        "rmse_kg": float(np.sqrt(np.mean(errors_kg**2))),
    }
    if np.ptp(measured_kg):
        metrics["r2"] = float(1 - np.mean(errors_kg**2) / measured_kg.var())
    return metrics | {"bias_percent": float(100 * errors_kg.sum() / measured_kg.sum())}


def is_covered(prediction: Prediction, measured_kg: Array) -> Mask:
    """Return which measurements lie within their intervals."""
    columns = prediction.columns
    return (columns["lower_kg"] <= measured_kg) & (measured_kg <= columns["upper_kg"])


def _compare_with_baselines(
    model: FuelModel, prediction: Prediction, rows: RecordBatch, train_rows: RecordBatch | None
) -> dict[str, dict[str, float]]:
    predicted_kg = {
        "model": prediction.columns["fuel_kg"],
        "physics": model.encoder.encode_flights(rows).physics.fuel_kg,
    }
    if train_rows:
        train, test = _build_baseline_rows(model, train_rows), _build_baseline_rows(model, rows)
        group = ("aircraft_type", "band")
        predicted_kg["group mean"] = predict_group_means(train, train["fuel_kg"], test, group)
        log_fuel = predict_boosting(train, np.log(train["fuel_kg"]), test, REQUEST.fields)
        predicted_kg["gradient boosting"] = np.exp(log_fuel)
    scores = {name: compute_metrics(kg, rows["fuel_kg"]) for name, kg in predicted_kg.items()}
    scores["model"]["coverage"] = float(is_covered(prediction, rows["fuel_kg"]).mean())
    return scores


def _build_baseline_rows(model: FuelModel, rows: RecordBatch) -> RecordBatch:
    rows = model.encoder.fill_distances(rows)
    band = np.nan_to_num(np.log1p(rows["distance_km"]) // BAND_WIDTH)
    return REQUEST.build_batch(rows.columns).replace(fuel_kg=rows["fuel_kg"], band=band)
