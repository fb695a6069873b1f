"""Databases that are shared with other applications, pooled, not UTF-8, or from a release."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from overflight.storage.database import MIGRATIONS
from overflight.tasks.registry import TASKS
from tests.support.pgbouncer import DISCARD_SESSION_STATE, find_pgbouncer, run_pgbouncer
from tests.support.programs import require_program

EVENT = TASKS["noise"].example
RELEASED_DATABASES = sorted(
    Path(__file__).parents[1].glob("compatibility/released/0.[12].0/history.db")
)


@pytest.fixture
def database_url(database_url, overflight, monkeypatch):
    monkeypatch.setenv("OVERFLIGHT_DATABASE_URL", database_url)
    return database_url


@contextmanager
def open_transaction(url):
    driver_url = url.replace("postgresql:", "postgresql+psycopg:")
    with sa.create_engine(driver_url, poolclass=sa.NullPool).begin() as connection:
        yield connection


def execute_sql(url, *statements):
    """Return the first column of the last statement's rows."""
    with open_transaction(url) as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
        return list(result.scalars()) if result.returns_rows else None


def create_legacy_schema(url):
    """Create the tables as release 0.2.0 does."""
    with open_transaction(url) as connection:
        config = Config(attributes={"connection": connection, "version_table": "alembic_version"})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0001")


@pytest.mark.parametrize("revision", ["0001", "ae1027a6acf"])
def test_another_applications_revision_is_unchanged(overflight, database_url, revision):
    execute_sql(
        database_url,
        "CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)",
        f"INSERT INTO alembic_version VALUES ('{revision}')",
    )
    overflight("keys add tower")
    assert "tower" in overflight("keys list").stdout
    assert execute_sql(database_url, "SELECT * FROM alembic_version") == [revision]


@pytest.mark.parametrize("table", ["records", "outcomes", "api_keys", "key_requirement"])
def test_a_table_name_conflict_is_reported_and_changes_nothing(overflight, database_url, table):
    execute_sql(database_url, f"CREATE TABLE {table} (title TEXT)")
    output = overflight("keys add tower", status=1).output
    assert f"a table '{table}' that Overflight did not create" in output
    with open_transaction(database_url) as connection:
        assert sa.inspect(connection).get_table_names() == [table]


def test_a_schema_of_its_own_avoids_a_table_name_conflict(overflight, postgres, monkeypatch):
    url = postgres.new_database()
    monkeypatch.setenv("OVERFLIGHT_DATABASE_URL", url)
    execute_sql(url, "CREATE TABLE api_keys (title TEXT)", "CREATE SCHEMA AUTHORIZATION test")
    overflight("keys add tower")
    assert execute_sql(url, "SELECT name FROM test.api_keys") == ["tower"]
    assert execute_sql(url, "SELECT * FROM public.api_keys") == []


@pytest.mark.parametrize(
    ("revision", "expected_revision"),
    [("0001", "moved_to_overflight_version"), ("ae1027a6acf", "ae1027a6acf")],
)
def test_a_legacy_database_is_adopted_with_its_keys(
    overflight, database_url, revision, expected_revision
):
    create_legacy_schema(database_url)
    execute_sql(
        database_url,
        "INSERT INTO api_keys VALUES ('tower', 'digest', 'admin')",
        f"UPDATE alembic_version SET version_num = '{revision}'",
    )
    assert "tower" in overflight("keys list").stdout
    execute_sql(database_url, "DELETE FROM api_keys")
    assert "keys reopen" in overflight("keys list").output
    assert execute_sql(database_url, "SELECT * FROM alembic_version") == [expected_revision]


@pytest.mark.parametrize("source", RELEASED_DATABASES, ids=lambda path: path.parent.name)
def test_a_released_database_whose_history_names_a_key_requires_one(
    create_client, source, tmp_path
):
    url = f"sqlite:///{shutil.copy(source, tmp_path / 'released.db')}"
    execute_sql(url, "UPDATE records SET caller = 'revoked-key'")
    assert create_client(database_url=url).get("/v1/history").status_code == 401


def exercise_history(client, request_count):
    """Write and read records and outcomes whose text is outside any single-byte encoding."""
    event = EVENT | {"monitor": "Zürich-Ж-東京"}
    for index in range(request_count):
        headers = {"Idempotency-Key": str(index)}
        response = client.post("/v1/noise/predict", json=event, headers=headers)
        assert response.status_code == 200, response.text
        record_url = f"/v1/history/{response.json()['id']}"
        outcome = {"epnl_db": round(response.json()["level_db"]) + 1}
        client.post(f"{record_url}/outcome", json=outcome).raise_for_status()
        record = client.get(record_url).json()
        assert record["request"] == event
        assert outcome.items() <= record["outcomes"][0].items()
    assert len(client.get("/v1/history").json()["items"]) == request_count
    monitoring = client.get("/v1/models/noise/monitoring")
    assert monitoring.json()["accuracy"]["outcomes"] == request_count


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1", "EUC_JP"])
def test_a_database_in_another_encoding_stores_any_request(create_client, postgres, encoding):
    exercise_history(create_client(database_url=postgres.new_database(encoding)), request_count=1)


def test_a_key_name_outside_the_encoding_is_rejected(overflight, postgres, monkeypatch):
    monkeypatch.setenv("OVERFLIGHT_DATABASE_URL", postgres.new_database("LATIN1"))
    overflight("keys add Zürich")
    assert "LATIN1" in overflight("keys add 東京", status=1).output
    assert "Zürich" in overflight("keys list").stdout


def test_no_request_depends_on_session_state_behind_pgbouncer(create_client, postgres):
    program = require_program(find_pgbouncer(), "PgBouncer")
    with run_pgbouncer(program, postgres.new_database(), DISCARD_SESSION_STATE) as url:
        # psycopg's default is to prepare a statement at its sixth execution.
        exercise_history(create_client(database_url=url), request_count=10)
