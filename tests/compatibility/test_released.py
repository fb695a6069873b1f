"""Models and history from every release open in this one, and give the same predictions."""

import json
import shutil
from pathlib import Path

import pytest

from overflight.storage.model_registry import get_model_registry
from overflight.tasks.registry import TASKS

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("released/*/history.json"))
# Text may be reworded, and keys may be added. Everything else must be equal.
REWORDED_KEYS = {"id", "warnings"}
# A refitted model is a different model of the same 600 simulated rows.
REFIT_TOLERANCES = {"noise": ("level_db", {"abs": 3}), "fuel": ("fuel_kg", {"rel": 0.06})}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def assert_same_response(actual, expected):
    if isinstance(expected, dict):
        assert len(actual.get("warnings", ())) == len(expected.get("warnings", ()))
        for key in expected.keys() - REWORDED_KEYS:
            assert_same_response(actual[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same_response(*pair)
    else:
        assert actual == (
            pytest.approx(expected, 2e-4, 1e-3) if type(expected) is float else expected
        )


def assert_similar_predictions(task, actual, expected):
    name, tolerance = REFIT_TOLERANCES[task]
    actual_values, expected_values = (
        [row[name] for row in response.get("rows", [response])] for response in (actual, expected)
    )
    assert actual_values == pytest.approx(expected_values, **tolerance)
    assert actual["basis"] == expected["basis"]


def test_released_history_and_models_are_served(create_client, release_directory):
    records = json.loads((release_directory / "history.json").read_text())
    database_url = f"sqlite:///{release_directory}/history.db"
    client = create_client(models_dir=release_directory / "models", database_url=database_url)
    assert client.get("/health/ready").json()["status"] == "ok"
    listed = client.get("/v1/history").json()["items"]
    assert [item["id"] for item in listed] == [record["id"] for record in records]
    assert {record["task"] for record in records} == set(TASKS)
    for record in records:
        task, version = record["task"], record["model"]["version"]
        assert record.items() <= client.get(f"/v1/history/{record['id']}").json().items()
        path = f"/v1/{task}/{record['kind']}?version={version}"
        response = client.post(path, json=record["request"]).json()
        if TASKS[task].refit_on_upgrade:
            assert_similar_predictions(task, response, record["answer"])
            card = client.get(f"/v1/models/{task}").json()["card"]
            assert (card["version"], card["refitted_from"]) == (
                response["model"]["version"],
                version,
            )
        else:
            assert_same_response(response, record["answer"])
        if record["outcomes"]:
            [outcome] = record["outcomes"]
            if TASKS[task].refit_on_upgrade:
                name = REFIT_TOLERANCES[task][0]
                outcome = {TASKS[task].outcome.fields[0].name: record["answer"][name]}
                client.post(f"/v1/history/{record['id']}/outcome", json=outcome).raise_for_status()
            health = client.get(f"/v1/models/{task}/monitoring?version={version}").json()
            assert (health["version"], health["accuracy"]["outcomes"]) == (version, 1)


def test_released_models_keep_their_training_rows(release_directory):
    for task in TASKS:
        registry = get_model_registry(release_directory / "models", task)
        version = registry.get_active_version()
        assert len(registry.load_training_rows(version)) == registry.read_card(version).rows > 0
