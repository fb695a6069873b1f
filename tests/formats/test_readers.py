import gzip
import io
import json
import random
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import polars as pl
import pytest
import xlsxwriter

from overflight.errors import Option
from overflight.formats.loader import load_table
from overflight.formats.table import InputFile
from overflight.formats.writers import write_table
from overflight.schema.timestamps import UTC_OFFSET
from overflight.schema.validation import InputError, TooLargeError
from tests.support.tables import (
    EVENTS,
    expect_error,
    get_values,
    load_contents,
)

FORMATS = ["csv", "tsv", "parquet", "jsonl", "xlsx"]
FRAME = pl.DataFrame(
    {
        "monitor": ["A", "B, C"] * 10,
        "sel_db": [80.5, None] * 10,
        "time": ["2025-03-23T14:05:00Z"] * 20,
    }
)


def build_workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(index, 0, row)
    return file.getvalue()


def test_parquet_keeps_its_types():
    frame = pl.DataFrame(
        {
            "monitor": [7.0],
            "aircraft_type": pl.Series(["b738"], dtype=pl.Categorical),
            "sel_db": pl.Series([68.97], dtype=pl.Float32),
            "rain": [True],
            "time": [datetime(2025, 7, 1, 2, tzinfo=ZoneInfo("Europe/Paris"))],
        }
    )
    table = load_contents(write_table(frame, "parquet"))
    assert [get_values(table, name)[0] for name in [*frame.columns, UTC_OFFSET]] == [
        *("7", "B738", 68.97, 1, 1751328000, 7200)
    ]
    assert table.raw.schema == frame.schema
    assert (table.format, table.describe_location(0)) == ("parquet", "file1, row 1")


@pytest.mark.parametrize(
    "text",
    [
        '[{"nmt": "A", "sel_db": 80}, {"nmt": 7, "sel_db": "81.5"}, {"sel_db": NaN}]',
        '# events\n{"nmt": "A", "sel_db": 80},\r{"nmt": "7", "sel_db": 81.5},\n{}',
        '{"rows": [{"nmt": "A", "sel_db": 80}, {"nmt": "7", "sel_db": 81.5}, {}]}',
        '{"nmt": "A", "sel_db": 80}\r\n\r\n{"sel_db": 81.5, "nmt": "7"}\r\n{"x": [1, {}]}',
    ],
)
def test_json_objects_are_rows(text):
    table = load_contents(text)
    assert (get_values(table, "monitor"), get_values(table, "sel_db")) == (
        ["A", "7", None],
        [80, 81.5, None],
    )


def test_malformed_json_line_invalidates_only_its_row():
    table = load_contents('{"sel_db": 80}\n{"sel_db": 8\n[1]\n{"sel_db": 82}\n')
    assert [table.describe_location(error.row) for error in table.row_errors] == [
        "file1, line 2",
        "file1, line 3",
    ]


def test_excel_cells_keep_their_meaning():
    rows = {
        2: ["Report"],
        4: ["NMT", "Date", "Time", "Altitude", "Rain", "Fuel"],
        5: [None, None, None, "ft"],
        6: ["007", date(2025, 2, 1), time(14, 5), 1000, True, 1.234],
        7: [12, date(2025, 2, 1), time(0, 0), "1,5", "no", "=1/0"],
    }
    table = load_contents(build_workbook(Cover=[["About"]], Events=rows), decimal=",")
    assert get_values(table, "monitor") == ["007", "12"]
    assert get_values(table, "time") == [1738418700, 1738368000]
    assert get_values(table, "height_m") == pytest.approx([304.8, 0.4572])
    assert (get_values(table, "rain"), get_values(table, "fuel_kg")[0]) == ([1, 0], 1.234)
    assert table.describe_location(0) == "file1, row 7"


def test_numeric_cells_are_distinguished_from_text_with_a_thousands_point():
    written = [2.393, "2.393", "1.234,5"]
    book = build_workbook(A=[["Title"], [None, "fuel_kg"], *([None, cell] for cell in written)])
    for content in (book, json.dumps([{"fuel_kg": cell} for cell in written])):
        assert get_values(load_contents(content), "fuel_kg") == [2.393, 2393, 1234.5]


def test_sheets_that_match_equally_need_the_option():
    book = build_workbook(May=[["sel_db"], [80]], June=[["sel_db"], [81]])
    with expect_error("ambiguous_sheet", "'May'", "'June'", Option("sheet")):
        load_contents(book)
    assert get_values(load_contents(book, sheet="june"), "sel_db") == [81]
    with expect_error("unknown_sheet", "July"):
        load_contents(book, sheet="July")


def test_files_of_different_layouts_are_concatenated():
    table = load_contents(
        write_table(FRAME.head(1), "parquet"), "sel_db;Altitude (ft)\n70,5;10\nx;20\n"
    )
    assert get_values(table, "sel_db") == [80.5, 70.5, None]
    assert [table.describe_location(error.row) for error in table.row_errors] == ["file2, line 3"]
    assert table.raw["sel_db"].to_list() == ["80.5", "70,5", "x"]
    assert load_contents("sel_db\n80\n", keep_raw=False).raw is None


@pytest.mark.parametrize(
    ("content", "code", "parameters"),
    [
        (b"", "empty_file", []),
        (b" \r\n", "empty_file", []),
        (b"%PDF-1.7", "unsupported_format", ["a PDF document"]),
        (b"<!DOCTYPE html><p>Sign in", "unsupported_format", ["HTML or XML"]),
        ("sel_db\n80\n".encode("utf-16-le"), "binary_content", [Option("encoding", "utf-16-le")]),
        (gzip.compress(b"sel_db\n80\n")[:-6], "corrupt_file", ["gzip file"]),
        (b'[{"sel_db": 80},', "corrupt_file", ["JSON"]),
        (b"[" * 100_000, "corrupt_file", ["JSON"]),
        (b'{"monitor": "\\ud800"}', "corrupt_file", ["JSON"]),
    ],
    ids=range(9),
)
def test_non_tabular_content_is_rejected_with_its_cause(content, code, parameters):
    with expect_error(code, "file1", *parameters):
        load_contents(content)


@pytest.mark.parametrize(
    "dates",
    [
        pl.Series([2**31 - 1]).cast(pl.Date),
        pl.Series([2**62]).cast(pl.Datetime("ms", "Europe/Paris")),
    ],
)
def test_date_out_of_range_means_a_corrupt_file(dates):
    with expect_error("corrupt_file"):
        load_contents(write_table(dates.to_frame("monitor"), "parquet"))


def test_bytes_are_read_as_text():
    content = write_table(pl.DataFrame({"monitor": [b"A", b""]}), "parquet")
    assert get_values(load_contents(content), "monitor") == ["A", None]


def test_path_that_cannot_be_opened_is_named(tmp_path):
    with expect_error("unreadable_file", str(tmp_path / "gone.csv")):
        load_table([InputFile.from_path(tmp_path / "gone.csv")], EVENTS)


@pytest.mark.parametrize("table_format", FORMATS)
def test_row_limit_is_exact(table_format):
    content = write_table(FRAME, table_format)
    assert len(load_contents(content, max_rows=20).rows) == 20
    with expect_error("table_too_large", 19, "rows"):
        load_contents(content, max_rows=19)
    with expect_error("table_too_large", 39, "rows"):
        load_contents(content, content, max_rows=39)


DECOMPRESSION_BOMBS = {
    "gzip": lambda: gzip.compress(b"sel_db\n" + b"80\n" * 10**6),
    "empty cells": lambda: "sel_db" + ",x" * 3000 + "\n1" * 1000,
    "sparse json": lambda: "".join(f'{{"{n}": 1}}\n' for n in range(2000)),
    "parquet page": lambda: write_table(pl.DataFrame({"monitor": ["x" * 10**7]}), "parquet"),
    "parquet dictionary": lambda: write_table(
        pl.DataFrame({"monitor": pl.Series(["x" * 10**4] * 1000, dtype=pl.Categorical)}), "parquet"
    ),
    "parquet list": lambda: write_table(pl.select(x=pl.repeat(0, 2 * 10**6).implode()), "parquet"),
    "excel corner": lambda: build_workbook(A={0: ["sel_db"], 10**6: [None] * 4000 + [1]}),
    "excel shared text": lambda: build_workbook(A=[["x" * 30_000]] * 100),
}


@pytest.mark.parametrize("build_content", DECOMPRESSION_BOMBS.values(), ids=DECOMPRESSION_BOMBS)
def test_small_file_that_decompresses_beyond_the_limit_is_rejected(build_content):
    content = build_content()
    assert len(content) < 10**6
    with pytest.raises(TooLargeError):
        load_contents(content, max_bytes=10**6)


@pytest.mark.parametrize("table_format", [*FORMATS, "gzip"])
def test_corrupt_file_gives_rows_or_an_error_and_never_a_crash(table_format):
    content = (
        gzip.compress(write_table(FRAME, "csv"), mtime=0)
        if table_format == "gzip"
        else write_table(FRAME, table_format)
    )
    generator, detected_count = random.Random(table_format), 0
    for _ in range(60):
        start = generator.randrange(len(content))
        end = generator.choice([start, start + 1, start + 20, len(content)])
        patch = bytes(generator.choices(b'\0\xff\n\r",;{[9', k=generator.randrange(3)))
        try:
            table = load_contents(content[:start] + patch + content[end:], max_bytes=10**6)
        except InputError:
            detected_count += 1
        else:
            detected_count += bool(table.row_errors)
            assert len(table.rows) == len(table.origins[0][1])
    assert detected_count > 20


def test_parquet_with_missing_pages_is_rejected_without_a_panic(capfd):
    content = write_table(pl.DataFrame({"sel_db": [n / 7 for n in range(5000)]}), "parquet")
    with expect_error("corrupt_file", "Parquet file"):
        load_contents(content[:100] + content[-2000:])
    assert not capfd.readouterr().err


def test_duration_in_excel_is_echoed_with_no_date():
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "Flight time")
        sheet.write(1, 0, 95 / 1440, book.add_format({"num_format": "h:mm"}))
    table = load_contents(file.getvalue())
    assert (get_values(table, "flight_time_min"), table.raw.item()) == ([95], "01:35:00")
