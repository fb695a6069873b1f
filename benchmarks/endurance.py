"""A million single predictions, of every task, with the server's memory sampled meanwhile."""

import argparse
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import psutil

from benchmarks.harness import print_table
from benchmarks.load import Workload, apply_load
from overflight.formats.writers import build_frame
from overflight.services.limits import MEGABYTE
from overflight.tasks.registry import TASKS
from tests.support.server import Server

INTERVAL_S = 2
MAX_INTERVALS = 3600
MAX_GROWTH = 0.05


def build_bodies(name: str) -> list[bytes]:
    """Many different requests, so that a cache that only grows would show."""
    task = TASKS[name]
    if name == "forecast":  # its sample is a log, not requests
        return [msgspec.json.encode({**task.example, "horizon": steps}) for steps in range(1, 25)]
    rows = build_frame(
        task.request.build_batch(task.generate_training_rows(1).columns), task.request
    )
    return rows.head(2000).write_ndjson().encode().splitlines()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    requested_count = parser.parse_args().requests
    bodies = {task: build_bodies(task) for task in TASKS}
    samples, sent_count = [], 0
    with (
        TemporaryDirectory() as directory,
        Server(Path(directory, "models"), f"sqlite:///{directory}/history.db") as server,
        server.client() as client,
    ):
        process = psutil.Process(server.process.pid)
        for interval, task in zip(range(1, MAX_INTERVALS), cycle(TASKS)):
            workload = Workload(server.port, f"/v1/{task}/predict", bodies[task])
            sent_count += apply_load(workload, INTERVAL_S).requests
            client.get("/metrics").raise_for_status()
            if (
                interval >= len(TASKS) and sent_count >= requested_count * (len(samples) + 1) / 10
            ):  # all are warm
                samples.append(
                    (sent_count, process.memory_info().rss / MEGABYTE, process.num_fds())
                )
            if sent_count >= requested_count and len(samples) > 1:
                break
    print_table("One worker, 32 connections", ["requests", "resident MB", "open files"], samples)
    growth = samples[-1][1] / samples[0][1] - 1
    print(f"\nMemory changed by {growth:+.1%} from the first reading to the last.")
    if growth > MAX_GROWTH or sent_count < requested_count:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
