import pytest

from overflight.errors import Option
from overflight.formats.table import ColumnMapping
from overflight.schema.fields import FieldSpec, FieldType, Schema
from tests.support.tables import (
    FLIGHTS,
    assert_message,
    expect_error,
    get_values,
    load_contents,
)

CAPACITIES = Schema((FieldSpec("capacity", FieldType.NUMBER, "", unit="per 15 min"),))


@pytest.mark.parametrize(
    "header",
    ["AIRCRAFT_TYPE", " Aircraft type ", "aircraftType", "ICAO-Type", "Aircraft type (ICAO)"],
)
def test_headers_match_in_any_case_or_spacing(header):
    assert get_values(load_contents(f"{header},x\nb738,1\n"), "aircraft_type") == ["B738"]


@pytest.mark.parametrize(
    ("header", "cell", "name", "value"),
    [
        ("Altitude (ft)", 1000, "height_m", 304.8),
        ("AltitudeFt", 1000, "height_m", 304.8),
        ("Height in feet", 1000, "height_m", 304.8),
        ("Flight level", 350, "height_m", 10668),
        ("altitude", "FL350", "height_m", 10668),
        ("height_m", "1000 ft", "height_m", 304.8),
        ("distance_nm", 100, "distance_km", 185.2),
        ("distance_m", 1500, "distance_km", 1.5),
        ("Speed [kts]", 360, "speed_mps", 185.2),
        ("Speed km/h", 36, "speed_mps", 10),
        ("Speed (m/s)", 36, "speed_mps", 36),
        ("Fuel (lbs)", 1000, "fuel_kg", 453.59237),
        ("fuel_t", 2.5, "fuel_kg", 2500),
        ("Fuel (litres)", 1000, "fuel_kg", 800),
        ("Temperature (°F)", 212, "temperature_c", 100),
        ("Temperature °C", 21, "temperature_c", 21),
        ("Flight time (h)", 1.5, "flight_time_min", 90),
        ("Flight time", "1:35", "flight_time_min", 95),
        ("Flight time (hh:mm)", "1:35", "flight_time_min", 95),
        ("Saturation (%)", 85, "saturation", 0.85),
        ("saturation", "85%", "saturation", 0.85),
        ("SEL dB(A)", 85, "sel_db", 85),
    ],
)
def test_stated_unit_is_converted(header, cell, name, value):
    assert get_values(load_contents(f"monitor,{header}\nA,{cell}\n"), name) == [
        pytest.approx(value)
    ]


def test_units_row_states_units_and_the_option_overrules_it():
    text = "nmt,Altitude\n-,ft\nA,1000\n"
    assert load_contents(text).mappings[1] == ColumnMapping("height_m", "Altitude", "ft to m")
    assert get_values(load_contents(text, columns={"height_m": "altitude:m"}), "height_m") == [1000]


def test_named_column_may_hold_a_colon_and_keeps_its_stated_unit():
    table = load_contents(
        "a:b,Peak_ft\n1,1000\n", columns={"distance_km": "a:b:nm", "height_m": "Peak_ft"}
    )
    assert (get_values(table, "distance_km"), get_values(table, "height_m")) == ([1.852], [304.8])


def test_values_that_are_clearly_in_another_unit_are_rejected_with_the_option():
    text = "Altitude\n35000\n37000\n"
    with expect_error("implausible_median", Option("column", "height_m=Altitude:ft")):
        load_contents(text)
    assert (
        get_values(load_contents(text, columns={"height_m": "Altitude:ft"}), "height_m")[0] == 10668
    )


def test_exact_header_is_trusted_unless_values_are_far_from_typical():
    assert not load_contents("height_m\n16000\n").notes
    unusual = load_contents("height_m\n" + "16000\n" * 30)
    assert get_values(unusual, "height_m") == [16000] * 30
    assert_message(unusual.notes[0], "implausible_median", Option("column", "height_m=height_m:ft"))
    for impossible in ("35000\n" * 30, "16000\n" * 25 + "24000\n" * 5):
        with expect_error("implausible_median", Option("column", "height_m=height_m:ft")):
            load_contents("height_m\n" + impossible)


@pytest.mark.parametrize("header", ["Height (ft AGL)", "height_ft_amsl", "Alt ft baro", "feet up"])
def test_feet_are_detected_wherever_a_header_has_them(header):
    table = load_contents(f"monitor,{header}\nA,1000\n", columns={"height_m": header})
    assert get_values(table, "height_m") == [304.8]


@pytest.mark.parametrize("header", ["Fuel (1000 lb)", "Fuel x1000 kg", "Fuel ('000 kg)"])
def test_thousands_of_a_unit_are_not_that_unit(header):
    with expect_error("unknown_unit", "fuel_kg"):
        load_contents(f"monitor,{header}\nA,250\n", columns={"fuel_kg": header})


@pytest.mark.parametrize("header", ["Distance (miles)", "distance_miles", "Distance [yd]"])
def test_ambiguous_unit_is_never_guessed_or_dropped(header):
    with expect_error("unknown_unit", "distance_km"):
        load_contents(f"monitor,{header}\nA,100\n")


def test_column_of_another_quantity_is_skipped_unless_it_is_named():
    table = load_contents("monitor,Distance (kg)\nA,100\n")
    assert get_values(table, "distance_km") == [None]
    assert_message(table.notes[0], "column_skipped", "kg", "distance_km")
    with expect_error("unknown_unit", "distance_km"):
        load_contents("monitor,Distance (kg)\nA,100\n", columns={"distance_km": "Distance (kg)"})


def test_alias_ranks_after_the_field_name():
    assert get_values(load_contents("Type,Aircraft Type\nJet,A320\n"), "aircraft_type") == ["A320"]


def test_empty_column_falls_back_to_one_that_has_values():
    table = load_contents("Aircraft type,Type,distance_km\nUNK ,A320,500\n", schema=FLIGHTS)
    assert get_values(table, "aircraft_type") == ["A320"]
    assert_message(table.notes[0], "empty_column", "Aircraft type")


@pytest.mark.parametrize(
    "headers", ["height_ft,height_km", "height_m,height_m", "Altitude,ALTITUDE"]
)
def test_two_equally_good_columns_are_ambiguous(headers):
    with expect_error(
        "ambiguous_column", "height_m", Option("column", f"height_m={headers.split(',')[0]}")
    ):
        load_contents(f"{headers}\n1,2\n")


def test_second_of_two_equal_headers_can_be_named():
    assert get_values(load_contents("h,h\n1,2\n", columns={"height_m": "h_2"}), "height_m") == [2]


def test_missing_column_shows_the_headers_and_the_option():
    with expect_error(
        "missing_column", "file1", "'Plane', 'Far'", Option("column", "aircraft_type=HEADER")
    ):
        load_contents("Plane;Far\nA320;500\n", schema=FLIGHTS)
    with expect_error("missing_column", Option("column", "destination=HEADER")):
        load_contents("type,origin\nA320,AMS\n", schema=FLIGHTS)


def test_constant_fills_every_row_and_is_checked():
    table = load_contents("monitor\nA\nB\n", constants={"operation": "ARR", "height_m": "1000ft"})
    assert get_values(table, "operation") == ["arrival"] * 2
    assert get_values(table, "height_m") == [304.8] * 2
    with expect_error("invalid_value", Option("set", "operation"), "one of arrival, departure"):
        load_contents("monitor\nA\n", constants={"operation": "up"})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"columns": {"hieght_m": "x"}}, ("unknown_field", "hieght_m", "height_m")),
        ({"columns": {"height_m": "y"}}, ("unknown_column", "y")),
        ({"columns": {"monitor": "x:ft"}}, ("unknown_unit", "none", "ft")),
        ({"columns": {"rain": "x"}, "constants": {"rain": "no"}}, ("conflicting_options", "rain")),
        ({"timezone": "Mars"}, ("unknown_zone", "Mars")),
        ({}, ("missing_column", Option("column", "FIELD=HEADER"))),
    ],
)
def test_options_that_are_invalid_are_rejected(options, expected):
    with expect_error(*expected):
        load_contents("x\n1\n", **options)


def test_optional_column_with_only_a_name_in_common_is_skipped_and_reported():
    table = load_contents("monitor,Direction\nA,north\nB,south\n")
    assert not table.row_errors
    assert table.mappings[0].conversion.startswith("skipped")
    assert_message(table.notes[0], "column_skipped", "Direction", "operation")


def test_column_that_is_intended_for_the_field_gives_row_errors_instead():
    assert len(load_contents("height_m\nlow\nlow\nhigh\n").row_errors) == 3
    assert (
        len(load_contents("Direction\nnorth\n", columns={"operation": "Direction"}).row_errors) == 1
    )


def test_field_can_be_left_unread():
    assert get_values(
        load_contents("nmt,Altitude\nA,35000\n", columns={"height_m": ""}), "height_m"
    ) == [None]


def test_columns_that_match_no_field_are_listed():
    (note,) = load_contents("Date,Time,Windspd\n2025-03-23,14:05,3\n").notes
    assert_message(note, "unused_columns", "'Windspd'")


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [
        ("Capacity (per hour)", "40", 10),
        ("capacity/h", "40", 10),
        ("Hourly capacity", "40", 10),
        ("capacity_per_hour", "40", 10),
        ("Capacity [aircraft per 20 min]", "40", 30),
        ("Capacity (per interval)", "40", 40),
        ("capacity", "40/h", 10),
    ],
)
def test_rate_is_converted_to_the_fields_period(header, cell, expected):
    table = load_contents(f"x,{header}\n1,{cell}\n", schema=CAPACITIES)
    assert get_values(table, "capacity") == [pytest.approx(expected)]


@pytest.mark.parametrize("header", ["Capacity (per shift)", "Capacity (min)"])
def test_unknown_period_is_not_dropped(header):
    with expect_error("missing_column", Option("column", f"capacity={header}:UNIT")):
        load_contents(f"x,{header}\n1,40\n", schema=CAPACITIES)
