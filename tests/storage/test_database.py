import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from overflight.errors import StorageError
from overflight.storage.database import VERSION_TABLE, Database
from overflight.storage.tables import metadata
from overflight.tasks.registry import TASKS
from tests.support.programs import find_free_port


def test_the_migrations_build_the_declared_schema(database_url):
    database = Database(database_url)
    with database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
    database.close()


def test_processes_that_open_an_empty_database_at_once_all_succeed(database_url):
    script = (
        "from overflight.storage.database import Database; print(flush=True); Database(input())"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(database_url, file=process.stdin, flush=True)
    for process in processes:
        process.communicate(timeout=60)
    assert [process.returncode for process in processes] == [0, 0, 0]


def test_a_database_from_a_newer_release_is_rejected(database_url):
    database = Database(database_url)
    with database.transaction() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    database.close()
    with pytest.raises(StorageError) as caught:
        Database(database_url)
    assert caught.value.message.code == "database_too_new"


@pytest.mark.parametrize("url", ["nonsense", "sqlite://", "mysql://me:hush@127.0.0.1/x"])
def test_a_database_that_would_not_keep_the_history_is_rejected(url):
    with pytest.raises(StorageError) as caught:
        Database(url)
    assert caught.value.message.code == "invalid_database_url"


def test_a_connection_error_does_not_show_the_password():
    with pytest.raises(StorageError) as caught:
        Database(f"postgresql://me:hush@127.0.0.1:{find_free_port()}/x")
    assert caught.value.message.code == "database_unavailable"
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("password", ["a@127.0.0.1:{port}/hush", "a@127.0.0.1:{port}/x?hush"])
def test_an_unescaped_password_is_not_parsed_as_an_address(overflight, monkeypatch, password):
    url = f"postgresql://me:{password}@127.0.0.1:{{port}}/x".format(port=find_free_port())
    monkeypatch.setenv("OVERFLIGHT_DATABASE_URL", url)
    output = overflight("keys list", status=1).output
    assert "%40" in output
    assert "hush" not in output


def test_a_full_disk_fails_predictions_and_readiness_until_space_is_freed(create_client):
    pages = [1]  # SQLite raises this to the file's present size

    def limit_page_count(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {pages[0]}")

    client, batch = create_client(), {"rows": [TASKS["noise"].example] * 10}
    sa.event.listen(sa.pool.Pool, "checkout", limit_page_count)
    try:
        statuses = [client.post("/v1/noise/batch", json=batch).status_code for _ in range(10)]
        assert statuses[-1] == client.get("/health/ready").status_code == 503
        assert len(client.get("/v1/history").json()["items"]) == statuses.count(200)
        pages[0] = 10**6
        assert client.get("/health/ready").is_success
        assert client.post("/v1/noise/batch", json=batch).is_success
    finally:
        sa.event.remove(sa.pool.Pool, "checkout", limit_page_count)
