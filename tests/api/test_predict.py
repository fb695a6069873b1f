import io
import json

import polars as pl
import pytest

from overflight.services import limits
from overflight.tasks.registry import TASKS

EVENT = {"aircraft_type": "B738", "operation": "arrival", "distance_m": 800, "height_m": 400}
FLIGHT = {"aircraft_type": "A320", "origin": "GRU", "destination": "SBGL"}


def build_json(record, **raw):
    """Return `record` as JSON, with the values in `raw` inserted verbatim."""
    cells = {name: json.dumps(value) for name, value in record.items()} | raw
    return "{" + ",".join(f'"{name}":{text}' for name, text in cells.items()) + "}"


def test_every_task_predicts_equally_singly_and_in_a_batch_and_states_its_basis(client):
    bases = {}
    for name, task in TASKS.items():
        single = client.post(f"/v1/{name}/predict", json=task.example).json()
        batch = client.post(f"/v1/{name}/batch", json={"rows": [task.example] * 2}).json()
        assert single["model"] == batch["model"]
        assert single["model"]["task"] == name
        assert single["id"] != batch["id"]
        assert batch["rows"][0] == batch["rows"][1]
        assert batch["rows"][0].items() <= single.items()
        assert {field.name for field in task.response} <= single.keys()
        bases[name] = single["basis"]
    physics = {"noise": "physics", "fuel": "physics"}
    assert bases == dict.fromkeys(TASKS, "simulated") | physics


@pytest.mark.parametrize(
    ("task", "body", "field"),
    [
        ("noise", build_json(EVENT, distance_m="NaN"), "distance_m"),
        ("noise", build_json(EVENT, speed_mps="NaN"), "speed_mps"),
        ("noise", build_json(EVENT, distance_m="1e999"), "distance_m"),
        ("noise", build_json(EVENT, distance_m="-Infinity"), "distance_m"),
        ("noise", build_json(EVENT, distance_m="9" * 400), "distance_m"),
        ("noise", build_json(EVENT, distance_m="true"), "distance_m"),
        ("noise", build_json(EVENT, distance_m='"800"'), "distance_m"),
        ("noise", build_json(EVENT, distance_m="-5"), "distance_m"),
        ("noise", build_json(EVENT, height_m="900"), "height_m"),
        ("noise", build_json(EVENT, height_m="null"), "height_m"),
        ("noise", build_json(EVENT, aircraft_type='"B7X8"'), "aircraft_type"),
        ("noise", build_json(EVENT, aircraft_type="[738]"), "aircraft_type"),
        ("noise", build_json(EVENT, operation='"hover"'), "operation"),
        ("noise", build_json(EVENT, monitor='"a\\u0000b"'), "monitor"),
        ("noise", build_json(EVENT, time='"yesterday"'), "time"),
        ("noise", build_json(EVENT, distance="800"), "distance"),
        ("noise", "[]", "body"),
        ("fuel", build_json(FLIGHT, origin='"QQQQ"'), "origin"),
        ("fuel", build_json(FLIGHT, aircraft_type='"ZZZZ"'), "aircraft_type"),
        ("congestion", '{"flow": 3, "density": 1, "saturation": 0.5}', "proximity"),
    ],
)
def test_invalid_input_is_a_problem_that_names_the_field(create_client, task, body, field):
    client = create_client()
    response = client.post(f"/v1/{task}/predict", content=body)
    assert response.status_code == 422
    assert response.headers["content-type"] == "application/problem+json"
    assert [error["field"] for error in response.json()["errors"]] == [field]
    assert field in response.json()["detail"]
    assert client.get("/v1/history").json()["items"] == []


def test_a_problem_says_what_was_sent_and_what_is_allowed(create_client):
    client = create_client()
    (error,) = client.post("/v1/noise/predict", json=EVENT | {"operation": "x"}).json()["errors"]
    assert (error["sent"], error["reason"]) == ("x", "must be one of arrival, departure")
    unknown = client.post("/v1/noise/predict", json=EVENT | {"aircraft_type": "B7388"})
    assert "B738" in unknown.json()["errors"][0]["reason"]


@pytest.mark.parametrize("body", [b"", b"{", b"\xff\xfe", b"[" * 100_000])
def test_a_body_that_is_not_json_is_rejected(create_client, body):
    response = create_client().post("/v1/noise/predict", content=body)
    assert response.status_code == 422
    assert response.json()["code"] == "invalid_json"


def test_a_misspelled_parameter_is_rejected_rather_than_ignored(create_client):
    response = create_client().post("/v1/noise/predict?verison=1", json=EVENT)
    assert response.json()["errors"][0]["field"] == "verison"


def test_an_invalid_row_gets_an_error_and_the_others_are_scored(client):
    rows = [EVENT, EVENT | {"distance_m": -1}, 7, EVENT | {"aircraft_type": "ZZZZ"}, EVENT]
    batch = client.post("/v1/noise/batch", json={"rows": rows}).json()
    assert ["error" in row for row in batch["rows"]] == [False, True, True, True, False]
    assert "distance_m" in batch["rows"][1]["error"]
    assert batch["rows"][4] == batch["rows"][0]
    assert batch["warnings"][0].startswith("3 of 5 rows")
    assert client.post("/v1/noise/batch", json={"rows": []}).json()["rows"] == []


@pytest.mark.parametrize("table_format", ["csv", "parquet"])
def test_a_file_comes_back_in_its_format_with_its_own_columns(create_client, table_format):
    client, file = create_client(), io.BytesIO()
    rows = [EVENT | {"aircraft_type": "ZZZZ"}, EVENT]
    frame = pl.DataFrame(rows).with_columns(note=pl.lit("mine"), level_db=pl.lit(1.5))
    getattr(frame, f"write_{table_format}")(file)
    response = client.post("/v1/noise/batch", content=file.getvalue())
    scored = getattr(pl, f"read_{table_format}")(response.content)
    level = client.post("/v1/noise/predict", json=EVENT).json()["level_db"]
    assert scored["level_db"].to_list() == [None, level]
    assert scored["level_db_input"].to_list() == [1.5, 1.5]
    assert scored["note"].to_list() == ["mine", "mine"]
    assert scored["error"].is_null().to_list() == [False, True]
    record = client.get(f"/v1/history/{response.headers['overflight-id']}/rows/1").json()
    assert (record["request"]["distance_m"], record["answer"]["level_db"]) == (800, level)


def test_a_file_is_read_with_the_options_in_the_query(create_client):
    client = create_client()
    query = {"column": ["distance_m=slant:km", "height_m=up"], "set": "operation=arrival"}
    files = {"file": ("events.csv", b"aircraft_type;slant;up\nb738;0,8;400\n")}
    response = client.post("/v1/noise/batch", params=query, files=files)
    level = client.post("/v1/noise/predict", json=EVENT).json()["level_db"]
    assert pl.read_csv(response.content)["level_db"].to_list() == [level]


def test_input_over_a_limit_is_rejected(create_client, monkeypatch):
    client = create_client()
    monkeypatch.setattr(limits, "MAX_BATCH_ROWS", 2)
    assert client.post("/v1/noise/batch", json={"rows": [EVENT] * 3}).status_code == 413
    large = b" " * (limits.MAX_SINGLE_BYTES + 1)
    assert client.post("/v1/noise/predict", content=large).status_code == 413
    assert client.post("/v1/noise/predict", content=iter([large])).status_code == 413

    monkeypatch.setattr(limits, "MAX_BUFFERED_BYTES", limits.SMALL_BODY_BYTES)
    busy = client.post("/v1/noise/batch", content=large)
    assert (busy.status_code, busy.headers["retry-after"]) == (503, "2")
    assert client.post("/v1/noise/predict", json=EVENT).status_code == 200
