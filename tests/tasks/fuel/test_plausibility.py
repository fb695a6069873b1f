"""Units, outliers, counts and airports, through the command line and HTTP."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from overflight.aviation.airports import load_airports

POUND_KG = 0.45359237
RELEASED = Path(__file__).parents[2] / "compatibility" / "released"
FLIGHT = {"aircraft_type": "A320", "origin": "AMS", "destination": "MAD"}
HEADERS = {
    "fuel_kg": "Fuel",
    "distance_km": "Distance",
    "flight_time_min": "Flight time",
    "payload_kg": "Payload",
    "takeoff_mass_kg": "TOW",
    "cruise_altitude_m": "Cruise altitude",
}


@pytest.fixture(scope="module")
def flights(sample_rows):
    """Return 60 simulated flights."""
    names = ("aircraft_type", "origin", "destination", "passengers", *HEADERS)
    return pl.DataFrame({name: sample_rows[name][:60].tolist() for name in names})


@pytest.fixture
def run_totals(overflight):
    """Return a function that runs fuel-totals on a table, and returns the row for all flights."""

    def run(table, options=""):
        pl.DataFrame(table).write_csv("flights.csv")
        overflight(f"fuel-totals flights.csv --out totals.csv {options}")
        return pl.read_csv("totals.csv").row(0, named=True)

    return run


@pytest.mark.parametrize(
    ("field", "unit", "unit_size", "row_count", "dropped"),
    [
        ("fuel_kg", "lb", POUND_KG, 60, ()),
        ("fuel_kg", "lb", POUND_KG, 1, ()),
        ("fuel_kg", "lb", POUND_KG, 60, ("origin", "destination", "flight_time_min")),
        ("fuel_kg", "L", 0.8, 60, ()),
        ("fuel_kg", "usgal", 3.0283, 2, ()),
        ("fuel_kg", "t", 1000, 2, ()),
        ("distance_km", "mi", 1.609344, 1, ("fuel_kg",)),
        ("distance_km", "nm", 1.852, 60, ("fuel_kg",)),
        ("distance_km", "mi", 1.609344, 60, ("origin", "destination", "fuel_kg")),
        ("distance_km", "nm", 1.852, 60, ("origin", "destination", "flight_time_min")),
        ("payload_kg", "lb", POUND_KG, 5, ()),
        ("takeoff_mass_kg", "lb", POUND_KG, 1, ()),
        ("flight_time_min", "h", 60, 2, ()),
        ("cruise_altitude_m", "FL", 30.48, 2, ()),
        ("cruise_altitude_m", "ft", 0.3048, 2, ()),
    ],
)
def test_a_column_in_another_unit_stops_with_an_option_that_works(
    overflight, run_totals, flights, field, unit, unit_size, row_count, dropped
):
    correct = flights.head(row_count).drop(dropped).rename(HEADERS, strict=False)
    expected = run_totals(correct)
    header = HEADERS[field]
    converted = correct.with_columns(pl.col(header) / unit_size)
    converted.write_csv("flights.csv")
    output = overflight("fuel-totals flights.csv", status=1).output
    assert f"{header}:{unit}" in " ".join(output.split())
    result = run_totals(converted, f"--column '{field}={header}:{unit}'")
    assert result["fuel_kg"] == pytest.approx(expected["fuel_kg"], rel=1e-3)


@pytest.mark.parametrize(
    ("command", "field", "unit", "unit_size"),
    [
        ("train fuel FILE", "fuel_kg", "lb", POUND_KG),
        ("evaluate fuel FILE", "fuel_kg", "lb", POUND_KG),
        ("fuel-excess FILE", "fuel_kg", "lb", POUND_KG),
        ("fuel-totals FILE", "fuel_kg", "lb", POUND_KG / 0.85),  # trip fuel
        ("predict fuel FILE --out scored.csv", "distance_km", "mi", 1.609344),
        ("predict fuel FILE --out scored.csv", "takeoff_mass_kg", "lb", POUND_KG),
    ],
)
def test_every_command_checks_units_under_the_fields_own_names(
    overflight, flights, command, field, unit, unit_size
):
    flights.with_columns(pl.col(field) / unit_size).write_csv("flights.csv")
    output = overflight(command.replace("FILE", "flights.csv"), status=1).output
    assert f"{field}={field}:{unit}" in output


def test_a_stated_unit_is_trusted(run_totals, flights):
    table = flights.with_columns(pl.col("fuel_kg") * 1.62).rename({"fuel_kg": "Fuel (kg)"})
    assert run_totals(table)["measured_kg"] == pytest.approx(table["Fuel (kg)"].sum(), abs=0.1)


def test_pounds_among_kilograms_are_estimated(run_totals, flights):
    in_pounds = pl.int_range(pl.len()) % 4 == 0
    trip_fuel = flights.with_columns(pl.col("fuel_kg") * 0.9)
    mixed = trip_fuel.with_columns(
        pl.col("fuel_kg") / pl.when(in_pounds).then(POUND_KG).otherwise(1)
    )
    result = run_totals(mixed)
    assert result["estimated_flights"] == 15
    assert result["fuel_kg"] == pytest.approx(trip_fuel["fuel_kg"].sum(), rel=0.01)


def test_json_rows_in_pounds_do_not_count_as_kilograms(create_client):
    response = create_client().post(
        "/v1/fuel/totals", json={"flights": [FLIGHT | {"fuel_kg": 12_400}] * 2}
    )
    complete = response.json()["totals"][0]
    assert complete["measured_kg"] == 0
    assert complete["fuel_kg"] == pytest.approx(2 * 12_400 * POUND_KG, rel=0.05)


@pytest.mark.parametrize(
    "flight",
    [FLIGHT, FLIGHT | {"payload_kg": -1}, {"aircraft_type": "AT76", "distance_km": 3000}],
    ids=["valid", "invalid payload", "unknown type"],
)
def test_implausible_fuel_is_excluded_and_listed(run_totals, flight):
    result = run_totals([flight | {"fuel_kg": kg} for kg in (5500, 55_000, 5600, 5.5, 5700)])
    assert result["measured_kg"] == 16_800
    assert pl.read_csv("totals.outliers.csv")["fuel_kg"].to_list() == [55_000, 5.5]
    assert result["estimated_kg"] == pytest.approx(11_200 if flight == FLIGHT else 0, rel=0.03)


def test_evaluate_excludes_implausible_fuel(overflight):
    pl.DataFrame([FLIGHT | {"fuel_kg": kg} for kg in (5500, 5.5, 5700)]).write_csv("flights.csv")
    report = json.loads(overflight("evaluate fuel flights.csv --json").stdout)
    assert report["scored_rows"] == 2
    assert report["scores"]["model"]["mape_percent"] < 5


def test_excess_keeps_a_flight_that_may_be_real_and_lists_the_outliers(create_client):
    rows = [FLIGHT | {"fuel_kg": kg} for kg in (5500, 57_000, 5600, 13_000, 9000, 5700, 5650)]
    body = create_client().post("/v1/fuel/excess", json={"flights": rows}).json()
    assert [flight["fuel_kg"] for flight in body["flights"]] == [13_000, 9000]
    assert [outlier["fuel_kg"] for outlier in body["outliers"]] == [57_000, 13_000]


def test_a_count_gives_the_totals_and_intervals_of_as_many_rows(run_totals):
    rows = [
        FLIGHT | {"fuel_kg": None, "flights": 70},
        FLIGHT | {"fuel_kg": 5300, "flights": 4},
        FLIGHT | {"destination": "FCO", "fuel_kg": None, "flights": 3},
        FLIGHT | {"destination": "LIS", "fuel_kg": None, "flights": 0},
    ]
    repeated = pl.DataFrame([row for row in rows for _ in range(row["flights"])]).drop("flights")
    counted = run_totals(rows)
    assert counted == pytest.approx(run_totals(repeated))
    assert (counted["flights"], counted["measured_kg"]) == (77, 21_200)


@pytest.mark.parametrize("path", ["/v1/fuel/totals", "/v1/fuel/excess"])
def test_an_unknown_json_key_is_rejected(create_client, path):
    rows = [FLIGHT | {"fuel_kg": 5500}, FLIGHT | {"fuel_kgs": 5600}]
    response = create_client().post(path, json={"flights": rows})
    assert response.status_code == 422
    assert "fuel_kgs" in response.json()["detail"]


def test_a_count_may_be_a_fraction(run_totals):
    complete, quarter = run_totals([FLIGHT]), run_totals([FLIGHT | {"count": 0.25}])
    assert quarter["flights"] == 0.25
    for name in ("fuel_kg", "lower_kg", "upper_kg"):
        assert quarter[name] == pytest.approx(complete[name] / 4, abs=0.1)


@pytest.mark.parametrize("count", [2, 30, 730, 0.25])
def test_fuel_that_is_the_total_of_a_rows_flights_stops_the_run(overflight, count):
    pl.DataFrame([FLIGHT | {"Flights": count, "Fuel": 5600 * count}]).write_csv("flights.csv")
    assert "Divide fuel_kg by count" in overflight("fuel-totals flights.csv", status=1).output


@pytest.mark.parametrize(
    ("header", "value", "field"),
    [("ACT_FUEL_BURN", 5500, "fuel_kg"), ("Verbrauch", 5500, "fuel_kg"), ("Frequency", 7, "count")],
)
def test_an_unread_fuel_or_count_column_stops_the_run(overflight, header, value, field):
    pl.DataFrame([FLIGHT | {header: value}]).write_csv("flights.csv")
    assert f"{field}={header}" in overflight("fuel-totals flights.csv", status=1).output


def test_a_fuel_price_is_not_taken_for_fuel(run_totals):
    assert run_totals([FLIGHT | {"Fuel price": 810}])["estimated_flights"] == 1


@pytest.mark.parametrize(
    "headers",
    [("origin_icao", "destination_icao"), ("dep_iata", "arr_iata"), ("ICAO Dep", "ICAO Arr")],
)
def test_airport_headers_may_name_the_code_system(run_totals, headers):
    row = {
        "aircraft_type": "A320",
        headers[0]: "EHAM",
        headers[1]: "MAD",
        "origin_name": "Schiphol",
    }
    assert run_totals([row]) == run_totals([FLIGHT])


def test_implausible_requests_get_a_warning_from_default_and_trained_models(
    default_model, trained_model, predict_one
):
    flight = {"aircraft_type": "A320", "distance_km": 2000}
    cases = {
        "altitude_too_low": {"cruise_altitude_m": 350},
        "altitude_above_ceiling": {"cruise_altitude_m": 15_000},
        "fuel_above_capacity": {"distance_km": 7000, "payload_kg": 0},
        "takeoff_mass_above_limit": {"takeoff_mass_kg": 84_000},
        "payload_above_limit": {"payload_kg": 28_000},
        "passengers_above_limit": {"passengers": 250},
        "flight_time_mismatch": {"flight_time_min": 100},
        "distance_mismatch": {"origin": "AMS", "destination": "CDG", "distance_km": 247},
    }
    for model in (default_model, trained_model):
        assert predict_one(model, **flight, cruise_altitude_m=11_000)["warnings"] == []
        for code, fields in cases.items():
            assert code in predict_one(model, **flight | fields)["warnings"]


@pytest.mark.parametrize("release", [None, "0.1.0", "0.2.0"])
def test_former_airport_codes_are_valid_in_new_and_stored_models(create_client, tmp_path, release):
    if release:
        client = create_client(
            models_dir=shutil.copytree(RELEASED / release / "models", tmp_path / "old")
        )
    else:
        client = create_client()

    def predict(**fields):
        return client.post("/v1/fuel/predict", json=FLIGHT | fields).json()

    for former, present in {"SXF": "BER", "KIV": "RMO", "TSE": "NQZ", "UTTT": "TAS"}.items():
        assert predict(destination=former)["fuel_kg"] == predict(destination=present)["fuel_kg"]
    tempelhof_kg = predict(destination="THF")["fuel_kg"]
    assert tempelhof_kg == pytest.approx(predict(destination="BER")["fuel_kg"], rel=0.03)
    unknown = predict(destination="QQQQ", distance_km=1460)
    assert unknown["fuel_kg"] == pytest.approx(predict()["fuel_kg"], rel=0.1)
    assert "destination is not a known" in " ".join(unknown["warnings"])


def test_training_names_the_unknown_airports(overflight, flights):
    flights.head(15).with_columns(origin=pl.lit("RIG7")).write_csv("flights.csv")
    assert "unknown_airports: RIG7" in overflight("train fuel flights.csv").output


def test_an_elevation_of_zero_is_filled_from_another_source():
    airports = load_airports()
    elevations_m = dict(zip(airports["icao"], airports["elevation_m"], strict=True))
    assert elevations_m["ZUMY"] == pytest.approx(519, abs=10)
    assert elevations_m["EHAM"] == pytest.approx(-3, abs=1)
    assert np.isnan(airports["elevation_m"][airports.is_present("iata")]).sum() < 50


@pytest.mark.parametrize(
    ("header", "field"),
    [("Legs", "count"), ("Qty", "count"), ("Litros", "fuel_kg"), ("JetA1_kg", "fuel_kg")],
)
def test_an_unread_count_or_fuel_column_is_named(overflight, header, field):
    pl.DataFrame(FLIGHT | {header: 5200}).write_csv("flights.csv")
    assert f"--column {field}={header}" in overflight("fuel-totals flights.csv", status=1).output
