"""Scored rows as clients receive them: rounded, with warnings and errors, and still in columns.

JSON, files, tensors and the history are all written from these columns. A field of shares is a
structured array. `error` and `code` exist only if some row was rejected, and the other cells of
such a row are undefined. Batches stored by older releases lack `code` and `warning_codes`.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from overflight.errors import Message, OptionFormatter, format_plain_option
from overflight.formats.json_codec import build_json_values, encode_json, parse_json
from overflight.schema.batch import (
    DictionaryColumn,
    ListColumn,
    Mask,
    RecordBatch,
    build_object_array,
)
from overflight.schema.fields import FieldSpec, FieldType
from overflight.schema.validation import RowError, abbreviate_value
from overflight.tasks.scoring import ScoringResult

ERROR = "error"
ERROR_CODE = "code"
_CHUNK_ROWS = 2048  # their Python objects fit in the CPU cache
_MAX_ERROR_LENGTH = 2000


def build_responses(
    fields: Sequence[FieldSpec],
    scored: ScoringResult,
    private: bool = False,
    format_option: OptionFormatter = format_plain_option,
) -> RecordBatch:
    """Return one response row per request row. `private` includes the private fields."""
    prediction, scored_count = scored.prediction, int(np.count_nonzero(scored.scored_mask))
    columns: dict[str, Any] = {}
    if scored_count:
        columns = _round_columns(fields, prediction.columns)
        columns |= _build_warning_columns(prediction.warnings, scored_count, format_option)
        if private:
            columns |= _round_columns(fields, prediction.private())
    responses = RecordBatch(columns)
    if not scored.row_errors:
        return responses
    texts = format_row_errors(scored.row_errors, format_option)
    codes = {error.row: error.reason.code for error in reversed(scored.row_errors)}
    rows = range(len(scored.scored_mask))
    return responses.take(np.maximum(scored.scored_mask.cumsum() - 1, 0)).replace(
        error=build_object_array(map(texts.get, rows)),
        code=build_object_array(map(codes.get, rows)),
    )


def list_responses(responses: RecordBatch) -> list[dict[str, Any]]:
    """Return each row's response as a dict. A rejected row has only `error` and `code`."""
    return parse_json(encode_json(_build_json_rows(responses)))


def format_answer_rows(responses: RecordBatch) -> list[bytes]:
    """Return each row of `list_responses` as JSON text."""
    return list(map(encode_json, _build_json_rows(responses)))


def encode_responses(responses: RecordBatch, envelope: Mapping[str, Any]) -> bytes:
    """Return one JSON object with the members of `envelope`, and `responses` as `rows`."""
    chunks: list[bytes | memoryview] = []
    for start in range(0, len(responses), _CHUNK_ROWS):
        text = encode_json(_build_json_rows(responses.take(slice(start, start + _CHUNK_ROWS))))
        chunks += b",", memoryview(text)[1:-1]
    prefix = encode_json({**envelope, "rows": []}).removesuffix(b"]}")
    return b"".join([prefix, *chunks[1:], b"]}"])


def format_row_errors(
    row_errors: Sequence[RowError], format_option: OptionFormatter = format_plain_option
) -> dict[int, str]:
    """Return the text of all the errors of each row, by row index."""
    texts: dict[int, str] = {}
    prefixes: dict[tuple[str, int], str] = {}  # rows that fail one check share their `reason`
    for error in row_errors:
        if (text := prefixes.get(key := (error.field, id(error.reason)))) is None:
            message = replace(error, value=None).build_message()
            text = prefixes[key] = message.format(format_option)
        if error.value is not None:
            text = f"{text}; got {abbreviate_value(error.value)}"
        if error.row in texts:
            text = f"{texts[error.row]}. {text}"[:_MAX_ERROR_LENGTH]
        texts[error.row] = text
    return texts


def format_warnings(
    warnings: Sequence[Message], format_option: OptionFormatter
) -> dict[str, list[str]]:
    """Return the members `warnings` and `warning_codes` of a response, in the same order."""
    return {
        "warnings": [message.format(format_option) for message in warnings],
        "warning_codes": [message.code for message in warnings],
    }


def count_warning_rows(scored: ScoringResult) -> dict[Message, int]:
    """Return the number of rows with each warning, omitting the warnings that no row has."""
    return {
        warning: row_count
        for warning, mask in scored.prediction.warnings.items()
        if (row_count := int(np.count_nonzero(mask)))
    }


def count_warnings(
    scored: ScoringResult, format_option: OptionFormatter = format_plain_option
) -> dict[str, int]:
    """Return `count_warning_rows`, keyed by the warnings' text."""
    counts: Counter[str] = Counter()
    for warning, row_count in count_warning_rows(scored).items():
        counts[warning.format(format_option)] += row_count
    return dict(counts)


def _build_json_rows(responses: RecordBatch) -> list[Any]:
    if ERROR not in responses:
        return build_json_values(responses)
    results = responses.drop_column(ERROR).drop_column(ERROR_CODE)
    rows = build_json_values(results) or [None] * len(responses)
    error_columns = {name: responses[name] for name in (ERROR, ERROR_CODE) if name in responses}
    rejected = np.flatnonzero(responses.is_present(ERROR))
    errors = build_json_values(RecordBatch(error_columns).take(rejected))
    for index, error in zip(rejected.tolist(), errors, strict=True):
        rows[index] = error
    return rows


def _round_columns(fields: Sequence[FieldSpec], columns: Mapping[str, Any]) -> dict[str, Any]:
    return {
        field.name: _round_column(field, columns[field.name])
        for field in fields
        if field.name in columns
    }


def _round_column(field: FieldSpec, column: Any) -> Any:
    if isinstance(column, ListColumn):
        return replace(column, items=RecordBatch(_round_columns(field.items, column.items.columns)))
    if field.field_type in (FieldType.INTEGER, FieldType.FLAG):
        return column.astype(int if field.field_type is FieldType.INTEGER else bool)
    if field.decimals is not None:
        column = column.astype(float, copy=False).round(field.decimals)
    if field.field_type is FieldType.SHARES:
        dtype = [(choice, float) for choice in field.choices]
        return np.ascontiguousarray(column, float).view(dtype)[:, 0]
    return column


def _build_warning_columns(
    masks: Mapping[Message, Mask], row_count: int, format_option: OptionFormatter
) -> dict[str, DictionaryColumn]:
    """Few combinations of warnings occur, so each combination is encoded once."""
    texts: list[list[str]] = [[]]
    codes: list[list[str]] = [[]]
    indices = np.zeros(row_count, dtype=np.intp)  # of each row's combination
    for warning, mask in masks.items():
        if np.count_nonzero(mask):
            text = warning.format(format_option)
            is_extended = np.bincount(previous := indices[mask]) > 0
            indices[mask] = (is_extended.cumsum() + (len(texts) - 1))[previous]
            for index in np.flatnonzero(is_extended).tolist():
                texts.append([*texts[index], text])
                codes.append([*codes[index], warning.code])
    return {
        "warnings": DictionaryColumn(list(map(encode_json, texts)), indices),
        "warning_codes": DictionaryColumn(list(map(encode_json, codes)), indices),
    }
