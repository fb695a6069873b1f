"""List fields: a JSON or Parquet list in each cell, or a long-format log with a line per item."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import polars as pl

from overflight.errors import Message
from overflight.formats.cells import cast_to_text, is_missing_text
from overflight.formats.json_codec import apply_zones, read_cells
from overflight.formats.table import ReadOptions, Table, add_source
from overflight.formats.writers import build_frame
from overflight.schema.batch import Array, ListColumn, RecordBatch, build_category_index
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.timestamps import UTC_OFFSET, parse_times
from overflight.schema.validation import RowError, compute_valid_mask, count_by_reason


def parse_lists(
    cells: pl.Series, field: FieldSpec, options: ReadOptions
) -> tuple[ListColumn, list[RowError]]:
    """Return the list in each cell, and its errors. Items follow the rules of a JSON request."""
    schema = Schema((field,))
    if (lists := _convert_native_lists(cells, field, options)) is not None:
        # The items are valid, but a list may be missing or empty.
        return lists, schema.validate_batch(RecordBatch({field.name: lists}))
    values = [
        text if text and (text.startswith("[") or not is_missing_text(text.strip())) else None
        for text in cast_to_text(cells).to_list()
    ]
    rows, row_errors = read_cells({field.name: values}, len(values), schema, options)
    return rows.get_list_column(field.name), row_errors


def _convert_native_lists(
    cells: pl.Series, field: FieldSpec, options: ReadOptions
) -> ListColumn | None:
    """The fast path for Parquet lists of numbers and times. Return None if any item is invalid."""
    if not isinstance(cells.dtype, pl.List) or cells.dtype.inner != pl.Struct or options.value_maps:
        return None
    structs, schema = cells.explode(empty_as_null=False, keep_nulls=False), field.item_schema
    if structs.has_nulls():
        return None
    columns: dict[str, Array] = {}
    for column in structs.struct.unnest():
        item_field = schema.by_name.get(column.name)
        if item_field is None or not (converted := _convert_item_column(column, item_field)):
            return None
        columns |= converted
    items = schema.build_batch(columns, len(structs))
    lengths = cells.list.len().fill_null(0).to_numpy().astype(np.intp)
    lists = ListColumn.from_lengths(items, lengths, cells.is_not_null().to_numpy())
    items, zone_errors = apply_zones(items, schema, options, lists.bounds)
    return None if zone_errors or schema.validate_batch(items) else replace(lists, items=items)


def _convert_item_column(cells: pl.Series, field: FieldSpec) -> dict[str, Array] | None:
    if field.missing_values:
        return None
    if field.field_type is FieldType.NUMBER and (
        cells.dtype.is_float() or cells.dtype.is_integer()
    ):
        return {field.name: cells.cast(pl.Float64).to_numpy(writable=True)}
    if field.field_type is not FieldType.TIME or cells.dtype not in (pl.String, pl.Datetime):
        return None
    texts = cells if cells.dtype == pl.String else cells.dt.to_string("iso:strict")
    seconds, offsets = parse_times(texts.to_list())
    return None if np.isnan(seconds).any() else {field.name: seconds, UTC_OFFSET: offsets}


@lru_cache(maxsize=64)
def build_log_schema(schema: Schema, list_field: FieldSpec) -> Schema:
    """Return the schema of one line of a log: the other fields, and one item of `list_field`."""
    key_fields = [field for field in schema.fields if field is not list_field]
    group_keys = tuple(field.name for field in key_fields if field.field_type is FieldType.TEXT)
    return Schema((*key_fields, *list_field.items), group_keys=group_keys)


def group_into_lists(log: Table, schema: Schema, list_field: FieldSpec) -> Table:
    """Return a row per distinct combination of the other fields, in order of first appearance.

    Invalid items are excluded and counted, so that the others still get a prediction.
    """
    key_fields = {field.name: field for field in schema.fields if field is not list_field}
    key_errors = [error for error in log.row_errors if error.field in key_fields]
    item_errors = [error for error in log.row_errors if error.field not in key_fields]
    groups = _group_lines(log.rows, list(key_fields), key_errors)
    first_lines = np.array([lines[0] for lines in groups], int)
    lists, warnings = _build_lists(log, list_field, groups, item_errors)
    columns = log.rows.take(first_lines).columns | {list_field.name: lists}
    rows = schema.build_batch(columns, len(groups))
    row_by_line = build_category_index(first_lines.tolist())
    parse_errors = [e.with_row(row_by_line[e.row]) for e in key_errors if e.row in row_by_line]
    mapped = {mapping.field for mapping in log.mappings}
    origins, start = [], 0
    for source, numbers in log.origins:
        indices = first_lines[(first_lines >= start) & (first_lines < start + len(numbers))]
        origins.append((source, numbers[indices - start]))
        start += len(numbers)
    return replace(
        log.with_warnings(warnings),
        rows=rows,
        row_errors=schema.validate_batch(rows, parse_errors),
        raw=build_frame(rows, Schema(tuple(f for f in key_fields.values() if f.name in mapped))),
        origins=origins,
        grouped_field=list_field.name,
    )


def _group_lines(rows: RecordBatch, names: list[str], key_errors: list[RowError]) -> list[Array]:
    """Return each group's row indices. An invalid key is distinct from a missing one."""
    columns = [rows[n] if rows[n].dtype == object else rows[n].view(np.int64) for n in names]
    keys = [column.tolist() for column in (compute_valid_mask(len(rows), key_errors), *columns)]
    groups: dict[tuple[object, ...], list[int]] = {}
    for index, key in enumerate(zip(*keys, strict=True)):
        groups.setdefault(key, []).append(index)
    return [np.array(indices) for indices in groups.values()]


def _build_lists(
    log: Table, field: FieldSpec, groups: list[Array], item_errors: list[RowError]
) -> tuple[ListColumn, list[Message]]:
    """Return each group's valid items, and warnings about the excluded ones."""
    items = field.item_schema.build_batch(log.rows.columns, len(log.rows))
    is_valid = compute_valid_mask(len(log.rows), item_errors)
    groups = [indices[is_valid[indices]] for indices in groups]
    template = "Excluded {count:,} of the {field}: {reason}"
    warnings = [
        Message("items_excluded", template, count=count, field=field.name, reason=reason)
        for reason, count in count_by_reason(item_errors).items()
    ]
    warnings += [
        add_source(log.describe_location(e.row), e.build_message()) for e in item_errors[:5]
    ]
    if field.maximum is not None and any(len(indices) > field.maximum for indices in groups):
        for name in [item.name for item in field.items if item.field_type is FieldType.TIME]:
            groups = [
                indices[np.argsort(items[name][indices], kind="stable")] for indices in groups
            ]
        groups = [indices[-int(field.maximum) :] for indices in groups]
        template = "Only the latest {count:,.0f} {field} of each row were kept"
        warnings.append(Message("list_truncated", template, count=field.maximum, field=field.name))
    items = items.take(np.concatenate([np.zeros(0, int), *groups]))
    return ListColumn.from_lengths(items, np.array(list(map(len, groups)), np.intp)), warnings
