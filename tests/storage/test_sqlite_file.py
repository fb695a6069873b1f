"""The SQLite file: complete after a clean stop, and private to its owner."""

import os
import shutil
import signal
import sqlite3
import stat
from contextlib import closing

import pytest

from overflight.tasks.registry import TASKS
from tests.support.server import Server

EVENT = TASKS["noise"].example


def count_rows_in_copy(tmp_path, table):
    """Count the rows of `table` in a copy of the database file without its WAL."""
    copy = shutil.copy(tmp_path / "history.db", tmp_path / "copy.db")
    with closing(sqlite3.connect(copy)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize(("stop_signal", "worker_count"), [(signal.SIGTERM, 1), (signal.SIGINT, 2)])
def test_the_file_alone_has_every_record_after_an_export_and_a_stop(
    models_dir, sqlite_url, tmp_path, stop_signal, worker_count
):
    with Server(models_dir, sqlite_url, f"--workers={worker_count}") as server:
        with server.client() as client:
            client.post("/v1/noise/predict", json=EVENT).raise_for_status()
            client.get("/v1/history/export").raise_for_status()
            client.post("/v1/noise/predict", json=EVENT).raise_for_status()
        server.process.send_signal(stop_signal)
        server.process.wait(60)
        assert count_rows_in_copy(tmp_path, "records") == 2
    assert not (tmp_path / "history.db-wal").exists()


def test_a_command_checkpoints_while_another_connection_is_open(overflight, tmp_path):
    overflight("keys add first")
    with closing(sqlite3.connect(tmp_path / "history.db")) as idle_connection:
        idle_connection.execute("SELECT * FROM api_keys").fetchall()
        overflight("keys add second")
        assert count_rows_in_copy(tmp_path, "api_keys") == 2


def test_a_new_database_and_its_backup_are_private(overflight, create_client, tmp_path):
    previous_umask = os.umask(0o022)
    try:
        create_client().post("/v1/noise/predict", json=EVENT).raise_for_status()
        overflight("history backup --out backup.db")
    finally:
        os.umask(previous_umask)
    for name in ("history.db", "history.db-wal", "history.db-shm", "backup.db"):
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600, name
    (tmp_path / "history.db").chmod(0o660)
    overflight("keys list")
    assert stat.S_IMODE((tmp_path / "history.db").stat().st_mode) == 0o660
