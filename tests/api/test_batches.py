"""A batch gives the same responses, and the same history, in every format."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from fastapi.testclient import TestClient

from overflight.api.app import create_app
from overflight.api.inference_protocol import describe_tensor
from overflight.formats.writers import write_table
from overflight.settings import Settings
from overflight.tasks.registry import TASKS

INVALID_VALUES = {
    "noise": {"aircraft_type": "ZZZZ"},
    "fuel": {"aircraft_type": "ZZZZ"},
    "congestion": {"flow": -1},
    "forecast": {"horizon": 0},
    "rules": {"aircraft_type": "ZZZZ"},
}
FORMATS = ("json", "csv", "parquet", "tensors")


@pytest.fixture(scope="module")
def client(default_models, tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('batches')}/history.db"
    app = create_app(Settings(models_dir=default_models, database_url=url))
    with TestClient(app, base_url="http://127.0.0.1") as client:
        yield client


def post_batch(client, task, rows, batch_format):
    """Return the response and the path of its record."""
    if batch_format == "tensors":
        fields = TASKS[task].request.by_name
        inputs = [
            describe_tensor(fields[name], len(rows))
            | {"data": [encode_cell(row.get(name)) for row in rows]}
            for name in dict.fromkeys(name for row in rows for name in row)
        ]
        response = client.post(f"/v2/models/{task}/infer", json={"inputs": inputs})
    elif batch_format == "json":
        response = client.post(f"/v1/{task}/batch", json={"rows": rows})
    else:
        response = client.post(
            f"/v1/{task}/batch", content=write_table(pl.DataFrame(rows), batch_format)
        )
    return response, f"/v1/history/{response.raise_for_status().headers['overflight-id']}"


def encode_cell(value):
    return json.dumps(value) if isinstance(value, list) else value


@pytest.mark.parametrize("batch_format", FORMATS)
@pytest.mark.parametrize("task", TASKS)
def test_the_history_returns_each_rows_request_and_response(client, task, batch_format):
    valid = dict(TASKS[task].example)
    rows = [valid | INVALID_VALUES[task], valid, valid | INVALID_VALUES[task], valid]
    expected = client.post(f"/v1/{task}/batch", json={"rows": rows}).json()
    assert ["error" in row for row in expected["rows"]] == [True, False, True, False]
    _, path = post_batch(client, task, rows, batch_format)
    record = client.get(path).json()
    assert record["answer"] == expected | {"id": record["id"]}
    for index, row in enumerate(rows):
        stored_row = client.get(f"{path}/rows/{index}").json()
        assert (stored_row["request"], stored_row["answer"]) == (
            record["request"]["rows"][index],
            expected["rows"][index],
        )
        assert row.items() <= stored_row["request"].items()
    assert client.get(f"{path}/rows/4").status_code == 404


@pytest.mark.parametrize("task", TASKS)
def test_tensors_are_blank_for_a_row_that_was_not_scored(client, task):
    valid = dict(TASKS[task].example)
    outputs = post_batch(client, task, [valid | INVALID_VALUES[task], valid], "tensors")[0].json()[
        "outputs"
    ]
    single_outputs = post_batch(client, task, [valid], "tensors")[0].json()["outputs"]
    for output, single in zip(outputs[:-1], single_outputs, strict=False):
        blank = "" if output["datatype"] == "BYTES" else None
        assert output["data"] == [blank] * len(single["data"]) + single["data"]
    assert [bool(error) for error in outputs[-1]["data"]] == [True, False]


@pytest.mark.parametrize("missing_value", [None, "", math.nan])
@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(("name", "value"), [("speed_mps", 80), ("time", "2025-03-01T12:00Z")])
def test_a_tensor_may_omit_a_value(client, name, value, index, missing_value):
    rows = [TASKS["noise"].example | {name: value} for _ in range(2)]
    fields = TASKS["noise"].request.by_name
    rows[index][name] = missing_value
    inputs = [describe_tensor(fields[n], 2) | {"data": [row[n] for row in rows]} for n in rows[0]]
    response = client.post("/v2/models/noise/infer", content=json.dumps({"inputs": inputs}))
    assert response.json()["outputs"][-1]["data"] == ["", ""]  # no errors
    record = client.get(f"/v1/history/{response.json()['id']}").json()["request"]["rows"]
    assert [row[name] is None for row in record] == [index == 0, index == 1]


def test_each_concurrent_batch_gets_its_own_response(client):
    def get_first_and_last_rows(distance_m):
        rows = [TASKS["noise"].example | {"distance_m": distance_m}] * 2000
        response, path = post_batch(client, "noise", rows, "json")
        return response.json()["rows"][0], client.get(f"{path}/rows/1999").json()["answer"]

    distances = range(1000, 5000, 100)
    with ThreadPoolExecutor(20) as executor:
        concurrent_rows = list(executor.map(get_first_and_last_rows, distances))
    assert concurrent_rows == list(map(get_first_and_last_rows, distances))


@pytest.mark.parametrize("task", TASKS)
def test_a_file_has_the_same_columns_and_types_when_no_row_is_scored(client, task):
    valid = dict(TASKS[task].example)
    invalid = valid | INVALID_VALUES[task]
    (mixed, _), (all_rejected, path) = (
        post_batch(client, task, r, "parquet") for r in ([invalid, valid], [invalid])
    )
    assert pl.read_parquet(all_rejected.content).equals(pl.read_parquet(mixed.content).head(1))
    assert pl.read_parquet_schema(all_rejected.content) == pl.read_parquet_schema(mixed.content)
    assert list(client.get(f"{path}/rows/0").json()["answer"]) == ["error", "code"]


@pytest.mark.parametrize("batch_format", FORMATS)
def test_a_long_batch_keeps_its_order_and_takes_outcomes(client, batch_format):
    example = TASKS["noise"].example
    rows = [example | {"distance_m": 1000 + index} for index in range(15_000)]
    rows[5000] |= INVALID_VALUES["noise"]
    response, path = post_batch(client, "noise", rows, batch_format)
    responses = client.get(path).json()["answer"]["rows"]
    if batch_format == "json":
        assert response.json()["rows"] == responses
    assert [index for index, row in enumerate(responses) if "error" in row] == [5000]
    for index in (0, 2047, 2048, 5001, 14_999):
        single = client.post("/v1/noise/predict", json=rows[index]).json()
        assert responses[index].items() <= single.items()
    posted = [{"row": row, "epnl_db": 80} for row in (5999, 5000, 15_000)]
    stored = client.post(f"{path}/outcome", json={"rows": posted}).json()
    assert (stored["stored"], stored["refused"]) == (1, 2)
    assert client.get(f"{path}/rows/5999").json()["outcome"] == {"epnl_db": 80}


@pytest.mark.parametrize(
    ("last_row", "expected_text"),
    [(b'{"flow": "3"}', "flow must be"), (b'{"flow": NaN}', "flow must be"), (b"7", "a row must")],
)
def test_a_long_body_names_its_one_invalid_row(client, last_row, expected_text):
    rows = client.post("/v1/congestion/batch", content=build_long_body(last_row)).json()["rows"]
    assert [index for index, row in enumerate(rows) if "error" in row] == [20_000]
    assert expected_text in rows[-1]["error"]


@pytest.mark.parametrize(
    "last_row",
    [rb'{"segment": "\ud800"}', b'{"segment": "\xff"}', b"[" * 500 + b"]" * 500],
    ids=range(3),
)
def test_a_long_body_that_is_not_json_is_rejected_with_its_line(client, last_row):
    response = client.post("/v1/congestion/batch", content=build_long_body(b"\n " + last_row))
    assert "not valid JSON" in response.json()["detail"]
    assert "line 2 " in response.json()["detail"]


def test_a_member_that_is_sent_twice_cannot_corrupt_the_history(client):
    body = b'{"rows": ["\xff"], %b' % build_long_body(b"{}")[1:]
    path = f"/v1/history/{client.post('/v1/congestion/batch', content=body).json()['id']}"
    assert len(client.get(path).json()["request"]["rows"]) == 20_001


def build_long_body(last_row):
    row = json.dumps(TASKS["congestion"].example).encode()
    return b'{"rows": [%b%b]}' % ((row + b",") * 20_000, last_row)


@pytest.mark.parametrize("batch_format", FORMATS)
def test_a_batch_counts_towards_the_drift_of_the_inputs(create_client, batch_format):
    client = create_client()
    post_batch(
        client, "congestion", [TASKS["congestion"].example | {"flow": 900}] * 20_000, batch_format
    )
    assert client.get("/v1/models/congestion/monitoring").json()["inputs"]["flow"]["unseen"] == 1
