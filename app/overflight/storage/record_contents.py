"""Reads a history record's request and response as JSON, whole or by row.

A large batch is read in chunks, at a cost that does not depend on the batch's size.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypedDict

import msgspec
import numpy as np
import sqlalchemy as sa
from pydantic_core import to_json

from overflight.formats.json_codec import parse_json
from overflight.formats.writers import build_frame
from overflight.storage.history import HistoryRecord, HistoryRepository
from overflight.storage.payloads import (
    ColumnarPayload,
    Payload,
    decode_payload,
    encode_payload,
    get_uncompressed_size,
)
from overflight.storage.spooling import spool_payload
from overflight.storage.tables import record_chunks
from overflight.tasks.registry import TASKS
from overflight.tasks.responses import format_answer_rows, list_responses

MAX_CHUNK_ROWS = 500
MAX_CHUNK_BYTES = 1 << 18  # uncompressed; only a chunk of one row may exceed it
MAX_UNCHUNKED_BYTES = 1 << 20
_CHUNKS_PER_TRANSACTION = 50


class Chunk(NamedTuple):
    rows: range
    request: Payload
    response: Payload
    basis: str | None = None


class _UnparsedBatch(TypedDict):
    rows: list[msgspec.Raw]


class _Envelope(TypedDict):
    basis: str


def decode_record(record: HistoryRecord) -> tuple[Any, Any]:
    """Return the request and the response of a `record` that has its payloads."""
    request, response = decode_payload(record.request), decode_payload(record.answer)
    if record.kind != "batch":
        return _parse_payload(request), _parse_payload(response)
    rows = _parse_requests(record.task, request, range(record.row_count))
    return {"rows": rows}, _parse_payload(response)


def sample_requests(record: HistoryRecord, count: int) -> list[Any]:
    """Return the requests of up to `count` rows, drawn from the whole record."""
    request = decode_payload(record.request)
    if record.kind != "batch":
        return [_parse_payload(request)]
    # A fixed stride could coincide with a period of the rows, such as the number of monitors.
    size = min(count, record.row_count)
    indices = np.random.default_rng(0).choice(record.row_count, size, replace=False)
    return _parse_requests(record.task, request, indices.tolist())


def read_rows(
    history: HistoryRepository, record: HistoryRecord, indices: Sequence[int]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the request and the response of each row in `indices`, which must be ascending.

    The first read of a large batch stores a copy of it in `record_chunks`. Splitting it when it is
    recorded would slow every batch, and most are never read by row.
    """
    if record.kind != "batch":
        yield from [decode_record(_load_payloads(history, record))] * len(indices)
        return
    position = 0
    while position < len(indices):
        if (chunk := _find_chunk(history, record, indices[position])) is None:
            _store_chunks(history, record)
            continue
        candidates = indices[position : position + len(chunk.rows)]
        offsets = [index - chunk.rows.start for index in candidates if index in chunk.rows]
        requests = _parse_requests(record.task, chunk.request, offsets)
        yield from zip(requests, _parse_responses(chunk.response, offsets), strict=True)
        position += len(offsets)


def is_row_read_slow(history: HistoryRepository, record: HistoryRecord) -> bool:
    """Return whether reading a row has to split the batch first, or to parse a very large row."""
    if not _is_chunked(record):
        return is_large(record)
    with history.database.transaction() as connection:
        last_chunk = connection.execute(_select_chunk(record, record.row_count - 1)).first()
    return last_chunk is None or get_uncompressed_size(last_chunk.request) > MAX_UNCHUNKED_BYTES


def is_large(record: HistoryRecord) -> bool:
    """Return whether `record` is too large to decode whole, or was loaded without its payloads."""
    return not record.request or record.uncompressed_bytes > MAX_UNCHUNKED_BYTES


def split_record(history: HistoryRepository, record: HistoryRecord) -> Iterator[Chunk]:
    """Yield all of a record's rows. Any record but a large batch is one chunk."""
    if not _is_chunked(record):
        chunk = _decode_single_chunk(history, record)
        if isinstance(chunk.response, ColumnarPayload):
            yield chunk._replace(basis=chunk.response.envelope.get("basis"))
        else:
            yield chunk._replace(basis=parse_json(chunk.response, _Envelope).get("basis"))
        return
    with (
        spool_payload(history.read_blocks(record.id, "request"), record.row_count) as requests,
        spool_payload(history.read_blocks(record.id, "answer"), record.row_count) as responses,
    ):
        basis, start = responses.read_envelope().get("basis"), 0
        offsets = requests.row_offsets + responses.row_offsets
        while start < record.row_count:
            stop = int(offsets.searchsorted(offsets[start] + MAX_CHUNK_BYTES, "right")) - 1
            stop = min(max(stop, start + 1), start + MAX_CHUNK_ROWS)
            payloads = requests.read_rows(start, stop), responses.read_rows(start, stop)
            yield Chunk(range(start, stop), *payloads, basis)
            start = stop


def format_chunk(record: HistoryRecord, chunk: Chunk) -> list[tuple[bytes, bytes]]:
    """Return the request and the response of each row of `chunk`, as compact JSON.

    A record that is not a batch, or has no rows, gives one pair.
    """
    if record.kind != "batch" or not chunk.rows:
        return [(_format_json(chunk.request), _format_json(chunk.response))]
    if isinstance(chunk.request, ColumnarPayload):
        frame = build_frame(chunk.request.rows, TASKS[record.task].request)
        requests = frame.write_ndjson().encode().splitlines()
    else:
        requests = _format_json_rows(chunk.request)
    if isinstance(chunk.response, ColumnarPayload):
        responses = format_answer_rows(chunk.response.rows)
    else:
        responses = _format_json_rows(chunk.response)
    return list(zip(requests, responses, strict=True))


def _is_chunked(record: HistoryRecord) -> bool:
    return record.kind == "batch" and record.row_count > 0 and is_large(record)


def _load_payloads(history: HistoryRepository, record: HistoryRecord) -> HistoryRecord:
    return record if record.request else history.load_record(record.id)


def _decode_single_chunk(history: HistoryRepository, record: HistoryRecord) -> Chunk:
    record = _load_payloads(history, record)
    rows = range(record.addressable_rows)
    return Chunk(rows, decode_payload(record.request), decode_payload(record.answer))


def _select_chunk(record: HistoryRecord, row: int) -> sa.Select[*tuple[Any, ...]]:
    columns = record_chunks.c
    return sa.select(record_chunks).where(
        columns.record_id == record.id,
        columns.first_row.between(row - MAX_CHUNK_ROWS + 1, row),
        columns.first_row + columns.row_count > row,
    )


def _find_chunk(history: HistoryRepository, record: HistoryRecord, row: int) -> Chunk | None:
    """Return the chunk that holds `row`, or None if the batch has to be split first."""
    if not 0 <= row < record.row_count:
        raise IndexError(f"row must be from 0 to {record.row_count - 1}; got {row}")
    if not _is_chunked(record):
        return _decode_single_chunk(history, record)
    with history.database.transaction() as connection:
        if (stored := connection.execute(_select_chunk(record, row)).first()) is None:
            return None
    rows = range(stored.first_row, stored.first_row + stored.row_count)
    return Chunk(rows, decode_payload(stored.request), decode_payload(stored.answer))


def _store_chunks(history: HistoryRepository, record: HistoryRecord) -> None:
    """The split is deterministic, so an interrupted or a concurrent call does no harm."""
    insert = history.database.insert(record_chunks).on_conflict_do_nothing()
    values = (
        {
            "record_id": record.id,
            "first_row": chunk.rows.start,
            "row_count": len(chunk.rows),
            "request": encode_payload(chunk.request),
            "answer": encode_payload(chunk.response),
        }
        for chunk in split_record(history, record)
    )
    while group := list(islice(values, _CHUNKS_PER_TRANSACTION)):
        with history.database.transaction() as connection:
            connection.execute(insert, group)


def _parse_payload(payload: Payload) -> Any:
    if isinstance(payload, ColumnarPayload):
        return {**payload.envelope, "rows": list_responses(payload.rows)}
    return parse_json(payload)


def _parse_requests(task: str, payload: Payload, indices: Sequence[int]) -> list[Any]:
    if not isinstance(payload, ColumnarPayload):
        return _parse_json_rows(payload, indices)
    rows = payload.rows.take(np.array(indices, np.intp))
    return build_frame(rows, TASKS[task].request).to_dicts()


def _parse_responses(payload: Payload, indices: Sequence[int]) -> list[Any]:
    if not isinstance(payload, ColumnarPayload):
        return _parse_json_rows(payload, indices)
    return list_responses(payload.rows.take(np.array(indices, np.intp)))


def _parse_json_rows(text: bytes, indices: Sequence[int]) -> list[Any]:
    rows = parse_json(text, _UnparsedBatch)["rows"]
    selected = (rows[index] for index in indices)
    return [parse_json(bytes(row)) if isinstance(row, msgspec.Raw) else row for row in selected]


def _format_json(payload: Payload | msgspec.Raw) -> bytes:
    """Return `payload` as JSON without whitespace. NaN and Infinity become strings."""
    if isinstance(payload, ColumnarPayload):
        return to_json(_parse_payload(payload))
    try:
        return msgspec.json.format(payload, indent=-1)
    except msgspec.DecodeError:
        return to_json(parse_json(bytes(payload)), inf_nan_mode="strings")


def _format_json_rows(text: bytes) -> list[bytes]:
    return [
        _format_json(row) if isinstance(row, msgspec.Raw) else to_json(row, inf_nan_mode="strings")
        for row in parse_json(text, _UnparsedBatch)["rows"]
    ]
