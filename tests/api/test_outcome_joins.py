"""Outcomes are joined to the right request, or rejected. All data is simulated."""

import io
from pathlib import Path

import polars as pl
import pytest

from overflight.tasks.registry import TASKS

EVENTS = [
    {
        "aircraft_type": ("B738", "A320")[index % 2],
        "operation": "arrival",
        "distance_m": 600 + 73.3 * index,
        "height_m": 300,
        "metric": "sel",
        "runway": "09",
        "time": f"2025-03-23T10:{index:02}:20+01:00",
    }
    for index in range(8)
]
FLIGHT = {"aircraft_type": "A320"}


def post_batch(client, task, rows):
    batch = client.post(f"/v1/{task}/batch", json={"rows": rows}).json()
    return f"/v1/history/{batch['id']}", batch["rows"]


def get_outcomes(client, path, name):
    return {outcome["row"]: outcome[name] for outcome in client.get(path).json()["outcomes"]}


def build_measurements(responses):
    return pl.DataFrame(EVENTS).with_columns(sel_db=pl.Series([a["level_db"] for a in responses]))


def test_a_sorted_scored_file_is_joined_by_row_beside_the_users_own(create_client, overflight):
    client = create_client()
    requests = pl.DataFrame(EVENTS).with_columns(Row=pl.int_range(8).reverse())
    response = client.post("/v1/noise/batch", content=requests.write_csv())
    record_id, scored = response.headers["overflight-id"], pl.read_csv(io.BytesIO(response.content))
    assert scored["row"].to_list() == scored["Row_input"].to_list()[::-1] == list(range(8))
    measured = scored.with_columns(id=pl.lit(record_id), SEL=pl.col("level_db")).reverse()
    measured.write_csv("measured.csv")
    assert "Stored 8" in overflight("outcomes measured.csv").stdout
    expected = dict(enumerate(scored["level_db"]))
    assert get_outcomes(client, f"/v1/history/{record_id}", "sel_db") == expected


@pytest.mark.parametrize("column", ["distance_m", "time", "aircraft_type"])
def test_no_outcome_of_a_reordered_table_reaches_another_row(create_client, column):
    client = create_client()
    path, responses = post_batch(client, "noise", EVENTS)
    reordered = build_measurements(responses).select(column, "sel_db")[[2, 0, 1, 6, 7, 5, 4, 3]]
    for body in ({"content": reordered.write_csv()}, {"json": {"rows": reordered.to_dicts()}}):
        client.post(f"{path}/outcome", **body)
        stored = get_outcomes(client, path, "sel_db")
        assert stored.items() <= {5: responses[5]["level_db"]}.items()


@pytest.mark.parametrize(
    ("task", "name", "response_name", "build_request"),
    [
        ("noise", "sel_db", "level_db", lambda i: EVENTS[0] | {"distance_m": 400 + 100 * i}),
        ("fuel", "fuel_kg", "fuel_kg", lambda i: FLIGHT | {"distance_km": 900 + 50 * i}),
    ],
)
def test_bare_measurements_are_stored_only_in_the_batchs_order(
    create_client, task, name, response_name, build_request
):
    client = create_client()
    path, responses = post_batch(client, task, [build_request(index) for index in range(40)])
    measured = pl.DataFrame({name: [response[response_name] * 0.95 for response in responses]})
    for reordered in (measured.reverse(), measured.sample(fraction=1, shuffle=True, seed=0)):
        assert client.post(f"{path}/outcome", content=reordered.write_csv()).status_code == 422
    assert client.post(f"{path}/outcome", content=measured.write_csv()).json()["stored"] == 40


def test_an_actual_value_near_the_planned_one_is_no_contradiction(create_client):
    client = create_client()
    plans = [
        FLIGHT | {"distance_km": 1000 + 10 * i, "flight_time_min": 90 + i, "payload_kg": 15_000}
        for i in range(6)
    ]
    path, responses = post_batch(client, "fuel", plans)
    actual = pl.DataFrame(plans).with_columns(
        pl.col("flight_time_min") + pl.Series([9, -7, 12, 8, -9, 110]),
        pl.col("payload_kg") - 1234,
        fuel_kg=pl.Series([response["fuel_kg"] for response in responses]),
    )
    unidentified = actual.drop("distance_km")
    assert client.post(f"{path}/outcome", content=unidentified.write_csv()).status_code == 422
    for table in (actual, unidentified.with_row_index("row")):
        result = client.post(f"{path}/outcome", content=table.write_csv()).json()
        assert result["stored"] == 5
        assert [(e["row"], e["field"]) for e in result["errors"]] == [(5, "flight_time_min")]


def test_only_the_row_that_contradicts_its_request_is_rejected(client):
    path, responses = post_batch(client, "noise", EVENTS)
    measured = build_measurements(responses).with_row_index("row").reverse()
    measured[0, "aircraft_type"] = "B744"
    result = client.post(f"{path}/outcome", content=measured.write_csv()).json()
    assert result["stored"] == 7
    assert [(e["row"], e["field"], e["sent"]) for e in result["errors"]] == [
        (0, "aircraft_type", "B744")
    ]


def test_units_rounding_and_spelling_are_no_contradiction(create_client, overflight):
    path, responses = post_batch(create_client(), "noise", EVENTS)
    measured = build_measurements(responses).with_row_index("row")
    for header, values in {
        "Slant Range (ft)": (pl.col("distance_m") / 0.3048).round(0),
        "Slant Range": (pl.col("distance_m") / 0.3048).round(0),
        "Distance (km)": (pl.col("distance_m") / 1000).round(2),
        "Distance (furlongs)": pl.col("distance_m") / 201,
        "Time": pl.col("time").str.slice(0, 16),
        "Date": pl.col("time").str.slice(0, 10),
        "RWY": pl.lit(9),
        "Type": pl.col("aircraft_type").replace({"B738": "738", "A320": "320"}),
        "Speed": pl.lit(9000),
    }.items():
        measured.select("row", "sel_db", values.alias(header)).write_csv("measured.csv")
        assert "Stored 8" in overflight(f"outcomes measured.csv --set id={Path(path).name}").stdout


def test_rows_counted_from_one_are_rejected(create_client):
    client = create_client()
    path, responses = post_batch(client, "noise", EVENTS)
    rows = [{"row": index, "sel_db": a["level_db"]} for index, a in enumerate(responses, 1)]
    assert client.post(f"{path}/outcome", json={"rows": rows}).status_code == 422
    assert get_outcomes(client, path, "sel_db") == {}


@pytest.mark.parametrize(
    ("task", "measured"),
    [("fuel", {"fuel_kg": 3.3}), ("noise", {"sel_db": 158}), ("rules", {"sel_db": 158})],
)
def test_an_implausible_outcome_is_rejected(create_client, task, measured):
    client = create_client()
    response = client.post(f"/v1/{task}/predict", json=TASKS[task].example).json()
    problem = client.post(f"/v1/history/{response['id']}/outcome", json=measured).json()
    assert problem["status"] == 422
    assert {error["field"]: error["sent"] for error in problem["errors"]} == measured


@pytest.mark.parametrize("row_count", [1, 30])
def test_pounds_under_a_header_without_a_unit_name_the_option(create_client, overflight, row_count):
    client = create_client()
    flights = [{"aircraft_type": "A320", "distance_km": 600 + 50 * i} for i in range(row_count)]
    path, responses = post_batch(client, "fuel", flights)
    fuel_kg = [response["fuel_kg"] * 0.9 for response in responses]
    measured = pl.DataFrame({"Fuel": fuel_kg}) / 0.45359237
    measured.with_row_index("row").with_columns(id=pl.lit(Path(path).name)).write_csv("lb.csv")
    assert "--column fuel_kg=Fuel:lb" in overflight("outcomes lb.csv", status=1).output
    rows = measured.rename({"Fuel": "fuel_kg"}).to_dicts()
    assert client.post(f"{path}/outcome", json={"rows": rows}).status_code == 422
    assert get_outcomes(client, path, "fuel_kg") == {}
    overflight("outcomes lb.csv --column fuel_kg=Fuel:lb")
    assert list(get_outcomes(client, path, "fuel_kg").values()) == pytest.approx(fuel_kg)


def test_outcomes_are_deleted_by_row_or_by_record(client):
    path, responses = post_batch(client, "noise", EVENTS)
    client.post(f"{path}/outcome", json={"rows": [{"sel_db": a["level_db"]} for a in responses]})
    assert client.delete(f"{path}/outcome?rows=2").status_code == 422
    assert client.delete(f"{path}/outcome?row=2").json() == {"deleted": 1}
    assert client.delete(f"{path}/outcome?row=2").status_code == 404
    for query in ("", "?row=", "?row=3&all=true"):
        assert client.delete(f"{path}/outcome{query}").status_code == 422
    assert list(get_outcomes(client, path, "sel_db")) == [0, 1, 3, 4, 5, 6, 7]
    assert client.delete(f"{path}/outcome?all=true").json() == {"deleted": 7}
    assert client.get("/v1/models/noise/monitoring").json()["accuracy"]["outcomes"] == 0


def test_a_mistyped_outcome_is_counted_and_moves_neither_error_nor_bias(client):
    path, responses = post_batch(client, "forecast", [TASKS["forecast"].example] * 20)
    levels_db = [responses[0]["steps"][0]["level_db"] - 1] * 19 + [17]
    client.post(f"{path}/outcome", json={"rows": [{"level_db": level} for level in levels_db]})
    monitoring = client.get("/v1/models/forecast/monitoring").json()
    expected = {"outcomes": 20, "outliers": 1, "error": 1, "bias": 1}
    for accuracy in (monitoring["accuracy"], *monitoring["days"]):
        assert {name: accuracy[name] for name in expected} == pytest.approx(expected)
