"""The stored encoding of a request or a response: JSON or a batch's columns, compressed if large.

Columns are MessagePack, after a prefix that JSON cannot start with. They encode in a fraction of
the time that JSON would take, and one row can be read without formatting the others.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
import zstandard

from overflight.schema.batch import (
    Array,
    Column,
    DictionaryColumn,
    ListColumn,
    RecordBatch,
    build_category_index,
    build_object_array,
    encode_categories,
)

COLUMNAR_PREFIX = b"\0columns"
_MIN_COMPRESSED_BYTES = 4096
_COMPRESSION_LEVEL = -1


class ColumnarPayload(NamedTuple):
    envelope: Mapping[str, Any]  # the members of the JSON object other than `rows`
    rows: RecordBatch


Payload = bytes | ColumnarPayload  # bytes are JSON


def encode_payload(payload: Payload) -> bytes:
    """Return `payload` as the history stores it."""
    if isinstance(payload, ColumnarPayload):
        data = [payload.envelope, _encode_rows(payload.rows)]
        payload = COLUMNAR_PREFIX + msgspec.msgpack.encode(data)
    if len(payload) < _MIN_COMPRESSED_BYTES:
        return payload
    return zstandard.compress(payload, _COMPRESSION_LEVEL)


def decode_payload(stored: bytes) -> Payload:
    """Return the argument of the `encode_payload` call that gave `stored`."""
    content = zstandard.decompress(stored) if is_compressed(stored) else stored
    if not content.startswith(COLUMNAR_PREFIX):
        return content
    envelope, columns = msgspec.msgpack.decode(memoryview(content)[len(COLUMNAR_PREFIX) :])
    return ColumnarPayload(envelope, _decode_rows(columns))


def get_uncompressed_size(stored: bytes) -> int:
    return zstandard.frame_content_size(stored) if is_compressed(stored) else len(stored)


def is_compressed(stored: bytes) -> bool:
    return stored.startswith(zstandard.FRAME_HEADER)


def decode_dtype(description: str | list[Any]) -> np.dtype[Any]:
    return np.dtype(description if isinstance(description, str) else list(map(tuple, description)))


def _encode_rows(rows: RecordBatch) -> dict[str, Any]:
    return {name: _encode_column(column) for name, column in rows.columns.items()}


def _encode_column(column: Column) -> list[Any]:
    """The first item is a type tag, which is part of the stored format."""
    if isinstance(column, ListColumn):
        arrays = map(_encode_column, (column.bounds, column.present))
        return ["lists", _encode_rows(column.items), *arrays]
    if isinstance(column, DictionaryColumn):
        return ["shared", column.texts, _encode_codes(column.codes, len(column.texts))]
    if column.dtype == object:
        index = build_category_index(dict.fromkeys(column.tolist()))
        return ["texts", list(index), _encode_codes(encode_categories(column, index), len(index))]
    dtype = column.dtype.descr if column.dtype.names else column.dtype.str
    return ["array", dtype, column.tobytes()]


def _encode_codes(codes: Array, category_count: int) -> list[Any]:
    return _encode_column(codes.astype(np.min_scalar_type(category_count)))


def _decode_rows(columns: dict[str, Any]) -> RecordBatch:
    return RecordBatch({name: _decode_column(data) for name, data in columns.items()})


def _decode_column(data: list[Any]) -> Any:
    match data:
        case ["lists", items, bounds, present]:
            return ListColumn(_decode_rows(items), _decode_column(bounds), _decode_column(present))
        case ["shared", texts, codes]:
            return DictionaryColumn(texts, _decode_column(codes))
        case ["texts", texts, codes]:
            return build_object_array(texts)[_decode_column(codes)]
        case _:
            _, dtype, content = data
            return np.frombuffer(content, decode_dtype(dtype))
