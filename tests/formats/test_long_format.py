import json

import polars as pl
import pytest

from overflight.errors import Option
from overflight.formats.writers import write_table
from overflight.schema.fields import FieldSpec, FieldType, Schema
from tests.support.tables import (
    assert_message,
    expect_error,
    load_contents,
)

ITEMS = (
    FieldSpec("time", FieldType.TIME, "", required=True),
    FieldSpec(
        "level_db", FieldType.NUMBER, "", unit="dB", maximum=150, required=True, aliases=("leq",)
    ),
)
FORECAST = Schema(
    (
        FieldSpec("monitor", FieldType.TEXT, "", required=True),
        FieldSpec("readings", FieldType.LIST, "", items=ITEMS, minimum=1, maximum=3, required=True),
        FieldSpec("horizon", FieldType.INTEGER, "", default=1),
    )
)


def build_log(*lines):
    return "monitor,time,Leq\n" + "".join(f"{m},2025-01-01 {h}:00,{db}\n" for m, h, db in lines)


def get_levels(table):
    return [cell["level_db"].tolist() for cell in table.rows["readings"].tolist()]


def test_log_is_grouped_across_files():
    table = load_contents(
        build_log(("A", 1, 50)), build_log(("B", 1, 60), ("A", 2, 51)), schema=FORECAST
    )
    assert (table.grouped_field, get_levels(table)) == ("readings", [[50, 51], [60]])
    assert table.raw.to_dict(as_series=False) == {"monitor": ["A", "B"]}
    assert table.describe_location(1) == "file2, line 2"


def test_invalid_items_are_excluded_and_counted():
    lines = ("A", 1, 50), ("A", 2, 999), ("A", 3, ""), ("B", 1, "x"), ("", 1, 50)
    table = load_contents(build_log(*lines), schema=FORECAST)
    assert get_levels(table) == [[50], [], [50]]
    assert sorted((e.row, e.field) for e in table.row_errors) == [(1, "readings"), (2, "monitor")]
    assert_message(
        table.notes[0],
        "items_excluded",
        2,
        "readings",
        "level_db must be a number of at most 150 dB",
    )


def test_log_that_is_too_long_keeps_its_latest_items():
    assert get_levels(
        load_contents(build_log(*(("A", h, h) for h in (5, 4, 3, 2))), schema=FORECAST)
    ) == [[3, 4, 5]]


def test_log_with_no_monitor_needs_the_option():
    text = "time,leq\n2025-01-01 01:00,50\n"
    with expect_error("missing_column", Option("set", "monitor=VALUE")):
        load_contents(text, schema=FORECAST)
    table = load_contents(text, schema=FORECAST, constants={"monitor": "A", "horizon": "6"})
    assert table.raw.rows() == [("A", 6)]


@pytest.mark.parametrize("table_format", ["csv", "parquet", "jsonl", "xlsx"])
def test_list_may_be_in_one_cell(table_format):
    cells = [[{"time": "2025-01-01T01:00:00Z", "level_db": level}] for level in (50.5, 999.0)]
    content = write_table(pl.DataFrame({"monitor": ["A", "B"], "readings": cells}), table_format)
    table = load_contents(content, schema=FORECAST)
    assert (table.grouped_field, get_levels(table)[0]) == (None, [50.5])
    assert [(e.row, e.field) for e in table.row_errors] == [(1, "readings[0].level_db")]


def test_cell_that_is_not_a_list_is_a_row_error():
    table = load_contents(json.dumps([{"monitor": "A", "readings": "loud"}]), schema=FORECAST)
    assert [(error.field, error.value) for error in table.row_errors] == [("readings", "loud")]


def test_first_items_that_were_excluded_are_listed():
    notes = load_contents(build_log(("A", 1, 50), ("A", 2, "loud")), schema=FORECAST).notes
    assert_message(notes[1], "invalid_value", "file1, line 3", "level_db")
