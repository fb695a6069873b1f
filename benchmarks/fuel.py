"""The fuel model on the Brazilian flights: trained on the earlier 80 %, scored on the rest."""

import time

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.fuel_openap import compute_openap_kg
from benchmarks.harness import (
    build_parser,
    get_peak_memory_mb,
    load_training_table,
    print_table,
    train_on_rows,
)
from overflight.aviation.performance.fuel_tables import DETOUR_FACTOR, DETOUR_KM
from overflight.formats.table import Table
from overflight.schema.batch import Array, RecordBatch
from overflight.schema.validation import compute_valid_mask
from overflight.tasks.base import OperationContext
from overflight.tasks.fuel import TASK
from overflight.tasks.fuel.evaluation import compute_metrics, is_covered
from overflight.tasks.fuel.features import clear_fields
from overflight.tasks.fuel.model import FuelModel
from overflight.tasks.fuel.operations.totals import TOTALS
from overflight.tasks.fuel.plausibility import find_fuel_outliers
from overflight.tasks.fuel.report import compute_ablations
from overflight.tasks.splitting import split_by_time
from overflight.tasks.training import train_default_model

METRICS = ("mape_percent", "rmse_kg", "r2", "bias_percent", "coverage")
CASES = ("before the flight", "with flight time")
MIN_GROUP_ROWS = 100
YEAR_2018_S = 1_514_764_800


def compute_mape(model: FuelModel, rows: RecordBatch, column: str = "fuel_kg") -> float:
    return compute_metrics(model.predict(rows).columns[column], rows["fuel_kg"])["mape_percent"]


def compute_coverage(model: FuelModel, rows: RecordBatch) -> float:
    return float(is_covered(model.predict(rows), rows["fuel_kg"]).mean())


def clear_flight_time(rows: RecordBatch) -> RecordBatch:
    return clear_fields(rows, "flight_time_min")


def compute_tuned_boosting_mape(model: FuelModel, train: RecordBatch, test: RecordBatch) -> float:
    """A stronger baseline: an absolute loss on log fuel, 300 trees, and the date for drift."""

    def build_inputs(rows: RecordBatch) -> Array:
        flights = model.encoder.encode_flights(rows)
        columns = (
            flights.type_code, flights.airline_code, flights.route_code, flights.tail_code,
            flights.routes.distance_km, flights.physics.load, rows["aircraft_age_years"],
            flights.hour_code, np.floor(flights.local_days % 7), rows["time"],
            rows["flight_time_min"],
        )  # fmt: skip
        return np.column_stack([column for column in columns if not np.isnan(column).all()])

    regressor = HistGradientBoostingRegressor(
        "absolute_error", max_iter=300, categorical_features=[0, 1, 2], random_state=0
    ).fit(build_inputs(train), np.log(train["fuel_kg"]))
    predicted_kg = np.exp(regressor.predict(build_inputs(test)))
    return compute_metrics(predicted_kg, test["fuel_kg"])["mape_percent"]


def predict_openap(model: FuelModel, rows: RecordBatch) -> dict[str, Array]:
    """Return OpenAP's fuel unmodified, and with our allowances for taxiing and detours."""
    encoder = model.parameters.encoder
    airframes = encoder.airframes[model.encoder.encode_flights(rows).type_code]
    flown_kg = compute_openap_kg(rows, DETOUR_FACTOR * rows["distance_km"] + DETOUR_KM)
    return {
        "plain OpenAP": compute_openap_kg(rows, rows["distance_km"]),
        "OpenAP with taxi and detour": flown_kg + encoder.tables.taxi_kg[airframes],
    }


def print_accuracy(model: FuelModel, train: RecordBatch, test: RecordBatch) -> None:
    scores = TASK.evaluate_model(model, test, train).scores | {
        name: compute_metrics(fuel_kg, test["fuel_kg"])
        for name, fuel_kg in predict_openap(model, test).items()
    }
    table = [[name, *(scores[name].get(metric, "") for metric in METRICS)] for name in scores]
    print_table(f"The later {len(test)} flights", ("", *METRICS), table)
    splits = [(clear_flight_time(train), clear_flight_time(test)), (train, test)]
    table = [
        ["with the global RVM", *(compute_mape(model, r, "global_rvm_kg") for _, r in splits)],
        ["tuned gradient boosting", *(compute_tuned_boosting_mape(model, *s) for s in splits)],
    ]
    print_table("MAPE, %", ("", *CASES), table)
    for case, (_, rows) in zip(CASES, splits, strict=True):
        table = [[name, *values] for name, values in compute_ablations(model, rows).items()]
        print_table(f"Members, {case}", ("", "weight", "MAPE alone", "MAPE without it"), table)


def print_group_coverage(model: FuelModel, test: RecordBatch) -> None:
    band_names = np.array(["under 450 km", "450 to 1,000 km", "over 1,000 km"])
    bands = band_names[np.digitize(test["distance_km"], [450, 1000])]
    masks = [is_covered(model.predict(r), test["fuel_kg"]) for r in (clear_flight_time(test), test)]
    table = [
        [name, in_group.sum(), *(mask[in_group].mean() for mask in masks)]
        for column in (test["aircraft_type"], test["airline"], bands)
        for name in np.unique(column)
        if (in_group := column == name).sum() >= MIN_GROUP_ROWS
    ]
    print_table("Coverage", ("group", "flights", *CASES), table)


def print_robustness(model: FuelModel, train: RecordBatch, test: RecordBatch) -> None:
    train, test, rng = clear_flight_time(train), clear_flight_time(test), np.random.default_rng(0)
    table = []
    for fields in (("payload_kg",), ("airline", "tail"), ("origin", "destination")):
        rows, reduced = (
            clear_fields(test, *fields),
            train_on_rows(TASK, clear_fields(train, *fields)),
        )
        mapes = compute_mape(model, rows), compute_mape(reduced, rows)
        table.append([", ".join(fields), *mapes, compute_coverage(model, rows)])
    print_table("A missing field", ("field", "MAPE", "trained without it", "coverage"), table)

    factors = rng.choice([0.1, 0.5, 2, 10], len(train))
    factors[rng.random(len(train)) >= 0.02] = 1
    training_sets = {
        "2 % corrupt labels": train.replace(fuel_kg=train["fuel_kg"] * factors),
        "the last 50 flights": train.take(slice(-50, None)),
    }
    models = {name: train_on_rows(TASK, rows) for name, rows in training_sets.items()}
    table = [[name, compute_mape(m, test), compute_coverage(m, test)] for name, m in models.items()]
    print_table("Other training rows, before the flight", ("", "MAPE", "coverage"), table)


def print_default_model(rows: RecordBatch) -> None:
    model = TASK.load_model(train_default_model(TASK).parameters)
    is_2017 = rows["time"] < YEAR_2018_S
    subsets = {"2017 (fitted)": rows.take(is_2017), "2019": rows.take(~is_2017), "all": rows}
    table = []
    for name, subset in subsets.items():
        untimed = clear_flight_time(subset)
        cases = clear_fields(untimed, "origin", "destination"), untimed, subset
        mapes = (compute_mape(model, case) for case in cases)
        table.append([name, *mapes, compute_coverage(model, untimed)])
    headers = ("flights", "by distance", "with airports", "and flight time", "coverage")
    print_table("The default model's MAPE, %", headers, table)

    predicted_kg = {"default model": model.predict(clear_flight_time(rows)).columns["fuel_kg"]}
    predicted_kg |= predict_openap(model, rows)
    table = []
    for name in np.unique(rows["aircraft_type"]):
        is_type = rows["aircraft_type"] == name
        ratios = (np.median((kg / rows["fuel_kg"])[is_type]) for kg in predicted_kg.values())
        table.append([name, is_type.sum(), *ratios])
    print_table("Median ratio to the measured fuel", ("type", "flights", *predicted_kg), table)


def measure_imputation(model: FuelModel, rows: RecordBatch, is_hidden: Array) -> list[float]:
    """Return the total's error and half-width in % of the hidden fuel, and 1 if it is covered."""
    table = Table(rows.replace(fuel_kg=np.where(is_hidden, np.nan, rows["fuel_kg"])))
    totals = TOTALS.run(OperationContext({"flights": table}, {}, lambda: model)).body["totals"]
    fuel_kg, lower_kg, upper_kg = totals.select("fuel_kg", "lower_kg", "upper_kg").row(0)
    true_kg, scale = rows["fuel_kg"].sum(), 100 / rows["fuel_kg"][is_hidden].sum()
    is_inside = lower_kg <= true_kg <= upper_kg
    return [abs(fuel_kg - true_kg) * scale, (upper_kg - lower_kg) / 2 * scale, float(is_inside)]


def print_totals(model: FuelModel, rows: RecordBatch, test: RecordBatch) -> None:
    """No model was fitted to the fuel that it imputes. Outliers, of unknown fuel, are excluded."""
    rows, test = (r.take(compute_valid_mask(len(r), find_fuel_outliers(r))) for r in (rows, test))
    rng = np.random.default_rng(0)
    is_hidden, is_test = rng.random(len(rows)) < 0.2, rows["time"] >= test["time"].min()
    draws = [measure_imputation(model, test, rng.random(len(test)) < 0.2) for _ in range(200)]
    interleaved_model = train_on_rows(TASK, rows.take(~is_hidden))
    table = [
        ["a random fifth", *measure_imputation(interleaved_model, rows, is_hidden)],
        ["the last fifth", *measure_imputation(model, rows, is_test)],
        ["a fifth of the later flights, mean of 200", *np.mean(draws, axis=0).tolist()],
    ]
    headers = ("hidden", "error, % of the hidden fuel", "interval, ± %", "inside")
    print_table("Imputed totals", headers, table)


def train_timed(rows: RecordBatch) -> FuelModel:
    """Return the model of `rows`, and print what training it cost."""
    start = time.process_time()
    model = train_on_rows(TASK, rows)
    costs = (time.process_time() - start, get_peak_memory_mb())
    print_table(f"Training on {len(rows)} flights", ("CPU s", "peak MB"), [costs])
    return model


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--million", action="store_true", help="only train on a million rows")
    options = parser.parse_args()
    rows = load_training_table(
        TASK, options.data / "fuel" / "brazil.csv"
    ).rows  # outliers are scored too
    if options.million:
        rng = np.random.default_rng(0)
        rows = rows.take(rng.integers(len(rows), size=1_000_000))
        train_timed(rows.replace(fuel_kg=rows["fuel_kg"] * rng.normal(1, 0.02, len(rows))))
        return
    train, test = map(rows.take, split_by_time(rows))
    model = train_timed(train)
    print_accuracy(model, train, test)
    print_group_coverage(model, test)
    print_default_model(rows)
    print_totals(model, rows, test)
    print_robustness(model, train, test)


if __name__ == "__main__":
    main()
