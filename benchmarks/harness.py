"""What every benchmark shares: the data directory, training as users do, timing and tables."""

import argparse
import resource
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from overflight.formats.loader import load_table
from overflight.formats.table import InputFile, ReadOptions, Table
from overflight.schema.batch import RecordBatch
from overflight.tasks.base import M, Task
from overflight.tasks.training import build_training_schema, train_task


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the directory of real data")
    return parser


def load_training_table(task: Task[Any], path: Path, options: ReadOptions | None = None) -> Table:
    return load_table([InputFile.from_path(path)], build_training_schema(task), options)


def train_on_rows(task: Task[M], rows: RecordBatch, **options: Any) -> M:
    """The model that `overflight train` would make of these rows."""
    return task.load_model(train_task(task, Table(rows), options).parameters)


def measure_best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def get_peak_memory_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, ready for the docs."""
    print(f"\n{title}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
