"""The cost of the largest jobs and of rejections, and the latency of single requests meanwhile.

Each case has a fresh server, so the peaks of memory are its own. All inputs are simulated.
"""

import argparse
import gzip
import io
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import msgspec
import numpy as np
import polars as pl
import psutil

from benchmarks.harness import print_table
from overflight.services import limits
from overflight.services.limits import MEGABYTE
from overflight.services.training import ensure_default_model
from overflight.storage.model_registry import get_model_registry
from overflight.tasks.registry import OPERATIONS, TASKS
from tests.support.server import Server

EVENT, FLIGHT = TASKS["noise"].example, TASKS["fuel"].example
BATCH, CONTOURS, LEVELS = "/v1/noise/batch", "/v1/noise/contours", "/v1/congestion/tracks"


@dataclass(frozen=True)
class Case:
    name: str
    status: int
    path: str
    request: Callable[[], dict[str, Any]]  # httpx's arguments
    copies: int = 1  # sent at once


def iterate_cases() -> Iterator[Case]:
    rows, note_bytes = (
        limits.MAX_BATCH_ROWS,
        limits.MAX_DECOMPRESSED_BYTES // limits.MAX_BATCH_ROWS - 50,
    )
    yield Case("nothing", 200, "/v1/noise/predict", lambda: {"json": EVENT})
    yield Case(
        "max rows, as JSON", 200, BATCH, lambda: _build_json_batch(msgspec.json.encode(EVENT), rows)
    )
    yield Case("max rows, all invalid", 200, BATCH, lambda: _build_json_batch(b"{}", rows))
    yield Case(
        "max rows and bytes, as gzip", 200, BATCH, lambda: _build_gzip_batch(rows, note_bytes)
    )
    yield Case(
        "max fuel rows",
        200,
        "/v1/fuel/batch",
        lambda: _build_json_batch(msgspec.json.encode(FLIGHT), rows),
    )
    yield Case("max track points", 200, LEVELS, lambda: _build_tracks(limits.MAX_OPERATION_ROWS))
    yield Case("contours on the largest grid", 200, CONTOURS, lambda: _build_contours(500))
    yield Case(
        "too long a body", 413, BATCH, lambda: {"content": bytes(limits.MAX_UPLOAD_BYTES + 1)}
    )
    yield Case("a body with no end", 413, BATCH, _build_endless_body)
    yield Case("deep nesting", 422, BATCH, lambda: _build_json_batch(b"[" * 10_000_000, 1))
    yield Case(
        "too many JSON values", 413, BATCH, lambda: _build_json_batch(b"[]", limits.MAX_JSON_VALUES)
    )
    yield Case(
        "gzip that decompresses to 10 GB", 413, BATCH, lambda: _build_gzip_batch(10_000, 10**6)
    )
    yield Case("too many rows, as JSON", 413, BATCH, lambda: _build_json_batch(b"{}", 9 * rows))
    yield Case("too many rows, as gzip", 413, BATCH, lambda: _build_gzip_batch(10 * rows, 0))
    yield Case("too large a grid", 422, CONTOURS, lambda: _build_contours(100_000))
    yield Case(
        "too large a response", 413, "/v1/forecast/batch", lambda: _build_forecast_batch(rows)
    )
    yield Case(
        "too many jobs", 503, CONTOURS, lambda: _build_contours(40, 1), limits.MAX_QUEUED_JOBS + 40
    )


def _build_json_batch(row: bytes, count: int) -> dict[str, Any]:
    body = b'{"rows":[%b%b]}' % ((row + b",") * (count - 1), row)
    return {"content": body, "headers": {"Content-Type": "application/json"}}


def _build_gzip_batch(count: int, note_bytes: int) -> dict[str, Any]:
    """A gzip file may have many members, so one is compressed and then repeated."""
    header = ",".join([*EVENT, "note\n"])
    line = ",".join([*map(str, EVENT.values()), "x" * note_bytes + "\n"])
    member = gzip.compress(line.encode() * (count // 1000))
    return {"content": gzip.compress(header.encode()) + member * 1000}


def _build_forecast_batch(count: int) -> dict[str, Any]:
    """Short requests, each for a day's forecast."""
    task = TASKS["forecast"]
    request = {**task.example, "readings": task.example["readings"][-1:], "horizon": 24}
    return _build_json_batch(msgspec.json.encode(request), count)


def _build_endless_body() -> dict[str, Any]:
    return {"content": (bytes(MEGABYTE) for _ in range(2 * limits.MAX_UPLOAD_BYTES // MEGABYTE))}


def _build_tracks(count: int) -> dict[str, Any]:
    """A flight every two minutes up one airway, each with a hundred points."""
    flight, point = np.divmod(np.arange(count), 100)
    tracks = pl.DataFrame(
        {
            "time": 1_750_000_000 + 120 * flight + 10 * point,
            "icao24": pl.Series(flight % 500 + 100_000).cast(pl.String),
            "latitude": 49 + point / 50,
            "longitude": 10.0,
            "altitude_m": 10_000.0,
        }
    )
    tracks.write_parquet(file := io.BytesIO())
    segments = pl.DataFrame(OPERATIONS["levels"][1].build_example()["segments"]).write_csv()
    return {"files": {"tracks": file.getvalue(), "segments": segments.encode()}}


def _build_contours(cells: int, copies: int = 100) -> dict[str, Any]:
    example = OPERATIONS["contours"][1].build_example()
    tracks = [
        point | {"icao24": f"{copy:04x}{point['icao24'][-2:]}"}
        for copy in range(copies)
        for point in example["tracks"]
    ]
    return {"json": {**example, "tracks": tracks, "cells": cells}}


def read_peak_mb(process: psutil.Process) -> float:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(kilobytes) / 1024


def measure_case(case: Case, server: Server) -> list[object]:
    request, latencies_ms = case.request(), []
    if isinstance(body := request.get("content"), bytes):
        # httpx copies what is left of a body at each write, which would distort the timing.
        request["headers"] = {**request.get("headers", {}), "Content-Length": str(len(body))}
        request["content"] = (
            body[offset : offset + MEGABYTE] for offset in range(0, len(body), MEGABYTE)
        )
    with (
        server.client(limits=httpx.Limits(max_connections=None)) as sender,
        server.client() as client,
        ThreadPoolExecutor(case.copies) as pool,
    ):

        def send_request() -> tuple[int, float]:
            start = time.perf_counter()
            with sender.stream("POST", case.path, timeout=900, **request) as response:
                for _ in response.iter_raw():
                    pass
            return response.status_code, time.perf_counter() - start

        futures = [pool.submit(send_request) for _ in range(case.copies)]
        while not all(future.done() for future in futures) or len(latencies_ms) < 100:
            for response in (
                client.post("/v1/noise/predict", json=EVENT),
                client.get("/health/ready"),
            ):
                latencies_ms.append(response.raise_for_status().elapsed.total_seconds() * 1000)
            time.sleep(0.02)
    results = [future.result() for future in futures]
    statuses = Counter(status for status, _ in results)
    if case.status not in statuses or statuses.keys() - {200, case.status}:
        raise RuntimeError(f"{case.name}: {dict(statuses)} instead of {case.status}")
    process = psutil.Process(server.process.pid)
    return [
        case.name,
        case.status,
        max(seconds for status, seconds in results if status == case.status),
        round(read_peak_mb(process)),
        round(max(map(read_peak_mb, process.children()), default=0)),
        *np.percentile(latencies_ms, [50, 99, 100]).round(1).tolist(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the cases' names")
    parser.add_argument("--models", type=Path, help="a models directory to reuse")
    arguments = parser.parse_args()

    def measure_cases(directory: Path) -> Iterator[list[object]]:
        models_dir = arguments.models or directory / "models"
        for task in TASKS:
            ensure_default_model(get_model_registry(models_dir, task))
        for index, case in enumerate(iterate_cases()):
            if re.search(arguments.only, case.name):
                with Server(models_dir, f"sqlite:///{directory}/{index}.db") as server:
                    line = measure_case(case, server)
                print(*line, file=sys.stderr)
                yield line

    with TemporaryDirectory() as directory:
        print_table(
            "Peak memory, and the latency of single predictions and health checks meanwhile",
            ["case", "status", "s", "server MB", "job MB", "median ms", "p99 ms", "worst ms"],
            measure_cases(Path(directory)),
        )


if __name__ == "__main__":
    main()
