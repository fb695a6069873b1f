import pytest

from overflight.errors import Option
from overflight.formats.chunks import load_spooled_table
from overflight.formats.table import InputFile, ReadOptions
from overflight.schema.fields import FieldSpec, FieldType, Schema
from tests.support.tables import (
    expect_error,
    get_values,
    load_contents,
)

CAPACITIES = Schema((FieldSpec("capacity", FieldType.NUMBER, "", unit="per 15 min"),))


def build_csv(header, *periods):
    return f"Capacity,{header}\n" + "".join(f"40,{period}\n" for period in periods)


@pytest.mark.parametrize(
    ("header", "period", "unit", "expected"),
    [
        ("Period (min)", 60, "per h", 10),
        ("Interval", 60, "per h", 10),
        ("Interval", 3600, "per h", 10),
        ("Interval", "1 h", "per h", 10),
        ("Interval", "01:00", "per h", 10),
        ("Period", "hourly", "per h", 10),
        ("Capacity period (h)", 0.5, "per 30 min", 20),
        ("interval_minutes", 20, "per 20 min", 30),
        ("Unit", "per hour", "per h", 10),
    ],
)
def test_rate_beside_a_period_column_requires_the_unit_option(header, period, unit, expected):
    text = build_csv(header, period, period)
    with expect_error("unit_not_stated", "Capacity", Option("column", f"capacity=Capacity:{unit}")):
        load_contents(text, schema=CAPACITIES)
    table = load_contents(text, schema=CAPACITIES, columns={"capacity": f"Capacity:{unit}"})
    assert get_values(table, "capacity") == [pytest.approx(expected)] * 2


@pytest.mark.parametrize(
    "text",
    [
        build_csv("Period (min)", 15, 15),
        build_csv("Interval", *range(1, 97)),
        build_csv("Interval", "06:00", "06:15"),
        build_csv("Interval", "2025-03-23T06:00Z"),
        build_csv("Interval start", "06:00"),
        build_csv("Period", "day", "night"),
        build_csv("Period", 2025),
    ],
)
def test_column_that_gives_no_other_period_is_ignored(text):
    assert set(get_values(load_contents(text, schema=CAPACITIES), "capacity")) == {40}


def test_mixed_periods_are_rejected():
    with expect_error("mixed_units", "Period (min)", "per 15 min", "per h"):
        load_contents(build_csv("Period (min)", 15, 60), schema=CAPACITIES)


def test_period_column_is_checked_in_a_spooled_table():
    source = InputFile("file", build_csv("Period (min)", 60).encode())
    with expect_error("unit_not_stated"), load_spooled_table([source], CAPACITIES, ReadOptions()):
        pass
