import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from overflight.formats.writers import build_frame
from overflight.tasks.registry import TASKS

EVENT = TASKS["noise"].example | {"metric": "sel"}


def get_monitoring(client, task):
    return client.get(f"/v1/models/{task}/monitoring").json()


def simulate_events(seed, count):
    task = TASKS["noise"]
    events = build_frame(task.generate_training_rows(seed), task.training).sort("time")
    return events.drop("epnl_db", "lamax_db").drop_nulls("sel_db").head(count)


def replay_events(client, events):
    rows = events.drop("sel_db").with_columns(metric=pl.lit("sel")).to_dicts()
    batch = client.post("/v1/noise/batch", json={"rows": rows}).json()
    measured = {"rows": events.select("sel_db").to_dicts()}
    assert client.post(f"/v1/history/{batch['id']}/outcome", json=measured).json()["refused"] == 0


def test_error_bias_and_coverage_follow_the_outcomes_however_often_they_are_posted(client):
    for offset_db in (-1.0, 12.0):
        response = client.post("/v1/noise/predict", json=EVENT).json()
        measured = {"sel_db": response["level_db"] - offset_db}
        for values in ({"sel_db": 80}, measured, measured, {"lamax_db": 70}):
            assert client.post(f"/v1/history/{response['id']}/outcome", json=values).is_success
    monitoring = get_monitoring(client, "noise")
    expected = {"outcomes": 2, "error": 6.5, "bias": 5.5, "coverage": 0.5}
    for accuracy in (monitoring["accuracy"], *monitoring["days"]):
        assert {name: accuracy[name] for name in expected} == pytest.approx(expected)
    assert not monitoring["retrain"]
    stored = client.get(f"/v1/history/{response['id']}").json()["outcomes"]
    assert stored == [{"row": 0, "lamax_db": 70, **measured}]
    labels = f'{{task="noise",version="{monitoring["version"]}"}}'
    assert f"overflight_coverage{labels} 0.5" in client.get("/metrics").text


@pytest.mark.parametrize(
    ("task", "measured", "error"),
    [
        ("fuel", lambda a: {"fuel_kg": a["fuel_kg"] / 1.25}, 25),
        ("forecast", lambda a: {"level_db": a["steps"][0]["level_db"] - 2}, 2),
        ("rules", lambda a: {f"{a['metric']}_db": 78 + 5 * "ABCDEF".index(a["band"])}, 1),
    ],
)
def test_each_task_measures_its_error_in_its_own_unit(create_client, task, measured, error):
    client = create_client()
    response = client.post(f"/v1/{task}/predict", json=TASKS[task].example).json()
    client.post(f"/v1/history/{response['id']}/outcome", json=measured(response))
    assert get_monitoring(client, task)["accuracy"]["error"] == pytest.approx(error)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"sel_db": 80}, "row"),
        ({"row": 3, "sel_db": 80}, "row"),
        ({"row": 1, "sel_db": 80}, "row"),
        ({"row": 0, "sel_db": 800}, "sel_db"),
        ({"row": 0, "fuel_kg": 80}, "fuel_kg"),
        ({"row": 0}, "epnl_db"),
    ],
)
def test_an_outcome_that_fits_no_response_is_rejected(create_client, body, field):
    client = create_client()
    batch = client.post("/v1/noise/batch", json={"rows": [EVENT, {}, EVENT]}).json()
    problem = client.post(f"/v1/history/{batch['id']}/outcome", json=body).json()
    assert (problem["status"], problem["errors"][0]["field"]) == (422, field)


def test_a_file_of_outcomes_is_stored_except_for_the_rows_that_are_named(client):
    single = client.post("/v1/noise/predict", json=EVENT).json()["id"]
    batch = client.post("/v1/noise/batch", json={"rows": [EVENT] * 2}).json()["id"]
    file = f"id,row,SEL\n{single},,80\n{batch},1,81\n{'0' * 32},,82\n"
    stored = client.post("/v1/history/outcomes", content=file).json()
    assert (stored["stored"], [error["row"] for error in stored["errors"]]) == (2, [2])
    assert client.get(f"/v1/history/{batch}/rows/1").json()["outcome"] == {"sel_db": 81}


def test_predictions_are_never_taken_for_measurements(create_client, overflight):
    client = create_client()
    scored = client.post(
        "/v1/fuel/batch", content="aircraft_type,distance_km,fuel_kg\nA320,900,3834"
    )
    path = f"/v1/history/{scored.headers['overflight-id']}"
    problem = client.post(f"{path}/outcome", content=scored.content).json()
    assert problem["code"] == "predictions_as_measurements"
    assert "?column=fuel_kg=fuel_kg_input" in problem["detail"]
    client.post(f"{path}/outcome?column=fuel_kg=fuel_kg_input", content=scored.content)
    assert client.get(path).json()["outcomes"] == [{"row": 0, "fuel_kg": 3834}]
    Path("scored.csv").write_bytes(scored.content)
    assert "--column fuel_kg=fuel_kg_input" in overflight("train fuel scored.csv", status=1).output


def test_a_mistyped_outcome_raises_no_signal_but_a_steady_bias_does(create_client):
    client = create_client()
    batch = client.post("/v1/fuel/batch", json={"rows": [TASKS["fuel"].example] * 200}).json()
    fuel_kg = batch["rows"][0]["fuel_kg"]

    def get_reasons(ratios):
        rows = [{"fuel_kg": fuel_kg * ratio} for ratio in ratios]
        assert client.post(f"/v1/history/{batch['id']}/outcome", json={"rows": rows}).is_success
        return get_monitoring(client, "fuel")["reasons"]

    assert get_reasons([0.99, 1.01] * 99 + [0.6, 0.6]) == []
    assert get_reasons([0.99] * 180 + [1.01] * 20) == [
        "90% of the latest 200 predictions were too high"
    ]


def test_two_fleets_that_drift_in_opposite_directions_raise_the_signal_though_their_biases_cancel(
    create_client,
):
    client, rng = create_client(), np.random.default_rng(0)
    rows = [TASKS["fuel"].example | {"airline": name} for name in ("AAA", "BBB") * 200]
    batch = client.post("/v1/fuel/batch", json={"rows": rows}).json()
    predicted_kg = np.array([row["fuel_kg"] for row in batch["rows"]])
    for drift, raised in ((0, False), (0.02, True)):
        measured_kg = predicted_kg * rng.normal([1 + drift, 1 - drift] * 200, 0.02)
        measured = [{"fuel_kg": value} for value in measured_kg.tolist()]
        client.post(f"/v1/history/{batch['id']}/outcome", json={"rows": measured})
        monitoring = get_monitoring(client, "fuel")
        assert monitoring["retrain"] == raised
        assert monitoring["learnable"] == pytest.approx(0.5 * raised, abs=0.12)


def test_drift_raises_the_signal_and_retraining_corrects_it(create_client, overflight):
    client, events = create_client(), simulate_events(0, 1500)
    events[:500].write_csv("events.csv")
    overflight("train noise events.csv")
    assert "needs 50 outcomes" in overflight("retrain noise", status=1).output
    replay_events(client, events[500:700])
    assert not get_monitoring(client, "noise")["retrain"]

    louder = events.with_columns(pl.col("sel_db") + 5)
    replay_events(client, louder[700:1300])
    stale = get_monitoring(client, "noise")
    assert "too low" in " ".join(stale["reasons"])
    assert "Retrain: " in overflight("monitor noise").stdout

    assert "It is now active" in overflight("retrain noise").stdout
    replay_events(client, louder[1300:])
    fresh = get_monitoring(client, "noise")
    assert fresh["version"] != stale["version"]
    assert fresh["accuracy"]["error"] < 0.8 * stale["accuracy"]["error"]


def test_a_retrained_model_that_is_no_better_is_not_activated(create_client, overflight):
    client, events = create_client(), simulate_events(0, 1000)
    events[:400].write_csv("events.csv")
    overflight("train noise events.csv --method surfaces")
    before = get_monitoring(client, "noise")["version"]
    offset_db = np.r_[np.full(450, 8.0), np.zeros(150)]
    replay_events(client, events[400:].with_columns(pl.col("sel_db") + offset_db))
    assert "Not activated" in overflight("retrain noise").stdout
    assert get_monitoring(client, "noise")["version"] == before


def test_inputs_that_training_never_saw_raise_the_signal_without_outcomes(
    create_client, overflight
):
    client, events = create_client(), simulate_events(0, 400)
    events.write_csv("events.csv")
    overflight("train noise events.csv --method surfaces")
    rows = events.drop("sel_db").with_columns(monitor=pl.lit("new")).to_dicts()
    client.post("/v1/noise/batch", json={"rows": rows})
    monitoring = get_monitoring(client, "noise")
    assert monitoring["inputs"]["monitor"] == {"shift": 1, "unseen": 1}
    assert monitoring["inputs"]["distance_m"] == {"shift": 0, "unseen": 0}
    assert monitoring["reasons"] == [
        "100% of the latest requests' monitor are outside the training rows"
    ]


@pytest.mark.parametrize("table_format", ["csv", "parquet"])
def test_an_export_has_a_line_for_each_row(client, table_format):
    single = client.post("/v1/noise/predict", json=EVENT).json()
    client.post(f"/v1/history/{single['id']}/outcome", json={"sel_db": 80})
    client.post("/v1/noise/batch", json={"rows": [EVENT] * 10_000 + [{"distance_m": "x"}]})
    client.post("/v1/fuel/predict", json=TASKS["fuel"].example)
    client.post("/v1/noise/predict", json=EVENT)
    file = client.get(
        "/v1/history/export", params={"task": "noise", "format": table_format}
    ).content
    frame = getattr(pl, f"read_{table_format}")(io.BytesIO(file))
    assert frame["row"].to_list() == [0, *range(10_001), 0]
    first = frame.row(0, named=True)
    assert (first["answer_level_db"], first["outcome_sel_db"]) == (single["level_db"], 80)
    assert frame["request"][-2] == '{"distance_m":"x"}'


def test_a_backup_holds_what_a_prune_then_deletes(create_client, overflight):
    client = create_client()
    response = client.post("/v1/noise/predict", json=EVENT).json()
    client.post(f"/v1/history/{response['id']}/outcome", json={"sel_db": 80})
    overflight("history backup --out copy.db")
    assert "exists" in overflight("history backup --out copy.db", status=1).output
    assert "Deleted 0" in overflight("history prune --older-than 1 --yes").stdout
    overflight("history prune --older-than 0", status=1)
    assert "Deleted 1" in overflight("history prune --older-than 0 --yes").stdout
    assert client.get("/v1/history").json()["items"] == []
    assert get_monitoring(client, "noise")["accuracy"]["outcomes"] == 1
    assert (
        create_client(database_url="sqlite:///copy.db")
        .get(f"/v1/history/{response['id']}")
        .is_success
    )
