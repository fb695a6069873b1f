"""`retrain` after corrections and deletions, and when `train` may activate. Data is simulated."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from overflight.formats.writers import build_frame
from overflight.storage.model_registry import get_model_registry
from overflight.tasks.registry import TASKS

START = datetime(2025, 3, 3, tzinfo=UTC)


@pytest.fixture(scope="module")
def events():
    task = TASKS["noise"]
    frame = build_frame(task.generate_training_rows(0), task.training).sort("time")
    return frame.drop("epnl_db").drop_nulls(["sel_db", "lamax_db"])


def get_active_values(models_dir, task, name):
    registry = get_model_registry(models_dir, task)
    return sorted(registry.load_training_rows(registry.get_active_version())[name])


def post_levels(client, record_id, levels_db, name="sel_db"):
    rows = [{"row": row, name: level_db} for row, level_db in enumerate(levels_db)]
    assert client.post(f"/v1/history/{record_id}/outcome", json={"rows": rows}).json()["stored"]


def remove_provenance(models_dir):
    """Make the active noise version look as 0.2.0 stored it."""
    registry = get_model_registry(models_dir, "noise")
    path = registry.get_version_directory(registry.get_active_version()) / "card.json"
    card = json.loads(path.read_text())
    del card["sha256"]["provenance.json"]
    path.write_text(json.dumps(card))


def test_retrain_drops_what_was_corrected_or_deleted_and_keeps_what_was_pruned(
    client, overflight, models_dir, database_url, monkeypatch, events
):
    monkeypatch.setenv("OVERFLIGHT_DATABASE_URL", database_url)
    events = events.drop("lamax_db")[:160]
    events[:100].write_csv("events.csv")
    overflight("train noise events.csv --method surfaces")
    requests, levels_db = events[100:].drop("sel_db").to_dicts(), events["sel_db"].to_list()
    record_id = client.post("/v1/noise/batch", json={"rows": requests}).json()["id"]
    post_levels(client, record_id, [level_db - 6 for level_db in levels_db[100:]])
    overflight("retrain noise --activate")

    post_levels(client, record_id, levels_db[100:])
    assert "It is now active" in overflight("retrain noise").stdout
    assert get_active_values(models_dir, "noise", "sel_db") == sorted(levels_db)
    assert json.loads(overflight("evaluate noise events.csv --json").stdout)["scored_rows"] == 100

    overflight(f"history delete-outcome {record_id} --row 59")
    pruned = overflight("history prune --older-than 0 --outcomes --yes")
    assert "Deleted 59 outcomes" in pruned.stdout
    assert "It is now active" in overflight("retrain noise").stdout
    assert get_active_values(models_dir, "noise", "sel_db") == sorted(levels_db[:-1])
    assert "there are 0" in overflight("retrain noise", status=1).output


def test_a_version_and_outcomes_from_an_earlier_release_are_repaired(
    create_client, overflight, models_dir, tmp_path, events
):
    client, events = create_client(), events.drop("lamax_db")[:160]
    events[:100].write_csv("events.csv")
    overflight("train noise events.csv --method surfaces")
    requests, levels_db = events[100:].drop("sel_db").to_dicts(), events["sel_db"].to_list()
    record_id = client.post("/v1/noise/batch", json={"rows": requests}).json()["id"]
    post_levels(client, record_id, [level_db - 6 for level_db in levels_db[100:]])
    overflight("retrain noise --activate")
    remove_provenance(models_dir)
    post_levels(client, record_id, levels_db[100:])
    with closing(sqlite3.connect(tmp_path / "history.db")) as connection, connection:
        connection.execute("DELETE FROM retracted_outcomes")
        connection.execute(
            "UPDATE outcomes SET lessons = json_set(lessons, '$[0].sel_db', 158) WHERE row = 59"
        )
    assert f"record {record_id}, row 59" in overflight("retrain noise").output
    assert get_active_values(models_dir, "noise", "sel_db") == sorted(levels_db[:-1])


def test_a_much_smaller_model_is_not_activated_unless_the_comparison_is_fair(overflight, events):
    events[:400].write_csv("all.csv")
    overflight("train noise all.csv --method surfaces")
    other_target = events[400:580].drop("sel_db").with_columns(pl.col("lamax_db") - 8)
    few_new_rows = events[400:450].with_columns(pl.col("^.*_db$") - 8)
    for subset in (events[:30], few_new_rows, other_target):
        subset.write_csv("subset.csv")
        assert "Not activated" in overflight("train noise subset.csv --method surfaces").stdout
    events[400:580].with_columns(pl.col("^.*_db$") - 8).write_csv("shifted.csv")
    assert "It is now active" in overflight("train noise shifted.csv --method surfaces").stdout


def test_a_much_smaller_model_is_not_activated_in_a_task_without_a_measured_truth(overflight):
    task = TASKS["congestion"]
    rows = build_frame(task.generate_training_rows(0), task.training)
    for row_count, expected in ((600, "It is now active"), (200, "Not activated")):
        rows[:row_count].write_csv("rows.csv")
        assert expected in overflight("train congestion rows.csv").stdout


def build_readings(first_index, count, step_s=600):
    indices = np.arange(first_index, first_index + count).tolist()
    times = (START + timedelta(seconds=step_s * index) for index in indices)
    return [
        {"time": time.isoformat(), "level_db": 60 + index * 7 % 11}
        for index, time in zip(indices, times, strict=True)
    ]


def count_readings(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT count(*) FROM outcome_readings").fetchone()[0]


def test_a_forecast_counts_outcomes_and_stores_each_reading_once(
    create_client, overflight, models_dir, tmp_path
):
    client = create_client()
    requests = [{"monitor": "M", "readings": build_readings(index, 100)} for index in range(60)]
    record_id = client.post("/v1/forecast/batch", json={"rows": requests}).json()["id"]
    levels_db = [reading["level_db"] for reading in build_readings(0, 160)]
    post_levels(client, record_id, levels_db[100:102], "level_db")
    assert "there are 2" in overflight("retrain forecast", status=1).output

    post_levels(client, record_id, [*levels_db[100:-1], 99], "level_db")
    assert count_readings(tmp_path / "history.db") == 159
    assert "latest 15 outcomes" in overflight("retrain forecast --activate").output
    client.delete(f"/v1/history/{record_id}/outcome?row=59")
    overflight("retrain forecast")
    assert get_active_values(models_dir, "forecast", "level_db") == sorted(levels_db[:-1])
    overflight("history prune --older-than 0 --outcomes --yes")
    assert count_readings(tmp_path / "history.db") == 0


def test_readings_of_a_second_are_stored_by_the_minute(create_client, tmp_path):
    client, request = (
        create_client(),
        {"monitor": "M", "readings": build_readings(10, 3590, step_s=1)},
    )
    post_levels(
        client, client.post("/v1/forecast/predict", json=request).json()["id"], [66], "level_db"
    )
    assert count_readings(tmp_path / "history.db") == 59


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_readings_of_a_released_database_are_migrated(create_client, tmp_path, release):
    path = shutil.copy(
        Path(__file__).parents[1] / f"compatibility/released/{release}/history.db", tmp_path
    )
    exported = pl.read_csv(create_client().get("/v1/history/export").content, infer_schema=False)
    assert count_readings(path) == len(TASKS["forecast"].example["readings"])
    assert set(exported["basis"]) == {"simulated"}
    assert exported["outcome"].count() == 4


def test_training_uses_the_local_zone_and_shows_rejected_values(overflight, models_dir, events):
    events[:60].write_csv("events.csv")
    zones = "--timezone UTC --local-timezone Asia/Tokyo"
    overflight(f"train noise events.csv --method surfaces {zones}")
    registry = get_model_registry(models_dir, "noise")
    assert registry.read_card(registry.get_active_version()).timezone == "Asia/Tokyo"
    events[:60].with_columns(operation=pl.lit("inward")).write_csv("events.csv")
    assert "inward" in overflight("train noise events.csv", status=1).output.splitlines()[-1]


def test_evaluate_lists_each_outlier_once(overflight, events):
    events = events[:40].clone()
    events[3, "sel_db"] = 158
    events.write_csv("events.csv")
    assert overflight("evaluate noise events.csv").output.count("line 5") == 1


def test_a_scored_forecast_is_not_trained_on(overflight):
    pl.DataFrame(build_readings(0, 100)).with_columns(monitor=pl.lit("M")).write_csv("log.csv")
    overflight("predict forecast log.csv --out scored.csv")
    assert "holds predictions" in overflight("train forecast scored.csv", status=1).output
