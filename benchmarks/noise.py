"""The noise model on real events: trained on the earlier 70 %, scored on the later 30 %."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import (
    build_parser,
    get_peak_memory_mb,
    load_training_table,
    print_table,
    train_on_rows,
)
from overflight.schema.batch import RecordBatch
from overflight.tasks.noise import TASK
from overflight.tasks.noise.evaluation import ablate_candidates, score_metric
from overflight.tasks.noise.model import NoiseModel
from overflight.tasks.splitting import split_by_time

GEOMETRY = ("distance_m", "height_m")
WIND = ("wind_speed_mps", "wind_direction_deg")
MIN_GROUP_SIZE = 50
OUTLIER_FRACTION, WRONG_GEOMETRY_FRACTION = 0.02, 0.1
SMALL_ROW_COUNTS = (20, 60, 200)


class Airport(NamedTuple):
    file: str
    metrics: tuple[str, ...]  # the stress cases use the first
    optional_fields: tuple[tuple[str, ...], ...]  # groups that are cleared together


AIRPORTS = {
    "Schiphol": Airport(
        "schiphol.csv", ("sel", "lamax"), (WIND, ("runway",), ("monitor",), GEOMETRY)
    ),
    "Hannover": Airport("hannover.csv.gz", ("sel", "lamax"), (("route",), GEOMETRY)),
    "Bogotá": Airport("bogota.csv.gz", ("epnl", "sel"), (("airline",), ("time",))),
}


def load_split(data: Path, airport: str) -> tuple[RecordBatch, RecordBatch]:
    """Return the train and test rows."""
    rows = load_training_table(TASK, data / "noise" / AIRPORTS[airport].file).get_valid_rows()
    train_indices, test_indices = split_by_time(rows, 0.3)
    return rows.take(train_indices), rows.take(test_indices)


def clear_fields(rows: RecordBatch, names: tuple[str, ...]) -> RecordBatch:
    return rows.replace(
        **{name: TASK.training.by_name[name].build_empty_column(len(rows)) for name in names}
    )


def compute_errors(model: NoiseModel, rows: RecordBatch, metric: str) -> RecordBatch:
    """Return the scored rows that have `metric`, with `error_db` and `half_width_db`."""
    rows = rows.take(rows.is_present(f"{metric}_db"))
    result = score_metric(model, rows, metric)
    rows, columns = rows.take(result.scored_mask), result.prediction.columns
    return rows.replace(
        error_db=columns["level_db"] - rows[f"{metric}_db"],
        half_width_db=columns["upper_db"] - columns["level_db"],
    )


def compute_rmse(errors: RecordBatch) -> float:
    return float(np.sqrt(np.mean(errors["error_db"] ** 2)))


def compute_group_coverages(errors: RecordBatch) -> Iterator[tuple[float, str, int]]:
    is_covered = np.abs(errors["error_db"]) <= errors["half_width_db"]
    bands = np.array(["to 500 m", "to 1 km", "to 2 km", "beyond 2 km", ""])
    band = bands[np.searchsorted([500, 1000, 2000, np.inf], errors["distance_m"])]
    for column in (errors["aircraft_type"], errors["operation"], errors["monitor"], band):
        for name in set(column) - {"", None}:
            if (mask := column == name).sum() >= MIN_GROUP_SIZE:
                yield float(is_covered[mask].mean()), name, int(mask.sum())


def add_outliers(rows: RecordBatch) -> RecordBatch:
    """Return `rows` with some levels 15 to 40 dB off, mostly too high, as from another source."""
    rng, count = np.random.default_rng(0), len(rows)
    shift_db = rng.uniform(15, 40, count) * rng.choice([1, 1, 1, -1], count)
    shift_db *= rng.random(count) < OUTLIER_FRACTION
    return rows.replace(**{n: rows[n] + shift_db for n in ("epnl_db", "sel_db", "lamax_db")})


def corrupt_geometry(rows: RecordBatch) -> RecordBatch:
    """Return `rows` in which some events have the geometry of another."""
    rng, indices = np.random.default_rng(0), np.arange(len(rows))
    is_corrupt = rng.random(len(rows)) < WRONG_GEOMETRY_FRACTION
    indices = np.where(is_corrupt, rng.permutation(indices), indices)
    return rows.replace(**{name: rows[name][indices] for name in GEOMETRY})


def print_accuracy(
    airport: str, model: NoiseModel, train_rows: RecordBatch, test_rows: RecordBatch
) -> None:
    scores = TASK.evaluate_model(model, test_rows, train_rows).scores
    keys = ("rmse_db", "bias_db", *(f"within_{n}_db" for n in (1, 2, 3, 4)), "coverage")
    for metric in AIRPORTS[airport].metrics:
        rows = [(name, *(s.get(f"{metric}_{k}", "") for k in keys)) for name, s in scores.items()]
        print_table(f"{airport}, {metric}", ("", *keys), rows)
        groups = sorted(compute_group_coverages(compute_errors(model, test_rows, metric)))
        print_table("The least covered large groups", ("coverage", "group", "events"), groups[:3])
        members = ablate_candidates(model.parameters, test_rows, metric)
        headers = ("member", "weight", "RMSE alone", "RMSE without it")
        print_table("Members", headers, [(name, *values) for name, values in members.items()])


def run_stress_cases(
    airport: str, model: NoiseModel, train_rows: RecordBatch, test_rows: RecordBatch
) -> Iterator[tuple[object, ...]]:
    """Yield the scores with missing fields, corrupt rows and small samples."""

    def score_case(case: str, model: NoiseModel, rows: RecordBatch) -> tuple[object, ...]:
        errors = compute_errors(model, rows, AIRPORTS[airport].metrics[0])
        is_covered = np.abs(errors["error_db"]) <= errors["half_width_db"]
        return case, compute_rmse(errors), errors["half_width_db"].mean(), is_covered.mean()

    yield score_case("every field", model, test_rows)
    for names in AIRPORTS[airport].optional_fields:
        yield score_case(f"request without {names[0]}", model, clear_fields(test_rows, names))
    cases = {"outliers": add_outliers(train_rows)}
    if train_rows.is_present("distance_m").any():
        cases["wrong geometry"] = corrupt_geometry(train_rows)
    cases["50 rows"] = train_rows.take(np.linspace(0, len(train_rows) - 1, 50).astype(int))
    for case, rows in cases.items():
        yield score_case(case, train_on_rows(TASK, rows), test_rows)
    rows = clear_fields(train_rows, GEOMETRY)
    for count in SMALL_ROW_COUNTS:
        model = train_on_rows(TASK, rows.take(slice(count)))
        yield score_case(f"first {count} rows, no geometry", model, rows.take(slice(count, None)))


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--airport", choices=AIRPORTS, action="append")
    parser.add_argument("--stress", action="store_true", help="also train on degraded data")
    options = parser.parse_args()
    for airport in options.airport or AIRPORTS:
        train_rows, test_rows = load_split(options.data, airport)
        start = time.process_time()
        model = train_on_rows(TASK, train_rows)
        usage = f"{time.process_time() - start:.0f} s of CPU, {get_peak_memory_mb():.0f} MB"
        print(f"\n{airport}: {len(train_rows)} rows, {usage}")
        print_accuracy(airport, model, train_rows, test_rows)
        if options.stress:
            print_table(
                f"{airport}, {AIRPORTS[airport].metrics[0]}",
                ("", "RMSE, dB", "half-width, dB", "coverage"),
                run_stress_cases(airport, model, train_rows, test_rows),
            )


if __name__ == "__main__":
    main()
