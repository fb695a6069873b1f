"""Load files as a `Table`.

`content` decompresses a source, `readers` parses its cells, `column_matching` and `conversion` turn
them into typed columns, the schema validates the rows, and `plausibility` checks the whole.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate

import numpy as np

from overflight.errors import Joined, Message, Option
from overflight.formats import plausibility
from overflight.formats.column_matching import describe_headers, find_candidates, quote_names
from overflight.formats.content import check_shape, read_content
from overflight.formats.conversion import ColumnConverter
from overflight.formats.list_columns import build_log_schema, group_into_lists
from overflight.formats.options import check_field_names
from overflight.formats.raw_table import RawTable, concat_frames
from overflight.formats.readers import read_raw_table
from overflight.formats.table import InputFile, ReadOptions, Table, add_source
from overflight.formats.text_columns import merge_name_variants
from overflight.schema.batch import RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.validation import InputError, RowError


def load_table(
    sources: Sequence[InputFile], schema: Schema, options: ReadOptions | None = None
) -> Table:
    """Return the rows of `sources` in order. Each source has its own format and layout."""
    options = options or ReadOptions()

    def read_source(source: InputFile) -> RawTable:
        return read_raw_table(read_content(source, options), schema, options)

    return load_with_reader(sources, schema, options, read_source)


def load_with_reader(
    sources: Sequence[InputFile],
    schema: Schema,
    options: ReadOptions,
    read_source: Callable[[InputFile], RawTable],
) -> Table:
    """As `load_table`, with the cells that `read_source` returns."""
    check_field_names(schema, options)
    if not sources:
        raise InputError("no_file", "no file was given")
    parts: list[Table] = []
    list_field, row_count = None, 0
    for source in sources:
        with prefix_errors(source.name):
            raw = read_source(source)
            check_shape(row_count := row_count + len(raw.lines), 0, options)
            list_field = list_field if parts else _find_long_format_field(raw, schema, options)
            line_schema = schema if list_field is None else build_log_schema(schema, list_field)
            parts.append(convert_table(raw, source.name, line_schema, options))
    table = merge_name_variants(_concat_tables(parts), line_schema.group_keys)
    if list_field is None:
        plausibility.check_combined_evidence(schema, parts)
        table = plausibility.reject_outliers(schema, table)
    if table.unused:
        note = Message("unused_columns", "Not used: {columns}", columns=quote_names(table.unused))
        table = replace(table, notes=[*table.notes, note])
    return table if list_field is None else group_into_lists(table, schema, list_field)


@contextmanager
def prefix_errors(source: str) -> Iterator[None]:
    """Prefix the message of an InputError in the block with the name of its `source`."""
    try:
        yield
    except InputError as error:
        error.message = add_source(source, error.message)
        raise


def convert_table(raw: RawTable, source: str, schema: Schema, options: ReadOptions) -> Table:
    """Return the rows of `raw` as the fields of `schema`, with all their errors."""
    converter = ColumnConverter(raw, schema, options)
    if deferred := converter.deferred_fields:
        schema = replace(schema, fields=tuple(f for f in schema.fields if f not in deferred))
    if len(raw.lines) or raw.headers:
        _check_required_columns(converter, schema)
    converter.apply_zones()
    rows = schema.build_batch(converter.values, len(raw.lines))
    plausibility.check_unit_evidence(schema, rows, converter)
    errors = schema.validate_batch(rows, converter.row_errors, converter.values)
    if reasons := raw.find_malformed_lines():
        # The cells of such a line may be under the wrong headers, so their errors would mislead.
        indices = np.flatnonzero(np.isin(raw.lines, list(reasons))).tolist()
        malformed = {row: RowError(row, "", reasons[raw.lines[row]]) for row in indices}
        errors = [*malformed.values(), *(error for error in errors if error.row not in malformed)]
    used = {column for m in converter.matches.values() for column in (m.column, m.clock)}
    unused = [column for column in raw.headers if column not in used]
    plausibility.check_unused_columns(schema, converter, unused)
    notes = [*raw.notes, *_describe_skipped_lines(raw.skipped_lines), *converter.notes]
    warnings = [*converter.notes, *plausibility.describe_similar_columns(schema, converter, unused)]
    return Table(
        rows,
        sorted(errors, key=lambda error: error.row),
        raw.frame if options.keep_raw else None,
        raw.format,
        list(converter.mappings.values()),
        [add_source(source, note) for note in notes],
        [(source, raw.lines)],
        unused=unused,
        row_numbered_sources=frozenset([source] if raw.numbering == "row" else []),
        warnings=[add_source(source, warning) for warning in warnings],
    )


def _describe_skipped_lines(lines: Sequence[int]) -> list[Message]:
    template = "Not read as rows of the table: " + (
        "lines {lines}" if len(lines) > 1 else "line {lines}"
    )
    template += " and {more:,} more" if len(lines) > 10 else ""
    note = Message("lines_skipped", template, lines=Joined(lines[:10]), more=len(lines[10:]))
    return [note] if lines else []


def _concat_tables(parts: Sequence[Table]) -> Table:
    if len(parts) == 1:
        return parts[0]
    offsets = zip(parts, accumulate((len(part.rows) for part in parts), initial=0), strict=False)
    frames = [part.raw for part in parts if part.raw is not None]
    return replace(
        parts[0],
        rows=RecordBatch.concat([part.rows for part in parts]),
        row_errors=[
            e.with_row(e.row + offset) for part, offset in offsets for e in part.row_errors
        ],
        raw=concat_frames(frames, (len(part.rows) for part in parts)) if frames else None,
        mappings=list(dict.fromkeys(mapping for part in parts for mapping in part.mappings)),
        notes=[note for part in parts for note in part.notes],
        warnings=[warning for part in parts for warning in part.warnings],
        origins=[origin for part in parts for origin in part.origins],
        unused=list(dict.fromkeys(column for part in parts for column in part.unused)),
        row_numbered_sources=frozenset(name for p in parts for name in p.row_numbered_sources),
    )


def _find_long_format_field(
    raw: RawTable, schema: Schema, options: ReadOptions
) -> FieldSpec | None:
    """Return the list field that has no column, in which case the file is a log of its items."""
    for field in schema.fields:
        is_explicit = options.columns.get(field.name) or field.name in options.constants
        if field.field_type is FieldType.LIST and not is_explicit:
            has_explicit_item = any(item.name in options.columns for item in field.items)
            if has_explicit_item or not find_candidates(raw, field):
                return field
    return None


def _check_required_columns(converter: ColumnConverter, schema: Schema) -> None:
    present = converter.values.keys()
    missing = [
        field.name for field in schema.fields if field.required and field.name not in present
    ]
    requirements = list(missing)
    for required in schema.required_groups:
        if not any(present >= set(group) for group in required.groups):
            best_group = max(required.groups, key=lambda group: len(present & set(group)))
            missing += [name for name in best_group if name not in present]
            requirements.append(f"({required})" if requirements else str(required))
    if not present and not requirements and not converter.deferred_fields:
        missing, requirements = ["FIELD"], [f"any of {', '.join(schema.by_name)}"]
    if requirements:
        raise InputError(
            "missing_column",
            "no column for {fields}. {details}. Add {options}, "
            "or {constant} for one value in every row",
            fields=Joined(requirements, " and "),
            details=Joined([*converter.notes, describe_headers(converter.raw)], ". "),
            options=Joined([Option("column", f"{name}=HEADER") for name in missing], " "),
            constant=Option("set", f"{missing[0]}=VALUE"),
        )
