"""Numeric columns: decimal and thousands separators, units in cells, and unit conversion."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from overflight.errors import Joined, Message, Option
from overflight.formats.cells import (
    AmbiguousColumnError,
    ParsedColumn,
    cast_to_text,
    map_distinct,
    normalize_cells,
)
from overflight.formats.raw_table import RawTable
from overflight.schema.batch import Array
from overflight.schema.fields import FieldSpec
from overflight.schema.units import CLOCK, HHMM, Unit, get_field_unit

_GROUPING = "'\u2019 "  # thousands separators, besides the point or the comma
NUMBER_WITH_UNIT = (
    rf"^(?<before>(?i:FL))? ?(?<number>[+-]?[\d.,](?:[\d.,{_GROUPING}]*\d)?\.?(?:[eE][+-]?\d+)?)"
    r" ?(?<after>[^\d.,].*)?$"
)
_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_GROUPED_INTEGER = r"^ *[+-]?(?:0|[1-9]\d{0,2}(?:\.\d{3})*) *$"
_CANONICAL = r"^-?(?:0|[1-9][0-9]{{0,14}})(?:[{}][0-9]+)?$"
_DURATION = r"^(?:1899-12-3[01] )?(\d+):([0-5]\d)(?::([0-5]\d))?$"  # Excel prefixes its day zero
_THOUSANDS_SEPARATORS = {".": f"[,{_GROUPING}]", ",": f"[.{_GROUPING}]"}  # by decimal separator
_NUMBER_PATTERNS = {
    point: rf"^[+-]?(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)(?:[{point}]\d*)?(?:[eE][+-]?\d+)?$"
    for point, group in _THOUSANDS_SEPARATORS.items()
}


class DecimalSeparators:
    """Infers the decimal separator from a file's numeric `columns`, unless it is `explicit`."""

    def __init__(self, raw: RawTable, columns: Iterable[pl.Series], explicit: str | None) -> None:
        self._raw, self._explicit = raw, explicit
        texts, masks = [cells for cells in columns if cells.dtype == pl.String], raw.numeric_masks
        self._floats = {cells.name: _cast_to_float(cells) for cells in texts}
        self._texts = {c.name: c.filter(~masks[c.name]) if c.name in masks else c for c in texts}

    def infer_for_column(self, cells: pl.Series) -> str | None:
        """Return the explicit separator, else that of `cells`, else that of the whole file."""
        if self._explicit or self._has_grouped_integers(cells):
            return self._explicit
        return _vote_on_separator([self._texts.get(cells.name, cells)]) or self._file_separator

    def infer_for_all_columns(self) -> str | None:
        """Return the explicit separator, or else the one on which all columns agree."""
        separators = {_vote_on_separator([cells]) for cells in self._texts.values()} - {None}
        return self._explicit or (separators.pop() if len(separators) == 1 else None)

    def cast_to_float(self, cells: pl.Series) -> pl.Series:
        """Return the cells that a plain cast parses correctly, and null for the others.

        `1.234` is among them only if the point is known to be the decimal separator.
        """
        if cells.name not in self._floats:
            return _cast_to_float(cells)
        numbers = self._floats[cells.name]
        if self._is_point_decimal and (self._explicit or not self._has_grouped_integers(cells)):
            return numbers
        is_numeric = self._raw.numeric_masks.get(cells.name, np.zeros(len(cells), bool))
        return numbers.set(pl.Series(~is_numeric), None)

    def _has_grouped_integers(self, cells: pl.Series) -> bool:
        """`900` beside `1.100`: a program that pads its decimals would have written `900.000`."""
        if self._raw.separator in ("", ";") or not has_thousands_separators(cells):
            return False
        has_point = cells.str.contains(".", literal=True)
        is_padded = cells.filter(has_point).str.ends_with("0").any()
        return is_padded and cells.filter(~has_point).str.contains("[1-9]").any()

    @cached_property
    def _file_separator(self) -> str | None:
        return _vote_on_separator(self._texts.values())

    @cached_property
    def _is_point_decimal(self) -> bool:
        if self._explicit or self._raw.separator == ";":
            return (self._explicit or self._file_separator) == "."
        has_commas = any(
            self._floats[name].count() < self._raw.frame[name].count()
            and cells.str.contains(",", literal=True).any()
            for name, cells in self._texts.items()
        )
        return not has_commas or self._file_separator != ","


def has_thousands_separators(cells: pl.Series) -> bool:
    """Return whether all numbers in `cells` may be integers with points between their thousands."""
    if cells.dtype != pl.String:
        return False
    head = filter(None, cells.head(20).to_list())  # enough to rule out nearly every column
    if any(re.search(r"\d", cell) and not re.match(_GROUPED_INTEGER, cell) for cell in head):
        return False
    is_other = pl.first().str.contains(r"\d") & ~pl.first().str.contains(_GROUPED_INTEGER)
    return not cells.to_frame().select(is_other.any()).item()


def find_decimal_separator(chunks: Iterable[pl.Series]) -> str | None:
    """Return a column's separator if all cells are unambiguous numbers, unlike `007` or `1.234`."""
    candidates, has_separator, is_resolved = [".", ","], False, False
    for cells in chunks:
        if cells.dtype != pl.String:
            return None
        candidates = [c for c in candidates if cells.str.contains(_CANONICAL.format(c)).all()]
        if not candidates:
            return None
        decimals = cells.filter(cells.str.contains("[.,]"))
        has_separator |= not decimals.is_empty()
        is_resolved |= not decimals.str.contains(_AMBIGUOUS).all()
    return candidates[0] if is_resolved or not has_separator else None


def _vote_on_separator(columns: Iterable[pl.Series]) -> str | None:
    """Return the separator that parses more distinct cells, or None for a tie."""
    margin = 0
    for cells in columns:
        numbers = normalize_cells(cells.drop_nulls().unique()).str.extract(NUMBER_WITH_UNIT, 2)
        point, comma = (int(numbers.str.contains(_NUMBER_PATTERNS[s]).sum()) for s in ".,")
        margin += point - comma
    return None if margin == 0 else "." if margin > 0 else ","


def _cast_to_float(cells: pl.Series) -> pl.Series:
    # A cast through text keeps a Float32 68.97 at 68.97.
    is_exact = cells.dtype == pl.String or (cells.dtype.is_numeric() and cells.dtype != pl.Float32)
    return (cells if is_exact else cast_to_text(cells)).cast(pl.Float64, strict=False)


def parse_decimals(texts: pl.Series, separator: str) -> Array:
    """Return the numbers in `texts` under this decimal `separator`, and NaN for other text."""
    digits = pl.first().str.replace_all(_THOUSANDS_SEPARATORS[separator], "")
    digits = digits.str.replace(separator, ".", literal=True)
    number = pl.when(pl.first().str.contains(_NUMBER_PATTERNS[separator])).then(digits)
    return texts.to_frame().select(number.cast(pl.Float64, strict=False)).to_series().to_numpy()


def parse_numbers(
    cells: pl.Series, field: FieldSpec, unit: Unit, separators: DecimalSeparators
) -> ParsedColumn:
    """Return numbers in the unit of `field`. A cell is in `unit` unless it states another."""
    if cells.dtype == pl.Duration and field.declared_unit.quantity == "duration":
        cells, unit = cells.dt.total_microseconds() / 1e6, get_field_unit("s")
    floats = separators.cast_to_float(cells)
    floats = floats.clear(len(cells)) if unit is CLOCK else floats
    values = _convert_to_field_unit(floats.to_numpy(), field, unit)
    is_unparsable, has_unit = np.zeros((2, len(cells)), bool)
    if unit is HHMM:
        is_unparsable = np.isnan(values) & (np.abs(floats.to_numpy()) > 0)
    conversions = (_describe_conversion(unit, field),)
    if floats.null_count() <= cells.null_count():
        return ParsedColumn(values, is_unparsable, conversions, has_unit=has_unit)
    rows = (floats.is_null() & cells.is_not_null()).arg_true().to_numpy()
    rest = _parse_formatted_numbers(cells, rows, field, unit, separators)
    values[rows], is_unparsable[rows], has_unit[rows] = (
        rest.values,
        rest.is_unparsable,
        rest.has_unit,
    )
    parsed = ParsedColumn(values, is_unparsable, conversions + rest.conversions, has_unit=has_unit)
    return replace(parsed, cell_units=rest.cell_units)


def _parse_formatted_numbers(
    cells: pl.Series, rows: Array, field: FieldSpec, unit: Unit, separators: DecimalSeparators
) -> ParsedColumn:
    """Parse the cells in `rows`, which have a local format, a unit or other text."""
    target, text = field.declared_unit, normalize_cells(cells.gather(rows))
    parts = text.str.extract_groups(NUMBER_WITH_UNIT).struct.unnest()
    digits = parts["number"]
    separator = separators.infer_for_column(cells) if digits.str.contains("[.,]").any() else "."
    if separator is None and len(ambiguous := digits.str.contains(_AMBIGUOUS).arg_true()):
        reason = Message(
            "ambiguous_decimal_separator",
            "has {text}, which may have a decimal or a thousands separator. "
            "Name the decimal separator with {options}",
            text=digits[ambiguous[0]],
            options=Joined([Option("decimal", "."), Option("decimal", ",")], " or "),
        )
        raise AmbiguousColumnError(reason, int(rows[ambiguous[0]]))
    numbers = parse_decimals(digits, separator or ".")
    labels = parts["before"].fill_null(parts["after"])
    units = map_distinct(labels, lambda s: target.find_convertible(s) if s else unit, object)
    has_unit = labels.is_not_null().to_numpy() & ~np.isnan(numbers)
    cell_units = tuple(filter(None, dict.fromkeys(units[has_unit].tolist())))
    if target.quantity == "duration":
        is_clock = (seconds := parse_clock_durations(text)) >= 0
        has_unit, cell_units = has_unit | is_clock, cell_units + (CLOCK,) * any(is_clock)
        numbers, units[is_clock] = np.fmax(numbers, seconds), get_field_unit("s")
    values, conversions = np.full(len(rows), np.nan), []
    for cell_unit in filter(None, dict.fromkeys(units.tolist())):
        mask = np.equal(units, np.array(cell_unit))
        values[mask] = _convert_to_field_unit(numbers[mask], field, cell_unit)
        conversions.append(_describe_conversion(cell_unit, field))
    conversions.append("decimal comma" if separator == "," else "")
    # Under a header that states h:mm, 135 is neither minutes nor hours.
    is_unknown_unit = ~units.astype(bool) | np.equal(units, np.array(CLOCK))
    is_unparsable = (np.isnan(numbers) | is_unknown_unit) & text.is_not_null().to_numpy()
    parsed = ParsedColumn(values, is_unparsable, tuple(conversions), has_unit=has_unit)
    return replace(parsed, cell_units=cell_units)


def parse_clock_durations(text: pl.Series) -> Array:
    """Return the seconds in cells such as `1:35` or `1:35:20`, and NaN for other text."""
    parts = text.str.extract_groups(_DURATION).struct.unnest()
    hours, minutes, seconds = parts.cast(pl.Float64, strict=False)
    return (hours * 3600 + minutes * 60 + seconds.fill_null(0)).to_numpy()


def _convert_to_field_unit(numbers: Array, field: FieldSpec, unit: Unit) -> Array:
    numbers = numbers.copy()  # an array from Polars is read-only
    for sentinel in field.missing_values:
        numbers[numbers == sentinel] = np.nan
    with np.errstate(over="ignore", invalid="ignore"):
        if unit is HHMM:
            hours, minutes = np.divmod(numbers, 100)
            is_valid = (minutes < 60) & (minutes % 1 == 0)
            numbers, unit = np.where(is_valid, 60 * hours + minutes, np.nan), get_field_unit("min")
        return unit.to(field.declared_unit, numbers)


def _describe_conversion(unit: Unit, field: FieldSpec) -> str:
    if unit == field.declared_unit:
        return ""
    return f"{unit.name} to {field.unit or 'a ratio'}" + (unit.remark and f" at {unit.remark}")
