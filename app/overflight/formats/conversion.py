"""Convert the columns of a `RawTable` to the fields of a schema."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from overflight.errors import Message, Option
from overflight.formats import column_matching, text_columns, time_columns, unit_checks
from overflight.formats.cells import AmbiguousColumnError, ParsedColumn, cast_to_text
from overflight.formats.column_matching import ColumnMatch, is_quantity, parse_time_unit
from overflight.formats.list_columns import parse_lists
from overflight.formats.numbers import DecimalSeparators, parse_numbers
from overflight.formats.raw_table import RawTable
from overflight.formats.table import ColumnMapping, ReadOptions, UnitSource
from overflight.formats.zones import localize_times
from overflight.schema.batch import Array, is_present
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.units import Unit, list_convertible_units
from overflight.schema.validation import InputError, RowError

_HOUR_NAMES = ("hour", "hora", "heure")


class ColumnConverter:
    """Converts each field that has a column or a constant, and records how."""

    def __init__(self, raw: RawTable, schema: Schema, options: ReadOptions) -> None:
        self.raw, self.schema, self.options = raw, schema, options
        self.zone = options.source_zone
        self.matches = column_matching.match_columns(raw, schema, options)
        self.values: dict[str, Array] = {}
        self.row_errors: list[RowError] = []
        self.mappings: dict[str, ColumnMapping] = {}
        self.notes: list[Message] = []
        self.deferred_fields: list[FieldSpec] = []  # lists, if `raw.is_scalar_only`
        self.skipped: dict[str, Message] = {}  # field -> why its column was not read
        self.cell_units: dict[str, tuple[Unit, ...]] = {}  # for each numeric field that was read
        self.unlabelled: dict[str, Array] = {}  # field -> its numbers that have no stated unit
        self._resolved_columns: dict[str, str] = {}  # field -> HEADER[:UNIT]
        self._date_order: Any = options.date_order
        numeric = [f for f in schema.fields if f.name in self.matches and is_quantity(f)]
        self._separators = DecimalSeparators(raw, map(self._get_cells, numeric), options.decimal)
        for field in schema.fields:
            if field.name in options.constants:
                self._convert_constant(field, options.constants[field.name])
            elif (match := self.matches.get(field.name)) is None:
                continue
            elif field.field_type is FieldType.LIST and raw.is_scalar_only:
                self.mappings[field.name] = ColumnMapping(field.name, match.column)
                self.deferred_fields.append(field)
            else:
                self._convert_column(field)

    def get_resolved_options(self) -> ReadOptions:
        """Return options under which any other chunk of the file is read as this one was."""
        columns = {**self.options.columns, **self._resolved_columns}
        decimal = cast("Any", self._separators.infer_for_all_columns())
        return replace(self.options, columns=columns, date_order=self._date_order, decimal=decimal)

    def apply_zones(self) -> None:
        """Localize every time field. Raise InputError if one needs a zone and has none."""
        for field, offset_column in self.schema.offset_columns.items():
            if field.name in self.values:
                is_naive = np.isnan(self.values[offset_column])
                self._apply_zone(field, is_naive & is_present(self.values[field.name]))

    def _apply_zone(self, field: FieldSpec, is_naive: Array) -> None:
        if (localized := localize_times(self.values, self.schema, field, self.options)) is None:
            if field.needs_zone and is_naive.any():
                raise InputError(
                    "zone_required",
                    "{location}: {field} has no zone, and the result depends on it. "
                    "Add {option}, such as {example}",
                    location=self.raw.describe_location(int(is_naive.argmax())),
                    field=field.name,
                    option=Option("timezone"),
                    example=Option("timezone", "UTC"),
                )
            return
        self.values |= localized.columns
        self.row_errors += localized.row_errors
        if localized.ambiguous_count:
            template = (
                "{count:,} of the times are in an hour that the clocks repeat, and their order "
                "does not show which occurrence is meant: the first was taken"
            )
            self.notes.append(Message("ambiguous_times", template, count=localized.ambiguous_count))
        if self.zone and is_naive.any():
            mapping = self.mappings[field.name]
            conversion = ", ".join(filter(None, (mapping.conversion, f"in {self.zone.key}")))
            self.mappings[field.name] = replace(mapping, conversion=conversion)

    def _get_cells(self, field: FieldSpec) -> pl.Series:
        match, value_map = self.matches[field.name], self.options.value_maps.get(field.name)
        cells = self.raw.frame[match.column]
        if match.clock:
            cells = time_columns.join_date_and_clock(cells, self.raw.frame[match.clock])
        return text_columns.map_cells(cells, field, value_map) if value_map else cells

    def _convert_constant(self, field: FieldSpec, text: str) -> None:
        option, row_count = Option("set", field.name), len(self.raw.lines)
        try:
            parsed, errors = self._parse_cells(pl.Series([text]), field, ColumnMatch("", 0))
        except AmbiguousColumnError as error:
            reason = error.reason
            raise InputError(
                reason.code, "{option} {reason}", option=option, reason=reason
            ) from None
        if errors or not is_present(parsed.values)[0] or field.find_invalid(parsed.values)[0]:
            template, reason = "{option} {reason}; got {text!r}", field.invalid_reason
            raise InputError(reason.code, template, option=option, reason=reason, text=text[:80])
        self.values[field.name] = parsed.values[np.zeros(row_count, np.intp)]
        if parsed.offsets is not None:
            self.values[self.schema.offset_columns[field]] = np.repeat(parsed.offsets, row_count)
        self.mappings[field.name] = ColumnMapping(field.name, None, text)

    def _convert_column(self, field: FieldSpec) -> None:
        match = self.matches[field.name]
        if field.field_type is FieldType.TIME:
            match = self.matches[field.name] = _pair_date_and_clock(self.raw, match)
        if is_quantity(field) and unit_checks.get_column_unit(match, field) is None:
            self._reject_unit(field, match)
            return
        try:
            parsed, errors = self._parse_cells(cells := self._get_cells(field), field, match)
        except AmbiguousColumnError as error:
            raise InputError(
                error.reason.code,
                "{location}: the column {column!r} {reason}",
                location=self.raw.describe_location(error.row),
                column=match.header,
                reason=error.reason,
            ) from None
        if is_quantity(field):
            if not parsed.cell_units:
                unit_checks.check_hhmm(cells, parsed.values, match, field)
            self.notes += unit_checks.check_unit(parsed, match, field)
        is_empty = len(parsed.values) and not errors and not is_present(parsed.values).any()
        if unit_checks.is_false_match(parsed, match, field):
            cause = Message("invalid_values", "its values are not {allowed}", allowed=field.allowed)
            self._skip_column(field, match, cause, cause)
        elif is_empty and not match.is_explicit and (fallback := self._find_fallback(field, match)):
            template = "The column {column!r} has no values, and was skipped"
            self.notes.append(Message("empty_column", template, column=match.header))
            self.matches[field.name] = fallback
            self._convert_column(field)
        else:
            self._store_column(field, match, parsed)
            self.row_errors += errors

    def _parse_cells(
        self, cells: pl.Series, field: FieldSpec, match: ColumnMatch
    ) -> tuple[ParsedColumn, list[RowError]]:
        if field.field_type is FieldType.LIST:
            lists, errors = parse_lists(cells, field, self.options)
            return ParsedColumn(lists, np.zeros(len(lists), bool)), errors
        if field.field_type is FieldType.TIME:
            zone = column_matching.extract_zone(f"{match.clock} {match.unit} {match.column}")
            order, time_unit = self.options.date_order, parse_time_unit(match.unit)
            parsed = time_columns.parse_time_column(cells, order, time_unit, zone)
        elif field.field_type is FieldType.FLAG:
            is_alias = not match.is_field_name
            parsed = text_columns.parse_flag_column(cells, field, accept_amounts=is_alias)
        elif is_quantity(field):
            unit = unit_checks.get_column_unit(match, field) or field.declared_unit
            parsed = parse_numbers(cells, field, unit, self._separators)
        else:
            parsed = text_columns.parse_text_column(cells, field)
        if not len(rows := np.flatnonzero(parsed.is_unparsable)):
            return parsed, []
        pairs = zip(rows.tolist(), cast_to_text(cells.gather(rows)), strict=True)
        return parsed, [
            RowError(row, field.name, field.invalid_reason, text) for row, text in pairs
        ]

    def _store_column(self, field: FieldSpec, match: ColumnMatch, parsed: ParsedColumn) -> None:
        name = field.name
        self.values[name] = parsed.values
        if parsed.offsets is not None:
            self.values[self.schema.offset_columns[field]] = parsed.offsets
        if parsed.variants and name not in self.schema.group_keys:
            self.notes.append(_describe_variants(name, *parsed.variants))
        conversion = ", ".join(filter(None, dict.fromkeys(parsed.conversions)))
        unit_source = _get_unit_source(parsed, match, field)
        self.mappings[name] = ColumnMapping(name, match.header, conversion, unit_source)
        if is_quantity(field):
            unit: str | None = match.unit or field.unit
            self.cell_units[name] = parsed.cell_units
            if match.unit is None and (values := unit_checks.get_unlabelled_values(parsed)).any():
                self.unlabelled[name] = values
        else:
            unit = parsed.time_unit or parse_time_unit(match.unit)
        self._resolved_columns[name] = f"{match.header}:{unit}" if unit else match.header
        self._date_order = parsed.date_order or self._date_order

    def _reject_unit(self, field: FieldSpec, match: ColumnMatch) -> None:
        """Raise InputError for an inconvertible unit, or skip the column if it is unrelated."""
        units = ", ".join(u.name for u in list_convertible_units(field.declared_unit)) or field.unit
        option = column_matching.build_column_option(field, match.column, "UNIT")
        template = "{unit!r} is not a unit of {field}"
        summary = Message("unknown_unit", template, unit=match.unit, field=field.name)
        template = "{summary}. Add {option} with one of {units}"
        cause = Message(summary.code, template, summary=summary, option=option, units=units)
        is_intended = field.required or match.is_explicit or match.is_field_name
        if is_intended or column_matching.is_same_quantity(match.unit or "", field):
            template = "the column {column!r} cannot be read: {cause}"
            raise InputError(cause.code, template, column=match.column, cause=cause)
        self._skip_column(field, match, summary, cause)

    def _skip_column(
        self, field: FieldSpec, match: ColumnMatch, summary: Message, cause: Message
    ) -> None:
        """`summary` becomes plain text, so unlike `cause` it must not hold an `Option`."""
        name, column = field.name, match.header
        self.mappings[name] = ColumnMapping(name, column, f"skipped: {summary}")
        self._resolved_columns[name], self.skipped[name] = "", cause
        template = "The column {column!r} was not read as {field}: {cause}"
        self.notes.append(
            Message("column_skipped", template, column=column, field=name, cause=cause)
        )

    def _find_fallback(self, field: FieldSpec, match: ColumnMatch) -> ColumnMatch | None:
        """Return the best unused, non-empty column that ranks after `match`."""
        used = {column for m in self.matches.values() for column in (m.column, m.clock)}
        candidates = column_matching.find_candidates(self.raw, field)
        fallbacks = (m for m in candidates if m.rank > match.rank and m.column not in used)
        return next((m for m in fallbacks if self.raw.frame[m.column].count()), None)


def _pair_date_and_clock(raw: RawTable, match: ColumnMatch) -> ColumnMatch:
    """Return `match` with a second column, if its own has only the date or the time of day."""
    cells = raw.frame[match.column]
    dates, clocks = (
        [c for c in column_matching.find_named_columns(raw, names) if c != match.column]
        for names in (column_matching.DATE_NAMES, column_matching.CLOCK_NAMES)
    )
    if match.clock or not (dates or clocks):
        return match
    if dates and time_columns.is_clock_column(cells):
        return replace(match, column=dates[0], clock=match.column)
    for clock in clocks if time_columns.is_date_column(cells) else ():
        words = column_matching.split_words(clock)
        if words[0] in _HOUR_NAMES or time_columns.is_clock_column(raw.frame[clock]):
            return replace(match, clock=clock, unit=match.unit or parse_time_unit(words[-1]))
    return match


def _describe_variants(field: str, first: str, second: str) -> Message:
    template = (
        "{a!r} and {b!r} were read as different values of {field}. To merge them, add {option}"
    )
    option = Option("map", f"{field}={first}:{second}")
    return Message("name_variants", template, a=first, b=second, field=field, option=option)


def _get_unit_source(parsed: ParsedColumn, match: ColumnMatch, field: FieldSpec) -> UnitSource:
    if not is_quantity(field) or parsed.cell_units:
        return UnitSource.STATED
    if match.unit is None:
        return UnitSource.ASSUMED
    is_declared_unit = unit_checks.get_column_unit(match, field) == field.declared_unit
    return UnitSource.FIELD_NAME if match.is_field_name and is_declared_unit else UnitSource.STATED
