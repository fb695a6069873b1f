"""Every task through every interface, beside MLServer and an empty FastAPI route. Needs wrk."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import mlserver_peer as peer
from benchmarks.harness import build_parser, measure_best_seconds, print_table
from benchmarks.load import JSON, LoadResult, Workload, apply_load, measure_serial_rate
from benchmarks.real_models import (
    generate_requests,
    measure_command,
    measure_overflight,
    train_missing,
)
from overflight.api.inference_protocol import describe_tensor
from overflight.api.shared_models import MEDIA_TYPES
from overflight.formats.writers import save_table, write_table
from overflight.tasks.registry import TASKS
from tests.support.postgres import Postgres
from tests.support.server import Server

PARTS = ("single", "batch", "postgres", "cli")
FORMATS = {"JSON": JSON, "CSV": MEDIA_TYPES["csv"], "Parquet": MEDIA_TYPES["parquet"], "V2": JSON}
SMALL_BATCH, LARGE_BATCH = 1000, 100_000
SMALL_BATCHES = 50  # that differ


@dataclass(frozen=True)
class Benchmark:
    tasks: list[str]
    rows: Callable[[str, int], pl.DataFrame]
    models_dir: Path
    scratch: Path
    seconds: int

    def create_server(self, database_url: str | None = None) -> Server:
        url = database_url or f"sqlite:///{self.scratch}/{time.time_ns()}.db"
        return Server(self.models_dir, url)

    def measure_concurrent_load(self, workload: Workload) -> LoadResult:
        apply_load(workload, 1)  # to warm up
        return apply_load(workload, self.seconds)

    def build_single_workload(self, task: str, port: int) -> Workload:
        bodies = self.rows(task, 2000).write_ndjson().encode().splitlines()
        return Workload(port, f"/v1/{task}/predict", bodies)


def measure_single(benchmark: Benchmark, peer_port: int) -> None:
    def peer_rate(model: str) -> float:
        return max(
            benchmark.measure_concurrent_load(workload).rate
            for workload in peer.build_workloads(peer_port, model, 1, 200)
        )

    with peer.run_empty_route() as port:
        empty = benchmark.measure_concurrent_load(Workload(port, "/empty", [b"{}"]))
    networks, lines = peer_rate("networks"), []
    with benchmark.create_server() as server:
        for task in benchmark.tasks:
            result = benchmark.measure_concurrent_load(
                benchmark.build_single_workload(task, server.port)
            )
            ratios = (
                result.rate / empty.rate,
                result.rate / networks,
                result.rate / peer_rate(task),
            )
            lines.append([task, round(result.rate), *ratios, result.p99_ms / empty.p99_ms])
    print_table(
        f"Single requests. Empty route: {empty.rate:.0f}/s, p99 {empty.p99_ms:.1f} ms. "
        f"MLServer with ten networks: {networks:.0f}/s",
        ["task", "requests/s", "/ empty", "/ ten networks", "/ nearest model", "p99 / empty"],
        lines,
    )


def measure_batch(benchmark: Benchmark, peer_port: int) -> None:
    rates: dict[int, Callable[[Workload], float]] = {
        1: partial(measure_serial_rate, seconds=benchmark.seconds / 2),
        32: lambda workload: benchmark.measure_concurrent_load(workload).rate,
    }

    def measure_task(task: str, port: int) -> Iterator[list[object]]:
        for size, clients in ((SMALL_BATCH, 1), (SMALL_BATCH, 32), (LARGE_BATCH, 1)):
            count, rate = SMALL_BATCHES if size == SMALL_BATCH else 1, rates[clients]
            frames = list(benchmark.rows(task, size * count).iter_slices(size))
            peer_rate = max(map(rate, peer.build_workloads(peer_port, task, size, count)))
            ratios = [
                rate(_build_batch_workload(port, task, frames, body_format)) / peer_rate
                for body_format in FORMATS
            ]
            yield [task, size, clients, round(peer_rate * size), *ratios]

    with benchmark.create_server() as server:
        print_table(
            "Batches: rows/s over MLServer's with the nearest model",
            ["task", "rows", "clients", "MLServer rows/s", *FORMATS],
            [line for task in benchmark.tasks for line in measure_task(task, server.port)],
        )


def measure_postgres(benchmark: Benchmark) -> None:
    lines = []
    with Postgres() as database:
        for name, url in (("SQLite", None), ("Postgres", database.new_database())):
            with benchmark.create_server(url) as server:
                run = partial(apply_load, benchmark.build_single_workload("noise", server.port))
                run(1)
                before = _read_cpu_seconds(server.process.pid)
                result = run(benchmark.seconds)
                cpu_us = (_read_cpu_seconds(server.process.pid) - before) / result.requests * 1e6
            lines.append([name, round(result.rate), cpu_us])
    print_table("Noise, singly", ["history", "requests/s", "the service's CPU µs each"], lines)


def measure_cli(benchmark: Benchmark) -> None:
    def wait_for_first_response() -> None:
        with benchmark.create_server() as server, server.client(verify=False) as client:
            client.post("/v1/noise/predict", json=TASKS["noise"].example).raise_for_status()

    imports = [sys.executable, "-c", "import fastapi, sqlalchemy, sklearn"]
    base = measure_best_seconds(partial(measure_command, imports, benchmark.models_dir))
    help_s = measure_best_seconds(partial(measure_overflight, benchmark.models_dir, "--help"))
    lines = []
    for task in benchmark.tasks:
        runs = []
        for count in (10, 100_000, 1_000_000):
            save_table([benchmark.rows(task, count)], file := benchmark.scratch / "in.csv")
            line = ("predict", task, file, "--out", benchmark.scratch / "out.csv")
            runs.append(
                min(
                    measure_overflight(benchmark.models_dir, *line)
                    for _ in range(1 + (count == 10))
                )
            )
        lines.append([task, runs[0][0] / base, runs[1][0], runs[2][0], round(runs[2][1])])
    start_up_s = measure_best_seconds(wait_for_first_response)
    print_table(
        f"`overflight predict`. Importing FastAPI, SQLAlchemy and scikit-learn: {base:.2f} s. "
        f"Start to first response: {start_up_s / base:.2f} times that. "
        f"Help: {help_s:.2f} s",
        ["task", "ten rows / imports", "100,000 rows, s", "1,000,000 rows, s", "peak MB"],
        lines,
    )


def _build_batch_workload(
    port: int, task: str, frames: list[pl.DataFrame], body_format: str
) -> Workload:
    path = f"/v2/models/{task}/infer" if body_format == "V2" else f"/v1/{task}/batch"
    return Workload(
        port,
        path,
        [_encode_body(task, frame, body_format) for frame in frames],
        FORMATS[body_format],
    )


def _encode_body(task: str, frame: pl.DataFrame, body_format: str) -> bytes:
    match body_format:
        case "JSON":
            return b'{"rows":%b}' % frame.write_json().encode()
        case "V2":
            return _encode_tensors(task, frame)
        case _:
            return write_table(frame, body_format.lower())


def _encode_tensors(task: str, frame: pl.DataFrame) -> bytes:
    fields, inputs = TASKS[task].request.by_name, []
    for column in frame:
        cells = column.to_list()
        cells = list(map(json.dumps, cells)) if column.dtype.is_nested() else cells
        inputs.append(describe_tensor(fields[column.name], len(frame)) | {"data": cells})
    return json.dumps({"inputs": inputs}).encode()


def _read_cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / 100


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--mlserver", type=Path, required=True, help="MLServer's own program")
    parser.add_argument("--models", type=Path, help="a directory to keep the trained models in")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--tasks", nargs="*", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--seconds", type=int, default=5)
    options = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        models_dir = options.models or scratch / "models"
        train_missing(options.data, models_dir)
        rows = partial(generate_requests, data=options.data, models_dir=models_dir)
        benchmark = Benchmark(options.tasks, rows, models_dir, scratch, options.seconds)
        if {"single", "batch"} & set(options.parts):
            (scratch / "peer").mkdir()
            port = stack.enter_context(peer.run_mlserver(options.mlserver, scratch / "peer"))
            if "single" in options.parts:
                measure_single(benchmark, port)
            if "batch" in options.parts:
                measure_batch(benchmark, port)
        if "postgres" in options.parts:
            measure_postgres(benchmark)
        if "cli" in options.parts:
            measure_cli(benchmark)


if __name__ == "__main__":
    main()
