"""Cells as text: casting, normalization, missing values and formula escaping."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, cast

import msgspec
import numpy as np
import polars as pl

from overflight.errors import Message
from overflight.schema.batch import Array, Mask
from overflight.schema.units import Unit

PADDING = " \t\r\n\0\x1a\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
_MAX_PYTHON_CELLS = 2000  # up to this count, Python is faster than the fixed cost of Polars
_MISSING = re.compile(
    r"(?i)^(?:|-+|-\.-+|\.+|[\u2013\u2014?]|#?n/?a|n\.a\.?|<na>|-?nan|nat|\(?(?:null|none|blank)\)?"
    r"|nil|\\N|missing|unknown|no data|not (?:available|measured))$"
)
# Text that looks escaped is escaped again, so that removing one apostrophe is exact.
_FORMULA = r"'*(?:[\t\r]|\s*[=+\-@])"
_FORMULA_INITIALS = "'=+-@" + "".join(filter(str.isspace, map(chr, range(0x3001))))
_SIGNED_NUMBER = r"^ *[+-][\d., ]*(?:[eE][+-]?\d+)? *$"


class AmbiguousColumnError(Exception):
    """A column has two readings. `reason` continues a sentence that starts with the column."""

    def __init__(self, reason: Message, row: int) -> None:
        super().__init__(reason, row)
        self.reason, self.row = reason, row


@dataclass(frozen=True)
class ParsedColumn:
    """A column's values, which are missing where a cell is blank or unparsable."""

    values: Any  # a column of a `RecordBatch`
    is_unparsable: Mask
    conversions: tuple[str, ...] = ()  # for display, such as "ft to m" or "day first"
    offsets: Array | None = None  # of times, in seconds from UTC
    date_order: str | None = None  # if the cells needed one
    time_unit: str | None = None  # of numeric times
    cell_units: tuple[Unit, ...] = ()  # the units that numeric cells state
    has_unit: Mask | None = None  # which cells state one
    variants: tuple[str, str] | None = None  # two texts that may be spellings of one name


def is_missing_text(text: str) -> bool:
    """Return whether `text` is a spelling of a missing value, such as "N/A"."""
    return _MISSING.match(text) is not None


def format_json(value: Any) -> str | None:
    """Return `value` as JSON text, or None for None."""
    return None if value is None else msgspec.json.encode(value, enc_hook=str).decode()


def cast_to_text(cells: pl.Series) -> pl.Series:
    """Return cells of any type as a user would type them, so that 24.0 is "24"."""
    if cells.dtype == pl.String:
        return cells
    if cells.dtype.is_nested():
        return _cast_to_json(cells)
    if cells.dtype == pl.Binary:
        texts = [cell.decode(errors="replace") if cell else None for cell in cells]
        return pl.Series(cells.name, texts, pl.String)
    if cells.dtype == pl.Duration:
        return cells.dt.to_string()
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return cells.cast(pl.String)


def _cast_to_json(cells: pl.Series) -> pl.Series:
    if not _has_json_types(cells.dtype):  # Polars would not write times as ISO 8601
        return pl.Series(cells.name, list(map(format_json, cells.to_list())), pl.String)
    # Polars encodes only objects, so each cell is wrapped in one and then sliced out.
    text = pl.struct(v=pl.first()).struct.json_encode().str.slice(len('{"v":')).str.head(-1)
    encoded = cells.to_frame("v").select(pl.when(pl.first().is_not_null()).then(text))
    return encoded.to_series().alias(cells.name)


def _has_json_types(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return all(_has_json_types(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List):
        return _has_json_types(dtype.inner)
    return dtype.is_integer() or dtype in (pl.String, pl.Float64, pl.Boolean)


def may_start_with(text: pl.Series, prefixes: Iterable[str]) -> bool:
    """Return False if the minimum and maximum rule out `prefixes`. Much faster than a search."""
    minimum, maximum = cast("str | None", text.min()), cast("str", text.max())
    return minimum is not None and any(minimum[: len(p)] <= p <= maximum for p in prefixes)


def normalize_cells(cells: pl.Series) -> pl.Series:
    """Return `cells` as NFKC text with no padding, and with null for missing values."""
    text = pl.first().str.normalize("NFKC").str.strip_chars(PADDING)
    text = text.str.replace_all("\u2212", "-", literal=True)
    present = pl.when(~pl.first().str.contains(_MISSING.pattern)).then(pl.first())
    return cast_to_text(cells).to_frame().select(text).select(present).to_series()


def map_distinct(text: pl.Series, function: Callable[[str], Any], dtype: type) -> Array:
    """Return `function` of each cell, called once per distinct text. A null is passed as ""."""
    if len(text) <= _MAX_PYTHON_CELLS:
        cells = text.to_list()
        results = {cell: function(cell or "") for cell in set(cells)}
        return np.fromiter(map(results.__getitem__, cells), dtype, len(cells))
    text = text.fill_null("")
    distinct = text.unique()
    values: Array = np.fromiter(map(function, distinct.to_list()), dtype, len(distinct))
    return values[text.cast(pl.Enum(distinct)).to_physical().to_numpy()]


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with an apostrophe before each header or text that a spreadsheet would run."""
    texts = (cells for cells in frame.get_columns() if cells.dtype == pl.String)
    candidates = [cells for cells in texts if may_start_with(cells, _FORMULA_INITIALS)]
    # One search of all candidates saves most frames the fixed cost of a search per column.
    if candidates and pl.concat(candidates).str.contains(f"^{_FORMULA}").any():
        frame = frame.with_columns(_escape_text(pl.lit(c)).alias(c.name) for c in candidates)
    if any(map(re.compile(_FORMULA).match, frame.columns)):
        frame, headers = frame.clone(), pl.lit(pl.Series(frame.columns))
        frame.columns = pl.select(_escape_text(headers)).to_series().to_list()
    return frame


def _escape_text(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_SIGNED_NUMBER)
    return pl.when(is_formula).then("'" + text).otherwise(text)


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """Return `text` without the apostrophes of `escape_formulas`."""
    return text.str.replace(f"^'({_FORMULA})", "${1}")
