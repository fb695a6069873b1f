"""The forecast's accuracy on the last fifth of each real series, beside the usual tools."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks import forecast_cases as cases
from benchmarks.harness import build_parser, print_table, train_on_rows
from overflight.schema.batch import Array, RecordBatch
from overflight.tasks.forecast import TASK

LEADS = (1, 2, 3, 6, 12, 24)


def compute_rmse(errors: Array) -> float:
    return float(np.sqrt(np.nanmean(errors**2)))


def add_outliers(rows: RecordBatch) -> RecordBatch:
    """2 % of the levels moved up or down by 15 to 35 dB."""
    rng, levels = np.random.default_rng(0), rows["level_db"].copy()
    indices = rng.choice(len(rows), len(rows) // 50, replace=False)
    levels[indices] += rng.choice([-1, 1], len(indices)) * rng.uniform(15, 35, len(indices))
    return rows.replace(level_db=levels.clip(15, 140))


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--statsforecast", type=Path, help="a Python that has it, for AutoETS")
    args = parser.parse_args()
    names, one_step, by_lead = [], defaultdict(list), defaultdict(list)
    for train_rows, monitors in cases.load_cases(args.data):
        model, contaminated = (
            train_on_rows(TASK, train_rows),
            train_on_rows(TASK, add_outliers(train_rows)),
        )
        for case in monitors:
            predictions = cases.request_forecasts(model, case, horizon=max(LEADS))
            forecasts = {
                "Overflight, sent a week of readings": predictions[:, 0, 0],
                "Overflight, sent 18 readings": cases.request_forecasts(model, case, readings=18)[
                    :, 0, 0
                ],
                "Overflight, trained with 2 % outliers": cases.request_forecasts(
                    contaminated, case
                )[:, 0, 0],
                "Overflight, under an unknown name": cases.request_forecasts(model, case, name="?")[
                    :, 0, 0
                ],
                "Gradient boosting": cases.predict_boosting(case, 0.1),
                "Gradient boosting, learning rate 0.05": cases.predict_boosting(case, 0.05),
                "ARMA": cases.predict_arma(case),
                "Persistence": cases.predict_persistence(case),
            }
            if args.statsforecast:
                forecasts["AutoETS"] = cases.predict_auto_ets(case, args.statsforecast)
            is_scored = ~np.isnan(predictions[:, 0, 0])
            names.append(f"{case.name} ({is_scored.sum()} of {len(is_scored)})")
            for method, forecast in forecasts.items():
                one_step[method].append(compute_rmse((forecast - case.actual)[is_scored]))
            for lead in LEADS:
                actual = case.series.get_targets(case.targets - 1, np.array([lead]))[:, 0]
                is_measured = is_scored & ~np.isnan(actual)
                actual, (level, lower, upper) = (
                    actual[is_measured],
                    predictions[is_measured, lead - 1].T,
                )
                covered = np.mean((lower <= actual) & (actual <= upper))
                by_lead[lead].append(
                    f"{compute_rmse(level - actual):.2f} dB, {100 * covered:.1f} %"
                )
    for title, table in (("One step ahead, RMSE in dB", one_step), ("RMSE and coverage", by_lead)):
        print_table(title, ["", *names], ([key, *row] for key, row in table.items()))


if __name__ == "__main__":
    main()
