"""Converts the Open Inference Protocol's tensors, one per field, to a batch's rows and back."""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from overflight.api.error_handlers import MAX_ERRORS_SHOWN, convert_pydantic_errors
from overflight.errors import Joined, Message
from overflight.formats.json_codec import Cells, build_json_values, encode_json, read_cells
from overflight.schema.batch import Column, DictionaryColumn, RecordBatch
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.validation import InputError, RowError
from overflight.services import limits
from overflight.services.jobs import JobRequest, JobResult, check_batch_size, parse_json_object
from overflight.services.prediction import build_batch_response, encode_request_rows
from overflight.storage.payloads import encode_payload
from overflight.tasks.base import Task
from overflight.tasks.registry import TASKS
from overflight.tasks.responses import ERROR
from overflight.tasks.scoring import score_batch

_STATUS_FIELDS = (FieldSpec("warnings", FieldType.LIST, ""), FieldSpec(ERROR, FieldType.TEXT, ""))
_DATATYPES = {
    FieldType.NUMBER: "FP64",
    FieldType.INTEGER: "FP64",
    FieldType.SHARES: "FP64",
    FieldType.FLAG: "BOOL",
}
_NUMPY_DTYPES = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"} | {
    f"{name}{8 * size}": f"<{code}{size}"
    for name, code in (("INT", "i"), ("UINT", "u"))
    for size in (1, 2, 4, 8)
}
_INVALID_SHAPE = Message(
    "invalid_shape", "must have shape [n] or [n, 1], and n values, with the same n as the others"
)
_INVALID_BINARY = Message("invalid_binary_data", "has binary data that is not of its datatype")


class TensorParameters(BaseModel):
    binary_data_size: int | None = None


class InputTensor(BaseModel):
    name: str
    shape: list[int]
    datatype: str
    data: list[Any] = []
    parameters: TensorParameters | None = None


class RequestedOutput(BaseModel):
    name: str


class InferenceRequest(BaseModel):
    id: str | None = None
    inputs: list[InputTensor]
    outputs: list[RequestedOutput] | None = None


def list_output_fields(task: Task[Any]) -> list[FieldSpec]:
    return [*(field for field in task.response if not field.private), *_STATUS_FIELDS]


def describe_tensor(field: FieldSpec, row_count: int = -1) -> dict[str, Any]:
    """Return the `name`, `datatype` and `shape` of the tensor that holds `field`."""
    shape = [row_count, len(field.choices)] if field.field_type is FieldType.SHARES else [row_count]
    datatype = _DATATYPES.get(field.field_type, "BYTES")
    return {"name": field.name, "datatype": datatype, "shape": shape}


def run_inference(job: JobRequest) -> JobResult:
    """Score the tensors in the upload. The history stores them as the equivalent batch."""
    task, (model, card), body = TASKS[job.task], job.load_model(), job.upload.json or b""
    json_length = job.options.get("json_length") or len(body)
    try:
        request = InferenceRequest.model_validate(parse_json_object(body[:json_length]))
    except ValidationError as error:
        raise convert_pydantic_errors(error.errors()) from None
    output_fields = _select_outputs(list_output_fields(task), request.outputs or ())
    row_count = request.inputs[0].shape[0] if request.inputs and request.inputs[0].shape else 0
    cells = _decode_tensors(task.request, request.inputs, row_count, memoryview(body)[json_length:])
    rows, row_errors = read_cells(cells, row_count, task.request)
    scored = score_batch(model, rows, row_errors)
    if row_count and not scored.scored_mask.any():
        raise InputError.from_row_errors(scored.row_errors[:MAX_ERRORS_SHOWN])
    batch = build_batch_response(job, card, scored)
    response = {
        "model_name": task.name,
        "model_version": card.version,
        "id": request.id or job.record_id,
        "parameters": {"history_id": job.record_id, "basis": card.basis},
        "outputs": [
            describe_tensor(field, row_count) | {"data": _encode_output(field, batch.rows)}
            for field in output_fields
        ],
    }
    content, payloads = encode_json(response), (encode_request_rows(rows), encode_payload(batch))
    return JobResult(job.record_id, content, "json", card.version, card.basis, row_count, *payloads)


def _select_outputs(fields: list[FieldSpec], outputs: Sequence[RequestedOutput]) -> list[FieldSpec]:
    by_name, names = {field.name: field for field in fields}, [output.name for output in outputs]
    reason = Message("unknown_output", "must be among {names}", names=Joined(list(by_name)))
    if errors := [RowError(0, "outputs", reason, name) for name in names if name not in by_name]:
        raise InputError.from_row_errors(errors)
    return [by_name[name] for name in names] or fields


def _decode_tensors(
    schema: Schema, tensors: Sequence[InputTensor], row_count: int, binary: memoryview
) -> Cells:
    cells: Cells = {}
    for tensor in tensors:
        if tensor.name not in schema.by_name or tensor.name in cells:
            names = Joined(list(schema.by_name))
            reason = Message("unknown_input", "must each be named once, from {names}", names=names)
            raise InputError.from_row_errors([RowError(0, "inputs", reason, tensor.name)])
        values = tensor.data
        if size := tensor.parameters and tensor.parameters.binary_data_size:
            values, binary = _decode_binary(tensor, binary[:size]), binary[size:]
        if len(values) != row_count or tensor.shape not in ([row_count], [row_count, 1]):
            raise InputError.from_row_errors(
                [RowError(0, tensor.name, _INVALID_SHAPE, tensor.shape)]
            )
        check_batch_size(row_count)
        cells[tensor.name] = _normalize_values(values)
    return cells


def _normalize_values(values: list[Any]) -> list[Any]:
    """Flatten shape [n, 1]. Tensors have no null, so NaN and empty text become None."""
    if values and type(values[0]) is list:
        values = [row[0] if type(row) is list and len(row) == 1 else row for row in values]
    with suppress(TypeError, OverflowError):  # a fast path for tensors with no missing value
        is_text = values and type(values[0]) is str
        if all(map(len, values)) if is_text else not math.isnan(sum(values)):
            return values
    return [value if value == value != "" else None for value in values]


def _decode_binary(tensor: InputTensor, data: memoryview) -> list[Any]:
    """Decode the binary tensor extension, which Triton's clients use by default."""
    max_count = limits.MAX_BATCH_ROWS + 1
    try:
        if tensor.datatype != "BYTES":
            return np.frombuffer(data, _NUMPY_DTYPES[tensor.datatype])[:max_count].tolist()
        texts: list[str] = []
        offset = 0
        while offset < len(data) and len(texts) < max_count:
            (length,) = struct.unpack_from("<I", data, offset)
            (text,) = struct.unpack_from(f"{length}s", data, offset + 4)
            texts.append(text.decode())
            offset += 4 + length
        return texts
    except (KeyError, ValueError, struct.error):
        error = RowError(0, tensor.name, _INVALID_BINARY, tensor.datatype)
        raise InputError.from_row_errors([error]) from None


def _encode_output(field: FieldSpec, responses: RecordBatch) -> list[Any]:
    """A row that was not scored has null, or empty text."""
    row_count = len(responses)
    if field.name not in responses:
        return [""] * row_count
    rejected = responses.is_present(ERROR) if ERROR in responses else np.zeros(row_count, bool)
    column = responses.columns[field.name]
    if field.name == ERROR:
        return np.where(rejected, column, "").tolist()
    if field.field_type is FieldType.SHARES:
        return np.where(rejected.repeat(len(field.choices)), np.nan, column.view(float)).tolist()
    is_nested = field.field_type in (FieldType.LIST, FieldType.OBJECT)
    values = _encode_json_texts(column) if is_nested else column.tolist()
    for row in np.flatnonzero(rejected).tolist():
        values[row] = None if field.field_type in _DATATYPES else ""
    return values


def _encode_json_texts(column: Column) -> list[Any]:
    if isinstance(column, DictionaryColumn):
        texts = [encode_json(text.decode()) for text in column.texts]
        return build_json_values(DictionaryColumn(texts, column.codes))
    return [encode_json(value).decode() for value in build_json_values(column)]
