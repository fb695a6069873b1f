"""Two replicas under load on one Postgres, through kill -9, database crashes and activations."""

import argparse
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import httpx
import sqlalchemy as sa

from benchmarks.harness import print_table
from overflight.storage.database import Database
from overflight.storage.model_registry import get_model_registry
from overflight.storage.tables import records
from overflight.tasks.registry import TASKS
from overflight.tasks.training import train_default_model
from tests.support.postgres import Postgres
from tests.support.server import Server

CLIENTS = 8
RESPONSES_BETWEEN_FAULTS = 100
TIMEOUT_S = 300
EVENT = TASKS["noise"].example


class Clients:
    """Each request is tried on either replica, under one Idempotency-Key, until it succeeds."""

    def __init__(self, replicas: list[Server]) -> None:
        self.replicas = replicas
        self.record_ids: dict[str, str] = {}  # key -> id
        self.statuses: list[int | None] = []  # statuses, and None for a broken connection
        self.changed_keys: list[str] = []  # keys whose response differed on a retry
        self.stop = Event()

    def post_until_stopped(self, seed: int) -> None:
        rng = random.Random(seed)
        with ExitStack() as stack:
            clients = [stack.enter_context(replica.client()) for replica in self.replicas]
            for iteration in count():
                if self.stop.is_set():
                    return
                key, event = f"{seed}-{iteration}", EVENT | {"distance_m": rng.uniform(700, 3000)}
                batch = rng.random() < 0.1
                route, body = ("batch", {"rows": [event] * 20}) if batch else ("predict", event)
                response = self._post_with_retries(clients, rng, route, body, key)
                self.record_ids[key] = response["id"]
                # As if the response had been lost in transit.
                if (
                    rng.random() < 0.1
                    and self._post_with_retries(clients, rng, route, body, key) != response
                ):
                    self.changed_keys.append(key)

    def wait_for_responses(self) -> None:
        expected_count = len(self.record_ids) + RESPONSES_BETWEEN_FAULTS
        deadline = time.monotonic() + TIMEOUT_S
        while len(self.record_ids) < expected_count:
            if time.monotonic() > deadline:
                raise TimeoutError("the service has not recovered")
            time.sleep(0.02)

    def _post_with_retries(
        self, clients: list[httpx.Client], rng: random.Random, route: str, body: dict, key: str
    ) -> dict:
        headers = {"Idempotency-Key": key, "X-Request-ID": key}
        deadline = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline:
            response = None
            with suppress(httpx.TransportError):
                client = rng.choice(clients)
                response = client.post(f"/v1/noise/{route}", json=body, headers=headers)
            self.statuses.append(response and response.status_code)
            if response and response.is_success:
                return response.json()
            time.sleep(0.05)
        raise TimeoutError(f"request {key} never succeeded")


def start_replicas(replicas: list[Server], models_dir: Path) -> None:
    for replica in replicas:
        replica.launch()
    for replica in replicas:
        replica.wait(600)
    if any(len(get_model_registry(models_dir, task).list_versions()) != 1 for task in TASKS):
        raise RuntimeError("the replicas made more than one default model for a task")
    print("Both replicas came up together, on an empty directory and database.", flush=True)


def inject_faults(clients: Clients, postgres: Postgres, models_dir: Path, rounds: int) -> None:
    registry = get_model_registry(models_dir, "noise")
    versions = [
        registry.add_version(train_default_model(TASKS["noise"])).version,
        registry.get_active_version(),
    ]
    for iteration in range(rounds):
        killed, other = clients.replicas[iteration % 2], clients.replicas[1 - iteration % 2]
        clients.wait_for_responses()
        killed.kill()
        killed.launch()
        killed.wait()
        clients.wait_for_responses()
        postgres.stop()
        postgres.start()
        clients.wait_for_responses()
        with other.client() as one, killed.client() as two:
            choice = {"version": versions[iteration % 2]}
            one.post("/v1/models/noise/activate", json=choice).raise_for_status()
            if two.get("/v1/models/noise").json()["active"] != choice["version"]:
                raise RuntimeError("an activation did not reach the other replica")
    clients.wait_for_responses()


def count_violations(clients: Clients, url: str) -> dict[str, int]:
    """Counts of what must not happen."""
    database = Database(url)
    with database.transaction() as connection:
        request_ids = dict(connection.execute(sa.select(records.c.id, records.c.request_id)).all())
    database.close()
    return {
        "succeeded but not in the history": sum(
            request_ids.get(record_id) != key for key, record_id in clients.record_ids.items()
        ),
        "recorded twice": sum(times > 1 for times in Counter(request_ids.values()).values()),
        "different response on a retry": len(clients.changed_keys),
        "statuses other than 200 and 503": sum(
            status not in (200, 503, None) for status in clients.statuses
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    with TemporaryDirectory() as directory, Postgres() as postgres, ExitStack() as stack:
        models_dir, url = Path(directory), postgres.new_database()
        replicas = [stack.push(Server(models_dir, url)) for _ in range(2)]
        start_replicas(replicas, models_dir)
        clients = Clients(replicas)
        with ThreadPoolExecutor(CLIENTS) as pool:
            futures = [pool.submit(clients.post_until_stopped, seed) for seed in range(CLIENTS)]
            try:
                inject_faults(clients, postgres, models_dir, rounds)
            finally:
                clients.stop.set()
        for future in futures:
            future.result()
        violations = count_violations(clients, url)
    totals = {
        "successful requests": len(clients.record_ids),
        "attempts that got a 503": clients.statuses.count(503),
        "attempts whose connection broke": clients.statuses.count(None),
    }
    title = f"{rounds} rounds of kill -9, a Postgres crash and an activation"
    print_table(title, ["", "count"], (totals | violations).items())
    if any(violations.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
