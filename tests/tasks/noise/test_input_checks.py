"""Units, unread columns, counts and outliers in noise files, through the CLI and HTTP."""

import json
from datetime import datetime, timedelta
from math import log10
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from overflight.aviation.acoustics.simulation import generate_training_rows
from overflight.schema.units import FOOT_M, KNOT_MPS

EXPOSURE = "exposure events.csv --timezone UTC"
WHAT_IF = "what-if events.csv --timezone UTC --move-night day"
READERS = ["train noise events.csv", "train rules events.csv", "evaluate noise events.csv"]
GEOMETRY_HEADERS = {"distance_m": "Slant Range", "height_m": "Height"}
FLIGHT = {"aircraft_type": "B738", "operation": "departure", "distance_m": 700, "height_m": 600}


@pytest.fixture(scope="module")
def events():
    """Simulated events, ten minutes apart."""
    rows = generate_training_rows(0, 120)
    names = [*FLIGHT, "monitor", "speed_mps", "wind_speed_mps", "temperature_c"]
    columns = {name: rows[name].tolist() for name in (*names, "sel_db", "lamax_db")}
    times = [datetime(2025, 6, 2, 2) + timedelta(minutes=10 * n) for n in range(len(rows))]
    return pl.DataFrame({"time": [f"{time.isoformat()}Z" for time in times], **columns})


def run_operation(overflight, command, frame):
    frame.write_csv("events.csv")
    overflight(f"{command} --out result.json")
    return json.loads(Path("result.json").read_text())


def get_error(overflight, command, frame):
    frame.write_csv("events.csv")
    return overflight(command, status=1).output


def set_first_row(frame, **values):
    is_first = pl.int_range(pl.len()) == 0
    return frame.with_columns(
        pl.when(is_first).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in values.items()
    )


@pytest.mark.parametrize(
    "command", [*READERS, EXPOSURE, WHAT_IF, "predict noise events.csv --out a.csv"]
)
def test_feet_under_unitless_headers_stop_every_reader(overflight, events, command):
    feet = events.with_columns(pl.col(*GEOMETRY_HEADERS) / FOOT_M).rename(GEOMETRY_HEADERS)
    error = get_error(overflight, command, feet)
    assert "--column distance_m='Slant Range:ft' --column height_m=Height:ft" in error


@pytest.mark.parametrize(
    ("name", "header", "scale", "offset", "unit"),
    [
        ("distance_m", "Distance", 1 / FOOT_M, 0, "ft"),
        ("distance_m", "Distance", 0.001, 0, "km"),
        ("height_m", "Height", 1 / FOOT_M, 0, "ft"),
        ("height_m", "Height", 0.001, 0, "km"),
        ("speed_mps", "Speed", 0.85 / KNOT_MPS, 0, "kt"),
        ("wind_speed_mps", "Windspeed", 3.6, 0, "km/h"),
        ("temperature_c", "Temperature", 0.5, 36, "degF"),
    ],
)
def test_one_column_in_another_unit_is_named(overflight, events, name, header, scale, offset, unit):
    frame = events.with_columns(pl.col(name) * scale + offset).rename({name: header})
    assert f"--column {name}={header}:{unit}" in get_error(overflight, EXPOSURE, frame)


def test_metres_under_unitless_headers_give_the_same_levels(overflight, events):
    headers = GEOMETRY_HEADERS | {"speed_mps": "Speed", "wind_speed_mps": "Wind Speed"}
    expected = run_operation(overflight, EXPOSURE, events)["period"]
    assert run_operation(overflight, EXPOSURE, events.rename(headers))["period"] == expected


def test_a_stated_unit_is_accepted_at_a_loud_site(overflight, events):
    loud = events.with_columns(pl.col("sel_db", "lamax_db") + 10)
    before, after = (run_operation(overflight, EXPOSURE, table) for table in (events, loud))
    assert after["period"][0]["lden_db"] == pytest.approx(before["period"][0]["lden_db"] + 10)


def test_the_full_name_of_sel_is_read(overflight, events):
    renamed = events.rename({"sel_db": "Sound Exposure Level"})
    expected = run_operation(overflight, EXPOSURE, events)["rows"]
    assert run_operation(overflight, EXPOSURE, renamed)["rows"] == expected


@pytest.mark.parametrize(
    ("header", "field", "dropped"),
    [
        ("LAeq_SEL", "sel_db", []),
        ("NoiseSEL", "sel_db", []),
        ("Event_EPNdB", "epnl_db", []),
        ("Reading_dB", "sel_db", ["lamax_db"]),
        ("Measured", "sel_db", ["lamax_db"]),
        ("LE", "sel_db", ["lamax_db"]),
        ("Messwert", "sel_db", ["lamax_db"]),
        ("DailyMovements", "count", []),
    ],
)
def test_an_unread_column_that_changes_the_result_is_named(
    overflight, events, header, field, dropped
):
    frame = events.rename({"sel_db": header}).drop(dropped)
    assert f"--column {field}={header}" in get_error(overflight, EXPOSURE, frame)
    result = run_operation(overflight, f"{EXPOSURE} --column {field}=", frame)
    assert sum(row["sel_predicted"] for row in result["period"]) == len(events)


def test_unused_columns_that_change_nothing_are_ignored(overflight, events):
    headers = ["FlightStage", "Account", "Engine count", "Flight Level", "predicted_epnl_db"]
    frame = events.with_columns(pl.lit(80).alias(header) for header in headers)
    expected = run_operation(overflight, EXPOSURE, events)["rows"]
    assert run_operation(overflight, EXPOSURE, frame)["rows"] == expected


@pytest.mark.parametrize("header", ["LCmax", "LZFmax", "Max wind level"])
def test_another_maximum_is_not_offered_as_lamax(overflight, events, header):
    expected = run_operation(overflight, EXPOSURE, events.drop("lamax_db"))["rows"]
    renamed = events.rename({"lamax_db": header})
    assert run_operation(overflight, EXPOSURE, renamed)["rows"] == expected


def test_an_unread_maximum_is_not_offered_as_sel(overflight, events):
    error = get_error(overflight, EXPOSURE, events.drop("sel_db").rename({"lamax_db": "LAeq_Lmax"}))
    assert "--column lamax_db=LAeq_Lmax" in error
    assert "sel_db=LAeq_Lmax" not in error


@pytest.mark.parametrize("command", [EXPOSURE, WHAT_IF])
def test_events_with_no_level_at_all_are_an_error(overflight, events, command):
    frame = events.select("time", "monitor", x1="sel_db")
    error = get_error(overflight, command, frame)
    assert "no event has a level" in error
    assert "'x1'" in error


def test_swapped_level_columns_are_an_error(overflight, events):
    frame = events.select("time", "monitor", sel_db="lamax_db", lamax_db="sel_db")
    assert "check which columns are read" in get_error(overflight, EXPOSURE, frame)


@pytest.mark.parametrize("command", [EXPOSURE, f"{WHAT_IF} --swap B738=A20N --share 0.5"])
def test_a_row_with_a_count_equals_that_many_rows(overflight, events, command):
    index = pl.int_range(pl.len())
    counted = events.with_columns(
        count=index % 4,
        aircraft_type=pl.when(index % 5 > 0).then("aircraft_type"),
        sel_db=pl.when(index % 3 > 0).then("sel_db"),
        lamax_db=pl.when(index % 7 > 1).then("lamax_db"),
    )
    repeated = counted[np.repeat(np.arange(len(counted)), counted["count"])].drop("count")
    actual, expected = (run_operation(overflight, command, table) for table in (counted, repeated))
    for table in ("rows", "period", "silences"):
        assert actual.get(table) == expected.get(table)


def test_fractional_counts_in_a_schedule_give_a_verdict(create_client):
    schedule = [
        {"time": f"2025-06-02T{clock}", "monitor": "A", "sel_db": 80, "lamax_db": 70, "count": n}
        for clock, n in (("12:00", 40.25), ("23:30", 0.5))
    ]
    response = create_client().post(
        "/v1/noise/exposure", json={"events": schedule, "timezone": "UTC"}
    )
    (day,) = response.json()["rows"]
    assert day["lden_db"] == pytest.approx(80 + 10 * log10(45.25 / 86400), abs=0.01)
    assert (day["events"], day["events_above"], day["lden_verdict"]) == (40.75, 40.75, "within")


def test_an_invalid_count_leaves_the_verdict_unknown(overflight):
    rows = {"time": ["2025-06-02 12:00", "2025-06-02 13:00"], "count": [2, -5]}
    frame = pl.DataFrame(rows | {"monitor": "A", "sel_db": 80})
    (day,) = run_operation(overflight, EXPOSURE, frame)["rows"]
    assert (day["events"], day["lden_verdict"]) == (3, "unknown")


@pytest.mark.parametrize(
    ("values", "dropped"),
    [
        ({"sel_db": 158.0}, []),
        ({"sel_db": 158.0, "operation": "circuit"}, []),
        ({"sel_db": 130.0}, ["lamax_db", *FLIGHT]),
        ({"sel_db": 124.0}, ["lamax_db", *GEOMETRY_HEADERS]),
        ({"sel_db": 122.0, "lamax_db": 112.0}, []),
        ({"sel_db": 25.0}, ["lamax_db"]),
        ({"sel_db": 62.0, "lamax_db": 75.0} | FLIGHT, []),
        ({"sel_db": 104.0, "lamax_db": 75.0} | FLIGHT, []),
    ],
)
def test_an_implausible_level_is_listed_and_estimated(overflight, events, values, dropped):
    frame = set_first_row(events, **values).drop(dropped)
    excluded = ["sel_db", "lamax_db"] if values.get("lamax_db", 0) > 100 else ["sel_db"]
    blank = set_first_row(frame, **dict.fromkeys(excluded))
    actual, expected = (run_operation(overflight, EXPOSURE, table) for table in (frame, blank))
    assert actual["rows"] == expected["rows"]
    (error,) = (row for row in actual["faults"] if row["fault"].startswith("sel_db"))
    assert error["source"] == "events.csv, line 2"
    assert error["fault"].endswith(f"got {values['sel_db']}")


@pytest.mark.parametrize("command", [*READERS, WHAT_IF])
def test_every_reader_lists_an_outlier(overflight, events, command):
    set_first_row(events.head(40), sel_db=140.0).write_csv("events.csv")
    output = overflight(command).output
    assert "line 2: sel_db is implausibly high for this event; got 140.0" in output


@pytest.mark.parametrize("task", ["noise", "rules"])
def test_an_implausible_outcome_is_rejected(overflight, create_client, task):
    response = create_client().post(f"/v1/{task}/predict", json=FLIGHT | {"metric": "sel"})
    pl.DataFrame({"id": response.json()["id"], "sel_db": 130}).write_csv("outcomes.csv")
    output = overflight("outcomes outcomes.csv", status=1).output
    assert "sel_db is implausibly high for this event" in output


def test_a_repeated_placeholder_is_excluded(overflight, events):
    frame = events.select("time", "monitor", "sel_db").filter(pl.col("sel_db") < 95)
    frame[[3, 5, 8], "sel_db"] = 99.9
    errors = run_operation(overflight, EXPOSURE, frame)["faults"]
    assert [row["source"] for row in errors] == [f"events.csv, line {n}" for n in (5, 7, 10)]


@pytest.mark.parametrize("aircraft_type", ["B722", "F16"])
def test_a_loud_aircraft_is_not_an_outlier(overflight, events, aircraft_type):
    frame = events.with_columns(pl.col("sel_db").clip(88)).drop("lamax_db", *GEOMETRY_HEADERS)
    frame = set_first_row(frame, aircraft_type=aircraft_type, sel_db=119.0)
    assert run_operation(overflight, EXPOSURE, frame)["faults"] == []


@pytest.mark.parametrize("task", ["noise", "rules"])
def test_an_implausible_request_gets_a_warning(create_client, task):
    client = create_client()

    def count_warnings(**values):
        warnings = client.post(f"/v1/{task}/predict", json=FLIGHT | values).json()["warnings"]
        return sum("implausible" in warning for warning in warnings)

    assert count_warnings(speed_mps=85) == 0
    assert count_warnings(speed_mps=250, distance_m=30_000, height_m=11_000) == 3


def test_operations_are_read_in_other_languages(overflight):
    words = ["arrival", "Landung", "Arrivée", "LLEGADA", "departure", "Start", "Décollage", "T/O"]
    pl.DataFrame(FLIGHT | {"operation": words}).write_csv("requests.csv")
    overflight("predict noise requests.csv --out levels.csv")
    levels_db = pl.read_csv("levels.csv")["level_db"].to_list()
    assert levels_db == [levels_db[0]] * 4 + [levels_db[4]] * 4
    assert levels_db[0] < levels_db[4]


@pytest.mark.parametrize("option", ["--local-timezone Europe/Berlin", "--airport haj"])
def test_periods_are_local_for_a_file_in_utc(overflight, option):
    frame = pl.DataFrame({"time": ["2025-06-02 21:30"], "monitor": "A", "sel_db": 90})
    (day,) = run_operation(overflight, f"{EXPOSURE} {option}", frame)["rows"]
    assert day["lnight_db"] == pytest.approx(90 - 10 * log10(8 * 3600), abs=0.01)


@pytest.mark.parametrize(("last_runway", "active_days"), [("27R", 2), ("27L", 3)])
def test_a_closed_runway_is_a_quiet_day_and_not_an_outage(overflight, last_runway, active_days):
    monitors = {"27L": ["A", "B"], "27R": ["C"]}
    rows = [
        {"time": f"2025-06-0{day} {hour:02}:10", "monitor": monitor, "runway": runway, "sel_db": 90}
        for day, runways in enumerate([monitors, monitors, [last_runway]], start=1)
        for runway in runways
        for hour in range(7, 19)
        for monitor in monitors[runway]
        if (day, monitor) != (3, "A")
    ]
    period = run_operation(overflight, EXPOSURE, pl.DataFrame(rows))["period"]
    expected_db = 90 + 10 * log10(12 * active_days / 3 / 86400)
    assert period[0]["lden_db"] == pytest.approx(expected_db, abs=0.01)


def test_evaluate_ignores_extra_columns_in_stored_training_rows(overflight, models_dir, events):
    from overflight.formats.table import Table
    from overflight.storage.model_registry import get_model_registry
    from overflight.tasks.noise import TASK
    from overflight.tasks.training import train_task

    # Release 0.2.0 stored `held_out` with the rows of a retrained version.
    rows = generate_training_rows(1, 40).replace(held_out=np.zeros(40, dtype=bool))
    version = (
        get_model_registry(models_dir, "noise")
        .add_version(train_task(TASK, Table(rows)), ["outcomes"])
        .version
    )
    events.write_csv("events.csv")
    report = json.loads(overflight(f"evaluate noise events.csv --json --version {version}").stdout)
    assert report["scored_rows"] == len(events)
    assert report["scores"]["gradient boosting"]["sel_rmse_db"] > 0
