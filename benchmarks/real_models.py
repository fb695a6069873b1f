"""Each task's model trained on the real data, and requests made of that data's rows."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness import load_training_table
from overflight.formats.writers import build_frame
from overflight.services.training import load_model
from overflight.storage.model_registry import get_model_registry
from overflight.tasks.registry import TASKS
from overflight.tasks.scoring import score_as_requests

_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def prepare_training_files(data: Path, models_dir: Path) -> dict[str, Path]:
    """Congestion's is made from the tracks, and kept beside the models."""
    if not (indicators := models_dir / "indicators.csv").exists():
        tracks = data / "tracks/switzerland.csv.gz"
        segments = data / "tracks/switzerland_segments.csv"
        measure_overflight(
            models_dir, "indicators", tracks, "--segments", segments, "--out", indicators
        )
    return {
        "noise": data / "noise/schiphol.csv",
        "fuel": data / "fuel/brazil.csv",
        "congestion": indicators,
        "forecast": data / "levels/luxembourg_hourly.csv",
        "rules": data / "noise/bogota.csv.gz",
    }


def measure_command(command: list[Any], models_dir: Path) -> tuple[float, float]:
    """A command's seconds and peak megabytes."""
    environment = os.environ | {"OVERFLIGHT_MODELS_DIR": str(models_dir)}
    # Through a small process: a child's peak starts from its parent's size.
    printed = subprocess.check_output([sys.executable, "-c", _MEASURE, *command], env=environment)
    seconds, kilobytes = map(float, printed.split())
    return seconds, kilobytes / 1024


def measure_overflight(models_dir: Path, *arguments: Any) -> tuple[float, float]:
    return measure_command([sys.executable, "-m", "overflight", *map(str, arguments)], models_dir)


def train_missing(data: Path, models_dir: Path) -> None:
    models_dir.mkdir(parents=True, exist_ok=True)
    for task, file in prepare_training_files(data, models_dir).items():
        if get_model_registry(models_dir, task).get_active_version() is None:
            measure_overflight(models_dir, "train", task, file)


def generate_requests(name: str, count: int, data: Path, models_dir: Path) -> pl.DataFrame:
    """Rows drawn from the real file that the model answers, with their numbers jittered."""
    task, random = TASKS[name], np.random.default_rng(0)
    rows = load_training_table(
        task, prepare_training_files(data, models_dir)[name]
    ).get_valid_rows()
    if name == "forecast":
        return _generate_windows(build_frame(rows, task.training), random, count)
    rows = rows.take(
        score_as_requests(
            load_model(get_model_registry(models_dir, name)).model, task.request, rows
        ).scored_mask
    )
    frame = build_frame(rows.take(random.integers(len(rows), size=count)), task.request)
    frame = frame.select(column for column in frame if column.null_count() < count)
    further = pl.Series(random.uniform(1, 1.05, count))
    return frame.with_columns((pl.col("^(distance_k?m|density)$") * further).round(2))


def _generate_windows(log: pl.DataFrame, random: np.random.Generator, count: int) -> pl.DataFrame:
    log = log.filter(monitor=log["monitor"][0])
    indices = (random.integers(len(log) - 18, size=(count, 1)) + np.arange(18)).ravel()
    lines = log[indices].with_columns(request=np.arange(len(indices)) // 18)
    windows = lines.group_by("request", maintain_order=True)
    return windows.agg(pl.first("monitor"), readings=pl.struct("time", "level_db")).drop("request")
