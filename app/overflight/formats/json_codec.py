"""JSON text to values and back, and JSON values to a `RecordBatch`. Types are never coerced."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, reduce
from itertools import pairwise, repeat
from operator import iadd, is_not
from types import GenericAlias, NoneType
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple
from pydantic_core import from_json

from overflight.errors import Message
from overflight.formats.cells import format_json
from overflight.formats.table import ReadOptions
from overflight.formats.text_columns import build_lookup, normalize_text
from overflight.formats.time_columns import parse_independent_times
from overflight.formats.zones import build_time_errors, localize_times
from overflight.schema.batch import Array, Column, DictionaryColumn, ListColumn, Mask, RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.validation import (
    MAX_SUGGESTED_NAMES,
    NO_SUGGESTIONS,
    InputError,
    RowError,
    suggest_names,
)

Cells = dict[str, list[Any]]  # for each field that was sent, each row's value or None
_ValidatedRows = tuple[RecordBatch, list[RowError]]

_CHUNK_ROWS = 4096
_DEFAULT_OPTIONS, _LITERAL_OPTIONS = ReadOptions(), ReadOptions(keep_placeholders=True)
_STRUCT_TYPES = {FieldType.NUMBER: float, FieldType.INTEGER: float, FieldType.FLAG: bool}
_TEXT_TYPES = frozenset({str, NoneType})
_VALUE_TYPES: dict[FieldType, frozenset[type]] = {
    FieldType.NUMBER: frozenset({int, float, NoneType}),
    FieldType.INTEGER: frozenset({int, float, NoneType}),
    FieldType.FLAG: frozenset({bool, NoneType}),
    FieldType.LIST: frozenset({list, NoneType}),
}
_NOT_AN_OBJECT = Message("not_an_object", "a row must be a JSON object")
_ZONE_REQUIRED = Message("zone_required", "needs a zone: end it with Z or +01:00")


class RequestStruct(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A JSON object whose fields are all known and of the right type."""


def parse_json(text: bytes | str, expected: Any = None) -> Any:
    """Return the value of `text`. Raise ValueError if it is invalid or nested over 200 deep.

    Text of the `expected` type is decoded twice as fast, with `RequestStruct`s for its objects.
    Other text goes to pydantic's parser, which unlike msgspec accepts NaN and 1e999. Python writes
    them into files, and a request's error must name the field that has one.
    """
    if expected is not None:
        with suppress(ValueError, RecursionError):
            return _build_decoder(expected).decode(text)
    return from_json(text)


@cache
def _build_decoder(expected: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(expected)


@cache
def build_record_type(fields: tuple[FieldSpec, ...]) -> Any:
    """Return the `RequestStruct` class of an object with these optional `fields`."""
    members = [(field.name, _build_field_type(field) | None, None) for field in fields]
    return msgspec.defstruct("Record", members, bases=(RequestStruct,))


@cache
def build_list_type(fields: tuple[FieldSpec, ...]) -> Any:
    """Return the type of a list of `build_record_type(fields)`."""
    return GenericAlias(list, build_record_type(fields))


def _build_field_type(field: FieldSpec) -> Any:
    if field.field_type is FieldType.LIST:
        return build_list_type(field.items)
    return _STRUCT_TYPES.get(field.field_type, str)


def parse_field_value(field: FieldSpec, text: str, expected: Any = None) -> Any:
    """Return the JSON value for the `text` of a query parameter, an option or a list cell."""
    try:
        return parse_json(text, expected) if field.field_type in _VALUE_TYPES else text
    except ValueError:
        return text  # validation rejects it later, and names the field


def _encode_extension(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return msgspec.Raw(value.write_json())  # a Polars frame


# Also encodes numpy values and Polars frames, and writes NaN as null.
encode_json = msgspec.json.Encoder(enc_hook=_encode_extension).encode


def build_json_values(cells: RecordBatch | Column) -> list[Any]:
    """Return each row's value for `encode_json`. Objects are structs, since dicts are slower."""
    match cells:
        case RecordBatch(columns):
            return _build_structs(tuple(columns), list(columns.values())) if columns else []
        case ListColumn(items, bounds):
            values = build_json_values(items)
            return [values[start:end] for start, end in pairwise(bounds.tolist())]
        case DictionaryColumn(texts, codes):
            indices = codes.tolist()
            return list(map({i: msgspec.Raw(texts[i]) for i in set(indices)}.get, indices))
        case _:
            names = cells.dtype.names
            return _build_structs(names, [cells[n] for n in names]) if names else cells.tolist()


def _build_structs(names: tuple[str, ...], columns: list[Column]) -> list[Any]:
    return list(map(_build_struct_type(names), *map(build_json_values, columns)))


@cache
def _build_struct_type(names: tuple[str, ...]) -> type:
    members = {f"member_{index}": name for index, name in enumerate(names)}
    return msgspec.defstruct("Object", list(members), rename=members, gc=False)


def read_records(
    records: Sequence[Any], schema: Schema, options: ReadOptions = _DEFAULT_OPTIONS
) -> _ValidatedRows:
    """Return a row for each of the values from `parse_json`, and all their errors."""
    rows, errors = _convert_records(records, schema, options)
    rows, zone_errors = apply_zones(rows, schema, options)
    return rows, errors + zone_errors


def read_texts(
    texts: Sequence[msgspec.Raw], schema: Schema, options: ReadOptions = _DEFAULT_OPTIONS
) -> _ValidatedRows:
    """As `read_records`, from each record's JSON text. Raise ValueError if one is invalid."""
    expected = build_list_type(schema.fields)

    def read_chunk(chunk: slice) -> _ValidatedRows:
        records = parse_json(b"[%b]" % b",".join(texts[chunk]), expected)
        return _convert_records(records, schema, options)

    return _read_in_chunks(read_chunk, len(texts), schema, options)


def read_cells(
    cells: Cells, row_count: int, schema: Schema, options: ReadOptions = _DEFAULT_OPTIONS
) -> _ValidatedRows:
    """As `read_records`, from columns of values. A list may be JSON text."""

    def read_chunk(chunk: slice) -> _ValidatedRows:
        columns = {
            n: _decode_lists(schema.by_name[n], values[chunk]) for n, values in cells.items()
        }
        columns = _apply_value_maps(columns, schema, options)
        errors = _clear_mistyped_values(columns, schema)
        return _convert_cells(columns, len(range(row_count)[chunk]), schema, options, errors)

    return _read_in_chunks(read_chunk, row_count, schema, options)


def apply_zones(
    rows: RecordBatch, schema: Schema, options: ReadOptions, bounds: Array | None = None
) -> _ValidatedRows:
    """Return `rows` after `localize_times`, and an error for each time that is not an instant."""
    errors: list[RowError] = []
    for field, offset_column in schema.offset_columns.items():
        if localized := localize_times(rows.columns, schema, field, options, bounds):
            rows = rows.replace(**localized.columns)
            errors += localized.row_errors
        elif field.needs_zone:
            is_naive = rows.is_present(field.name) & ~rows.is_present(offset_column)
            errors += build_time_errors(is_naive, rows[field.name], field, _ZONE_REQUIRED)
    return rows, errors


def validate_options(record: Mapping[str, Any], fields: tuple[FieldSpec, ...]) -> dict[str, Any]:
    """Return each field's value, else its default, else None. Raise InputError if invalid."""
    rows, errors = read_records([dict(record)], Schema(fields), _LITERAL_OPTIONS)
    if errors:
        raise InputError.from_row_errors(errors)
    casts: dict[FieldType, type] = {FieldType.INTEGER: int, FieldType.FLAG: bool}
    options = dict.fromkeys(field.name for field in fields)
    for field in (field for field in fields if rows.is_present(field.name)[0]):
        value, convert = rows[field.name].tolist()[0], casts.get(field.field_type)
        options[field.name] = convert(value) if convert else value
    return options


def _read_in_chunks(
    read_chunk: Callable[[slice], _ValidatedRows],
    row_count: int,
    schema: Schema,
    options: ReadOptions,
) -> _ValidatedRows:
    """Python objects for all rows at once would take ten times the memory, and more time."""
    step = _CHUNK_ROWS // (8 if any(field.items for field in schema.fields) else 1)
    batches, errors = [], []
    for start in range(0, max(row_count, 1), step):
        rows, chunk_errors = read_chunk(slice(start, start + step))
        batches.append(rows)
        errors += [error.with_row(error.row + start) for error in chunk_errors]
    rows, zone_errors = apply_zones(RecordBatch.concat(batches), schema, options)
    return rows, errors + zone_errors


def _convert_records(
    records: Sequence[Any], schema: Schema, options: ReadOptions
) -> _ValidatedRows:
    types = set(map(type, records))
    if len(types) == 1 and isinstance(records[0], RequestStruct) and not options.value_maps:
        return _convert_cells(
            _transpose_structs(records, schema), len(records), schema, options, []
        )
    errors: list[RowError] = []
    if not types <= {dict}:
        records = [_convert_to_dict(row, record, errors) for row, record in enumerate(records)]
    names: set[str] = set().union(*records)
    if not names <= schema.by_name.keys():
        errors += _find_unknown_fields(records, schema)
    cells = {n: list(map(dict.get, records, repeat(n))) for n in schema.by_name if n in names}
    cells = _apply_value_maps(cells, schema, options)
    errors += _clear_mistyped_values(cells, schema)
    return _convert_cells(cells, len(records), schema, options, errors)


def _apply_value_maps(cells: Cells, schema: Schema, options: ReadOptions) -> Cells:
    """Apply `options.value_maps`. A value matches as it would be written in a CSV cell."""
    mapped = dict(cells)
    for name in cells.keys() & options.value_maps.keys():
        field = schema.by_name[name]
        lookup = cache(build_lookup(field, options.value_maps[name]))
        texts = (v if type(v) is str else format_json(v) or "" for v in cells[name])
        mapped[name] = [
            value if new is None else parse_field_value(field, new) if new else None
            for value, new in zip(cells[name], map(lookup, texts), strict=True)
        ]
    return mapped


def _decode_lists(field: FieldSpec, values: list[Any]) -> list[Any]:
    if field.field_type is not FieldType.LIST:
        return values
    expected = build_list_type(field.items)
    return [parse_field_value(field, v, expected) if type(v) is str else v for v in values]


def _transpose_structs(records: Sequence[RequestStruct], schema: Schema) -> Cells:
    values: list[Any] = reduce(iadd, map(astuple, records), [])
    width, nulls = len(schema.fields), [None] * len(records)
    columns = {name: values[index::width] for index, name in enumerate(schema.by_name)}
    return {name: cells for name, cells in columns.items() if cells != nulls}


def _convert_to_dict(row: int, record: Any, errors: list[RowError]) -> dict[str, Any]:
    if isinstance(record, RequestStruct):
        return msgspec.to_builtins(record)
    if isinstance(record, dict):
        return record
    errors.append(RowError(row, "", _NOT_AN_OBJECT, record))
    return {}


def _find_unknown_fields(records: Sequence[dict[str, Any]], schema: Schema) -> list[RowError]:
    known = schema.by_name

    @cache
    def build_reason(name: str | None) -> Message:
        template = "is not a field; the fields are {fields}{suggestions}"
        suggestions = NO_SUGGESTIONS if name is None else suggest_names(name, known)
        fields = ", ".join(known) or "none"
        return Message("unknown_field", template, fields=fields, suggestions=suggestions)

    return [
        RowError(row, name, build_reason(name if row < MAX_SUGGESTED_NAMES else None))
        for row, record in enumerate(records)
        for name in [name[:80] for name in record if name not in known][:10]
    ]


def _clear_mistyped_values(cells: Cells, schema: Schema) -> list[RowError]:
    """Replace each value of the wrong type with None, in place, and return an error for it."""
    errors = []
    for name, values in cells.items():
        field = schema.by_name[name]
        types = _VALUE_TYPES.get(field.field_type, _TEXT_TYPES)
        if not set(map(type, values)) <= types:
            for row, value in enumerate(values):
                if type(value) not in types:
                    errors.append(RowError(row, name, field.invalid_reason, value))
                    values[row] = None
    return errors


def _convert_cells(
    cells: Cells, row_count: int, schema: Schema, options: ReadOptions, errors: list[RowError]
) -> _ValidatedRows:
    columns: dict[str, Any] = {}
    for name, values in cells.items():
        match (field := schema.by_name[name]).field_type:
            case FieldType.NUMBER | FieldType.INTEGER | FieldType.FLAG:
                columns[name] = _convert_numbers(field, values, errors)
            case FieldType.TIME:
                parsed = parse_independent_times(values, options.date_order)
                columns[name], columns[schema.offset_columns[field]] = parsed.values, parsed.offsets
                errors += _build_parse_errors(field, values, parsed.is_unparsable)
            case FieldType.LIST:
                columns[name] = _convert_lists(field, values, options, errors)
            case _:
                columns[name] = _convert_texts(field, values, options)
    rows = schema.build_batch(columns, row_count)
    return rows, schema.validate_batch(rows, errors, cells)


def _convert_numbers(field: FieldSpec, values: list[Any], errors: list[RowError]) -> Array:
    try:
        column = np.fromiter(values, float, len(values))
    except OverflowError:  # JSON integers are unbounded
        column = np.array([v if v is None else float(str(v)) for v in values], dtype=float)
    errors += _build_parse_errors(field, values, np.isnan(column))
    for sentinel in field.missing_values:
        column[column == sentinel] = np.nan
    return column


def _convert_texts(field: FieldSpec, values: list[Any], options: ReadOptions) -> Array:
    normalize = FieldSpec.normalize_text if options.keep_placeholders else normalize_text
    normalized = {text: normalize(field, text) if text else None for text in set(values)}
    return np.fromiter(map(normalized.__getitem__, values), object, len(values))


def _convert_lists(
    field: FieldSpec, values: list[Any], options: ReadOptions, errors: list[RowError]
) -> ListColumn:
    """The items of all rows are converted as one batch."""
    present = np.fromiter(map(is_not, values, repeat(None)), bool, len(values))
    lengths = np.array([len(value) if value else 0 for value in values], np.intp)
    records: list[Any] = reduce(iadd, filter(None, values), [])
    items, item_errors = _convert_records(records, field.item_schema, options)
    bounds = ListColumn.from_lengths(items, lengths, present).bounds
    items, zone_errors = apply_zones(items, field.item_schema, options, bounds)
    for error in item_errors + zone_errors:
        row = int(bounds.searchsorted(error.row, side="right")) - 1
        path = f"{field.name}[{error.row - bounds[row]}].{error.field}".rstrip(".")
        errors.append(RowError(row, path, error.reason, error.value))
    return ListColumn(items, bounds, present)


def _build_parse_errors(field: FieldSpec, values: list[Any], is_missing: Mask) -> list[RowError]:
    """Return an error for each row that sent a value, but is missing in the converted column."""
    rows = is_missing.nonzero()[0].tolist()
    return [
        RowError(r, field.name, field.invalid_reason, values[r])
        for r in rows
        if values[r] is not None
    ]
