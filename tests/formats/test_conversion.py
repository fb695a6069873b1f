import pytest

from overflight.errors import Option
from tests.support.tables import (
    FLIGHTS,
    expect_error,
    get_values,
    load_contents,
)


def build_csv(name, *values, separator=";"):
    return f"note{separator}{name}\n" + "".join(f'x{separator}"{value}"\n' for value in values)


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["12,5", "1.234", "1.234,5"], [12.5, 1234, 1234.5]),
        (["12.5", "1,234", "1,234,567.5"], [12.5, 1234, 1234567.5]),
        (["1\xa0234,5", "1 234"], [1234.5, 1234]),
        (["1'234.5"], [1234.5]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1,5E+03", "\u22122"], [1500, -2]),
        ([" +7 ", "\uff11\uff12", ".5"], [7, 12, 0.5]),
        (["", "NA", "n/a", "#N/A", "-", "null", "NaN", "\\N"], [None] * 8),
    ],
)
def test_numbers_read_in_local_formats(written, values):
    table = load_contents(build_csv("fuel_kg", *written))
    assert (get_values(table, "fuel_kg"), table.row_errors) == (values, [])


@pytest.mark.parametrize(
    "cell", ["about 5", "1.2.3", "12,5", "5 kt", "#DIV/0!", "inf", "1e999", "5-6", "<5", "1 2"]
)
def test_cell_that_is_not_a_number_is_an_error_of_its_row_only(cell):
    table = load_contents(build_csv("fuel_kg", "1.5", "2.5", cell, separator=","))
    assert [(error.row, error.field) for error in table.row_errors] == [(2, "fuel_kg")]


@pytest.mark.parametrize(("cell", "separator"), [("1.234", ";"), ("1,234", ";"), ("1,234", ",")])
def test_ambiguous_separator_needs_the_option(cell, separator):
    text = build_csv("fuel_kg", 5, cell, separator=separator)
    with expect_error("ambiguous_decimal_separator", "line 3", cell, Option("decimal", ",")):
        load_contents(text)
    assert get_values(load_contents(text, decimal=cell[1]), "fuel_kg") == [5, 1.234]
    assert get_values(load_contents(text, decimal=",."[cell[1] == ","]), "fuel_kg") == [5, 1234]


@pytest.mark.parametrize("separator", [";", "\t"])
def test_another_column_determines_the_decimal_separator(separator):
    assert get_values(
        load_contents("fuel_kg;sel_db\n8.491;80,5\n".replace(";", separator)), "fuel_kg"
    ) == [8491]


def test_zero_decibels_is_missing_text():
    assert get_values(load_contents(build_csv("sel_db", 0, "0,0", 80)), "sel_db") == [
        None,
        None,
        80,
    ]


def test_choices_and_flags_read_in_local_formats():
    table = load_contents(
        "operation,rain\nARR,yes\nLanding.,N\nTake Off,1\ndeparture,FALSE\nup,maybe\n"
    )
    assert get_values(table, "operation")[:4] == ["arrival", "arrival", "departure", "departure"]
    assert get_values(table, "rain") == [1, 0, 1, 0, None]
    assert sorted(error.value for error in table.row_errors) == ["maybe", "up"]


def test_amount_of_rain_is_rain_but_a_code_is_not():
    assert get_values(load_contents("Rainfall (mm)\n0\n0.2\n2\n"), "rain") == [0, 1, 1]
    assert [error.value for error in load_contents("rain\n1\n2\n").row_errors] == ["2"]


def test_text_keeps_its_zeros_and_shares_its_objects():
    table = load_contents("monitor,sel_db\n" + " 007 ,80\n" * 3000)
    assert table.rows["monitor"][0] == "007"
    assert table.rows["monitor"][0] is table.rows["monitor"][-1]
    assert table.raw.row(0) == (" 007 ", "80")


def test_nadi_is_an_airport():
    table = load_contents("type,origin,destination\nA320,NAN,NaN\n", schema=FLIGHTS)
    assert (get_values(table, "origin"), get_values(table, "destination")) == (["NAN"], [None])


def test_thousands_points_among_commas_are_not_parsed_as_decimals():
    grouped = build_csv("height_m", "900", "1.100", "2.325", separator=",")
    with expect_error("ambiguous_decimal_separator", "line 3", "1.100", Option("decimal", ".")):
        load_contents(grouped)
    assert get_values(load_contents(grouped, decimal=","), "height_m") == [900, 1100, 2325]
    assert get_values(load_contents(grouped, decimal="."), "height_m") == [900, 1.1, 2.325]


@pytest.mark.parametrize("written", [("900.000", "1.100"), ("9", "1.125"), ("0", "1.100")])
def test_three_decimals_as_programs_write_them_need_no_option(written):
    table = load_contents(build_csv("distance_km", *written, separator=","))
    assert get_values(table, "distance_km") == list(map(float, written))


def test_code_that_was_saved_as_a_number_is_the_same_code():
    assert get_values(
        load_contents(build_csv("aircraft_type", "738.0", "738")), "aircraft_type"
    ) == ["738", "738"]


def test_excels_unicode_text_is_read_once_its_encoding_is_named():
    text = build_csv("monitor", "Zürich", separator="\t").encode("utf-16")
    with expect_error("wrong_encoding", Option("encoding", "utf-16")):
        load_contents(text)
    assert get_values(load_contents(text, encoding="utf-16"), "monitor") == ["Zürich"]
