"""Runs an operation, in the same way for its command and for its route.

An error about one input or option has its name in the message parameter `parameter`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import polars as pl

from overflight.errors import Joined, Message, Option, OptionFormatter, format_plain_option
from overflight.formats.json_codec import (
    encode_json,
    parse_field_value,
    read_records,
    validate_options,
)
from overflight.formats.loader import load_table
from overflight.formats.options import (
    JSON_READ_OPTION_NAMES,
    PAIR_OPTIONS,
    READ_OPTION_NAMES,
    parse_read_options,
)
from overflight.formats.plausibility import check_json_rows
from overflight.formats.table import InputFile, ReadOptions, Table, TableFormat
from overflight.formats.writers import write_table
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.validation import InputError, RowError, TooLargeError, summarize_row_errors
from overflight.services import limits
from overflight.services.jobs import (
    NOT_A_LIST,
    UNNAMED_INPUT,
    JobRequest,
    JobResult,
    parse_json_object,
)
from overflight.services.training import LazyModelLoader
from overflight.storage.payloads import encode_payload
from overflight.tasks.base import (
    Model,
    Operation,
    OperationContext,
    OperationInput,
    OperationResult,
    ProgressReporter,
    skip_progress,
)
from overflight.tasks.registry import OPERATIONS
from overflight.tasks.responses import format_warnings

MAX_ERRORS_SHOWN = 5
_NO_TABLE = Message("no_result_table", "must be json: this result has no table")


@dataclass(frozen=True)
class OperationRequest:
    """The arguments of an operation. Each input is given as `files` or as JSON `records`."""

    files: Mapping[str, Sequence[InputFile]]
    records: Mapping[str, Sequence[Any]]
    options: Mapping[str, Any]
    read_options: ReadOptions


def prepare_operation(
    operation: Operation[Any],
    request: OperationRequest,
    load_model: Callable[[], Model],
    progress: ProgressReporter = skip_progress,
) -> OperationContext[Any]:
    """Validate the options and read the inputs. Return the argument of `run_operation`."""
    options, read_options = (
        validate_options(request.options, operation.options),
        request.read_options,
    )
    zone = read_options.target_zone
    if operation.needs_zone and zone is None:
        raise InputError(
            "missing_timezone",
            "{parameter} is required: the airport's, such as Europe/Amsterdam",
            parameter="timezone",
        )
    inputs = [spec for spec in operation.inputs if spec.name in {*request.files, *request.records}]
    for spec in operation.inputs:
        if spec.required and spec not in inputs:
            raise InputError(
                "missing_input",
                "{parameter} is required: {description}",
                parameter=spec.name,
                description=spec.description,
            )
    columns = _assign_to_inputs(read_options.columns, inputs)
    constants = _assign_to_inputs(read_options.constants, inputs)
    value_maps = _assign_value_maps(read_options.value_maps, inputs)
    tables = {}
    for spec in progress(inputs, "Reading"):
        input_options = replace(
            read_options,
            columns=columns[spec.name],
            constants=constants[spec.name],
            value_maps=value_maps[spec.name],
            keep_raw=False,
        )
        if spec.name in request.files:
            table = _read_files(spec, request.files[spec.name], input_options, len(inputs))
        else:
            table = _read_json_rows(spec, request.records[spec.name], input_options)
        if table.row_errors and not spec.tolerant:
            raise _build_input_error(spec.name, table)
        tables[spec.name] = table
    local_zone = zone if read_options.local_timezone else None
    return OperationContext(tables, options, load_model, zone, progress, local_zone)


def run_operation(operation: Operation[Any], context: OperationContext[Any]) -> OperationResult:
    """Return the result of `operation`, with warnings that list the rejected text values."""
    result = operation.run(context)
    warnings = [
        warning
        for name, table in context.tables.items()
        for warning in _describe_rejected_values(name, table)
    ]
    return replace(result, warnings=[*result.warnings, *warnings])


def get_result_frames(result: OperationResult) -> dict[str, pl.DataFrame]:
    """Return the tables of `result` by name, with the main table first."""
    body = {**result.body, **result.flattened}
    return {name: value for name, value in body.items() if isinstance(value, pl.DataFrame)}


def encode_result(
    result: OperationResult, format_option: OptionFormatter = format_plain_option, **envelope: Any
) -> bytes:
    """Return one JSON object: `envelope`, the result's body, `warnings` and `warning_codes`."""
    return encode_json(
        {**envelope, **result.body, **format_warnings(result.warnings, format_option)}
    )


def build_format_field(operation: Operation[Any]) -> FieldSpec:
    """Return the declaration of the `format` option of `run_operation_job`."""
    return FieldSpec(
        "format",
        FieldType.CHOICE,
        "JSON holds the whole result, and a table format its main table.",
        choices=("json", *operation.formats, *get_args(TableFormat)),
        default="json",
    )


def run_operation_job(job: JobRequest) -> JobResult:
    """Run the operation `job.kind`, and return its result as JSON, a table or a document."""
    _, operation = OPERATIONS[job.kind]
    options, request = _parse_job_request(operation, job)
    format_fields = (build_format_field(operation),)
    result_format = validate_options({"format": options.get("format")}, format_fields)["format"]
    loader = LazyModelLoader(job.load_model)
    context = prepare_operation(operation, request, loader)
    result = run_operation(operation, context)
    reader_warnings = [warning for table in context.tables.values() for warning in table.warnings]
    result = replace(result, warnings=[*result.warnings, *reader_warnings])
    envelope = {"id": job.record_id} if operation.inputs else {}
    provenance = loader.describe_provenance(job.task, result)
    response = encode_result(result, job.format_option, **envelope, **provenance)

    if result_format == "json":
        content = response
    elif result_format in result.documents:
        content = result.documents[result_format]().encode()
    elif frames := list(get_result_frames(result).values()):
        content = write_table(frames[0], result_format)
    else:
        raise InputError.from_row_errors([RowError(0, "format", _NO_TABLE, result_format)])
    # Tracks are too large to store, so the history has only the inputs' row counts.
    row_counts = {name: len(table.rows) for name, table in context.tables.items()}
    return JobResult(
        job.record_id,
        content,
        result_format,
        provenance["model"]["version"],
        provenance["basis"],
        sum(row_counts.values()),
        encode_payload(encode_json({"options": options, "input_rows": row_counts})),
        encode_payload(response),
    )


def _parse_job_request(
    operation: Operation[Any], job: JobRequest
) -> tuple[dict[str, Any], OperationRequest]:
    """Merge the options of `job` with those in its upload, and separate the inputs from them."""
    upload, input_names = job.upload, [spec.name for spec in operation.inputs]
    fields = {field.name: field for field in operation.options}
    values = {
        name: texts if name in PAIR_OPTIONS else texts[-1] for name, texts in upload.values.items()
    }
    body = {} if upload.json is None else parse_json_object(upload.json)
    records = {name: rows for name in input_names if (rows := body.pop(name, None)) is not None}
    files = {
        input_names[0] if name == UNNAMED_INPUT else name: input_files
        for name, input_files in upload.files.items()
    }

    option_names = [*fields, *JSON_READ_OPTION_NAMES]
    unknown_names = [
        *(body.keys() - option_names),
        *(values.keys() - option_names - READ_OPTION_NAMES),
        *(files.keys() - input_names),
    ]
    reason = Message(
        "unknown_field",
        "is not a field; the tables are {inputs}, the options {options}",
        inputs=Joined(input_names),
        options=Joined(option_names),
    )
    errors = [RowError(0, name[:80], reason) for name in unknown_names]
    errors += [
        RowError(0, name, NOT_A_LIST, rows)
        for name, rows in records.items()
        if type(rows) is not list
    ]
    if errors:
        raise InputError.from_row_errors(errors)

    options = {
        name: parse_field_value(fields[name], text) if name in fields else text
        for name, text in {**job.options, **values}.items()
    } | body
    max_bytes = limits.MAX_TRACK_BYTES if operation.chunked else limits.MAX_DECOMPRESSED_BYTES
    read_options = parse_read_options(
        options, max_bytes=max_bytes, max_rows=limits.MAX_OPERATION_ROWS
    )
    operation_options = {name: options.get(name) for name in fields}
    return options, OperationRequest(files, records, operation_options, read_options)


def _read_files(
    spec: OperationInput, files: Sequence[InputFile], options: ReadOptions, input_count: int
) -> Table:
    try:
        return spec.read(files, options) if spec.read else load_table(files, spec.schema, options)
    except InputError as error:
        template = "{error}"
        # With several inputs, advice to map a field must also say how to select the input.
        if input_count > 1 and {"column", "set"}.intersection(_iterate_option_names(error.message)):
            template += ". To apply that option to one table, write {parameter}.FIELD"
        code = error.message.code
        error.message = Message(code, template, error=error.message, parameter=spec.name)
        raise


def _iterate_option_names(parameter: Any) -> Iterator[str]:
    if isinstance(parameter, Option):
        yield parameter.name
    elif isinstance(parameter, Message):
        yield from _iterate_option_names(Joined(list(parameter.parameters.values())))
    elif isinstance(parameter, Joined):
        for item in parameter.items:
            yield from _iterate_option_names(item)


def _read_json_rows(spec: OperationInput, records: Sequence[Any], options: ReadOptions) -> Table:
    if options.max_rows is not None and len(records) > options.max_rows:
        raise TooLargeError(
            "too_many_rows",
            "{parameter} may have {max_rows} rows; got {row_count}",
            parameter=spec.name,
            max_rows=options.max_rows,
            row_count=len(records),
        )
    return check_json_rows(
        spec.schema, Table(*read_records(records, spec.schema, options)), options
    )


def _build_input_error(input_name: str, table: Table) -> InputError:
    messages = [
        Message(
            "invalid_row",
            "{input_name}, {location}: {error}",
            input_name=input_name,
            location=table.describe_location(row_error.row),
            error=row_error.build_message(),
        )
        for row_error in table.row_errors[:MAX_ERRORS_SHOWN]
    ]
    messages += _describe_rejected_values(input_name, table)
    error = InputError(
        "invalid_rows", "{errors}", errors=Joined(messages, ". "), parameter=input_name
    )
    error.row_errors = table.row_errors
    return error


def _describe_rejected_values(input_name: str, table: Table) -> list[Message]:
    row_errors = [error for error in table.row_errors if isinstance(error.value, str)]
    return [
        Message(
            "rejected_values",
            "In {row_count} of the rows of {input_name}, {reason}",
            row_count=row_count,
            input_name=input_name,
            reason=reason,
        )
        for reason, row_count in list(summarize_row_errors(row_errors).items())[:MAX_ERRORS_SHOWN]
    ]


def _assign_to_inputs(
    values: Mapping[str, str], inputs: Sequence[OperationInput]
) -> dict[str, dict[str, str]]:
    """INPUT.FIELD applies to that input, and a bare FIELD to the first input that has it."""
    by_input: dict[str, dict[str, str]] = {spec.name: {} for spec in inputs}
    for key, value in values.items():
        by_input[_find_inputs(key, inputs)[0]][key.rpartition(".")[2]] = value
    return by_input


def _assign_value_maps(
    value_maps: Mapping[str, Mapping[str, str]], inputs: Sequence[OperationInput]
) -> dict[str, dict[str, dict[str, str]]]:
    """INPUT.FIELD applies to that input, and a bare FIELD to every input that has it."""
    by_input: dict[str, dict[str, dict[str, str]]] = {spec.name: {} for spec in inputs}
    for key in sorted(value_maps, key=len):  # so that INPUT.FIELD overrides FIELD
        for name in _find_inputs(key, inputs):
            by_input[name].setdefault(key.rpartition(".")[2], {}).update(value_maps[key])
    return by_input


def _find_inputs(key: str, inputs: Sequence[OperationInput]) -> list[str]:
    """Return the names of the inputs that `key`, which is FIELD or INPUT.FIELD, refers to."""
    prefix, _, field_name = key.rpartition(".")
    names = [
        spec.name
        for spec in inputs
        if field_name in spec.schema.by_name and prefix in ("", spec.name)
    ]
    if not names:
        fields = "; ".join(f"{spec.name} has {', '.join(spec.schema.by_name)}" for spec in inputs)
        raise InputError(
            "unknown_field", "{name} is not a field: {fields}", name=key, fields=fields
        )
    return names
