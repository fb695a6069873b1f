import csv
import io
import zipfile
from datetime import datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overflight.formats.cells import is_missing_text
from overflight.formats.json_codec import read_records
from overflight.formats.loader import load_table
from overflight.formats.table import InputFile
from overflight.formats.writers import build_frame, infer_output_format, save_table, write_table
from tests.support.tables import (
    EVENTS,
    expect_error,
    load_contents,
)

FORMULAS = ["=1+1", "+cmd", "-x", "@SUM(A1)", " =1", "\t=1", "'=1", "{=1}"]
FRAME = pl.DataFrame({"monitor": ["A", None], "sel_db": [80.5, 70.0]})

texts = st.text("ab,;|\"'=+-@#\\ é7中{[", min_size=1, max_size=8).filter(
    lambda text: not is_missing_text(text.strip())
)
zones = st.none() | st.integers(-48, 56).map(lambda n: timezone(timedelta(minutes=15 * n)))
timestamps = st.builds(
    lambda value, zone: value.replace(tzinfo=zone).isoformat(timespec="milliseconds"),
    st.datetimes(datetime(1971, 1, 1), datetime(2100, 1, 1)),
    zones,
)
records = st.fixed_dictionaries(
    {"passengers": st.integers(0, 10**9)},
    optional={
        "monitor": texts,
        "aircraft_type": texts,
        "operation": st.sampled_from(["arrival", "departure"]),
        "fuel_kg": st.floats(
            allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300
        ),
        "saturation": st.integers(-9999, 9999).map(lambda n: n / 1000),
        "rain": st.booleans(),
        "time": timestamps,
    },
)


@pytest.mark.parametrize("table_format", ["csv", "tsv", "parquet", "jsonl", "xlsx"])
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.lists(records, max_size=5))
def test_written_table_reads_back_equal(table_format, written):
    rows, _ = read_records(written, EVENTS)
    table = load_contents(write_table(build_frame(rows, EVENTS), table_format) or b"[]")
    assert not table.row_errors
    for name, column in rows.columns.items():
        if column.dtype == object or (table_format != "xlsx" and name != "time"):
            np.testing.assert_array_equal(table.rows[name], column)
        else:
            np.testing.assert_allclose(table.rows[name], column, rtol=1e-15, atol=1e-6)


def test_rows_become_columns_of_their_own_types():
    record = {"passengers": 3, "rain": True, "time": "2025-03-23T14:05:00-03:30"}
    frame = build_frame(read_records([record], EVENTS)[0], EVENTS)
    assert frame.select(*record, "monitor").row(0) == (*record.values(), None)
    assert frame.select(*record, "monitor").dtypes == [pl.Int64, pl.Boolean, pl.String, pl.String]


def test_text_that_a_spreadsheet_would_run_stays_text():
    frame = pl.DataFrame({"monitor": FORMULAS, "=head": "-3.5", "fuel_kg": -2.5})
    content = write_table(frame, "csv")
    header, *lines = csv.reader(io.StringIO(content.decode()))
    assert header[1] == "'=head"
    assert lines[:7] == [[f"'{text}", "-3.5", "-2.5"] for text in FORMULAS[:7]]
    assert load_contents(content).raw.drop("fuel_kg").equals(frame.drop("fuel_kg"))
    with zipfile.ZipFile(io.BytesIO(write_table(frame, "xlsx"))) as book:
        assert b"<f" not in book.read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("text", [*FORMULAS[:7], "\u3000=1", "\xa0@a"])
@pytest.mark.parametrize("other", ["0", "Z", "é", "中", None])
def test_formula_is_found_whatever_else_its_column_holds(text, other):
    lines = write_table(pl.DataFrame({"a": [text, other]}), "csv").decode().split("\n")
    assert lines[1] == f"'{text}"


def test_nested_cells_are_flattened():
    frame = pl.DataFrame({"p": [{"A": 0.5}], "p_A": [1], "w": [["x", "y"]], "s": [[{"t": 1}]]})
    assert write_table(frame, "csv") == b'p_A_,p_A,w,s\n0.5,1,x; y,"[{""t"":1}]"\n'


@pytest.mark.parametrize(
    "name",
    ["a.csv", "a.CSV.gz", "a.tsv", "a.parquet", "a.jsonl", "a.xlsx", "a.xlsx.gz", "a.parquet.gz"],
)
def test_chunks_are_saved_as_one_file(tmp_path, name):
    save_table(iter([FRAME] * 3), tmp_path / name)
    table = load_table([InputFile.from_path(tmp_path / name)], EVENTS)
    assert table.rows["sel_db"].tolist() == [80.5, 70] * 3
    assert table.format == infer_output_format(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_failure_leaves_the_older_file_as_it_was(tmp_path):
    def iterate_chunks():
        yield FRAME
        raise KeyboardInterrupt

    (path := tmp_path / "a.csv").write_text("older")
    with pytest.raises(KeyboardInterrupt):
        save_table(iterate_chunks(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]


@pytest.mark.parametrize(
    ("name", "code"), [("a.doc", "unknown_output_format"), ("gone/a.csv", "invalid_output_path")]
)
def test_path_that_cannot_be_written_is_rejected(tmp_path, name, code):
    with expect_error(code, str(tmp_path / name)):
        save_table([FRAME], tmp_path / name)


def test_excel_never_truncates_a_cell():
    with expect_error("too_large_for_excel", 32_767):
        write_table(pl.DataFrame({"a": ["x" * 40_000]}), "xlsx")


def test_bytes_are_written_in_hexadecimal_at_any_depth():
    pairs = pl.Series([{1: b"\xff"}], dtype=pl.Map(pl.Int64, pl.Binary))
    frame = pl.DataFrame({"list": [[b"\xff"]], "struct": [{"a": [b"\x01"]}], "map": pairs})
    assert write_table(frame, "jsonl") == (
        b'{"list":["ff"],"struct":{"a":["01"]},"map":[{"key":1,"value":"ff"}]}\n'
    )
    assert write_table(frame, "csv").splitlines()[1].startswith(b"ff,01,")
