"""Idempotency-Key on the routes that change state."""

import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Event
from unittest.mock import patch

import pytest
import sqlalchemy as sa

from overflight.errors import UnavailableError
from overflight.storage import idempotency
from overflight.storage.database import Database
from overflight.storage.model_registry import get_model_registry
from overflight.tasks.registry import TASKS

EVENT = TASKS["noise"].example | {"metric": "sel"}
KEY = {"Idempotency-Key": "request-1"}
ROLLBACK = "/v1/models/noise/rollback"
ACTIVATE = "/v1/models/noise/activate"


@pytest.fixture
def versions(models_dir):
    """Three noise model versions, activated in this order."""
    registry = get_model_registry(models_dir, "noise")
    original = registry.get_version_directory(registry.get_active_version())
    names = [original.name, "30000101-000000-0001", "30000101-000000-0002"]
    for name in names[1:]:
        card = shutil.copytree(original, original.with_name(name)) / "card.json"
        card.write_text(card.read_text().replace(original.name, name))
        registry.activate_version(name, by="test")
    return names


def get_active_version(client, **options):
    return client.get("/v1/models/noise", **options).json()["active"]


def test_concurrent_duplicates_on_two_replicas_roll_back_once(
    create_client, database_url, versions
):
    replicas = [create_client(database_url=database_url) for _ in range(2)]
    with ThreadPoolExecutor(8) as executor:
        responses = list(executor.map(lambda r: r.post(ROLLBACK, headers=KEY), replicas * 4))
    responses.append(create_client(database_url=database_url).post(ROLLBACK, headers=KEY))
    assert {(r.status_code, r.content) for r in responses} == {(200, responses[0].content)}
    assert sum("idempotent-replayed" in response.headers for response in responses) == 8
    assert get_active_version(replicas[0]) == versions[1]


def test_retried_activation_does_not_undo_a_later_one(create_client, versions):
    client, body = create_client(), json.dumps({"version": versions[0]}).encode()
    first = client.post(ACTIVATE, content=body, headers=KEY)
    client.post(ACTIVATE, json={"version": versions[1]})
    gzip_headers = KEY | {"Content-Encoding": "gzip"}
    retry = client.post(ACTIVATE, content=gzip.compress(body), headers=gzip_headers)
    assert (retry.status_code, retry.json()) == (200, first.json())
    assert get_active_version(client) == versions[1]


def test_retried_outcome_does_not_overwrite_a_correction(create_client):
    client = create_client()
    record_id = client.post("/v1/noise/predict", json=EVENT).json()["id"]
    path, file = f"/v1/history/{record_id}/outcome", f"id,sel_db\n{record_id},82\n"

    def post_outcomes():  # each multipart request has a random boundary
        responses = [
            client.post(path, json={"sel_db": 81}, headers=KEY),
            client.post(
                "/v1/history/outcomes", files={"file": file}, headers={"Idempotency-Key": "file"}
            ),
        ]
        return [response.raise_for_status().json() for response in responses]

    expected = post_outcomes()
    client.post(path, json={"sel_db": 85}).raise_for_status()
    assert post_outcomes() == expected
    assert client.get(f"/v1/history/{record_id}").json()["outcomes"] == [{"row": 0, "sel_db": 85}]


def test_retried_deletion_does_not_delete_a_later_outcome(create_client):
    client = create_client()
    record_path = f"/v1/history/{client.post('/v1/noise/predict', json=EVENT).json()['id']}"
    for sel_db in (81, 85):
        client.post(f"{record_path}/outcome", json={"sel_db": sel_db}).raise_for_status()
        client.delete(f"{record_path}/outcome", headers=KEY).raise_for_status()
    assert client.get(record_path).json()["outcomes"] == [{"row": 0, "sel_db": 85}]


def test_key_of_a_different_state_change_is_rejected(create_client, versions):
    client = create_client()
    client.post(ACTIVATE, json={"version": versions[2]}, headers=KEY).raise_for_status()
    assert client.post(ACTIVATE, json={"version": versions[0]}, headers=KEY).status_code == 422
    assert client.post(ROLLBACK, headers=KEY).status_code == 422
    assert get_active_version(client) == versions[2]


@pytest.mark.parametrize(("route", "body"), [("predict", EVENT), ("batch", {"rows": [EVENT]})])
def test_prediction_and_its_outcome_may_have_the_same_key(create_client, route, body):
    client, record_ids = create_client(), set()
    for _ in range(2):
        record_ids.add(client.post(f"/v1/noise/{route}", json=body, headers=KEY).json()["id"])
        (record_id,) = record_ids
        outcome = {"row": 0, "sel_db": 81}
        response = client.post(f"/v1/history/{record_id}/outcome", json=outcome, headers=KEY)
    assert (response.status_code, response.headers["idempotent-replayed"]) == (200, "true")
    assert client.get(f"/v1/history/{record_id}").json()["outcomes"] == [outcome]


def test_each_caller_has_its_own_keys(create_client, versions):
    client = create_client(api_keys="first,second", predict_keys="third")
    responses = [
        client.post(ROLLBACK, headers=KEY | {"Authorization": f"Bearer {api_key}"})
        for api_key in ("first", "second", "first", "third")
    ]
    active_versions = [response.json().get("active") for response in responses]
    assert active_versions == [versions[1], versions[0], versions[1], None]
    assert responses[-1].status_code == 403


def test_conflict_is_replayed_and_an_invalid_request_releases_its_key(create_client, versions):
    client = create_client()
    assert client.post(ACTIVATE, json={}, headers=KEY).status_code == 422
    statuses = [client.post(ROLLBACK).status_code for _ in range(2)]
    statuses.append(client.post(ROLLBACK, headers=KEY).status_code)
    client.post(ACTIVATE, json={"version": versions[2]})
    statuses.append(client.post(ROLLBACK, headers=KEY).status_code)
    assert statuses == [200, 200, 409, 409]


@pytest.mark.parametrize(("error", "status"), [(OSError(28, "full"), 503), (KeyError(), 500)])
def test_failed_rollback_is_retried_only_if_it_had_no_effect(
    create_client, versions, monkeypatch, error, status
):
    monkeypatch.setattr("overflight.api.idempotency.DUPLICATE_TIMEOUT_S", 0)
    client, statuses = create_client(), []
    for target in (
        "storage.model_registry.ModelRegistry.find_previous_version",
        "api.routes.models._describe_active_model",
    ):
        headers = {"Idempotency-Key": target}
        with patch(f"overflight.{target}", side_effect=error):
            statuses.append(client.post(ROLLBACK, headers=headers).status_code)
        statuses.append(client.post(ROLLBACK, headers=headers).status_code)
        assert get_active_version(client) == versions[1]
        client.post(ACTIVATE, json={"version": versions[2]}).raise_for_status()
    assert statuses == [status, 200, status, 409]


def test_response_is_stored_once_the_database_is_back(create_client, versions, monkeypatch):
    client, save_response, has_failed = create_client(), idempotency.save_response, Event()

    def fail_once(*arguments):
        if not has_failed.is_set():
            has_failed.set()
            raise UnavailableError("database_unavailable", "the database is down")
        save_response(*arguments)

    monkeypatch.setattr(idempotency, "save_response", fail_once)
    active_versions = [client.post(ROLLBACK, headers=KEY).json()["active"] for _ in range(2)]
    assert active_versions == [versions[1]] * 2


def test_expired_keys_are_deleted(client, database_url, monkeypatch):
    monkeypatch.setattr(idempotency, "RETENTION", timedelta(0))
    for key in "abc":
        client.post(ACTIVATE, json={"version": "latest"}, headers={"Idempotency-Key": key})
    database = Database(database_url)
    with database.transaction() as connection:
        assert connection.scalar(sa.text("SELECT count(*) FROM idempotency_keys")) == 1
    database.close()


def test_openapi_shows_the_header_on_every_route_that_changes_state(create_client):
    paths_without_header = {
        path
        for path, operations in create_client().get("/openapi.json").json()["paths"].items()
        for method, operation in operations.items()
        if method != "get"
        and [p["name"] for p in operation.get("parameters", [])].count("Idempotency-Key") != 1
    }
    assert paths_without_header == {"/v1/tables/{task}/reading", "/v1/tables/{task}/physics"}
