"""The input and the output of a job, in picklable form, and the reading of its rows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np

from overflight.errors import Message, OptionFormatter, format_plain_option
from overflight.formats.json_codec import (
    RequestStruct,
    build_list_type,
    parse_json,
    read_records,
    read_texts,
)
from overflight.formats.loader import load_table
from overflight.formats.options import JSON_READ_OPTION_NAMES, check_field_names, parse_read_options
from overflight.formats.plausibility import check_json_rows
from overflight.formats.table import InputFile, ReadOptions, Table
from overflight.schema.batch import RecordBatch
from overflight.schema.fields import Schema
from overflight.schema.validation import InputError, RowError, TooLargeError
from overflight.services import limits
from overflight.services.training import load_model
from overflight.storage.model_registry import LoadedModel, get_model_registry
from overflight.storage.record_ids import generate_record_id

UNNAMED_INPUT = ""  # the key in `Upload.files` of a file that was sent without a name
NOT_A_LIST = Message("invalid_type", "must be a list of objects")
_NOT_AN_OBJECT = Message("invalid_type", "must be a JSON object")
_NOT_FOR_JSON = Message("file_option", "applies to files, not JSON")
_NOT_A_BATCH_FIELD = Message("unknown_field", 'is not a field; a batch is {{"rows": [...]}}')


@dataclass(frozen=True)
class Upload:
    """The data that a client sent: either `json`, or `files` with optional text `values`."""

    json: bytes | None = None
    files: dict[str, list[InputFile]] = field(default_factory=dict)
    values: dict[str, list[str]] = field(default_factory=dict)

    @property
    def size_bytes(self) -> int | None:
        """The size of `json`. None for files, which may decompress to any size."""
        return None if self.json is None else len(self.json)

    def list_files(self) -> list[InputFile]:
        return [file for files in self.files.values() for file in files]

    def list_contents(self) -> list[bytes]:
        """Return what identifies the upload. A multipart boundary changes with every retry."""
        contents = [file.content for file in self.list_files() if type(file.content) is bytes]
        return [self.json or repr(self.values).encode(), *contents]


@dataclass(frozen=True)
class JobRequest:
    models_dir: Path
    task: str
    kind: str  # "batch", or an operation's command
    options: Mapping[str, Any]  # not yet validated; `version` selects the model
    upload: Upload
    format_option: OptionFormatter = format_plain_option
    record_id: str = field(default_factory=generate_record_id)

    def load_model(self) -> LoadedModel:
        registry = get_model_registry(self.models_dir, self.task)
        return load_model(registry, self.options.get("version"))


@dataclass(frozen=True)
class JobResult:
    record_id: str
    content: bytes | Path
    format: str  # of `content`: "json", a table format or one of `Operation.formats`
    version: str | None
    basis: str
    row_count: int
    request_payload: bytes  # from `encode_payload`, for the history
    response_payload: bytes


def parse_json_object(text: bytes, expected_type: Any = None) -> Any:
    """Return `text` as `expected_type` if it matches, else as a dict. See `parse_json`."""
    max_count = limits.MAX_JSON_VALUES
    if len(text) > 2 * max_count and _estimate_value_count(text) > max_count:
        template = "a JSON body may hold {max_count} values: send a file"
        raise TooLargeError("too_many_json_values", template, max_count=max_count)
    try:
        value = parse_json(text, expected_type)
    except ValueError as error:
        template = "the body is not valid JSON: {error}"
        raise InputError("invalid_json", template, error=str(error)) from None
    if not isinstance(value, (dict, RequestStruct)):
        raise InputError.from_row_errors([RowError(0, "body", _NOT_AN_OBJECT, value)])
    return value


def read_upload_table(upload: Upload, schema: Schema, options: Mapping[str, Any]) -> Table:
    """Return the rows of the files in `upload`, or of its JSON {"rows": [...]}."""
    if upload.json is None:
        return load_table(upload.list_files(), schema, parse_file_options(options))
    if names := options.keys() - {"version", "column", *JSON_READ_OPTION_NAMES}:
        raise InputError.from_row_errors([RowError(0, name, _NOT_FOR_JSON) for name in names])
    check_field_names(schema, read_options := parse_read_options(options))
    table = Table(*_read_json_rows(upload.json, schema, read_options))
    return check_json_rows(schema, table, read_options)


def parse_file_options(options: Mapping[str, Any]) -> ReadOptions:
    """Return the reading options among `options`, with the limits of a batch."""
    max_bytes, max_rows = limits.MAX_DECOMPRESSED_BYTES, limits.MAX_BATCH_ROWS
    return parse_read_options(options, max_bytes=max_bytes, max_rows=max_rows)


def check_batch_size(row_count: int) -> None:
    if row_count > (max_rows := limits.MAX_BATCH_ROWS):
        template = "a batch may have {max_rows} rows; got {row_count}"
        raise TooLargeError("too_many_rows", template, max_rows=max_rows, row_count=row_count)


def _read_json_rows(
    text: bytes, schema: Schema, options: ReadOptions
) -> tuple[RecordBatch, list[RowError]]:
    """A long text is first split into rows, which are then parsed in chunks to save memory."""
    rows_type = list[msgspec.Raw] if len(text) > limits.MEGABYTE else build_list_type(schema.fields)
    records = _get_records(parse_json_object(text, GenericAlias(dict, (str, rows_type))))
    if records and isinstance(records[0], msgspec.Raw):
        with suppress(ValueError):  # parsing the whole text reports the position of the error
            return read_texts(records, schema, options)
        records = _get_records(parse_json_object(text))
    return read_records(records, schema, options)


def _get_records(batch: dict[str, Any]) -> list[Any]:
    records = batch.pop("rows", None)
    if batch:
        raise InputError.from_row_errors([RowError(0, n[:80], _NOT_A_BATCH_FIELD) for n in batch])
    if not isinstance(records, list):
        raise InputError.from_row_errors([RowError(0, "rows", NOT_A_LIST, records)])
    check_batch_size(len(records))
    return records


def _estimate_value_count(text: bytes) -> int:
    """Return an upper bound: the number of commas and opening brackets."""
    chunks = np.array_split(np.frombuffer(text, np.uint8), len(text) // limits.MEGABYTE + 1)
    return sum(int(np.count_nonzero(chunk == byte)) for chunk in chunks for byte in b",[{")
