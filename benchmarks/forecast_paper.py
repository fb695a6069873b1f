"""The comparisons of Xia, Wang, Zhang and Wang: monitors, house prices and a laser."""

from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import forecast_cases as cases
from benchmarks.harness import build_parser, print_table, train_on_rows
from overflight.estimators.cluster_svr import ClusteredSVR
from overflight.schema.batch import Array
from overflight.tasks.forecast import TASK
from overflight.tasks.forecast.evaluation import compute_scores

SCORE_NAMES = ("RMSE", "MAPE %", "Theil's U1")
SETTINGS = list(product((0.25, 1.0, 4.0, 16.0, 64.0), (0.0625, 0.25, 1.0, 4.0)))
TRAINING_ROWS, LASER_LAGS = 490, 7


def compare_monitors(data: Path) -> None:
    table = []
    for train_rows, file_cases in cases.load_cases(data):
        models = {
            m: train_on_rows(TASK, train_rows, method=m) for m in ("cluster-svr", "svr", "blend")
        }
        for case in file_cases:
            forecasts = {
                f"{method}, k = {model.describe()['clusters']}": cases.request_forecasts(
                    model, case
                )[:, 0, 0]
                for method, model in models.items()
            } | {"ARMA": cases.predict_arma(case)}
            is_scored = ~np.isnan(list(forecasts.values())).any(axis=0)
            for method, forecast in forecasts.items():
                scores = compute_scores(case.actual[is_scored], forecast[is_scored])
                table.append([case.name, method, *scores.values()])
    print_table(
        "Monitors, one step ahead on the last fifth", ["series", "method", *SCORE_NAMES], table
    )


def score_dataset(
    name: str, x: Array, y: Array, clusters: int, ends: tuple[int, ...]
) -> list[list]:
    """Train on the first 490 rows, scaled from 0 to 1, and test on those from there to each end."""
    both = np.column_stack([x, y])
    low, size = both[:TRAINING_ROWS].min(axis=0), np.ptp(both[:TRAINING_ROWS], axis=0)
    scaled = (both - low) / size
    train, table = scaled[:TRAINING_ROWS], []
    for k in (1, clusters):
        model = ClusteredSVR(k, SETTINGS, epsilon=0.01).fit(train[:, :-1], train[:, -1])
        forecast = model.predict(scaled[:, :-1]) * size[-1] + low[-1]
        for end in ends:
            scores = compute_scores(y[TRAINING_ROWS:end], forecast[TRAINING_ROWS:end])
            table.append([name, end - TRAINING_ROWS, k, *scores.values()])
    return sorted(table)


def main() -> None:
    data = build_parser(__doc__).parse_args().data
    housing = pl.read_csv(data / "classics/housing.csv", infer_schema_length=None)
    housing = housing.cast(pl.Float64).to_numpy()
    laser = pl.read_csv(data / "classics/laser.csv")["intensity"].cast(pl.Float64).to_numpy()
    laser = sliding_window_view(laser, LASER_LAGS + 1)
    table = score_dataset("housing", housing[:, :-1], housing[:, -1], 5, (500,))
    table += score_dataset("laser", laser[:, :-1], laser[:, -1], 2, (500, 990))
    print_table("The paper's two test sets", ["set", "test rows", "clusters", *SCORE_NAMES], table)
    compare_monitors(data)


if __name__ == "__main__":
    main()
