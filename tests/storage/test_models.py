"""Stored versions: activation, rollback, and artifacts that are corrupt or cannot be written."""

import errno
import json
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import NamedTuple

import joblib
import numpy as np
import pytest

from overflight.services.training import ensure_default_model
from overflight.storage import artifacts
from overflight.storage.artifacts import CARD_FILE, MODEL_FILE
from overflight.storage.model_registry import ModelRegistry, get_model_registry
from overflight.tasks.registry import TASKS
from overflight.tasks.training import train_default_model

EVENT = TASKS["noise"].example


@pytest.fixture
def registry(models_dir):
    return get_model_registry(models_dir, "noise")


@pytest.fixture(scope="module")
def result():
    return train_default_model(TASKS["noise"])


def get_serving_version(client, query=""):
    return client.post(f"/v1/noise/predict{query}", json=EVENT).json()["model"]["version"]


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_version_can_be_pinned_activated_and_rolled_back(create_client, registry, result):
    client, first = create_client(), registry.get_active_version()
    second, third = (registry.add_version(result).version for _ in range(2))
    assert get_serving_version(client) == first
    assert get_serving_version(client, f"?version={second}") == second
    for version in (second, third, third):
        headers = {"Content-Type": "application/x-www-form-urlencoded"}  # as `curl -d` sends
        client.post("/v1/models/noise/activate", json={"version": version}, headers=headers)
        assert get_serving_version(client) == version
    for version in (second, first):
        assert client.post("/v1/models/noise/rollback").json()["active"] == version
        assert get_serving_version(client) == version
    response = client.post("/v1/models/noise/rollback")
    assert (response.status_code, response.json()["code"]) == (409, "no_previous_version")
    listing = client.get("/v1/models/noise").json()
    assert [card["version"] for card in listing["versions"]] == [first, second, third]
    assert [entry["rollback"] for entry in listing["activations"]] == [False] * 4 + [True] * 2


def test_unknown_version_is_not_found(create_client):
    client = create_client()
    for version in ("1", "..", "../fuel", ".lock", "a/b"):
        activation = client.post("/v1/models/noise/activate", json={"version": version})
        prediction = client.post("/v1/noise/predict", params={"version": version}, json=EVENT)
        for response in (activation, prediction):
            assert (response.status_code, response.json()["code"]) == (404, "unknown_version")


@pytest.mark.parametrize("name", [MODEL_FILE, CARD_FILE])
def test_corrupt_file_is_named_and_other_tasks_stay_available(
    create_client, overflight, registry, name
):
    version = registry.get_active_version()
    path = registry.get_version_directory(version) / name
    path.write_bytes(path.read_bytes()[:-9])
    client, expected = create_client(), f"noise model {version} is corrupt: {name}"
    response = client.post("/v1/noise/predict", json=EVENT)
    assert (response.status_code, response.json()["code"]) == (503, "corrupt_model")
    assert expected in response.json()["detail"]
    assert client.post("/v1/fuel/predict", json=TASKS["fuel"].example).is_success
    assert list(client.get("/health/ready").json()["unavailable"]) == ["noise"]
    assert expected in overflight("models list").output
    assert expected in overflight(f"models activate noise {version}", 1).output


def test_newer_format_is_rejected(overflight, registry, result):
    version = registry.add_version(result).version
    (registry.get_version_directory(version) / CARD_FILE).write_text(json.dumps({"format": 99}))
    output = overflight(f"models activate noise {version}", status=1).output
    assert f"noise model {version} has format 99, from a newer release" in output


def test_interrupted_write_leaves_no_version(registry, result, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    expected = (registry.list_versions(), registry.get_active_version())
    monkeypatch.setattr(artifacts, "publish_path", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        registry.add_version(result)
    assert (registry.list_versions(), registry.get_active_version()) == expected


def test_artifact_holds_only_plain_data(models_dir, registry, result):
    for path in models_dir.rglob("*.joblib"):
        content = zlib.decompress(path.read_bytes())
        assert b"sklearn" not in content
        assert b"overflight." not in content
    with pytest.raises(TypeError, match="plain data"):
        registry.add_version(replace(result, parameters={"list": [{"object": registry}]}))


class Bounds(NamedTuple):
    lower: float
    upper: float


@dataclass(frozen=True)
class ToyParameters:
    weights: np.ndarray
    bounds: dict[str, Bounds]
    cache: dict = field(init=False, default_factory=dict)


def test_parameters_round_trip_through_plain_data():
    parameters = ToyParameters(np.arange(3.0), {"x": Bounds(0.0, 1.0)})
    data = artifacts.encode_parameters(parameters)
    assert (list(data), type(data["bounds"]["x"])) == (["weights", "bounds"], tuple)
    task = replace(TASKS["noise"], parameters_type=ToyParameters)
    decoded = artifacts.decode_parameters(task, data)
    assert decoded.weights is parameters.weights
    assert decoded.bounds["x"].upper == 1


def test_concurrent_callers_share_one_default_model(tmp_path):
    registries = [ModelRegistry(tmp_path, TASKS["noise"]) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        [version] = set(pool.map(ensure_default_model, registries))
    assert registries[0].list_versions() == [version]


def test_version_in_wrong_directory_is_rejected(overflight, registry, models_dir):
    version = registry.get_active_version()
    shutil.copytree(registry.get_version_directory(version), models_dir / "fuel/1")
    output = overflight("models activate fuel 1", status=1).output
    assert f"belongs in the directory noise/{version}" in output


def test_model_that_does_not_load_leaves_other_tasks_available(create_client, registry):
    directory = registry.get_version_directory(registry.get_active_version())
    joblib.dump({}, directory / MODEL_FILE)
    card = json.loads((directory / CARD_FILE).read_text())
    card["sha256"][MODEL_FILE] = sha256((directory / MODEL_FILE).read_bytes()).hexdigest()
    (directory / CARD_FILE).write_text(json.dumps(card))
    unavailable = create_client().get("/health/ready").json()["unavailable"]
    assert list(unavailable) == ["noise"]
    assert "does not load" in unavailable["noise"]


def test_full_disk_returns_503_and_keeps_the_active_version(
    create_client, registry, result, monkeypatch
):
    client, expected_version = create_client(), registry.get_active_version()
    registry.add_version(result)
    monkeypatch.setattr(artifacts, "write_synced_file", raise_disk_full)
    response = client.post("/v1/models/noise/activate", json={"version": "latest"})
    assert (response.status_code, get_serving_version(client)) == (503, expected_version)
    assert "No space left" in response.json()["detail"]


def test_failed_activation_names_the_file_and_cleans_up(overflight, models_dir, monkeypatch):
    monkeypatch.setattr("os.fsync", raise_disk_full)
    output = overflight("models activate noise latest", status=1).output
    assert f"cannot write {models_dir}/noise/activations.json: No space left" in output
    assert not (models_dir / "noise/activations.draft").exists()
