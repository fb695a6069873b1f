"""`--scheduler`, on a Dask cluster of two processes on the loopback address."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from overflight.storage import artifacts
from overflight.storage.model_registry import get_model_registry
from overflight.tasks.registry import OPERATIONS


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    no_dashboard = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(**options, **no_dashboard) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def run_on_cluster(cluster, overflight):
    """Runs a command on the cluster, and checks that the cluster did some of the work."""

    def count_executed_tasks():
        return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())

    def run(line):
        initial_count = count_executed_tasks()
        overflight(f"{line} --scheduler {cluster.scheduler.address}")
        assert count_executed_tasks() > initial_count

    return run


@pytest.mark.parametrize(("task", "row_count"), [("noise", 150), ("fuel", 600), ("forecast", 500)])
def test_a_cluster_trains_the_same_model(overflight, run_on_cluster, models_dir, task, row_count):
    overflight(f"sample {task} --out sample.parquet")
    pl.read_parquet("sample.parquet").sort("time").head(row_count).write_parquet("subset.parquet")
    registry, parameters = get_model_registry(models_dir, task), []
    for run in (overflight, run_on_cluster):
        run(f"train {task} subset.parquet")
        version = registry.get_active_version()
        parameters.append(
            artifacts.read_data(
                registry.get_version_directory(version),
                registry.read_card(version),
                artifacts.MODEL_FILE,
            )
        )
    np.testing.assert_equal(*parameters)


@pytest.mark.parametrize("command", ["indicators", "events", "contours"])
def test_a_cluster_gives_the_same_result_for_tracks(overflight, run_on_cluster, command):
    line = [command, "tracks.csv"]
    for name, value in OPERATIONS[command][1].build_example().items():
        if isinstance(value, list):
            pl.DataFrame(value).write_csv(value := f"{name}.csv")
        line += [f"--{name.replace('_', '-')} {value}"] * (name != "tracks")
    overflight(f"{' '.join(line)} --out local.json")
    run_on_cluster(f"{' '.join(line)} --out remote.json")
    assert Path("remote.json").read_text() == Path("local.json").read_text()


class ExitOnFirstInput(WorkerPlugin):
    """Kills the first worker that starts a task with an input, and so holds the shared data."""

    def __init__(self, marker):
        self.marker = marker

    def setup(self, worker):
        self.worker = worker

    def transition(self, key, start, finish, **_):
        if finish == "executing" and self.worker.state.tasks[key].dependencies:
            with suppress(FileExistsError):
                self.marker.touch(exist_ok=False)
                os._exit(1)


def test_result_is_the_same_after_a_worker_is_lost(overflight, cluster, tmp_path):
    example = OPERATIONS["indicators"][1].build_example()
    for name in ("tracks", "segments"):
        pl.DataFrame(example[name]).write_csv(f"{name}.csv")
    command = "indicators tracks.csv --segments segments.csv"
    overflight(f"{command} --out expected.json")
    cluster.register_plugin(ExitOnFirstInput(marker := tmp_path / "killed"))
    overflight(f"{command} --out actual.json --scheduler {cluster.scheduler.address}")
    assert marker.exists()
    assert Path("actual.json").read_text() == Path("expected.json").read_text()


def test_a_scheduler_that_cannot_be_used_is_named(overflight, monkeypatch):
    line = "retrain fuel --scheduler nonsense://127.0.0.1"
    assert "nonsense://127.0.0.1 cannot be reached" in overflight(line, status=1).output
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install '.[cluster]'" in overflight(line, status=1).output
