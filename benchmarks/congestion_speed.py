"""Congestion's time and memory on simulated traffic: indicators, clustering, training, scoring."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness import get_peak_memory_mb, measure_best_seconds, print_table
from overflight.aviation.tracks.fields import POSITIONS, SEGMENTS
from overflight.aviation.tracks.simulation import generate_segments, generate_tracks
from overflight.estimators.fuzzy_cmeans import FuzzyCMeans
from overflight.estimators.inference.fuzzy_cmeans import FuzzyClusters
from overflight.formats.table import InputFile, ReadOptions, Table
from overflight.formats.writers import build_frame, save_table
from overflight.schema.batch import RecordBatch
from overflight.services.operations import OperationRequest, prepare_operation
from overflight.tasks.base import Model
from overflight.tasks.congestion import TASK
from overflight.tasks.congestion.features import stack_indicators
from overflight.tasks.congestion.methods import METHODS
from overflight.tasks.congestion.schema import INDICATORS
from overflight.tasks.scoring import score_batch
from overflight.tasks.training import train_default_model, train_task

NETWORKS = 50  # copies of the simulated network, each overlapping its neighbours
COSTS = ["wall, s", "CPU, s", "peak memory, MB"]


def run_in_subprocess(work: Callable[[], object]) -> object:
    """Run `work` in a new process, to isolate its peak memory."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(work).result()


def time_call(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """Return the result of `work`, its wall-clock seconds and its CPU seconds."""
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall_s, time.process_time() - cpu_s


def measure_costs(work: Callable[[], object]) -> list[float]:
    _, wall_s, cpu_s = time_call(work)
    return [wall_s, cpu_s, get_peak_memory_mb()]


def write_traffic(tracks: Path, segments: Path, positions: int) -> None:
    def offset_network(frame: pl.DataFrame, copy: int) -> pl.DataFrame:
        return frame.with_columns(
            (pl.col("^(latitude|.*_lat)$") + copy % 5).round(5),
            (pl.col("^(longitude|.*_lon)$") + copy // 5 * 1.5).round(5),
            pl.col("^(icao24|segment)$") + f"{copy:02}",
        )

    def generate_network(copy: int) -> pl.DataFrame:
        rows = generate_tracks(copy, hours=24 + positions / NETWORKS / 4000, step_s=10)
        earliest = np.argsort(rows["time"])[: positions // NETWORKS]
        return offset_network(build_frame(rows.take(earliest), POSITIONS), copy)

    save_table(map(generate_network, range(NETWORKS)), tracks)
    base_segments = build_frame(generate_segments(), SEGMENTS)
    save_table((offset_network(base_segments, copy) for copy in range(NETWORKS)), segments)


def run_indicators(tracks: Path, segments: Path) -> None:
    operation = next(
        operation for operation in TASK.operations if operation.command == "indicators"
    )
    files = {"tracks": [InputFile.from_path(tracks)], "segments": [InputFile.from_path(segments)]}
    result = operation.run(
        prepare_operation(operation, OperationRequest(files, {}, {}, ReadOptions()), lambda: None)
    )
    save_table([result.body["rows"]], tracks.with_name("indicators.csv"))


def benchmark_indicators(largest: int) -> None:
    table_rows = []
    for positions in (largest // 4, largest // 2, largest):
        with TemporaryDirectory() as directory:
            files = Path(directory, "tracks.csv"), Path(directory, "segments.csv")
            run_in_subprocess(partial(write_traffic, *files, positions))
            table_rows.append(
                [
                    positions,
                    *run_in_subprocess(partial(measure_costs, partial(run_indicators, *files))),
                ]
            )
    title = f"From a CSV file to indicators, {NETWORKS * len(generate_segments())} segments"
    print_table(title, ["positions", *COSTS], table_rows)


def generate_rows(count: int) -> RecordBatch:
    """Return `count` resampled rows, with noise so that no two are equal."""
    rng, sample = np.random.default_rng(0), TASK.generate_training_rows(0)
    rows = sample.take(rng.integers(len(sample), size=count))
    return rows.replace(**{n: rows[n] * rng.lognormal(0, 0.1, count) for n in INDICATORS})


def benchmark_clustering(count: int) -> None:
    from skfuzzy.cluster import cmeans

    values = stack_indicators(generate_rows(count))
    points = (values - values.mean(axis=0)) / values.std(axis=0)
    # At 0.05 its centres are as exact as ours; a tighter tolerance would bias the comparison.
    runs = {
        "Overflight": lambda: FuzzyCMeans(4, random_state=0).fit(points).cluster_centers_,
        "scikit-fuzzy": lambda: cmeans(points.T, 4, 2, error=0.05, maxiter=1000, seed=0)[0],
    }
    table_rows = []
    for name, run in runs.items():
        centres, wall_s, cpu_s = time_call(run)
        clusters = FuzzyClusters(centres)
        memberships = clusters.predict_proba(points).T
        objective = np.sum(memberships**2 * clusters.compute_squared_distances(points))
        table_rows.append([name, wall_s, cpu_s, f"{objective:.4f}"])
    print_table(
        f"Fuzzy c-means on {count:,} rows", ["program", *COSTS[:2], "objective"], table_rows
    )


def run_training(count: int, method: str) -> None:
    train_task(TASK, Table(generate_rows(count)), {"method": method})


def run_default_training() -> None:
    train_default_model(TASK)


def benchmark_training(count: int) -> None:
    table_rows = [
        ["default model", *run_in_subprocess(partial(measure_costs, run_default_training))]
    ]
    for method in METHODS:
        work = partial(run_training, count, method)
        table_rows.append(
            [f"{count:,} rows, {method}", *run_in_subprocess(partial(measure_costs, work))]
        )
    print_table("Training", ["what", *COSTS], table_rows)


def time_scoring_us(model: Model, rows: RecordBatch, repeats: int) -> float:
    return 1e6 * measure_best_seconds(lambda: score_batch(model, rows, []), repeats)


def benchmark_scoring() -> None:
    with_saturation = generate_rows(100_000)
    without_saturation = with_saturation.replace(saturation=np.full(len(with_saturation), np.nan))
    table_rows = []
    for method in METHODS:
        model = TASK.load_model(
            train_task(TASK, Table(TASK.generate_training_rows(0)), {"method": method}).parameters
        )

        for name, rows in (("given", with_saturation), ("omitted", without_saturation)):
            small_batch_us = time_scoring_us(model, rows.take(slice(16)), 500)
            table_rows.append(
                [method, name, small_batch_us, time_scoring_us(model, rows, 5) / len(rows)]
            )
    print_table("Scoring", ["method", "saturation", "16 rows, µs", "in bulk, µs a row"], table_rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--positions", type=int, default=10_000_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["indicators", "clustering", "training", "scoring"])
    options = parser.parse_args()
    parts = {
        "indicators": partial(benchmark_indicators, options.positions),
        "clustering": partial(benchmark_clustering, options.rows),
        "training": partial(benchmark_training, options.rows),
        "scoring": benchmark_scoring,
    }
    for name in [options.only] if options.only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
