"""Listing a history of ten million records, with each filter, on SQLite and on Postgres.

The records are simulated, in a worst-case layout: ten consecutive versions, a task that
was abandoned at the start, one that is hardly used and one that never was.
"""

import argparse
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import sqlalchemy as sa
from fastapi.testclient import TestClient

from benchmarks.harness import measure_best_seconds, print_table
from overflight.api.app import create_app
from overflight.settings import Settings
from overflight.storage.database import Database
from overflight.storage.record_ids import compute_id_bound
from overflight.tasks.registry import TASKS
from tests.support.postgres import Postgres

START = datetime(2020, 1, 1, tzinfo=UTC)  # with a record each second from then on
_ROWS_PER_INSERT = 250_000
_INSERT = """
INSERT INTO records (id, task, version, kind, row_count, request_id, request, answer)
WITH RECURSIVE counted(n) AS ({numbers})
SELECT {time} || '000000000000000000', task, task || '-' || (n * 10 / :record_count), 'predict', 1,
    '0123456789abcdef', :content, :content
FROM (
    SELECT n, :start + n * 1000000 AS us, CASE
        WHEN n < :record_count / 100 AND n % 2 = 0 THEN 'fuel'
        WHEN n % 100000 = 7 THEN 'rules'
        ELSE 'noise' END AS task
    FROM counted
) AS made
"""
_SQLITE_INSERT = _INSERT.format(
    numbers="SELECT :first UNION ALL SELECT n + 1 FROM counted WHERE n < :last",
    time="printf('%014x', us)",
)
_POSTGRES_INSERT = _INSERT.format(
    numbers="SELECT generate_series(CAST(:first AS bigint), :last)",
    time="lpad(to_hex(us), 14, '0')",
)


def fill_history(url: str, record_count: int) -> None:
    database = Database(url)
    statement = sa.text(_SQLITE_INSERT if database.is_sqlite else _POSTGRES_INSERT)
    content, start = msgspec.json.encode(TASKS["noise"].example), int(compute_id_bound(START), 16)
    for first in range(0, record_count, _ROWS_PER_INSERT):
        span = {
            "first": first,
            "last": min(first + _ROWS_PER_INSERT, record_count) - 1,
            "record_count": record_count,
        }
        with database.transaction() as connection:
            connection.execute(statement, span | {"content": content, "start": start})
    if not database.is_sqlite:
        with database.transaction() as connection:
            connection.exec_driver_sql("ANALYZE")  # as autovacuum would have
    database.close()


def generate_cases(record_count: int) -> Iterator[tuple[str, dict[str, Any], int]]:
    """Yield a label, a query and the expected number of records."""

    def get_time(fraction: float) -> datetime:
        return START + timedelta(seconds=int(record_count * fraction))

    def build_cursor(fraction: float) -> str:
        return compute_id_bound(get_time(fraction)).ljust(32, "0")

    window = {"since": get_time(0.12).isoformat(), "until": get_time(0.15).isoformat()}
    last_ten = get_time(1) - timedelta(seconds=10)
    yield "no filter", {}, 50
    yield "a cursor 99 % deep", {"cursor": build_cursor(0.01)}, 50
    yield "the busy task", {"task": "noise"}, 50
    yield "the busy task, 99 % deep", {"task": "noise", "cursor": build_cursor(0.01)}, 50
    yield "a task abandoned long ago", {"task": "fuel"}, 50
    yield "a rare task", {"task": "rules"}, min(50, len(range(7, record_count, 100_000)))
    yield "a task never used", {"task": "forecast"}, 0
    yield "the first version", {"version": "noise-0"}, 50
    yield "the first version, 99 % deep", {"version": "noise-0", "cursor": build_cursor(0.01)}, 50
    yield "a task and its first version", {"task": "noise", "version": "noise-0"}, 50
    yield "a task and another's version", {"task": "fuel", "version": "noise-5"}, 0
    yield "a time window", window, 50
    yield "the busy task's last ten", {"task": "noise", "since": last_ten.isoformat()}, 10
    yield "every filter", window | {"task": "noise", "version": "noise-1"}, 50
    yield "a version outside the window", window | {"version": "noise-9"}, 0
    yield "a page of 1,000", {"limit": 1000, "cursor": build_cursor(0.5)}, 1000


def measure_latencies(url: str, record_count: int) -> list[float]:
    started = time.perf_counter()
    fill_history(url, record_count)
    print(f"Filled {url.partition(':')[0]} in {time.perf_counter() - started:.0f} s.", flush=True)
    app = create_app(Settings(database_url=url, api_keys="", predict_keys="", host="127.0.0.1"))
    client, latencies_ms = TestClient(app, base_url="http://127.0.0.1"), []
    for name, query, expected in generate_cases(record_count):
        send_request = partial(client.get, "/v1/history", params=query)
        if (count := len(send_request().json()["items"])) != expected:
            raise RuntimeError(f"{name}: {count} records instead of {expected}")
        latencies_ms.append(1000 * measure_best_seconds(send_request, repeats=10))
    return latencies_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    record_count = parser.parse_args().records
    with TemporaryDirectory() as directory:
        sqlite_ms = measure_latencies(f"sqlite:///{Path(directory, 'history.db')}", record_count)
    with Postgres() as postgres:
        postgres_ms = measure_latencies(postgres.new_database(), record_count)
    print_table(
        f"GET /v1/history among {record_count:,} records, ms (best of ten)",
        ["query", "SQLite", "Postgres"],
        zip(
            (name for name, *_ in generate_cases(record_count)), sqlite_ms, postgres_ms, strict=True
        ),
    )


if __name__ == "__main__":
    main()
