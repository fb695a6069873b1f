"""A batch that is read in chunks gives the same rows as one that is read whole."""

import json

import polars as pl
import pytest

from overflight.storage import record_contents, spooling
from overflight.tasks.registry import TASKS

EVENT = TASKS["noise"].example | {"metric": "sel"}


@pytest.fixture
def small_chunks(monkeypatch):
    """Every batch counts as large, and block boundaries fall within strings and escapes."""
    monkeypatch.setattr(record_contents, "MAX_UNCHUNKED_BYTES", 0)
    monkeypatch.setattr(record_contents, "MAX_CHUNK_ROWS", 3)
    monkeypatch.setattr(spooling, "_BLOCK_BYTES", 7)


def build_bodies():
    names = ['a"],{\\', "é\\\\", "[", None, "}"]
    rows = [EVENT | {"monitor": name, "distance_m": 900 + i} for i, name in enumerate(names)]
    invalid_rows = [7, [1, 2], {"distance_m": float("nan")}]
    yield "noise", json.dumps({"rows": rows + invalid_rows}, indent=1, ensure_ascii=False)
    for task in ("fuel", "rules", "forecast"):
        lines = [json.dumps(TASKS[task].example)] * 4 + ["{}"]
        yield task, "\n".join(lines)


def test_chunks_are_exported_like_the_whole_record(create_client, overflight, request):
    client = create_client()
    for task, body in build_bodies():
        is_json = task == "noise"
        headers = {"Content-Type": "application/json" if is_json else "application/x-ndjson"}
        assert client.post(f"/v1/{task}/batch", content=body, headers=headers).is_success
    overflight("history export --out whole.parquet")
    request.getfixturevalue("small_chunks")
    overflight("history export --out chunked.parquet")
    whole = pl.read_parquet("whole.parquet")
    assert whole["row"].to_list() == [*range(8), *range(5), *range(5), *range(5)]
    assert whole["basis"].to_list()[:8] == ["physics"] * 8
    assert json.loads(whole["request"][0])["monitor"] == 'a"],{\\'
    assert pl.read_parquet("chunked.parquet").equals(whole)


def test_rows_and_outcomes_of_a_large_batch_are_addressed_singly(client):
    rows = [EVENT | {"distance_m": 900 + index / 10} for index in range(14_000)]
    batch = client.post("/v1/noise/batch", json={"rows": rows}).json()
    path = f"/v1/history/{batch['id']}"
    for index in (13_999, 0, 499, 500):
        measured = {"sel_db": batch["rows"][index]["level_db"]}
        assert client.post(f"{path}/outcome", json={"row": index, **measured}).is_success
        row = client.get(f"{path}/rows/{index}").json()
        expected = rows[index], batch["rows"][index], measured
        assert (row["request"], row["answer"], row["outcome"]) == expected
    exported = pl.read_csv(client.get("/v1/history/export").content, infer_schema=False)
    assert exported["outcome"].is_not_null().arg_true().to_list() == [0, 499, 500, 13_999]


def test_drift_is_judged_on_rows_from_the_whole_batch(create_client):
    client, task = create_client(), TASKS["congestion"]
    rows = [task.example] * 2000 + [task.example | {"flow": 9000}] * 2000
    client.post("/v1/congestion/batch", json={"rows": rows})
    drift = client.get("/v1/models/congestion/monitoring").json()["inputs"]["flow"]
    assert drift["unseen"] == pytest.approx(0.5, abs=0.05)
