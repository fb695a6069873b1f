import polars as pl
import pytest

from overflight.formats.json_codec import read_records
from overflight.formats.loader import load_table
from overflight.formats.table import InputFile
from overflight.formats.writers import build_frame, write_table
from overflight.schema.fields import FieldSpec, FieldType, Schema
from tests.support.tables import (
    load_contents,
)

ITEMS = (FieldSpec("time", FieldType.TIME, ""), FieldSpec("level_db", FieldType.NUMBER, ""))
SCHEMA = Schema(
    (
        FieldSpec("monitor", FieldType.TEXT, ""),
        FieldSpec("readings", FieldType.LIST, "", items=ITEMS),
    )
)
LISTS = [
    None,
    [{"time": "2025-03-23T14:00:00+01:00", "level_db": 61.5}, {"time": None, "level_db": 60.0}],
    [],
    [{"time": "2025-03-23T15:00:00", "level_db": None}],
    None,
]
RECORDS = [{"monitor": "A", "readings": readings} for readings in LISTS]


@pytest.mark.parametrize("count", range(len(RECORDS) + 1))
def test_each_row_keeps_its_own_items(count):
    rows, _ = read_records(RECORDS[:count], SCHEMA)
    assert build_frame(rows, SCHEMA).to_dicts() == RECORDS[:count]


@pytest.mark.parametrize("table_format", ["csv", "parquet", "jsonl"])
def test_lists_read_back_equal(table_format):
    content = write_table(build_frame(read_records(RECORDS, SCHEMA)[0], SCHEMA), table_format)
    table = load_table([InputFile("lists", content)], SCHEMA)
    assert not table.row_errors
    assert build_frame(table.rows, SCHEMA).to_dicts() == RECORDS


@pytest.mark.parametrize(
    "item",
    [
        pl.field("time"),
        pl.field("time").str.to_datetime(),
        pl.field("time").str.to_datetime(time_zone="Europe/Paris"),
        pl.field("time").str.replace("15:", "25:"),
        pl.field("level_db").cast(pl.Int16),
        pl.field("level_db").cast(pl.String),
        pl.field("level_db").alias("unknown"),
    ],
    ids=str,
)
def test_native_parquet_lists_read_as_their_json_does(item):
    items = [{"time": f"2025-03-23T{hour}:00:00", "level_db": hour + 0.5} for hour in (14, 15)]
    lists = pl.Series("readings", [items, None, [], items[1:]])
    frame = lists.list.eval(pl.element().struct.with_fields(item)).to_frame()
    frame = frame.with_columns(monitor=pl.lit("A"))
    native, text = (
        load_contents(write_table(frame, table_format), schema=SCHEMA)
        for table_format in ("parquet", "csv")
    )
    assert build_frame(native.rows, SCHEMA).equals(build_frame(text.rows, SCHEMA))
    assert native.row_errors == text.row_errors


def test_malformed_list_is_not_detected_as_the_header():
    header, line = write_table(pl.DataFrame(RECORDS[1:2]), "csv").decode().splitlines(keepends=True)
    broken = 'B,[{"a":1},time,level_db,monitor\n'
    table = load_contents(header + line + broken + line, schema=SCHEMA)
    assert [table.describe_location(error.row) for error in table.row_errors] == ["file1, line 3"]
