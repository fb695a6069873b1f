"""The plausibility stage, which every reader applies after conversion. A `Schema` configures it.

It finds outliers, units that other columns or the domain contradict, and unused columns that would
change the result.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from overflight.errors import Joined, Message
from overflight.formats.cells import cast_to_text, map_distinct, normalize_cells
from overflight.formats.column_matching import (
    PERIOD_WORDS,
    UNIT_WORDS,
    build_column_option,
    split_header,
    split_words,
)
from overflight.formats.conversion import ColumnConverter
from overflight.formats.numbers import NUMBER_WITH_UNIT, parse_clock_durations, parse_decimals
from overflight.formats.table import ColumnMapping, ReadOptions, Table, UnitSource
from overflight.formats.text_columns import merge_name_variants
from overflight.formats.unit_checks import is_plausible_in, suggest_units
from overflight.schema.batch import Array, Mask, RecordBatch, is_present
from overflight.schema.fields import FieldSpec, Schema, UnitEvidence
from overflight.schema.units import (
    CLOCK,
    HHMM,
    Unit,
    find_unit,
    get_field_unit,
    list_convertible_units,
)
from overflight.schema.validation import InputError, RowError, compute_valid_mask

MAX_SAMPLE_ROWS = 2000
# Only a gross misfit overrules a header, and a few rows show it. Every batch runs this check.
MAX_OVERRULING_SAMPLE_ROWS = 200
# In an unbracketed header, other unit symbols are too often something else, as in "Gate F".
_UNAMBIGUOUS_UNITS = {"ft", "feet", "kt", "kts", "knots", "lb", "lbs", "nm", "mph", "kph"}
_IMPLIED_UNITS = {"FL": ("FL", "ft"), CLOCK.name: ("h",), HHMM.name: ("h",)}
_PERIOD_QUALIFIERS = {"of", "in", "time", "length", "duration", "size", "reference", "counting"}
_MINUTE, _KNOT = get_field_unit("min"), get_field_unit("kt")
_FILES_ONLY = Message("file_option", "applies to files, not JSON")


def find_outliers(
    schema: Schema, rows: RecordBatch, row_errors: Sequence[RowError] = ()
) -> list[RowError]:
    """Return an error for each implausible measurement among the `rows` with no `row_errors`."""
    if schema.find_outliers is None:
        return []
    if not len(indices := np.flatnonzero(compute_valid_mask(len(rows), row_errors))):
        return []
    outliers = schema.find_outliers(rows.take(indices) if row_errors else rows)
    return [outlier.with_row(int(indices[outlier.row])) for outlier in outliers]


def reject_outliers(schema: Schema, table: Table) -> Table:
    """Return `table` with an error for each implausible measurement."""
    if not (outliers := find_outliers(schema, table.rows, table.row_errors)):
        return table
    row_errors = sorted([*table.row_errors, *outliers], key=lambda error: error.row)
    return replace(table, row_errors=row_errors, outliers=outliers)


def check_json_rows(schema: Schema, table: Table, options: ReadOptions) -> Table:
    """Return `table` after the stage. A JSON key states its unit, as an exact header does."""
    confirmations = ((field.name, f"{field.name}:{field.unit}") for field in schema.fields)
    if options.constants or (options.columns and options.columns.items() - confirmations):
        name = "set" if options.constants else "column"
        raise InputError.from_row_errors([RowError(0, name, _FILES_ONLY)])
    mappings = [
        ColumnMapping(name, name, unit_source=UnitSource.FIELD_NAME)
        for name in {name for e in schema.unit_evidence if e.overrules_header for name in e.fields}
        if name not in options.columns and table.rows.is_present(name).any()
    ]
    check_domain_evidence(schema, table.rows, mappings, can_convert=False)
    return reject_outliers(schema, merge_name_variants(table, schema.group_keys))


def check_unit_evidence(schema: Schema, rows: RecordBatch, converter: ColumnConverter) -> None:
    """Raise InputError if the file shows that a column is not in the unit assumed for it."""
    causes = []
    for name in converter.unlabelled:
        field, column = schema.by_name[name], converter.matches[name].column
        unit, evidence = next(_iterate_candidate_units(field, converter), (None, ""))
        if unit and not _is_ruled_out(schema, _sample_rows(rows), name, unit):
            template = "the column {column!r} states no unit, and {evidence}. Add {options}"
            parameters = {"evidence": evidence, "options": suggest_units(field, column, [unit])}
            causes.append(Message("unit_not_stated", template, column=column, **parameters))
    if causes:
        raise InputError.from_messages(causes, ". And ")
    check_domain_evidence(schema, rows, converter.mappings.values())


def _iterate_candidate_units(
    field: FieldSpec, converter: ColumnConverter
) -> Iterator[tuple[Unit, str]]:
    """Yield each other unit that the file suggests for `field`, with the evidence."""
    values, target = converter.unlabelled[field.name], field.declared_unit
    # A volume in a neighbouring header applies to fuel alone.
    neighbours = (pair for pair in _iterate_neighbour_units(field, converter) if not pair[0].remark)
    for stated, source in chain(_iterate_unit_columns(field, converter), neighbours):
        for unit in list(map(get_field_unit, _IMPLIED_UNITS.get(stated.name, ()))) or [stated]:
            is_other = unit.quantity == target.quantity and unit != target
            if is_other and is_plausible_in(values, unit, field):
                preposition = "" if unit.quantity == "rate" else " in"
                yield unit, f"{source}{preposition} {stated.label}"


def _iterate_neighbour_units(
    field: FieldSpec, converter: ColumnConverter
) -> Iterator[tuple[Unit, str]]:
    """Yield the units of the field's other cells, of similar fields and of unused columns."""
    target, raw, matches = field.declared_unit, converter.raw, converter.matches
    yield from ((unit, "some of its cells are") for unit in converter.cell_units[field.name])
    for name, cell_units in converter.cell_units.items():
        match, declared = matches[name], converter.schema.by_name[name].declared_unit
        header_unit = declared.find_convertible(match.unit) if match.unit else None
        for unit in filter(None, (header_unit, *cell_units)):
            if declared == target or unit.is_similar_to(target):
                yield unit, f"{match.column!r} is"
    used = {match.column for match in matches.values()}
    for column, header in (pair for pair in raw.headers.items() if pair[0] not in used):
        labels = [split.suffix for split in split_header(header) if split.is_bracketed]
        labels += [
            raw.units.get(column),
            *(w for w in split_words(header) if w in _UNAMBIGUOUS_UNITS),
        ]
        for unit in filter(None, map(find_unit, filter(None, labels))):
            if unit.is_similar_to(target):
                yield unit, f"{column!r} is"
    header_units = {match.column: find_unit(match.unit or "") for match in matches.values()}
    speed = next((column for column, unit in header_units.items() if unit is _KNOT), None)
    if field.feet_beside_knots and speed and target not in header_units.values():
        yield get_field_unit("ft"), f"{speed!r} is in knots, so it may be"


def _iterate_unit_columns(
    field: FieldSpec, converter: ColumnConverter
) -> Iterator[tuple[Unit, str]]:
    """Yield the units in columns such as `Fuel UOM`, or for a rate `Period (min)`."""
    target, raw, match = field.declared_unit, converter.raw, converter.matches[field.name]
    field_words = {*split_words(match.header), *split_words(field.name)}
    for column, header in raw.headers.items():
        words = set(split_words(header))
        is_period = target.quantity == "rate" and not words.isdisjoint(PERIOD_WORDS)
        if column == match.column or not (is_period or words & UNIT_WORDS):
            continue
        texts = cast_to_text(raw.frame[column].drop_nulls().unique(maintain_order=True).head(20))
        if is_period:
            subject = {word for word in words - PERIOD_WORDS if not _MINUTE.find_convertible(word)}
            if not subject <= field_words | _PERIOD_QUALIFIERS | UNIT_WORDS:
                continue  # such as `Interval start`
            labels = _parse_periods(texts, [raw.units.get(column, ""), *split_words(header)])
            is_specific = True
        else:
            labels, subject = texts.drop_nulls().to_list(), words - UNIT_WORDS - {"of", "measure"}
            is_specific = not subject or not subject.isdisjoint(field_words)
        units = dict.fromkeys(filter(None, map(target.find_convertible, labels)))
        if is_specific and len(units) > 1:
            raise InputError(
                "mixed_units",
                "the column {unit_column!r} gives several units for {column!r}: {units}. Write the "
                "unit in each cell of {column!r}, after the number, or send a file for each unit",
                unit_column=column,
                column=match.column,
                units=Joined([unit.name for unit in units]),
            )
        for unit in units:
            if is_specific or (unit.is_similar_to(target) and not unit.remark):
                yield unit, f"the column {column!r} gives values"


def _parse_periods(cells: pl.Series, header_labels: Sequence[str]) -> list[str]:
    """Return the rate unit for each of the distinct `cells`, or [] unless all are period lengths.

    A column named `Interval` may instead number the intervals, or give their times of day.
    """
    texts = normalize_cells(cells).drop_nulls()
    header_unit = next(filter(None, map(_MINUTE.find_convertible, header_labels)), None)
    is_length = header_unit is not None or len(texts) == 1
    numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    rates = []
    for text, number, clock_s in zip(texts, numbers, parse_clock_durations(texts), strict=True):
        if number is None:
            minutes = clock_s / 60 if is_length else np.nan
        elif header_unit:
            minutes = number * header_unit.size / 60
        else:  # minutes, unless the number is more likely in seconds or in hours
            minutes = {900: 15, 1800: 30, 3600: 60, 1: 60 * is_length}.get(number, number)
            minutes = minutes if minutes % 5 == 0 and minutes <= 1440 else np.nan
        is_word = number is None and np.isnan(clock_s)
        rates.append(f"per {text.removeprefix('per ')}" if is_word else f"per {minutes:.0f} min")
    return rates if all(map(get_field_unit("per h").find_convertible, rates)) else []


def check_combined_evidence(schema: Schema, tables: Sequence[Table]) -> None:
    """Test files with the same headers together, because one alone may have too few rows."""
    groups: dict[tuple[ColumnMapping, ...], list[RecordBatch]] = {}
    for table in tables:
        mappings = tuple(m for m in table.mappings if m.unit_source is not UnitSource.STATED)
        groups.setdefault(mappings, []).append(table.rows)
    for mappings, batches in groups.items():
        if len(batches) > 1 and schema.unit_evidence:
            sample = RecordBatch.concat(list(map(_sample_rows, batches)))
            check_domain_evidence(schema, sample, mappings)


def check_domain_evidence(
    schema: Schema,
    rows: RecordBatch,
    mappings: Iterable[ColumnMapping],
    *,
    can_convert: bool = True,
) -> None:
    """Raise InputError if another unit explains `rows` and the assumed one does not."""
    unstated = {m.field: m for m in mappings if m.unit_source is not UnitSource.STATED}
    is_assumed = any(m.unit_source is UnitSource.ASSUMED for m in unstated.values())
    if not unstated or not schema.unit_evidence or (len(rows) < 2 and not is_assumed):
        return
    sample = _sample_rows(rows, MAX_SAMPLE_ROWS if is_assumed else MAX_OVERRULING_SAMPLE_ROWS)
    causes: dict[Joined, Message] = {}  # by suggested options, which several checks may share
    for evidence in schema.unit_evidence:
        for options, cause in _find_better_units(evidence, schema, sample, unstated, can_convert):
            causes.setdefault(options, cause)
    if causes:
        raise InputError.from_messages(list(causes.values()), ". Or ")


def _find_better_units(
    evidence: UnitEvidence,
    schema: Schema,
    sample: RecordBatch,
    mappings: Mapping[str, ColumnMapping],
    can_convert: bool,
) -> Iterator[tuple[Joined, Message]]:
    """Yield the options and the message for each unit that fits `sample`, best first."""
    headers = {
        schema.by_name[name]: str(mappings[name].header)
        for name in evidence.fields
        if name in mappings
        and (evidence.overrules_header or mappings[name].unit_source is UnitSource.ASSUMED)
    }
    if not headers or not evidence.compute_misfit(sample) > 1:
        return
    misfits = {
        unit: evidence.compute_misfit(_convert_rows(sample, headers, unit))
        for unit in filter(None, map(find_unit, evidence.units))
    }
    remedy = "Add {options}, or" if can_convert else "Convert the values to {assumed}, or add"
    for unit in sorted((u for u in misfits if misfits[u] <= 1), key=misfits.__getitem__):
        options = Joined(
            tuple(build_column_option(f, h, unit.name) for f, h in headers.items()), " "
        )
        cause = Message(
            "unit_contradicted",
            "{columns} in {assumed} does not agree with {evidence}, but in {unit} it does. "
            + remedy
            + " {confirmation} if that is right",
            columns=Joined(list(map(repr, headers.values())), " and "),
            assumed=next(iter(headers)).unit,
            evidence=evidence.description,
            unit=unit.label,
            options=options,
            confirmation=Joined(
                [build_column_option(f, h, f.unit) for f, h in headers.items()], " "
            ),
        )
        yield options, cause


def _is_ruled_out(schema: Schema, sample: RecordBatch, name: str, unit: Unit) -> bool:
    """Return whether domain evidence accepts the declared unit of `name` and rejects `unit`."""
    converted = _convert_rows(sample, [schema.by_name[name]], unit)
    return any(
        evidence.compute_misfit(sample) <= 1 < evidence.compute_misfit(converted)
        for evidence in schema.unit_evidence
        if name in evidence.fields
    )


def _convert_rows(rows: RecordBatch, fields: Iterable[FieldSpec], unit: Unit) -> RecordBatch:
    """Return `rows` with `fields` read as `unit`."""
    return rows.replace(**{f.name: unit.to(f.declared_unit, rows[f.name]) for f in fields})


def _sample_rows(rows: RecordBatch, max_row_count: int = MAX_SAMPLE_ROWS) -> RecordBatch:
    """The sample is random, because a stride can be in phase with the rows' order."""
    if len(rows) <= max_row_count:
        return rows
    indices = np.random.default_rng(0).choice(len(rows), max_row_count, replace=False)
    return rows.take(np.sort(indices))


def check_unused_columns(schema: Schema, converter: ColumnConverter, unused: Sequence[str]) -> None:
    """Raise InputError if a skipped or `unused` column may hold one of `schema.decisive_fields`."""
    frame = converter.raw.frame
    causes: list[Message] = []
    # Single fields come first, because their patterns identify a column best.
    for fields in sorted(schema.decisive_fields, key=len):
        if any(_is_resolved(field.name, converter) for field in fields):
            continue
        ignore = build_column_option(fields[0], "")
        for field in (field for field in fields if field.name in converter.skipped):
            column = converter.matches[field.name].column
            if _is_majority(is_present(_parse_distinct_numbers(frame[column], field)[0])):
                raise InputError(
                    "decisive_column_skipped",
                    "the column {column!r} cannot be read as {field}, and would change the result: "
                    "{cause}. Add {ignore} to ignore it",
                    column=column,
                    field=field.name,
                    cause=converter.skipped[field.name],
                    ignore=ignore,
                )
        options = [
            build_column_option(field, column)
            for column in unused
            for field in fields
            if field.header_pattern and re.search(field.header_pattern, column, re.IGNORECASE)
            if _has_valid_values(frame[column], field)
        ]
        if options and (len(fields) == 1 or not causes):
            cause = Message(
                "decisive_column_unused",
                "no column was read as {fields}, but an unused column may hold it. "
                "Add {options}, or {ignore} to ignore it",
                fields=Joined([field.name for field in fields], " or "),
                options=Joined(options, " or "),
                ignore=ignore,
            )
            causes.append(cause)
    if causes:
        raise InputError.from_messages(causes, ". And ")


def describe_similar_columns(
    schema: Schema, converter: ColumnConverter, unused: Sequence[str]
) -> Iterator[Message]:
    """Yield a warning for each `unused` column whose header contains an unread field's name."""
    template = "The column {column!r} was not read. If it holds {field}, add {option}"
    for field in schema.fields if unused else ():
        name = field.name
        if not field.unit or name in converter.skipped or _is_resolved(name, converter):
            continue
        names = (name.rpartition("_")[0] or name, *field.aliases)
        phrases = [f" {' '.join(split_words(alias))} " for alias in names]
        for column in unused:
            text = f" {' '.join(split_words(column))} "
            is_similar = any(phrase in text for phrase in phrases)
            if is_similar and _has_valid_values(converter.raw.frame[column], field):
                option = build_column_option(field, column)
                yield Message("similar_column", template, column=column, field=name, option=option)


def _is_resolved(name: str, converter: ColumnConverter) -> bool:
    """Return whether the field has values, or the user has named or excluded its column."""
    has_values = name in converter.values and is_present(converter.values[name]).any()
    return bool(has_values or name in converter.options.columns)


def _has_valid_values(cells: pl.Series, field: FieldSpec) -> bool:
    """Return whether most distinct values are valid for `field` in some unit."""
    target, readings = field.declared_unit, _parse_distinct_numbers(cells, field)
    units = (target, *list_convertible_units(target))
    converted = (unit.to(target, values) for unit in units for values in readings)
    return any(_is_majority(is_present(v) & ~field.find_invalid(v)) for v in converted)


def _parse_distinct_numbers(cells: pl.Series, field: FieldSpec) -> list[Array]:
    """Return the distinct values under each decimal separator, with NaN for other text."""
    distinct = normalize_cells(cells.drop_nulls().unique(maintain_order=True).head(MAX_SAMPLE_ROWS))
    parts = distinct.drop_nulls().str.extract_groups(NUMBER_WITH_UNIT).struct.unnest()
    labels, target = parts["before"].fill_null(parts["after"]), field.declared_unit
    has_valid_unit = map_distinct(labels, lambda s: not s or bool(target.find_convertible(s)), bool)
    point, comma = (parse_decimals(parts["number"], separator) for separator in ".,")
    readings = np.where(is_present(point), point, comma), np.where(is_present(comma), comma, point)
    is_measured = ~np.isin(readings[0], field.missing_values)
    return [np.where(has_valid_unit, values, np.nan)[is_measured] for values in readings]


def _is_majority(mask: Mask) -> bool:
    return bool(2 * np.count_nonzero(mask) > len(mask))
