"""The reader of Excel workbooks."""

import io
import re
import zipfile
import zlib
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from overflight.errors import Joined, Message, Option
from overflight.formats.column_matching import count_required_fields
from overflight.formats.content import (
    build_corrupt_file_error,
    check_byte_count,
    check_cell_count,
    check_shape,
)
from overflight.formats.header_detection import (
    MAX_PREAMBLE_ROWS,
    HeaderRow,
    build_raw_table,
    find_header_row,
)
from overflight.formats.raw_table import RawTable, name_columns
from overflight.formats.table import ReadOptions
from overflight.schema.fields import Schema
from overflight.schema.validation import InputError, TooLargeError

if TYPE_CHECKING:
    from fastexcel import ExcelReader

XLSX_MAGIC, XLS_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MAX_CELLS = 60_000_000
_SHEET_OPTION = Option("sheet")
_CELL_REFERENCE = re.compile(
    rb"""<(?:\w++:)?(?:c|row)\b(?>[^<>]*?\sr\s*+=\s*+["']([A-Za-z]{0,9})(\d{1,18}))[^<>]*+(?<!/)>"""
)
_SHARED_STRING = re.compile(rb"""<(?>[^<>]*?\st=["']s["'])[^<>]*+>\s*+<(?:\w++:)?v>(\d{1,18})""")


@dataclass(frozen=True)
class _Sheet:
    name: str
    cells: pl.DataFrame
    header_row: HeaderRow
    required_count: int  # of the required fields that have a column

    @property
    def has_rows(self) -> bool:
        return self.cells.height > self.header_row.body_start

    @property
    def score(self) -> tuple[int, int, bool]:
        return self.required_count, self.header_row.score.known_count, self.has_rows


def read_excel(data: bytes, schema: Schema, options: ReadOptions) -> RawTable:
    """Return `options.sheet`, or else the sheet whose headers match `schema` best."""
    import fastexcel

    if data.startswith(XLSX_MAGIC):
        _check_decompressed_size(data, options)
    elif options.max_bytes is not None:
        template = "is an old or encrypted Excel file, of unknown size: save it as .xlsx"
        raise InputError("unsupported_format", template)
    try:
        book = fastexcel.read_excel(data)
        names = _filter_sheet_names(book.sheet_names, options.sheet)
        sheets = [_load_sheet(book, name, schema, options) for name in names]
    except fastexcel.FastExcelError as error:
        raise build_corrupt_file_error("Excel file", error) from None
    sheet = _select_sheet(sheets)
    raw = _build_sheet_table(sheet.cells, sheet.header_row)
    template = "Read the sheet {name!r}; {option} names another"
    note = Message("sheet_selected", template, name=sheet.name, option=_SHEET_OPTION)
    masks = {}
    if options.decimal == "," or any(c.str.contains(r"\d,\d").any() for c in raw.frame):
        # As booleans, fastexcel returns a value for a numeric cell and null for text.
        flags = _load_cells(book, sheet.name, "boolean")
        pairs = zip(name_columns(sheet.header_row.headers), flags, strict=True)
        masks = {column: cells.is_not_null().to_numpy()[raw.lines - 1] for column, cells in pairs}
    return replace(raw, notes=[note] if len(sheets) > 1 else [], numeric_masks=masks)


def _load_cells(
    book: "ExcelReader", name: str, dtype: Literal["string", "boolean"]
) -> pl.DataFrame:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()


def _load_sheet(book: "ExcelReader", name: str, schema: Schema, options: ReadOptions) -> _Sheet:
    cells = _load_cells(book, name, "string")
    head = ([cell or "" for cell in row] for row in cells.head(MAX_PREAMBLE_ROWS).rows())
    header_row = find_header_row(head, schema, options)
    first_rows = _build_sheet_table(cells.head(2 * MAX_PREAMBLE_ROWS), header_row)
    return _Sheet(name, cells, header_row, count_required_fields(first_rows, schema, options))


def _build_sheet_table(cells: pl.DataFrame, header_row: HeaderRow) -> RawTable:
    # fastexcel prefixes a time of day with the date of Excel's day zero.
    text = pl.all().str.strip_prefix("1899-12-31 ").replace("", None)
    frame = cells.slice(header_row.body_start).select(text)
    lines = np.arange(frame.height) + header_row.body_start + 1
    body = RawTable(frame, lines, "xlsx", {}, numbering="row")
    return build_raw_table(body, header_row, may_have_footer=True)


def _select_sheet(sheets: list[_Sheet]) -> _Sheet:
    if not sheets:
        raise InputError("empty_file", "the workbook has no sheet")
    best, *others = ranked = sorted(sheets, key=lambda sheet: sheet.score, reverse=True)
    if best.has_rows and others and others[0].score == best.score:
        template = "has the sheets {names}. Choose one with {option}"
        names = Joined([repr(sheet.name) for sheet in ranked])
        raise InputError("ambiguous_sheet", template, names=names, option=_SHEET_OPTION)
    if best.cells.is_empty():
        raise InputError("empty_file", "the sheet {name!r} is empty", name=best.name)
    return best


def _filter_sheet_names(names: list[str], name: str | None) -> list[str]:
    if name is None:
        return names
    if matches := [other for other in names if other.strip().casefold() == name.strip().casefold()]:
        return matches
    template = "{option}: there is no {name!r}; the sheets are {names}"
    listed = Joined(list(map(repr, names)))
    raise InputError("unknown_sheet", template, option=_SHEET_OPTION, name=name, names=listed)


def _check_decompressed_size(data: bytes, options: ReadOptions) -> None:
    """fastexcel loads a sheet as a dense rectangle and copies shared strings, so both count."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                template = "is a zip archive, but not an .xlsx workbook: unpack it or save as one"
                raise InputError("unsupported_format", template)
            check_byte_count(sum(member.file_size for member in archive.infolist()), options)
            parts = {m.filename: archive.open(m).read(m.file_size) for m in archive.infolist()}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise build_corrupt_file_error("Excel file", error) from None
    shared_strings = re.split(rb"<(?:\w+:)?si[\s>]", parts.get("xl/sharedStrings.xml", b""))[1:]
    lengths = dict(enumerate(map(len, shared_strings)))
    cell_count = text_bytes = 0
    for part in parts.values():
        height = width = 0
        for cell in _CELL_REFERENCE.finditer(part):
            height, width = max(height, int(cell[2])), max(width, _parse_column_letters(cell[1]))
        if options.sheet is None:
            check_shape(height - MAX_PREAMBLE_ROWS, width, options)
        cell_count += height * width
        text_bytes += sum(lengths.get(int(cell[1]), 0) for cell in _SHARED_STRING.finditer(part))
    check_byte_count(text_bytes, options)
    check_cell_count(cell_count, options)
    if cell_count > _MAX_CELLS:
        template = "its sheets span more than {limit:,} cells: save one as CSV"
        raise TooLargeError("table_too_large", template, limit=_MAX_CELLS)


@lru_cache(maxsize=1024)
def _parse_column_letters(letters: bytes) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + letter - ord("A") + 1
    return number
