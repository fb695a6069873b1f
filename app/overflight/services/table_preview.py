"""Sample tables, a preview of how a file would be read, and physics-only predictions.

None of these is recorded in the history.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import BaseModel, Field

from overflight.formats.cells import cast_to_text
from overflight.formats.column_matching import is_quantity
from overflight.formats.content import read_content
from overflight.formats.json_codec import read_records
from overflight.formats.loader import load_table
from overflight.formats.readers import read_raw_table
from overflight.formats.table import ColumnMapping, InputFile, ReadOptions, TableFormat
from overflight.formats.writers import build_frame, write_table
from overflight.schema.fields import FieldSpec, Schema
from overflight.schema.units import get_field_unit, list_convertible_units
from overflight.schema.validation import InputError
from overflight.services.jobs import JobRequest, parse_file_options, read_upload_table
from overflight.tasks.base import Model, OperationInput
from overflight.tasks.registry import TASKS
from overflight.tasks.responses import build_responses, format_row_errors, list_responses
from overflight.tasks.scoring import score_batch
from overflight.tasks.training import (
    build_training_schema,
    generate_sample_rows,
    train_default_model,
)

MAX_CELLS_SHOWN = 3
MAX_ERRORS_SHOWN = 20


class ColumnPreview(BaseModel):
    header: str
    cells: list[str | None] = Field(description="The first few cells, as the file has them.")


class FieldPreview(BaseModel):
    name: str
    description: str
    required: bool
    units: list[str] = Field(description="The units that its column may be in.")
    header: str | None = Field(description="The column that it was read from.")
    conversion: str = Field(
        serialization_alias="how",
        description="A conversion, a constant, or why the column was skipped.",
    )


class TablePreview(BaseModel):
    error: str | None = Field(default=None, description="Why the whole table cannot be read.")
    code: str | None = Field(default=None, description="The stable code of `error`.")
    columns: list[ColumnPreview]
    fields: list[FieldPreview]
    format: TableFormat | None = None
    notes: Sequence[str] = ()
    row_count: int = 0
    invalid_row_count: int = Field(
        default=0, serialization_alias="faulty", description="How many rows would be rejected."
    )
    row_errors: Sequence[str] = Field(
        default=(), serialization_alias="faults", description="The first few, with their locations."
    )
    rows: Sequence[dict[str, Any]] = Field(
        default=(), description="The first `limit` rows, as they were read."
    )


@cache
def generate_sample_file(task: str, input_name: str | None, table_format: TableFormat) -> bytes:
    """Return simulated training rows, or rows for the operation input COMMAND.INPUT."""
    if input_name is None:
        rows, schema = generate_sample_rows(TASKS[task]), build_training_schema(TASKS[task])
    else:
        spec = _find_input(task, input_name)
        if spec.generate_sample is None:
            raise InputError("no_sample", "input {name} has no sample", name=input_name)
        rows, schema = spec.generate_sample(), spec.schema
    return write_table(build_frame(rows, schema), table_format)


def preview_table(request: JobRequest, input_name: str | None, row_limit: int) -> TablePreview:
    """Return how the upload would be read: as requests, or as the input COMMAND.INPUT."""
    spec = _find_input(request.task, input_name) if input_name else None
    schema = spec.schema if spec else TASKS[request.task].request
    upload, options = request.upload, parse_file_options(request.options)
    files = upload.list_files() if upload.json is None else [InputFile("the body", upload.json)]
    if len(files) != 1:
        raise InputError("too_many_files", "send one file; got {count}", count=len(files))
    columns = _preview_columns(files[0], schema, options)
    try:
        read = spec and spec.read
        table = read(files, options) if read else load_table(files, schema, options)
    except InputError as error:
        text, fields = error.message.format(request.format_option), _preview_fields(schema, ())
        return TablePreview(error=text, code=error.message.code, columns=columns, fields=fields)
    row_errors = table.row_errors
    if spec is None:
        row_errors = score_batch(request.load_model().model, table.rows, row_errors).row_errors
    texts = format_row_errors(row_errors, request.format_option)
    return TablePreview(
        columns=columns,
        fields=_preview_fields(schema, table.mappings),
        format=table.format,
        notes=[note.format(request.format_option) for note in table.notes],
        row_count=len(table.rows),
        invalid_row_count=len(texts),
        row_errors=[
            f"{table.describe_location(row)}: {texts[row]}"
            for row in sorted(texts)[:MAX_ERRORS_SHOWN]
        ],
        rows=build_frame(table.rows.take(slice(row_limit)), schema).to_dicts(),
    )


def predict_with_physics(request: JobRequest) -> list[dict[str, Any]]:
    """Return the responses of the task's physics-only model, whichever model is active."""
    task = TASKS[request.task]
    table = read_upload_table(request.upload, task.request, request.options)
    scored = score_batch(_build_physics_model(task.name), table.rows, table.row_errors)
    return list_responses(build_responses(task.response, scored, False, request.format_option))


@cache
def _build_physics_model(task_name: str) -> Model:
    task = TASKS[task_name]
    if task.build_physics_parameters is None:
        template = "{task} has no physics: its models are fitted to data alone"
        raise InputError("no_physics_model", template, task=task_name)
    return task.load_model(train_default_model(task).parameters)


def _find_input(task: str, name: str) -> OperationInput:
    """An input with no sample of its own gets the rows of its operation's example."""
    inputs = {
        f"{operation.command}.{spec.name}": (operation, spec)
        for operation in TASKS[task].operations
        for spec in operation.inputs
    }
    if name not in inputs:
        template, names = "input must be one of {names}; got {name!r}", ", ".join(inputs) or "none"
        raise InputError("unknown_input", template, names=names, name=name[:80])
    operation, spec = inputs[name]
    if spec.generate_sample is None and (records := operation.build_example().get(spec.name)):
        return replace(spec, generate_sample=lambda: read_records(records, spec.schema)[0])
    return spec


def _preview_columns(file: InputFile, schema: Schema, options: ReadOptions) -> list[ColumnPreview]:
    with suppress(InputError):  # `preview_table` reports it, unless the input has its own reader
        frame = read_raw_table(read_content(file, options), schema, options).frame
        return [
            ColumnPreview(header=series.name, cells=cast_to_text(series).to_list())
            for series in frame.head(MAX_CELLS_SHOWN)
        ]
    return []


def _preview_fields(schema: Schema, mappings: Sequence[ColumnMapping]) -> list[FieldPreview]:
    """A list field with no column of its own is read in long format, from its items' columns."""
    by_field = {mapping.field: mapping for mapping in mappings}
    return [
        _preview_field(item, by_field.get(item.name, ColumnMapping(item.name, None)))
        for field in schema.fields
        for item in (field.items if field.items and field.name not in by_field else [field])
    ]


def _preview_field(field: FieldSpec, mapping: ColumnMapping) -> FieldPreview:
    units = list_convertible_units(get_field_unit(field.unit)) if is_quantity(field) else []
    return FieldPreview(
        name=field.name,
        description=field.description,
        required=field.required,
        units=[unit.name for unit in units],
        header=mapping.header,
        conversion=mapping.conversion,
    )
