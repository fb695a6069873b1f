"""Fit the physics' constants to Schiphol's earlier 70 %; score the default model on the rest."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import build_parser, print_table
from benchmarks.noise import compute_errors, compute_rmse, load_split
from overflight.aviation.acoustics import single_event
from overflight.aviation.acoustics.fields import METRICS
from overflight.schema.batch import RecordBatch
from overflight.tasks.noise import TASK
from overflight.tasks.training import train_default_model

MEASURED = ("sel", "lamax")
BANDS_M = (0, 600, 1200, 2400, 4000)


def main() -> None:
    train_rows, test_rows = load_split(build_parser(__doc__).parse_args().data, "Schiphol")
    parameters = train_default_model(TASK).parameters
    types = parameters.encoder.names["aircraft_type"]

    def score_fraction(fraction: float) -> list[float]:
        tables = single_event.build_tables(types, dict.fromkeys(METRICS, fraction))
        model = TASK.load_model(
            replace(parameters, encoder=replace(parameters.encoder, tables=tables))
        )
        return [
            fraction,
            *(compute_rmse(compute_errors(model, train_rows, metric)) for metric in MEASURED),
        ]

    fractions = np.arange(2, 11) / 10
    print_table(
        "RMSE by absorption fraction, earlier events",
        ("fraction", *MEASURED),
        map(score_fraction, fractions),
    )

    model = TASK.load_model(parameters)
    errors = compute_errors(model, train_rows, "sel")
    band = np.searchsorted(BANDS_M, errors["distance_m"])
    table = [
        (BANDS_M[index], compute_rmse(errors.take(band == index))) for index in np.unique(band)
    ]
    print_table("SEL by distance, earlier events", ("up to, m", "RMSE, dB"), table)

    keys = [f"{metric}_{name}" for metric in MEASURED for name in ("rmse_db", "coverage")]
    parts = {
        "earlier": train_rows,
        "later": test_rows,
        "all": RecordBatch.concat([train_rows, test_rows]),
    }
    table = [
        (part, name, *(scores.get(key, "") for key in keys))
        for part, rows in parts.items()
        for name, scores in TASK.evaluate_model(model, rows, None).scores.items()
    ]
    print_table(
        "The default model, and Doc 29 with no fitted constant", ("events", "", *keys), table
    )


if __name__ == "__main__":
    main()
