"""A scored file: the input's columns, followed by the response's."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import polars as pl

from overflight.errors import Option
from overflight.formats.chunks import SpooledTable
from overflight.formats.column_matching import is_quantity, normalize_header
from overflight.formats.json_codec import parse_json
from overflight.formats.numbers import find_decimal_separator
from overflight.formats.table import Table
from overflight.formats.writers import build_list_series
from overflight.schema.batch import DictionaryColumn, ListColumn, RecordBatch
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.validation import InputError
from overflight.tasks.responses import ERROR

ROW_COLUMN = "row"
_DTYPES: dict[FieldType, type[pl.DataType]] = {
    FieldType.NUMBER: pl.Float64,
    FieldType.INTEGER: pl.Int64,
    FieldType.FLAG: pl.Boolean,
}
_NESTED_TYPES = (FieldType.LIST, FieldType.SHARES, FieldType.OBJECT)
_TYPED_FORMATS = ("parquet", "jsonl")


def build_response_frame(
    fields: Sequence[FieldSpec], responses: RecordBatch, basis: str, version: str
) -> pl.DataFrame:
    """Return `responses` as a frame. Its dtypes depend only on `fields`, so chunks concatenate."""
    row_count = len(responses)
    columns = [
        series
        for field in fields
        if not field.private
        for series in _build_series(field, responses.columns.get(field.name), row_count)
    ]
    columns += [
        _repeat_value("basis", basis, row_count),
        _repeat_value("model_version", version, row_count),
        _build_warning_series(responses.columns.get("warnings"), row_count),
    ]
    if ERROR not in responses:
        return pl.DataFrame([*columns, _repeat_value(ERROR, None, row_count)])
    errors = pl.Series(ERROR, responses[ERROR].tolist(), pl.String)
    return pl.DataFrame(columns).select(pl.when(errors.is_null()).then(pl.all())).hstack([errors])


def join_input_columns(table: Table, responses: pl.DataFrame, first_row: int = 0) -> pl.DataFrame:
    """Return the input's columns, then `responses`. A long-format input gets one row per item.

    The last column, `row`, is the index that outcomes are joined by, counted from `first_row`.
    """
    inputs = pl.DataFrame() if table.raw is None else table.raw
    indices = np.arange(first_row, first_row + len(responses), dtype=np.int64)
    responses = responses.hstack([pl.Series(ROW_COLUMN, indices)])
    if table.grouped_field and (list_names := responses.select(pl.selectors.list()).columns):
        responses = responses.explode(list_names[0], keep_nulls=True).unnest(list_names[0])
        inputs = inputs.select(pl.all().gather(responses[ROW_COLUMN] - first_row))
    for name in inputs.columns:
        # Headers are matched case-insensitively, so `Row` would be ambiguous beside `row`.
        if name in responses.columns or normalize_header(name) == ROW_COLUMN:
            new_name = f"{name}_input"
            while new_name in inputs.columns or new_name in responses.columns:
                new_name += "_input"
            inputs = inputs.rename({name: new_name})
    return inputs.hstack(responses) if inputs.width else responses


def find_numeric_columns(table: SpooledTable) -> list[pl.Expr]:
    """Return a cast for each raw text column that a workbook should store as numbers."""
    summary = table.summary
    if summary.grouped_field or summary.format in _TYPED_FORMATS:
        return []
    text_fields = {field.name for field in table.schema.fields if not is_quantity(field)}
    text_headers = {mapping.header for mapping in summary.mappings if mapping.field in text_fields}
    return [
        pl.nth(index).str.replace(separator, ".", literal=True).cast(pl.Float64)
        for index, header in enumerate(table.types)
        if header not in text_headers
        and (separator := find_decimal_separator(table.iterate_cells(header)))
    ]


def reject_predictions_as_targets(
    fields: Sequence[FieldSpec], table: Table, mapped_fields: Container[str]
) -> None:
    """Raise InputError if a scored file's predictions would be read as measurements.

    Both have the same name, such as `fuel_kg`. The user has chosen the columns of `mapped_fields`.
    """
    if table.raw is None or "model_version" not in table.raw.columns:
        return
    items = (item for field in fields if not field.private for item in field.items if item.unit)
    response_names = {field.name for field in (*fields, *items)}
    for mapping in table.mappings:
        if mapping.header in response_names and mapping.field not in mapped_fields:
            raise InputError(
                "predictions_as_measurements",
                "this is a scored file, whose {header} holds predictions. Name the column of "
                "measurements, such as {option}",
                header=mapping.header,
                option=Option("column", f"{mapping.field}={mapping.header}_input"),
            )


def _build_series(field: FieldSpec, column: Any, row_count: int) -> list[pl.Series]:
    """`column` is None if no row was scored."""
    if field.field_type is FieldType.SHARES:
        names = {choice: f"{field.name}_{choice}" for choice in field.choices}
        if column is None:
            return [_repeat_value(name, None, row_count, pl.Float64) for name in names.values()]
        return [pl.Series(name, column[choice]) for choice, name in names.items()]
    if column is None:
        return [_repeat_value(field.name, None, row_count, _get_dtype(field))]
    if isinstance(column, DictionaryColumn):
        return [pl.Series(field.name, column.texts, pl.Binary).cast(pl.String)[column.codes]]
    if isinstance(column, ListColumn):
        items = [
            series
            for item in field.items
            for series in _build_series(item, column.items[item.name], len(column.items))
        ]
        return [build_list_series(field.name, column, pl.DataFrame(items))]
    cells = column.tolist() if column.dtype == object else column
    return [pl.Series(field.name, cells, _get_dtype(field), nan_to_null=True)]


def _get_dtype(field: FieldSpec) -> Any:
    """A value that nests deeper than a list of flat items is JSON text."""
    is_flat = not any(item.field_type in _NESTED_TYPES for item in field.items)
    if field.field_type is FieldType.LIST and is_flat:
        return pl.List(pl.Struct({item.name: _get_dtype(item) for item in field.items}))
    return _DTYPES.get(field.field_type, pl.String)


def _build_warning_series(column: DictionaryColumn | None, row_count: int) -> pl.Series:
    if column is None:
        return _repeat_value("warnings", None, row_count)
    texts = ["; ".join(parse_json(text)) or None for text in column.texts]
    return pl.Series("warnings", texts, pl.String)[column.codes]


def _repeat_value(name: str, value: Any, row_count: int, dtype: Any = pl.String) -> pl.Series:
    return pl.Series(name, [value], dtype).new_from_index(0, row_count)
