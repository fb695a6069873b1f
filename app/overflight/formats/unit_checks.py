"""Checks of one column's values against its field: a wrong unit, or another quantity."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from overflight.errors import Joined, Message
from overflight.formats.cells import ParsedColumn, cast_to_text
from overflight.formats.column_matching import ColumnMatch, build_column_option
from overflight.schema.batch import Array, is_present
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.units import Unit, list_convertible_units
from overflight.schema.validation import InputError

# Fewer values than these may be outliers, so they do not overrule a field's exact header.
_MIN_VALUES_TO_REJECT_UNIT = 20
_MIN_VALUES_TO_REJECT_NAME = 3
_MAX_INVALID_FRACTION = 0.05
_MAX_INVALID_FRACTION_IF_DISTINCT = 0.005
_SENTINEL = re.compile(r"9+(?:\.9+)?|255|32767|65535")  # what loggers write for a missing value


def get_unlabelled_values(parsed: ParsedColumn) -> Array:
    """Return the numbers of the cells that state no unit."""
    present = is_present(parsed.values)
    return parsed.values[present if parsed.has_unit is None else present & ~parsed.has_unit]


def get_column_unit(match: ColumnMatch, field: FieldSpec) -> Unit | None:
    """Return the unit of the column's numbers, or None if it is not convertible for `field`."""
    unit = field.declared_unit
    return unit if match.unit is None else unit.find_convertible(match.unit)


def is_plausible_in(values: Array, unit: Unit, field: FieldSpec) -> bool:
    """Return whether `values`, read as `unit`, have a typical median and are nearly all valid."""
    converted = unit.to(field.declared_unit, values[:: len(values) // 10_000 + 1])
    low, high = field.typical_range or (-np.inf, np.inf)
    is_typical = low <= np.median(converted) <= high
    return bool(is_typical and field.find_invalid(converted).mean() <= _MAX_INVALID_FRACTION)


def suggest_units(field: FieldSpec, column: str, units: Iterable[Unit]) -> Message:
    """Return the options that read `column` in one of `units`, or that confirm the field's unit."""
    options = Joined([build_column_option(field, column, unit.name) for unit in units], " or ")
    confirmation = build_column_option(field, column, field.unit or "ratio")
    template = "{options}, or {confirmation} if that is right"
    return Message("unit_options", template, options=options, confirmation=confirmation)


def check_hhmm(cells: pl.Series, values: Array, match: ColumnMatch, field: FieldSpec) -> None:
    """Raise InputError if a duration column that states no unit looks like hours and minutes."""
    if match.unit or field.unit != "min" or not (values >= 100).any():
        return
    distinct = np.unique(values[is_present(values)])
    if not (np.isfinite(distinct).all() and np.isin(distinct % 100, np.arange(60)).all()):
        return
    is_padded = cast_to_text(cells).str.contains(r"^\s*0\d{3}\s*$").any()
    # A spreadsheet drops the leading zero, but leaves a gap from 159 to 200.
    has_gap = ((np.diff(distinct) <= 50) & (np.diff(distinct // 100) == 1)).any()
    if is_padded or (has_gap and len(distinct) >= _MIN_VALUES_TO_REJECT_UNIT):
        number = int(values[values >= 100][0])
        options = [build_column_option(field, match.column, unit) for unit in ("hhmm", "min")]
        raise InputError(
            "ambiguous_duration",
            "the column {column!r} has {number:04}, which may be {hours} h {minutes} min or "
            "{number} min. Add {options}",
            column=match.column,
            number=number,
            hours=number // 100,
            minutes=number % 100,
            options=Joined(options, " or "),
        )


def check_unit(parsed: ParsedColumn, match: ColumnMatch, field: FieldSpec) -> list[Message]:
    """Raise InputError if the values are in another unit. Return a warning if they may be."""
    is_declared_unit = match.is_field_name and get_column_unit(match, field) == field.declared_unit
    if match.unit is not None and not is_declared_unit:
        return []
    values = get_unlabelled_values(parsed)
    if match.is_field_name and len(values) < _MIN_VALUES_TO_REJECT_UNIT:
        return []
    if not (units := _find_likelier_units(values, field)):
        if match.unit is None:
            _check_upper_tail(values, match, field)
        return []
    finding = Message(
        "implausible_median",
        "column {column!r} has a median of {median:.6g}, which is not likely for {field}. "
        "State its unit: {options}",
        column=match.column,
        median=float(np.median(values)),
        field=field.name,
        options=suggest_units(field, match.column, units[:3]),
    )
    # A header such as distance_m is trusted unless the values are far from typical.
    low, high = field.typical_range or (-np.inf, np.inf)
    is_near = min(low / 2, low * 2) <= np.median(values) <= 2 * high
    is_valid = field.find_invalid(values).mean() <= _MAX_INVALID_FRACTION
    if not (match.is_field_name and is_near and is_valid):
        raise InputError(finding.code, "the {finding}", finding=finding)
    return [Message(finding.code, "The {finding}", finding=finding)]


def _check_upper_tail(values: Array, match: ColumnMatch, field: FieldSpec) -> None:
    """Raise InputError if many `values` exceed `field.maximum` but fit a similar unit."""
    if field.maximum is None or np.count_nonzero(is_high := values > field.maximum) < 2:
        return
    distinct, target = np.unique(values[is_high]), field.declared_unit
    sentinels = [value for value in distinct[-10:].tolist() if _SENTINEL.fullmatch(f"{value:.10g}")]
    values = values[~np.isin(values, sentinels)]
    high_count = int(np.count_nonzero(values > field.maximum))
    is_varied = len(distinct) >= _MIN_VALUES_TO_REJECT_UNIT
    max_fraction = _MAX_INVALID_FRACTION_IF_DISTINCT if is_varied else _MAX_INVALID_FRACTION
    if high_count < max(2, max_fraction * len(values)):
        return
    if units := [
        unit
        for unit in list_convertible_units(target)
        if unit.is_similar_to(target) and not unit.remark
        if 10 * np.count_nonzero(unit.to(target, values) > field.maximum) <= high_count
        if is_plausible_in(values, unit, field)
    ]:
        raise InputError(
            "values_above_range",
            "the column {column!r} states no unit, and {count:,} of its values exceed {limit}, "
            "so it may be in {unit}. Add {options}",
            column=match.column,
            count=high_count,
            limit=f"{field.maximum:,.10g} {field.unit}",
            unit=units[0].label,
            options=suggest_units(field, match.column, units),
        )


def is_false_match(parsed: ParsedColumn, match: ColumnMatch, field: FieldSpec) -> bool:
    """Return whether the column of an optional field has only a name in common with it."""
    is_intended = field.required or match.is_explicit or (match.is_field_name and match.unit)
    if is_intended or field.field_type in (FieldType.TEXT, FieldType.CODE):
        return False
    if not (is_invalid := parsed.is_unparsable | field.find_invalid(parsed.values)).any():
        return False
    invalid_count = int(np.count_nonzero(is_invalid))
    cell_count = int(np.count_nonzero(parsed.is_unparsable | is_present(parsed.values)))
    if match.is_field_name:
        return invalid_count == cell_count >= _MIN_VALUES_TO_REJECT_NAME
    return 2 * invalid_count > cell_count


def _find_likelier_units(values: Array, field: FieldSpec) -> list[Unit]:
    """Return the units that make the median typical, if the declared unit does not."""
    low, high = field.typical_range or (field.minimum, field.maximum)
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    finite = values[np.abs(values) < 1e15]
    finite = finite[:: len(finite) // 10_000 + 1]
    if 2 * np.count_nonzero((finite >= low) & (finite <= high)) > len(finite):
        return []  # implies a typical median, and is faster to test
    if not len(finite) or low <= (median := np.median(finite, keepdims=True))[0] <= high:
        return []
    target = field.declared_unit
    return [u for u in list_convertible_units(target) if low <= u.to(target, median)[0] <= high]
