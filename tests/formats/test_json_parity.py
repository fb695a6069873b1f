"""The same text gives the same row, or the same rejection, as JSON and as CSV."""

import csv
import io
import json
import random

import numpy as np
import pytest

from overflight.formats.json_codec import read_records
from overflight.formats.table import ReadOptions
from overflight.schema.validation import InputError
from tests.support.tables import (
    EVENTS,
    load_contents,
)

DATES = ("2025-03-30", "2025-10-26", "2025-02-30", "20250323", "23.03.2025", "01/02/2025")
ODD_DATES = ("2025-W12-7", "2025-082", "2025-3-5", "March 23rd, 2025", "1899-12-31", "", "N/A")
SEPARATORS = ("T", "T", " ", " ", "-", "+", "_", "t", "x")
CLOCKS = ("02:30:00", "02:30", "05:00", "0230", "02", "24:00:00", "23:59:60", "14:05:00.25", "2:30")
OFFSETS = ("", "", "", "Z", "z", "+01:00", "-0530", "+01", "+01:99", "+24:00", " UTC", " CEST", " ")
ZONE_OPTIONS = (
    {},
    {"timezone": "Europe/Amsterdam"},
    {"local_timezone": "Europe/Amsterdam"},
    {"timezone": "UTC", "local_timezone": "America/Bogota"},
)


def format_csv(records):
    output = io.StringIO()
    writer = csv.DictWriter(output, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return output.getvalue()


def assert_parity(schema, records, **options):
    json_rows, json_errors = read_records(records, schema, ReadOptions(**options))
    try:
        table = load_contents(format_csv(records), schema=schema, **options)
    except InputError:
        assert json_errors, records
        return
    expected = {(error.row, error.field, error.reason) for error in table.row_errors}
    assert {(error.row, error.field, error.reason) for error in json_errors} == expected, records
    for name, column in table.rows.columns.items():
        np.testing.assert_array_equal(json_rows[name], column, err_msg=json.dumps(records))


def test_timestamp_has_one_reading():
    generator = random.Random(0)
    for _ in range(200):
        text = generator.choice(DATES * 3 + ODD_DATES)
        if generator.random() < 0.9:
            text += "".join(map(generator.choice, (SEPARATORS, CLOCKS, OFFSETS)))
        records = [{"monitor": "A", "distance_km": 1, "time": text}]
        assert_parity(EVENTS, records, **generator.choice(ZONE_OPTIONS))


@pytest.mark.parametrize("options", ZONE_OPTIONS)
@pytest.mark.parametrize(
    "clocks", [("01:30", "02:00", "02:30", "02:00", "02:30", "03:00"), ("02:10", "02:40", "03:10")]
)
def test_repeated_hour_has_one_reading(clocks, options):
    records = [{"monitor": "A", "time": f"2025-10-26T{clock}:00"} for clock in clocks]
    assert_parity(EVENTS, records, **options)
    rows, _ = read_records(records, EVENTS, ReadOptions(timezone="Europe/Amsterdam"))
    assert set(np.diff(rows["time"])) == {1800}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("aircraft_type", text) for text in ("UNK", "unk", " b738 ", "N/A", "", "NAN", "27.0")),
        *(("operation", text) for text in ("ARR", "Take off", "Landung", "-", "arrival.")),
        *(("monitor", text) for text in ("null", "\xa0north", '="007"', "x" * 201)),
        *(("sel_db", number) for number in (0, 0.0, 19, 85.5, 161)),
        *(("passengers", number) for number in (-1, 0, 1.5)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_value_has_one_reading(name, value):
    records = [{"distance_km": 1, "fuel_kg": 2, name: value}]
    assert_parity(EVENTS, records)
    assert_parity(EVENTS, records, value_maps={name: {str(value): ""}})
