"""The service as real processes."""

import json
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from overflight.storage.database import Database
from overflight.storage.history import HistoryFilter, HistoryRepository
from overflight.storage.model_registry import get_model_registry
from overflight.tasks.registry import TASKS
from overflight.tasks.training import train_default_model
from tests.support.postgres import Postgres, find_programs
from tests.support.programs import require_program
from tests.support.server import Server

EVENT = TASKS["noise"].example


@contextmanager
def generate_load(server, clients=6):
    """Yield the responses that concurrent clients receive while the block runs."""
    responses, stop = [], Event()

    def post_until_stopped(client):
        with client, suppress(httpx.TransportError):
            while not stop.is_set():
                responses.append(client.post("/v1/noise/predict", json=EVENT))

    with ThreadPoolExecutor(clients) as pool:
        futures = [
            pool.submit(post_until_stopped, server.client(verify=False)) for _ in range(clients)
        ]
        try:
            yield responses, lambda: not any(future.done() for future in futures)
        finally:
            stop.set()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def list_recorded_ids(database_url):
    database = Database(database_url)
    ids = {record.id for record in HistoryRepository(database).list_newest(HistoryFilter(), 10**6)}
    database.close()
    return ids


def test_after_kill_9_under_load_every_id_received_is_in_the_history(models_dir, database_url):
    with Server(models_dir, database_url) as server, generate_load(server) as (responses, _):
        wait_until(lambda: len(responses) > 300)
        server.kill()
    assert {response.json()["id"] for response in responses} <= list_recorded_ids(database_url)


def test_an_activation_reaches_every_worker_with_no_failed_request(
    models_dir, sqlite_url, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    registry = get_model_registry(models_dir, "noise")
    old, new = (
        registry.get_active_version(),
        registry.add_version(train_default_model(TASKS["noise"])).version,
    )
    with Server(models_dir, sqlite_url, "--workers=2") as server, server.client() as client:
        with generate_load(server) as (responses, none_failed):
            wait_until(lambda: len(responses) > 100)
            assert client.post("/v1/models/noise/activate", json={"version": new}).is_success
            settled = len(responses) + 12  # those in flight may have been scored before
            wait_until(lambda: len(responses) > settled + 200)
            assert none_failed()
        assert all(response.is_success for response in responses)
        versions = [response.json()["model"]["version"] for response in responses]
        assert versions[0] == old
        assert set(versions[settled + 100 :]) == {new}

        # A sparse file would kill its worker with SIGBUS once the disk is full.
        metric_files = [path.stat() for path in tmp_path.glob("overflight-metrics-*/*.db")]
        assert metric_files
        assert all(file.st_blocks * 512 >= file.st_size for file in metric_files)
        families = text_string_to_metric_families(client.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        assert sum(s.value for s in samples if s.name == "overflight_rows_total") == len(responses)


def test_with_the_database_down_nothing_is_served_until_it_is_back(models_dir):
    with Postgres(require_program(find_programs(), "Postgres")) as postgres:
        url = postgres.new_database()
        with Server(models_dir, url) as server, server.client() as client:
            before = client.post("/v1/noise/predict", json=EVENT).json()["id"]
            postgres.stop()
            rejected = client.post("/v1/noise/predict", json=EVENT)
            assert (rejected.status_code, rejected.headers["retry-after"]) == (503, "2")
            assert client.post("/v1/noise/batch", json={"rows": [EVENT]}).status_code == 503
            assert client.get("/health/ready").status_code == 503
            assert client.get("/health/live").status_code == 200
            postgres.start()
            assert client.get("/health/ready").status_code == 200
            after = client.post("/v1/noise/predict", json=EVENT).json()["id"]
        assert list_recorded_ids(url) == {before, after}
        assert '"failure":"the database is not available' in server.output()


def test_sigterm_finishes_what_is_in_flight_and_the_log_is_json(models_dir, sqlite_url):
    settings = {"OVERFLIGHT_API_KEYS": "test-secret"}
    with Server(models_dir, sqlite_url, "--access-log", **settings) as server:

        def stream_body():
            yield b'{"rows": ['
            time.sleep(0.5)
            server.process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            yield json.dumps(EVENT).encode() + b"]}"

        with server.client(headers={"Authorization": "Bearer test-secret"}) as client:
            response = client.post("/v1/noise/batch", content=stream_body())
        server.process.wait(60)
    assert list_recorded_ids(sqlite_url) == {response.json()["id"]}
    lines = [json.loads(line) for line in server.output().splitlines()]
    (line,) = (entry for entry in lines if entry.get("route") == "/v1/noise/batch")
    assert (line["request_id"], line["caller"]) == (response.headers["x-request-id"], "admin-1")
    assert "test-secret" not in server.output()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_every_process_finishes_the_job_in_progress_and_leaves_no_process(
    models_dir, sqlite_url, stop
):
    header, line = (",".join(map(str, cells)) + "\n" for cells in (EVENT, EVENT.values()))
    with Server(models_dir, sqlite_url) as server, server.client() as client:
        client.post("/v1/noise/batch", content=header + line).raise_for_status()
        (job,) = psutil.Process(server.process.pid).children()
        idle_s = job.cpu_times().user
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(client.post, "/v1/noise/batch", content=header + line * 50_000)
            wait_until(lambda: job.cpu_times().user > idle_s + 0.03)
            os.killpg(server.process.pid, stop)  # as Ctrl-C and systemd do
        assert len(future.result().text.splitlines()) == 50_001
        server.process.wait(60)
        wait_until(lambda: has_ended(job))
    assert future.result().headers["overflight-id"] in list_recorded_ids(sqlite_url)
    assert "Traceback" not in server.output()


def test_child_processes_ignore_the_working_directory_and_exit_with_a_killed_parent(
    models_dir, sqlite_url, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for module in ("signal", "pickle", "multiprocessing", "overflight"):
        (tmp_path / f"{module}.py").write_text("open('imported', 'w')")
    server = Server(models_dir, sqlite_url, "--workers=2")
    server._command.insert(1, "-P")  # as the `overflight` script behaves
    with server, server.client() as client:
        client.get("/v1/history/export").raise_for_status()
        descendants = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        wait_until(lambda: all(map(has_ended, descendants)))
        socket.create_server(("127.0.0.1", server.port)).close()
    assert len(descendants) >= 3
    assert not (tmp_path / "imported").exists()


def test_running_job_exits_when_its_parent_is_killed(tmp_path):
    marker = tmp_path / "started"
    job = f"import time; open({str(marker)!r}, 'w'); time.sleep(100)"
    script = (
        "from functools import partial; "
        "from overflight.services.job_executor import JobProcessPool; "
        f"JobProcessPool().run_job(partial(exec, {job!r}))"
    )
    with psutil.Popen([sys.executable, "-c", script]) as parent:
        try:
            wait_until(marker.exists)
            (job_process,) = parent.children()
        finally:
            parent.kill()
    wait_until(lambda: has_ended(job_process))


def test_killed_job_process_is_replaced_and_a_clean_stop_joins_the_replacement(
    models_dir, sqlite_url
):
    with Server(models_dir, sqlite_url) as server, server.client() as client:
        list_children = psutil.Process(server.process.pid).children
        client.get("/v1/history/export").raise_for_status()
        (first_process,) = list_children()
        first_process.kill()
        wait_until(lambda: has_ended(first_process) and first_process.num_threads() == 1)
        client.get("/v1/history/export").raise_for_status()
        (second_process,) = list_children()
        server.process.terminate()
        server.process.wait(60)
        assert not second_process.is_running()


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
