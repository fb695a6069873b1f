"""Errors and warnings have codes, and options are worded for the client that receives them."""

import re

import pytest

from overflight.tasks.registry import TASKS

EVENT = TASKS["noise"].example
CLI_OPTION = re.compile(r"(?<![\w-])--[a-z]")
HEADER = "aircraft_type,operation,distance_m,height_m"
UNMAPPED_FILE = "Bird,operation,distance_m,height_m\nB738,arrival,600,300\n"


def test_no_response_names_a_command_line_option(create_client):
    client = create_client()
    naive_events = "monitor,time,sel_db\nA,03/04/2025 10:00,90\n"
    responses = [
        client.get("/openapi.json"),
        client.get("/v1/models"),
        client.post("/v1/noise/batch", content=UNMAPPED_FILE),
        client.post("/v1/noise/batch?map=operatoin=a:b", json={"rows": [EVENT]}),
        client.post(
            "/v1/noise/batch", content=f"{HEADER},Outside air temperature\nB738,A,6e2,3e2,30"
        ),
        client.post("/v1/noise/batch", content=f"{HEADER}\n".encode() + b"B738,arriv\xe9e,600,300"),
        client.post("/v1/tables/noise/reading", content=UNMAPPED_FILE),
        client.post("/v1/noise/exposure?timezone=UTC", content=naive_events),
        client.post(
            "/v1/fuel/totals", content="aircraft_type,distance_km,passengers\nA320,900,full"
        ),
        create_client(host="0.0.0.0").get("/v1/history"),
    ]
    for response in responses:
        assert not CLI_OPTION.search(response.text), response.url


@pytest.mark.parametrize(
    ("headers", "expected_text"),
    [
        ({}, "?column=aircraft_type="),
        ({"Overflight-Client": "console"}, 'the option "Column" with aircraft_type='),
    ],
)
def test_an_option_is_worded_for_the_client(create_client, headers, expected_text):
    problem = create_client().post("/v1/noise/batch", content=UNMAPPED_FILE, headers=headers).json()
    assert expected_text in problem["detail"]


def test_an_operations_error_names_its_input_or_option(create_client):
    client = create_client()
    files = {"events": "a,b\n1,2\n", "downtime": "monitor,start,end\n"}
    problem = client.post("/v1/noise/exposure?timezone=UTC", files=files).json()
    assert problem["parameter"] == "events"
    assert "events.FIELD" in problem["detail"]
    problem = client.post("/v1/noise/exposure", files=files).json()
    assert (problem["code"], problem["parameter"]) == ("missing_timezone", "timezone")


def test_problems_rows_and_warnings_have_codes(create_client):
    client, invalid = create_client(), EVENT | {"distance_m": -1}
    assert client.get("/v1/nothing").json()["code"] == "not_found"
    problem = client.post("/v1/noise/predict", json=invalid).json()
    assert problem["code"] == "invalid_rows"
    batch = client.post("/v1/noise/batch", json={"rows": [invalid, EVENT]}).json()
    assert batch["rows"][0] == {"error": problem["detail"], "code": problem["errors"][0]["code"]}
    assert batch["warning_codes"][0] == "rows_not_scored"
    distant = client.post("/v1/noise/predict", json=EVENT | {"distance_m": 25_000}).json()
    assert distant["warnings"]
    for response in (batch, batch["rows"][1], distant, client.get("/v1/rules").json()):
        assert len(response["warning_codes"]) == len(response["warnings"])
