"""Samples, previews and physics-only predictions, which the console uses."""

import pytest

from overflight.tasks.registry import OPERATIONS, TASKS

FLIGHT = TASKS["noise"].example


@pytest.fixture
def api(create_client):
    return create_client()


def test_each_required_input_has_a_sample_that_reads_back(api):
    latest = api.get("/v1/history?limit=1").json()
    inputs = {
        (spec.schema, spec.generate_sample): (task.name, f"{operation.command}.{spec.name}")
        for task, operation in OPERATIONS.values()
        for spec in operation.inputs
        if spec.required
    }
    for task, name in inputs.values():
        query = {"input": name}
        sample = api.get(f"/v1/tables/{task}/sample", params=query)
        assert sample.headers["overflight-basis"] == "simulated", name
        preview = api.post(
            f"/v1/tables/{task}/reading", params=query, content=sample.content
        ).json()
        assert (preview["error"], preview["faulty"]) == (None, 0), name
        assert preview["row_count"] == sample.text.count("\n") - 1, name
    assert api.get("/v1/history?limit=1").json() == latest


def test_a_file_that_cannot_be_read_still_shows_its_columns(api):
    text = "Bird;operation;Gap;height_m\nB738;DEP;3000;600\nQQQQ;ARR;3000;600\n"
    preview = api.post("/v1/tables/noise/reading", content=text).json()
    assert "no column for aircraft_type" in preview["error"]
    assert preview["columns"][0] == {"header": "Bird", "cells": ["B738", "QQQQ"]}

    query = {"column": ["aircraft_type=Bird", "distance_m=Gap:ft"], "limit": 1}
    preview = api.post("/v1/tables/noise/reading", params=query, content=text).json()
    assert [row["distance_m"] for row in preview["rows"]] == [pytest.approx(914.4)]
    assert {f["name"]: f["how"] for f in preview["fields"]}["distance_m"] == "ft to m"
    assert preview["faulty"] == 1
    assert "line 3: aircraft_type" in preview["faults"][0]


@pytest.mark.parametrize("content", [b"", b"%PDF-1.7", b"PAR1 and no more", b"\x1f\x8bbroken"])
def test_a_file_that_is_not_a_table_has_an_error_and_no_columns(api, content):
    preview = api.post("/v1/tables/fuel/reading", content=content).json()
    assert preview["error"]
    assert preview["columns"] == []


def test_the_physics_responds_as_the_default_model_does_and_what_does_not_exist_is_rejected(api):
    rows = {"rows": [FLIGHT, FLIGHT | {"aircraft_type": "QQQQ"}]}
    physics = api.post("/v1/tables/noise/physics", json=rows).json()
    assert physics["rows"] == api.post("/v1/noise/batch", json=rows).json()["rows"]
    assert api.post("/v1/tables/rules/physics", json=rows).json()["code"] == "no_physics_model"
    assert "exposure.events" in api.get("/v1/tables/noise/sample?input=x").json()["detail"]


def test_example_requests_are_excluded_from_the_drift(api):
    rows = {"rows": [{"flow": 90, "density": 40, "saturation": 9, "proximity": 5}] * 200}
    for request_id, drifts in (("example-1", False), ("real-1", True)):
        api.post("/v1/congestion/batch", json=rows, headers={"X-Request-ID": request_id})
        assert api.get("/v1/models/congestion/monitoring").json()["retrain"] == drifts
