"""Single predictions and batches: read the rows, score them and encode the response."""

import asyncio
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from overflight.errors import Message, OptionFormatter
from overflight.formats.json_codec import (
    build_json_values,
    build_record_type,
    encode_json,
    read_records,
)
from overflight.formats.options import JSON_READ_OPTION_NAMES
from overflight.formats.writers import write_table
from overflight.schema.batch import DictionaryColumn, RecordBatch, build_object_array
from overflight.schema.validation import InputError, RowError
from overflight.services import limits
from overflight.services.jobs import JobRequest, JobResult, parse_json_object, read_upload_table
from overflight.services.micro_batcher import MicroBatcher
from overflight.services.recording import HistoryWriter, RequestOrigin
from overflight.services.scored_files import build_response_frame, join_input_columns
from overflight.services.training import load_model
from overflight.storage.artifacts import ModelCard
from overflight.storage.history import HistoryRecord, IdempotencyRecord
from overflight.storage.model_registry import LoadedModel, ModelRegistry
from overflight.storage.payloads import ColumnarPayload, encode_payload
from overflight.storage.record_ids import generate_record_id
from overflight.tasks.registry import TASKS
from overflight.tasks.responses import (
    ERROR,
    ERROR_CODE,
    build_responses,
    count_warning_rows,
    encode_responses,
    format_warnings,
)
from overflight.tasks.scoring import ScoringResult, score_batch

MAX_MICRO_BATCH_ROWS = 256
# A thread costs more than a fast model does, so a micro-batch is scored on the event loop if it is
# this small and the model's previous one was this fast.
MAX_INLINE_BYTES = 128 * 1024
MAX_INLINE_SCORING_S = 0.01
MAX_READER_WARNINGS = 5  # each is repeated in every row

_ROWS_NOT_SCORED = Message("rows_not_scored", "not scored: see each row's error")
# Zstandard releases the GIL, so a request is compressed for the history while it is scored.
_COMPRESSION_THREAD = ThreadPoolExecutor(1, "compression")


class PredictionTarget(NamedTuple):
    """What the requests of one micro-batch have in common."""

    registry: ModelRegistry
    version: str | None  # None for the active one
    includes_private: bool  # whether responses have the fields that show training rows
    format_option: OptionFormatter


class _PendingRequest(NamedTuple):
    body: bytes
    origin: RequestOrigin


class _Response(NamedTuple):
    text: bytes
    record: HistoryRecord


class Predictor:
    """Scores single requests. Those that arrive during one commit are scored together next."""

    def __init__(self, writer: HistoryWriter) -> None:
        self._writer = writer
        self._batcher = MicroBatcher(
            self._score_and_record, _get_batch_size, limits.MAX_QUEUED_PREDICTIONS
        )
        self._is_fast: dict[str, bool] = {}  # by model version

    async def predict_one(
        self, target: PredictionTarget, body: bytes, origin: RequestOrigin
    ) -> bytes:
        """Return the JSON response to the JSON object `body`, once it is in the history."""
        result = await self._batcher.submit(target, _PendingRequest(body, origin))
        if isinstance(result, IdempotencyRecord):
            return await self._writer.load_response(origin, result)
        return result

    async def _score_and_record(
        self, target: PredictionTarget, requests: list[_PendingRequest]
    ) -> list[bytes | IdempotencyRecord | Exception]:
        loaded = target.registry.get_cached_model(target.version)
        loaded = loaded or await asyncio.to_thread(load_model, target.registry, target.version)
        if self._is_fast.get(loaded.card.version) and _count_bytes(requests) <= MAX_INLINE_BYTES:
            results = self._score_with_timing(target, loaded, requests)
        else:
            results = await asyncio.to_thread(self._score_with_timing, target, loaded, requests)
        records = [result.record for result in results if isinstance(result, _Response)]
        originals = await self._writer.write_records(records) if records else {}
        return [
            originals.get(result.record.id, result.text)
            if isinstance(result, _Response)
            else result
            for result in results
        ]

    def _score_with_timing(
        self, target: PredictionTarget, loaded: LoadedModel, requests: list[_PendingRequest]
    ) -> list[_Response | Exception]:
        start = time.thread_time()
        results = _score_with_isolation(target, loaded, requests)
        self._is_fast[loaded.card.version] = time.thread_time() - start < MAX_INLINE_SCORING_S
        return results


def predict_batch(request: JobRequest) -> JobResult:
    """Score the uploaded rows, and return them in the format in which they came."""
    task, (model, card), body = TASKS[request.task], request.load_model(), request.upload.json
    # With a reading option, the body alone does not say what was scored.
    is_verbatim = body and request.options.keys().isdisjoint(JSON_READ_OPTION_NAMES)
    compression = _COMPRESSION_THREAD.submit(encode_payload, body) if body and is_verbatim else None
    table = read_upload_table(request.upload, task.request, request.options)
    scored = score_batch(model, table.rows, table.row_errors)
    # A scored file has no envelope, so the reader's warnings go in every row.
    all_rows = np.ones(np.count_nonzero(scored.scored_mask), bool)
    reader_warnings = dict.fromkeys(table.warnings[:MAX_READER_WARNINGS], all_rows)
    prediction = replace(
        scored.prediction, warnings={**scored.prediction.warnings, **reader_warnings}
    )
    response = build_batch_response(request, card, replace(scored, prediction=prediction))
    if body is not None:
        content = encode_responses(response.rows, response.envelope)
    else:
        frame = build_response_frame(task.response, response.rows, card.basis, card.version)
        content = write_table(join_input_columns(table, frame), table.format)
    return JobResult(
        request.record_id,
        content,
        table.format if body is None else "json",
        card.version,
        card.basis,
        len(table.rows),
        compression.result() if compression else encode_request_rows(table.rows),
        encode_payload(response),
    )


def build_batch_response(
    request: JobRequest, card: ModelCard, scored: ScoringResult
) -> ColumnarPayload:
    """Return a batch's envelope, whose warnings count the rows, and its response rows."""
    row_count, counts = len(scored.scored_mask), count_warning_rows(scored)
    if rejected_count := row_count - int(scored.scored_mask.sum()):
        counts = {_ROWS_NOT_SCORED: rejected_count} | counts
    template = "{count} of {row_count} rows: {warning}"
    warnings = [
        Message(warning.code, template, count=count, row_count=row_count, warning=warning)
        for warning, count in counts.items()
    ]
    envelope = {
        "id": request.record_id,
        "model": {"task": request.task, "version": card.version},
        "basis": card.basis,
        **format_warnings(warnings, request.format_option),
    }
    fields = TASKS[request.task].response
    return ColumnarPayload(envelope, build_responses(fields, scored, False, request.format_option))


def encode_request_rows(rows: RecordBatch) -> bytes:
    """Return `rows` as a history payload, without the fields that no row has a value for."""
    columns = {name: column for name, column in rows.columns.items() if rows.is_present(name).any()}
    return encode_payload(ColumnarPayload({}, RecordBatch(columns) if columns else rows))


def _count_bytes(requests: list[_PendingRequest]) -> int:
    return sum(len(request.body) for request in requests)


def _get_batch_size(requests: list[_PendingRequest]) -> int:
    """A parsed body takes many times its size, so large bodies form smaller batches."""
    size = min(len(requests), MAX_MICRO_BATCH_ROWS)
    while size > 1 and _count_bytes(requests[:size]) > limits.MAX_SINGLE_BYTES:
        size //= 2
    return size


def _score_with_isolation(
    target: PredictionTarget, loaded: LoadedModel, requests: list[_PendingRequest]
) -> list[_Response | Exception]:
    """If the micro-batch raises, score each request separately, so that only the cause fails."""
    try:
        return _score_requests(target, loaded, requests)
    except Exception as error:
        if len(requests) == 1:
            return [error]
    return [_score_with_isolation(target, loaded, [request])[0] for request in requests]


def _score_requests(
    target: PredictionTarget, loaded: LoadedModel, requests: list[_PendingRequest]
) -> list[_Response | Exception]:
    task, version = target.registry.task, loaded.card.version
    record_type = build_record_type(task.request.fields)
    records = [parse_json_object(request.body, record_type) for request in requests]
    scored = score_batch(loaded.model, *read_records(records, task.request))
    row_errors: dict[int, list[RowError]] = defaultdict(list)
    for error in scored.row_errors:
        row_errors[error.row].append(error.with_row(0))

    record_ids, zeros = [generate_record_id() for _ in requests], np.zeros(len(requests), np.intp)
    envelope = {
        "id": build_object_array(record_ids),
        "model": DictionaryColumn([encode_json({"task": task.name, "version": version})], zeros),
        "basis": DictionaryColumn([encode_json(loaded.card.basis)], zeros),
    }
    responses = build_responses(
        task.response, scored, target.includes_private, target.format_option
    )
    if row_errors:
        responses = responses.drop_column(ERROR).drop_column(ERROR_CODE)
    values = build_json_values(RecordBatch(envelope | responses.columns))

    results: list[_Response | Exception] = []
    for row, (body, origin) in enumerate(requests):
        if row in row_errors:
            results.append(InputError.from_row_errors(row_errors[row]))
            continue
        text = encode_json(values[row])
        payloads = encode_payload(body), encode_payload(text)
        record = origin.build_record(record_ids[row], task.name, version, "predict", 1, payloads)
        results.append(_Response(text, record))
    return results
