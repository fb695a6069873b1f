"""`map`, `timezone` and `local_timezone` have the same effect on JSON rows and on files."""

import json

import polars as pl
import pytest

EVENT = {"aircraft_type": "B738", "operation": "arrival", "distance_m": 600, "height_m": 500}


@pytest.fixture
def api(create_client):
    return create_client()


@pytest.fixture(params=["json", "csv"])
def post_rows(request, api):
    """Post rows in each encoding, and return the response's rows or its whole JSON body."""

    def post(path, rows, query, name="rows"):
        if request.param == "json":
            response = api.post(path, params=query, json={name: rows})
        else:
            body, headers = pl.DataFrame(rows).write_csv(), {"content-type": "text/csv"}
            response = api.post(path, params=query, content=body, headers=headers)
        if response.headers["content-type"].startswith("text/csv"):
            return {"rows": pl.read_csv(response.content).to_dicts()}
        return response.json()

    return post


def test_map_replaces_values_in_a_batch(post_rows):
    rows = [EVENT | {"operation": text} for text in ("arrival", "Inbound", "departure", "OUT:1")]
    query = {"map": ["operation=inbound:arrival", "operation=OUT:1:D"]}
    levels = [row["level_db"] for row in post_rows("/v1/noise/batch", rows, query)["rows"]]
    assert levels[0] == levels[1] != levels[2] == levels[3]


def test_map_with_an_empty_replacement_clears_a_numeric_placeholder(post_rows):
    rows = [EVENT | {"temperature_c": -99.0}, EVENT | {"temperature_c": None}]
    first, second = post_rows("/v1/noise/batch", rows, {"map": "temperature_c=-99:"})["rows"]
    assert first["level_db"] == second["level_db"] > 0


@pytest.mark.parametrize(
    ("value", "expected"),
    [("operation=inbound", "FIELD=FROM:TO"), ("operatoin=a:b", "close matches: operation")],
)
def test_an_invalid_map_is_rejected(post_rows, value, expected):
    assert expected in post_rows("/v1/noise/batch", [EVENT], {"map": value})["detail"]


def test_an_operation_lists_rejected_values_and_accepts_the_suggested_map(post_rows):
    flight = {"aircraft_type": "A320", "distance_km": 1000}
    rows = [flight | {"passengers": count} for count in ("", "", "", "", "full")]
    rows = [row | {"passengers": row["passengers"] or None} for row in rows]
    before = post_rows("/v1/fuel/totals", rows, {}, "flights")
    assert "?map=passengers=full:VALUE" in json.dumps(before)
    after = post_rows("/v1/fuel/totals", rows, {"map": "flights.passengers=full:180"}, "flights")
    assert "?map" not in json.dumps(after)
    assert "warnings" in after


@pytest.mark.parametrize("time", ["2025-03-30T02:30:00", "2025-03-23-05:00", "2025-W12-7"])
def test_a_time_that_does_not_exist_is_rejected(post_rows, time):
    rows = [EVENT | {"time": time}, EVENT | {"time": "2025-03-30T03:30:00"}]
    invalid, valid = post_rows("/v1/noise/batch", rows, {"timezone": "Europe/Amsterdam"})["rows"]
    assert invalid["error"].startswith("time ")
    assert valid["level_db"] > 0


def test_times_are_read_in_timezone_and_assessed_in_local_timezone(post_rows):
    def get_exposure(time, query):
        rows = [{"monitor": "A", "time": time, "sel_db": 90.0}]
        return post_rows("/v1/noise/exposure", rows, query, "events")["rows"]

    local = {"local_timezone": "Europe/Paris"}
    expected = get_exposure("2025-07-01T23:30:00", {"timezone": "Europe/Paris"})
    assert get_exposure("2025-07-01T21:30:00", local | {"timezone": "UTC"}) == expected
    assert get_exposure("2025-07-01T23:30:00", local) == expected
    assert get_exposure("2025-07-01T21:30:00", {"timezone": "UTC"}) != expected


def test_list_items_are_converted_to_local_timezone(api):
    readings = [{"time": f"2025-07-01T10:{ten}0:00", "level_db": 60} for ten in range(6)]
    response = api.post(
        "/v1/forecast/batch?timezone=UTC&local_timezone=Europe/Paris",
        json={"rows": [{"monitor": "NMT1", "readings": readings}]},
    )
    assert response.json()["rows"][0]["steps"][0]["time"] == "2025-07-01T13:00:00+02:00"


def test_an_operation_takes_map_and_local_timezone_in_its_body(api):
    events = [{"monitor": "1", "time": "2025-07-01T12:00:00", "sel_db": 90.0}]
    body = {"events": events, "local_timezone": "Europe/Paris", "map": ["monitor=1:north"]}
    assert api.post("/v1/noise/exposure", json=body).json()["rows"][0]["monitor"] == "north"
    document = api.get("/openapi.json").json()
    route = document["paths"]["/v1/noise/exposure"]["post"]
    assert {"map", "local_timezone"} <= {parameter["name"] for parameter in route["parameters"]}
    assert set(body) <= set(document["components"]["schemas"]["ExposureRequest"]["properties"])


def test_spellings_of_a_monitor_are_merged(post_rows):
    def get_exposure(names):
        rows = [
            {"monitor": name, "time": f"2025-07-01T1{hour}:00", "sel_db": 90.0}
            for hour, name in enumerate(names)
        ]
        return post_rows("/v1/noise/exposure", rows, {"timezone": "UTC"}, "events")

    mixed, uniform = get_exposure(["NORTH", "North", "North"]), get_exposure(["North"] * 3)
    assert mixed["rows"] == uniform["rows"]
    assert "'NORTH' as 'North'" in mixed["warnings"][-1]


def test_downtime_applies_to_another_spelling_of_its_monitor(api):
    body = {
        "events": [{"monitor": "North", "time": "2025-07-01T12:00", "sel_db": 90.0}],
        "downtime": [{"monitor": "NORTH", "start": "2025-07-01T02:00", "end": "2025-07-01T04:00"}],
    }
    response = api.post("/v1/noise/exposure?timezone=UTC", json=body)
    assert [row["downtime_h"] for row in response.json()["rows"]] == [2]


@pytest.mark.parametrize(
    ("header", "value", "expected"),
    [
        ("Speed (Mach)", 0.3, "'Speed (Mach)' was not read as speed_mps"),
        ("Outside air temperature", 30, "?column=temperature_c=Outside%20air%20temperature"),
        ("Event number", 30, None),
    ],
)
def test_a_scored_file_warns_of_an_input_that_was_not_read(api, header, value, expected):
    body = pl.DataFrame([EVENT | {header: value}]).write_csv()
    response = api.post("/v1/noise/batch", content=body, headers={"content-type": "text/csv"})
    (warning,) = pl.read_csv(response.content)["warnings"]
    assert expected in warning if expected else warning is None


def test_json_rows_and_files_get_the_same_unit_evidence(post_rows):
    flight = {"aircraft_type": "B738", "origin": "JFK", "destination": "LAX"}
    rows = [flight | {"distance_km": 2475 + index % 2} for index in range(30)]
    assert "statute miles" in post_rows("/v1/fuel/totals", rows, {}, "flights")["detail"]
    confirmation = {"column": "distance_km=distance_km:km"}
    assert "detail" not in post_rows("/v1/fuel/totals", rows, confirmation, "flights")


def test_a_skipped_column_of_a_track_file_is_in_the_warnings(api):
    lines = [f"{1_741_860_000 + 10 * i},a,52,{5 + i / 100},900,0.3" for i in range(5)]
    files = {
        "tracks": ("tracks.csv", "\n".join(["time,icao24,lat,lon,alt_m,Speed (Mach)", *lines])),
        "monitors": ("monitors.csv", "monitor,latitude,longitude,elevation_m\nM,52,5,0\n"),
    }
    warnings = api.post("/v1/noise/events", files=files).json()["warnings"]
    assert "'Speed (Mach)' was not read as speed_mps" in warnings[-1]
