"""Delimited text.

Polars reads rectangular text. It reports no line numbers and pads short lines, so the `csv` module
reads text with ragged lines, line breaks in cells or irregular quoting.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import polars as pl

from overflight.errors import Message, Option
from overflight.formats.cells import PADDING, unescape_formulas
from overflight.formats.content import TextBlock, check_cell_count, check_shape
from overflight.formats.header_detection import (
    MAX_PREAMBLE_ROWS,
    HeaderRow,
    HeaderScore,
    build_raw_table,
    find_header_row,
)
from overflight.formats.raw_table import RawTable
from overflight.formats.table import ReadOptions, TableFormat
from overflight.schema.fields import Schema
from overflight.schema.validation import InputError

_SAMPLE_BYTES = 120_000  # below `csv.field_size_limit`
_CHUNK_ROWS = 20_000
_MAX_LINES_PER_ROW = 4  # blank lines and line breaks in cells are not rows, but take memory
_BLANK_LINE = re.compile(rb"(?m)^\r?\n")


@dataclass(frozen=True)
class Dialect:
    separator: str
    header_row: HeaderRow
    preamble_line_count: int  # the lines before the first data row


def detect_dialect(data: bytes, schema: Schema, options: ReadOptions) -> Dialect:
    """Return the dialect under which the start of `data` has the best header row."""
    sample = data[:_SAMPLE_BYTES]
    start = sample[:4000].decode(errors="ignore")[:1000]
    if len(re.findall(r"[\0-\x08]", start)) > len(start) / 4:
        template = "is not a table, or it is UTF-16 text, which needs {option}"
        raise InputError("binary_content", template, option=Option("encoding", "utf-16-le"))
    best = _build_dialect(sample, ",", schema, options)
    for separator in ";\t| ":
        score = best.header_row.score
        # Headers contain spaces, so a space is the separator only if no other one works.
        if separator.encode() not in sample or (separator == " " and score.text_count > 1):
            continue
        threshold = HeaderScore(max(score.known_count, 1) + 1) if separator == " " else score
        candidate = _build_dialect(sample, separator, schema, options)
        best = candidate if candidate.header_row.score > threshold else best
    if not best.header_row.headers:
        raise InputError("no_header_row", "has no header row")
    return best


def _build_dialect(sample: bytes, separator: str, schema: Schema, options: ReadOptions) -> Dialect:
    text = io.TextIOWrapper(io.BytesIO(sample), "utf-8", errors="ignore", newline="")
    reader = csv.reader(islice(text, MAX_PREAMBLE_ROWS), delimiter=separator, skipinitialspace=True)
    last_lines = []  # of each row, because a cell may contain line breaks

    def iterate_rows() -> Iterator[list[str]]:
        for row in reader:
            last_lines.append(reader.line_num)
            yield row

    header_row = find_header_row(iterate_rows(), schema, options)
    return Dialect(separator, header_row, last_lines[header_row.body_start - 1])


def read_delimited(block: TextBlock, dialect: Dialect, options: ReadOptions) -> RawTable:
    """Return the rows in `block`. Only a file's first block has a preamble and a header."""
    if block.lines_before:
        dialect = replace(dialect, preamble_line_count=0)
    header_row, width = dialect.header_row, len(dialect.header_row.headers)
    line_count = block.line_count - dialect.preamble_line_count
    check_shape((line_count - MAX_PREAMBLE_ROWS) // _MAX_LINES_PER_ROW, width, options)
    check_cell_count(line_count * width, options)
    table_format: TableFormat = "tsv" if dialect.separator == "\t" else "csv"
    if (frame := _read_rectangular(block.data, dialect, line_count)) is not None:
        lines = np.arange(frame.height) + block.lines_before + dialect.preamble_line_count + 1
        body = RawTable(frame, lines, table_format, {})
    else:
        body = _read_ragged(block, dialect, table_format)
    frame = body.frame.select(unescape_formulas(pl.all())) if b"'" in block.data else body.frame
    if any(header.startswith("'") for header in header_row.headers):
        headers = pl.select(unescape_formulas(pl.lit(pl.Series(header_row.headers))))
        header_row = replace(header_row, headers=headers.to_series().to_list())
    body = replace(body, frame=frame, separator=dialect.separator)
    return build_raw_table(body, header_row, may_have_footer=block.is_last)


def ends_in_quotes(lines: bytes, separator: str, starts_in_quotes: bool = False) -> bool:
    """Return whether `lines` end inside a quoted cell, by scanning quotes from the end.

    A pair of quotes changes nothing. An odd one after a separator opens a cell or closes one. Any
    other closes a cell or is plain text, as in `5" pipe`, and either way no cell is open after it.
    """
    odd_quote = rf'"(?<!"")(?:"")*+(?!")( *(?:[\r\n{separator}]|\Z))?'.encode()
    is_open = False
    for match in re.finditer(odd_quote, lines[::-1] if b'"' in lines else b""):
        if match[1] is None:
            return is_open
        is_open = not is_open
    return is_open != starts_in_quotes


def _read_rectangular(data: bytes, dialect: Dialect, line_count: int) -> pl.DataFrame | None:
    """Return the cells, or None unless each line is blank or one row of the header's width."""
    separator, width = dialect.separator, len(dialect.header_row.headers)
    if separator == " " or line_count < 1 or _has_space_before_quotes(data):
        return None
    schema = {str(index): pl.String for index in range(width)}
    skip = dialect.preamble_line_count
    try:
        body = pl.read_csv(
            data, has_header=False, separator=separator, skip_lines=skip, schema=schema
        )
    except pl.exceptions.PolarsError:
        return None
    if body.height != line_count:
        return None
    if body.to_series(-1).has_nulls():
        # Polars silently pads a short line, so the separators are counted.
        start = sum(map(len, islice(io.BytesIO(data), skip)))
        separator_count = data.count(separator.encode(), start)
        if b'"' in data:
            quoted_counts = pl.all().str.count_matches(separator, literal=True).sum()
            separator_count -= sum(body.select(quoted_counts).row(0))
        missing_count = body.height * (width - 1) - separator_count
        if missing_count and missing_count != (width - 1) * len(_BLANK_LINE.findall(data, start)):
            return None
    # For parity with the csv module, which does not distinguish "" from an empty cell.
    quoted = [cells for cells in body if cells.min() == ""] if b'"' in data else []
    return body.with_columns(cells.replace("", None) for cells in quoted) if quoted else body


def _has_space_before_quotes(data: bytes) -> bool:
    is_possible = b'"' in data and b" " in data and b' "' in data  # fastest search first
    return is_possible and re.search(rb'[\n,;\t|] +"', data) is not None


def _read_ragged(block: TextBlock, dialect: Dialect, table_format: TableFormat) -> RawTable:
    """Return the cells, with no headers yet, and the lines that have too many or too few."""
    headers, width = dialect.header_row.headers, len(dialect.header_row.headers)
    count = max((number for number, header in enumerate(headers, 1) if header), default=0)
    too_many = Message("long_line", "the line has more cells than the header's {n}", n=count)
    too_few = Message("short_line", "the line has fewer cells than the header's {n}", n=count)
    schema = {str(index): pl.String for index in range(width)}
    frames, lines = [pl.DataFrame(schema=schema)], []
    long_lines, short_lines = {}, {}
    records = _iterate_records(block, dialect)
    while chunk := list(islice(records, _CHUNK_ROWS)):
        for line, cells in chunk:
            lines.append(line)
            if "".join(cells[width:]).strip(PADDING):
                long_lines[line] = too_many
            elif len(cells) < count and "".join(cells).strip(PADDING):
                short_lines[line] = too_few
        rows = [(cells + [""] * width)[:width] for _, cells in chunk]
        frames.append(pl.DataFrame(rows, schema, orient="row").select(pl.all().replace("", None)))
    last = lines[-1] if lines and not block.data.endswith((b"\n", b"\r")) else None
    raw = RawTable(pl.concat(frames), np.array(lines, int), table_format, {})
    return replace(raw, line_errors=long_lines, short_lines=short_lines, unterminated_line=last)


def _iterate_records(block: TextBlock, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's first line number and its cells."""
    record_lines: list[str] = []

    def iterate_lines() -> Iterator[str]:
        stream = io.TextIOWrapper(io.BytesIO(block.data), "utf-8", newline="")
        for text in islice(stream, dialect.preamble_line_count, None):
            record_lines.append(text)
            yield text

    line = block.lines_before + dialect.preamble_line_count + 1
    # Padding is kept where possible, for parity with Polars, which may read the next block.
    skips_spaces = dialect.separator == " " or _has_space_before_quotes(block.data)
    parse = partial(csv.reader, delimiter=dialect.separator, skipinitialspace=skips_spaces)
    try:
        for cells in parse(iterate_lines()):
            # A stray quote is tolerated within a line, but not if it consumes the next lines.
            if len(record_lines) > 1:
                next(parse(record_lines, strict=True))
            yield line, cells
            line += len(record_lines)
            record_lines.clear()
    except csv.Error:
        template = "line {line} has a quote that is not closed, or too long a cell"
        raise InputError("unclosed_quote", template, line=line) from None
