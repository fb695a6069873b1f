"""Bytes to a `RawTable`: format detection, and the readers of JSON, JSON Lines and Parquet."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import to_json

from overflight.errors import Message
from overflight.formats.cells import cast_to_text
from overflight.formats.content import (
    TextBlock,
    build_corrupt_file_error,
    check_byte_count,
    check_cell_count,
    check_shape,
    transcode_to_utf8,
)
from overflight.formats.delimited import detect_dialect, read_delimited
from overflight.formats.excel import XLS_MAGIC, XLSX_MAGIC, read_excel
from overflight.formats.json_codec import parse_json
from overflight.formats.raw_table import RawTable
from overflight.formats.table import ReadOptions
from overflight.schema.fields import Schema
from overflight.schema.validation import InputError

# A bracket alone is not enough: a meter's log may start with a title such as [Setup].
JSON_START = re.compile(rb'(?:\s*+(?:#|//|```)[^\n]*+){0,20}\s*+(?:\[\s*+[\[\]{]|\{\s*+["}])')
_JSON_LINES_START = re.compile(rb"\s*+(?:[#/`]|\{[^\r\n]*\}[ \t,]*+[\r\n])")
_COMMENT_PREFIXES = (b"#", b"//", b"```")
_CELLS_PER_OBJECT = 4  # the memory of an empty object, in cells
_NOT_AN_OBJECT = Message("not_an_object", "a row must be a valid JSON object")
_DTYPES: dict[frozenset[type], type[pl.DataType]] = {
    frozenset(): pl.Null,
    frozenset({int}): pl.Int64,
    frozenset({float}): pl.Float64,
    frozenset({int, float}): pl.Float64,
    frozenset({bool}): pl.Boolean,
}
_UNSUPPORTED_FORMATS = {
    rb"%PDF": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": "an archive to unpack first",
    rb"SQLite format": "a database",
    rb"ARROW1": "an Arrow file",
    rb"(?i)\s*<(?:\?xml|!doctype|html|table)": "HTML or XML",
}
PARQUET_MAGIC = b"PAR1"
_MAX_EPOCH_DAYS = 3_000_000  # from 1970, which reaches past the year 9999
# Field numbers in the format's parquet.thrift.
_ROW_GROUPS, _COLUMNS, _ROWS, _METADATA, _VALUES, _RAW_BYTES = 4, 1, 3, 3, 5, 6
_COMPRESSED_BYTES, _DATA_START, _DICTIONARY_START = 7, 9, 11
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)


def read_raw_table(data: bytes, schema: Schema, options: ReadOptions) -> RawTable:
    """Return the cells of decompressed `data`. The names in `schema` locate the header row."""
    with translate_parser_errors():
        if data.startswith(PARQUET_MAGIC):
            raw = _read_parquet(data, options)
        elif data.startswith((XLSX_MAGIC, XLS_MAGIC)):
            raw = read_excel(data, schema, options)
        else:
            check_supported_format(data)
            data = transcode_to_utf8(data, options.encoding)  # rebinding frees the first copy
            if not data or data.isspace():
                raise InputError("empty_file", "is empty")
            if JSON_START.match(data):
                raw = _read_json(data, options)
            else:
                raw = read_delimited(
                    TextBlock(data), detect_dialect(data, schema, options), options
                )
    check_shape(len(raw.lines), raw.frame.width, options)
    return raw


@contextmanager
def translate_parser_errors() -> Iterator[None]:
    """Raise a library's failure to parse a file as an InputError."""
    try:
        yield
    except BaseException as error:
        # Each Rust library defines its own PanicException, which does not derive from Exception.
        is_panic = type(error).__name__ == "PanicException"
        if is_panic or isinstance(error, pl.exceptions.PolarsError | OSError | UnicodeError):
            raise build_corrupt_file_error("file", error) from None
        raise


def check_supported_format(data: bytes) -> None:
    """Raise InputError if `data` starts with the signature of a format that has no reader."""
    for signature, kind in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, data[:200]):
            template = "is {kind}, not CSV, TSV, Parquet, JSON Lines or Excel"
            raise InputError("unsupported_format", template, kind=kind)


def _read_json(data: bytes, options: ReadOptions) -> RawTable:
    container_count = data.count(b"{") + data.count(b"[")
    check_cell_count(data.count(b",") + _CELLS_PER_OBJECT * container_count, options)
    try:
        document = parse_json(data)
    except ValueError as error:
        if not _JSON_LINES_START.match(data):
            raise build_corrupt_file_error("JSON", error) from None
        return read_json_lines(TextBlock(data), options)
    if isinstance(document, dict):
        document = document["rows"] if isinstance(document.get("rows"), list) else [document]
    return _build_json_table(dict(enumerate(document, 1)), options)


def read_json_lines(block: TextBlock, options: ReadOptions) -> RawTable:
    """Return a row for each line that is neither blank nor a comment, even if it is malformed."""
    check_cell_count(block.line_count, options)
    records: dict[int, Any] = {}
    for line, text in enumerate(block.data.splitlines(), block.lines_before + 1):
        if (text := text.strip().rstrip(b",")) and not text.startswith(_COMMENT_PREFIXES):
            try:
                records[line] = parse_json(text)
            except ValueError:
                records[line] = None
            check_shape(len(records), 0, options)
    return replace(_build_json_table(records, options), numbering="line")


def _build_json_table(records: dict[int, Any], options: ReadOptions) -> RawTable:
    check_shape(len(records), 0, options)
    errors = {line: _NOT_AN_OBJECT for line, record in records.items() if type(record) is not dict}
    rows: list[dict[str, Any]] = [{} if line in errors else row for line, row in records.items()]
    names = dict.fromkeys(name for row in rows for name in row)
    check_shape(len(rows), len(names), options)
    frame = pl.DataFrame({name: _build_series([row.get(name) for row in rows]) for name in names})
    masks = {
        cells.name: np.array([type(row.get(cells.name)) is float for row in rows], bool)
        for cells in frame
        if cells.dtype == pl.String
    }
    raw = RawTable.from_frame(frame, "jsonl")
    return replace(raw, lines=np.array(list(records), int), line_errors=errors, numeric_masks=masks)


def _build_series(values: list[Any]) -> pl.Series:
    """Values of one scalar type keep it. Any others become text, with JSON for non-strings."""
    dtype = _DTYPES.get(frozenset(map(type, values)) - {type(None)})
    if dtype and not any(type(value) is int and abs(value) >= 2**63 for value in values):
        return pl.Series(values, dtype=dtype, strict=False)
    texts = [v if v is None or type(v) is str else to_json(v).decode() for v in values]
    # Floats are formatted as in a Float64 column, which another chunk of the file may have.
    indices = [index for index, value in enumerate(values) if type(value) is float]
    floats = pl.Series([values[index] for index in indices], dtype=pl.Float64)
    return pl.Series(texts, dtype=pl.String).scatter(indices, cast_to_text(floats))


def _read_parquet(data: bytes, options: ReadOptions) -> RawTable:
    check_parquet_footer(data, options)
    check_date_range(frame := pl.read_parquet(io.BytesIO(data)))
    if options.max_bytes is not None:
        check_byte_count(sum(map(_count_bytes, frame.get_columns())), options)
    return RawTable.from_frame(frame)


def check_parquet_footer(data: bytes, options: ReadOptions) -> None:
    """Raise InputError if the footer is corrupt or declares more than the size limits.

    A few kilobytes can decompress to gigabytes in one cell, and Polars does not expose the sizes in
    the footer. Its Thrift compact encoding is therefore decoded here.
    """
    try:
        footer = _decode_thrift_struct(iter(data[-8 - int.from_bytes(data[-8:-4], "little") : -8]))
        groups = footer[_ROW_GROUPS]
        chunks = [chunk[_METADATA] for group in groups for chunk in group[_COLUMNS]]
        row_count = max(footer[_ROWS], sum(abs(group[_ROWS]) for group in groups))
        byte_count = sum(abs(chunk[_RAW_BYTES]) for chunk in chunks)
        value_count = sum(abs(chunk[_VALUES]) for chunk in chunks)
        for chunk in chunks:  # Polars panics on a chunk outside the file
            start = chunk.get(_DICTIONARY_START, chunk[_DATA_START])
            if not 0 <= start <= start + chunk[_COMPRESSED_BYTES] <= len(data):
                raise ValueError(start)
    except (LookupError, StopIteration, TypeError, ValueError, OverflowError, RecursionError):
        raise build_corrupt_file_error("Parquet file", "invalid footer") from None
    check_shape(row_count, len(chunks) // max(len(groups), 1), options)
    check_cell_count(value_count, options)
    check_byte_count(byte_count, options)


def check_date_range(frame: pl.DataFrame) -> None:
    """Raise InputError for a date on which Polars would panic when formatting it."""
    for cells in (c for c in frame.get_columns() if isinstance(c.dtype, pl.Date | pl.Datetime)):
        if not cells.dt.epoch("d").is_between(-_MAX_EPOCH_DAYS, _MAX_EPOCH_DAYS).all():
            raise build_corrupt_file_error("Parquet file", f"{cells.name!r} has an invalid date")


def _count_bytes(cells: pl.Series) -> int:
    """The footer counts a dictionary-encoded string once, however many cells have it."""
    match cells.dtype:
        case pl.String() | pl.Binary():
            return int(cells.estimated_size())  # which adds up the cells' lengths
        case pl.Categorical() | pl.Enum():
            return _count_bytes(cells.cast(pl.String))
        case pl.Struct():
            return sum(map(_count_bytes, cells.struct.unnest()))
        case dtype:
            return _count_bytes(cells.explode(empty_as_null=False)) if dtype.is_nested() else 0


def _decode_thrift_struct(stream: Iterator[int]) -> dict[int, Any]:
    fields, number = {}, 0
    while byte := next(stream):
        step, type_id = byte >> 4, byte & 15
        number = number + step if step else _decode_thrift_value(stream, _I16)
        fields[number] = (
            type_id == _TRUE
            if type_id in (_TRUE, _FALSE)
            else _decode_thrift_value(stream, type_id)
        )
    return fields


def _decode_thrift_value(stream: Iterator[int], type_id: int) -> Any:
    if _I16 <= type_id <= _I64:
        zigzag = _decode_thrift_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if type_id == _STRUCT:
        return _decode_thrift_struct(stream)
    if type_id in (_BINARY, _DOUBLE):
        return bytes(islice(stream, 8 if type_id == _DOUBLE else _decode_thrift_varint(stream)))
    if type_id in (_LIST, _SET):
        count, item = divmod(next(stream), 16)
        return [
            _decode_thrift_value(stream, item)
            for _ in range(_decode_thrift_varint(stream) if count == 15 else count)
        ]
    if type_id in (_TRUE, _FALSE, _BYTE):
        return next(stream)
    raise ValueError(type_id)


def _decode_thrift_varint(stream: Iterator[int]) -> int:
    number = shift = 0
    while (byte := next(stream)) > 127:
        number |= (byte & 127) << shift
        if (shift := shift + 7) > 63:
            raise ValueError(number)
    return number | byte << shift
