"""`overflight train` on each task's real file and on ten copies of it, beside gradient boosting."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import build_parser, load_training_table, print_table
from benchmarks.real_models import measure_command, measure_overflight, prepare_training_files
from overflight.formats.writers import build_frame, save_table
from overflight.schema.batch import RecordBatch
from overflight.schema.timestamps import DAY_S
from overflight.tasks.registry import TASKS

WEEK_S = 7 * DAY_S
# What the peer learns. Congestion has no target, so any of its columns will do.
TARGETS = {
    "noise": "sel_db",
    "fuel": "fuel_kg",
    "congestion": "flow",
    "forecast": "level_db",
    "rules": "epnl_db",
}
_BOOSTING = """
import sys, polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor
file, target = sys.argv[1:]
rows = pl.read_csv(file, infer_schema_length=None).drop_nulls(target)
HistGradientBoostingRegressor().fit(rows.select(pl.exclude(target).rank("dense")), rows[target])
"""


def replicate_rows(rows: RecordBatch, target: str, count: int) -> RecordBatch:
    """Each copy lies before the last in time, and has its target blurred by about 1 %."""
    random, parts = np.random.default_rng(0), [rows]
    span_s = (np.ptp(rows["time"][rows.is_present("time")]) // WEEK_S + 1) * WEEK_S
    for copy in range(1, count):
        blurred = (rows[target] * random.lognormal(0, 0.01, len(rows))).round(2)
        parts.insert(0, rows.replace(time=rows["time"] - copy * span_s, **{target: blurred}))
    return RecordBatch.concat(parts)


def measure_training(task: str, rows: RecordBatch) -> list[object]:
    with tempfile.TemporaryDirectory() as directory:
        frame, file = build_frame(rows, TASKS[task].training), Path(directory, "rows.csv")
        save_table([frame.select(each for each in frame if each.count())], file)
        seconds, megabytes = measure_overflight(Path(directory), "train", task, file)
        peer, _ = measure_command(
            [sys.executable, "-c", _BOOSTING, file, TARGETS[task]], Path(directory)
        )
    return [task, len(rows), seconds, round(megabytes), seconds / peer]


def main() -> None:
    data, lines = build_parser(__doc__).parse_args().data, []
    with tempfile.TemporaryDirectory() as directory:
        for task, file in prepare_training_files(data, Path(directory)).items():
            rows = load_training_table(TASKS[task], file).get_valid_rows()
            lines += [
                measure_training(task, replicate_rows(rows, TARGETS[task], count))
                for count in (1, 10)
            ]
    headers = ["task", "rows", "seconds", "peak MB", "/ one fit of gradient boosting"]
    print_table("`overflight train`", headers, lines)


if __name__ == "__main__":
    main()
