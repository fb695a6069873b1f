"""What the forecast costs on simulated logs: training on 50 rows and a million, and prediction."""

import argparse
import time
from functools import partial

import numpy as np

from benchmarks.harness import get_peak_memory_mb, measure_best_seconds, print_table
from overflight.formats.json_codec import read_records
from overflight.formats.table import Table
from overflight.schema.batch import RecordBatch
from overflight.tasks.forecast import TASK
from overflight.tasks.forecast.simulation import MONITORS, generate_training_rows
from overflight.tasks.scoring import score_batch
from overflight.tasks.training import train_default_model, train_task


def simulate_airports(count: int, rows: int) -> RecordBatch:
    """About this many rows, from three monitors at each of `count` airports."""
    days = -(-rows // (144 * len(MONITORS) * count))
    logs = [generate_training_rows(seed, days) for seed in range(count)]
    return RecordBatch.concat(
        [log.replace(monitor=log["monitor"] + f"-{n}") for n, log in enumerate(logs)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--airports", type=int, default=7)
    args = parser.parse_args()

    model, table = TASK.load_model(train_default_model(TASK).parameters), []
    for count, horizon in ((1, 1), (16, 1), (10_000, 1), (16, 144)):
        names = np.resize(list(MONITORS), count).tolist()
        requests = [{**TASK.example, "monitor": name, "horizon": horizon} for name in names]
        seconds = measure_best_seconds(
            partial(score_batch, model, *read_records(requests, TASK.request)), 5
        )
        table.append([count, horizon, round(seconds / count * 1e6)])
    print_table("Prediction", ["requests in a call", "horizon", "µs a request"], table)

    table = []
    for rows in (
        generate_training_rows(0).take(slice(200, 250)),
        simulate_airports(args.airports, args.rows),
    ):
        start = time.process_time()
        scores = train_task(TASK, Table(rows)).validation.evaluation.scores
        costs = [time.process_time() - start, round(get_peak_memory_mb())]
        errors = [score["rmse_db"] for score in scores.values()]
        table.append([len(rows), *costs, *errors, scores["model"]["coverage"]])
    headers = ["rows", "CPU s", "peak MB", "RMSE dB", "persistence", "boosting", "coverage"]
    print_table("Training", headers, table)


if __name__ == "__main__":
    main()
