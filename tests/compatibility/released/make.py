"""Stores this release's simulated fixtures: python -m tests.compatibility.released.make NAME

Run it when a release changes a stored format, and leave the older directories as they are.
"""

import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import polars as pl
from fastapi.testclient import TestClient

from overflight.api.app import create_app
from overflight.formats.table import Table
from overflight.formats.writers import build_frame, write_table
from overflight.services.training import store_model
from overflight.settings import Settings
from overflight.storage.model_registry import get_model_registry
from overflight.tasks.registry import TASKS
from overflight.tasks.training import generate_sample_rows, train_task


def main(directory):
    with tempfile.TemporaryDirectory() as temporary_directory:
        batches = {
            name: train_fixture_model(directory / "models", task) for name, task in TASKS.items()
        }
        app = create_app(
            Settings(
                models_dir=directory / "models", database_url=f"sqlite:///{temporary_directory}/db"
            )
        )
        with TestClient(app, base_url="http://127.0.0.1") as client:
            for name, task in TASKS.items():
                client.post(f"/v1/{name}/batch", json={"rows": batches[name]}).raise_for_status()
                file = write_table(pl.DataFrame(batches[name]), "csv")
                client.post(f"/v1/{name}/batch", content=file).raise_for_status()
                response = client.post(f"/v1/{name}/predict", json=task.example).json()
                if task.outcome:
                    measured = {task.outcome.fields[0].name: 90}
                    client.post(
                        f"/v1/history/{response['id']}/outcome", json=measured
                    ).raise_for_status()
            listed = client.get("/v1/history").json()["items"]
            records = [client.get(f"/v1/history/{item['id']}").json() for item in listed]
        Path(temporary_directory, "db").replace(directory / "history.db")
    (directory / "history.json").write_text(json.dumps(records) + "\n")
    for lock in directory.rglob(".lock"):
        lock.unlink()


def train_fixture_model(models_dir, task):
    """Train and activate a model of `task`, and return requests for it."""
    rows, registry = generate_sample_rows(task), get_model_registry(models_dir, task.name)
    options = {"metric": "epnl"} if task.name == "rules" else {}  # each level takes a megabyte
    result = train_task(task, Table(rows.take(slice(600))), options)
    with patch(
        "overflight.services.training.render_training_report",
        return_value=b"<p>Omitted for its size.",
    ):
        registry.activate_version(store_model(registry, result).version, by="make.py")
    if not all(field.name in rows for field in task.request.fields if field.required):
        return [task.example]
    return build_frame(rows.take(slice(600, 620)), task.request).to_dicts()


if __name__ == "__main__":
    main(Path(__file__).parent / sys.argv[1])
