import gzip
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from overflight.formats import chunks
from overflight.formats.loader import load_table
from overflight.formats.table import InputFile, ReadOptions
from overflight.formats.writers import build_frame, write_table
from overflight.schema.batch import RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.tasks.registry import TASKS
from tests.support.tables import (
    EVENTS,
    expect_error,
)

ITEMS = (
    FieldSpec("time", FieldType.TIME, ""),
    FieldSpec("level_db", FieldType.NUMBER, "", maximum=150),
)
LIST_SCHEMA = Schema(
    (
        FieldSpec("monitor", FieldType.TEXT, "", required=True),
        FieldSpec("readings", FieldType.LIST, "", items=ITEMS, required=True),
    )
)
REQUESTS = pl.DataFrame(
    {
        "monitor": [f"M{n}" for n in range(60)],
        "readings": [
            None if n == 50 else [{"time": "2025-03-23T14:00:00Z", "level_db": 100.0 + n}]
            for n in range(60)
        ],
    }
)
AUTUMN = [
    (datetime(2025, 10, 25, 23, tzinfo=UTC) + timedelta(minutes=m)).astimezone(ZoneInfo("CET"))
    for m in range(0, 240, 3)
]


def build_json_lines(*runs):
    return "".join(f"{json.dumps(row)}\n" * count for row, count in runs)


FILES = {
    "one late date determines the order": "time\n" + "01/02/2024\n" * 90 + "13/02/2024\n" * 1,
    "one late number determines the separator": "nmt;fuel_kg\n" + "A;1.234\n" * 90 + "B;1,5\n",
    "the median is the file's": "nmt,altitude\n" + "A,19000\n" * 40 + "B,100\n" * 50,
    "a column that starts empty": "nmt,height,altitude\n" + "A,,5\n" * 90 + "B,7,5\n",
    "a repeated hour": "time\n" + "".join(f"{t:%F %T}\n" for t in AUTUMN),
    "errors and non-data lines": (
        "Title\nnmt,sel_db\n,dB\n" + "A,80\n\nB,loud\n# checked\nC,1,2\n" * 20 + "Total,99\n"
    ),
    "rows that resemble a footer": "nmt,sel_db\n" + "Total,80\n" * 90 + "A,80\n",
    "line breaks in cells": "note,sel_db\r\n" + '"a\r\nb\r\nc",80\r\nd,x\r\n' * 40,
    "a stray quote among line breaks": (
        "note,sel_db\n" + '5" pipe,80\n' + '"a\n""b"",\n",80\n"",70\n' * 40 + 'd",60\n'
    ),
    "a cell of many lines": 'note,sel_db\n"' + "a\n" * 150 + '",80\nb,70\n',
    "short lines that are rare but together": "nmt,sel_db\n" + "A,80\n" * 400 + "B\n" * 30,
    "short lines that are common": "nmt,sel_db\n" + "B\n" * 60 + "A,80\n" * 200 + "C\nA,1\n",
    "padding beside a ragged line": "note,sel_db\n" + " a, 80\n" * 90 + "b,1,2\n",
    "a late column with no header": "nmt,,sel_db\n" + "A,,80\n" * 90 + "B,x,80\n",
    "json numbers among late text": build_json_lines(
        ({"nmt": 9.0, "x": 1e22}, 40), ({"nmt": "A"}, 1)
    ),
    "date and clock": "Date,Hour,x\n" + "2025-03-23,5,y\n" * 60 + "2025-03-23,1405,y\n",
    "json types that change": build_json_lines(
        ({"nmt": 1, "sel_db": 80, "fuel_kg": 1.234, "x": None}, 20),
        ({"nmt": "A", "sel_db": 80.5, "fuel_kg": "1,5", "x": 2, "rain": True}, 20),
        ([1], 1),
    ),
    "parquet": write_table(pl.DataFrame({"sel_db": range(100), "x": "y"}), "parquet"),
    "no rows": "nmt,sel_db\n",
}


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 200)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 7)


def assert_equals_in_memory_table(contents, schema, **read_options):
    sources = [InputFile("file", c.encode() if isinstance(c, str) else c) for c in contents]
    options = ReadOptions(timezone="CET", **read_options)
    expected = load_table(sources, schema, options)
    with chunks.load_spooled_table(sources, schema, options) as spooled:
        parts = list(map(spooled.read_chunk, spooled.chunks))
    rows = RecordBatch.concat([part.rows for part in parts])
    assert build_frame(rows, schema).equals(build_frame(expected.rows, schema))
    assert pl.concat(part.raw for part in parts).equals(expected.raw)
    assert expected.row_errors == [
        replace(error, row=error.row + chunk.rows.start)
        for chunk, part in zip(spooled.chunks, parts, strict=True)
        for error in part.row_errors
    ]
    assert (spooled.summary.mappings, spooled.summary.notes) == (expected.mappings, expected.notes)
    assert [*map(spooled.summary.describe_location, range(len(rows)))] == [
        *map(expected.describe_location, range(len(rows)))
    ]


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_file_in_chunks_reads_as_it_does_expected(content):
    assert_equals_in_memory_table([content], EVENTS)


def test_gzip_and_several_files_read_as_they_do_expected():
    text = FILES["one late number determines the separator"].encode()
    assert_equals_in_memory_table([gzip.compress(text), gzip.compress(FILES["parquet"])], EVENTS)


def test_column_that_the_user_names_is_read():
    columns = {"time": "on+AT", "fuel_kg": "burnt:lb"}
    assert_equals_in_memory_table(
        ["On,At,Burnt\n" + "2025-03-23,14:05,9\n" * 40], EVENTS, columns=columns
    )


@pytest.mark.parametrize("table_format", ["csv", "jsonl", "parquet"])
def test_lists_are_spooled_until_their_chunk_is_read(table_format):
    assert_equals_in_memory_table([content := write_table(REQUESTS, table_format)], LIST_SCHEMA)
    with chunks.load_spooled_table(
        [InputFile("file", content)], LIST_SCHEMA, ReadOptions()
    ) as spooled:
        assert "readings" not in spooled.summary.rows
    assert not spooled.chunks[0].path.exists()


@pytest.mark.parametrize("separator", ";\t|")
def test_commas_in_a_list_are_not_detected_as_the_separator(separator):
    cell = json.dumps([{"time": f"2025-03-23T14:0{n}Z", "level_db": 60 + n} for n in range(3)])
    text = pl.DataFrame({"monitor": "A", "readings": [cell] * 3}).write_csv(separator=separator)
    table = load_table([InputFile("file", text.encode())], LIST_SCHEMA)
    assert table.rows.get_list_column("readings").items["level_db"].tolist() == [60, 61, 62] * 3


def test_log_is_grouped_across_its_chunks():
    lines = (f"M{n % 9},2025-03-23 14:{n:02},60\n" for n in range(60))
    assert_equals_in_memory_table(["monitor,time,level_db\n" + "".join(lines)], LIST_SCHEMA)


@pytest.mark.parametrize(
    ("last_line", "expected"),
    [
        (b"A,02/13/2024\n", ("mixed_date_orders", "line 62")),
        (b"\xfc,13/02/2024\n", ("wrong_encoding", 62)),
        (b'"A,13/02/2024\nB,13/02/2024\n', ("unclosed_quote", 62)),
    ],
)
def test_error_in_a_later_chunk_names_its_line(last_line, expected):
    source = InputFile("file", b"nmt,time\n" + b"A,13/02/2024\n" * 60 + last_line)
    with (
        expect_error(*expected),
        chunks.load_spooled_table([source], EVENTS, ReadOptions()),
    ):
        pass


def test_workbook_has_one_type_in_a_column_whatever_the_chunks(overflight, tmp_path):
    lines = ["1;1,234;B738;A;500,250;300\n"] * 20 + ["007;1,5;B738;A;500,5;300\n"]
    header = "id;load;aircraft_type;operation;distance_m;height_m\n"
    (tmp_path / "in.csv").write_text(header + "".join(lines))
    overflight("predict noise in.csv --out out.xlsx")
    out = pl.read_excel(tmp_path / "out.xlsx")
    assert out.select("id", "load", "distance_m").rows()[::20] == [
        ("1", 1.234, 500.25),
        ("007", 1.5, 500.5),
    ]


@pytest.mark.parametrize("table_format", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(("readings", "error"), [(None, "is required"), ([], "must be a list")])
def test_row_with_no_readings_is_not_forecast(overflight, tmp_path, table_format, readings, error):
    valid = TASKS["forecast"].example
    requests = pl.DataFrame([valid, {**valid, "readings": readings}, valid])
    (tmp_path / "in").write_bytes(write_table(requests, table_format))
    overflight("predict forecast in --out out.jsonl", status=1)
    first, second, third = pl.read_ndjson(tmp_path / "out.jsonl")["error"]
    assert (first, third) == (None, None)
    assert second.startswith(f"readings {error}")
