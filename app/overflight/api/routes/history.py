"""The history of requests and responses."""

import asyncio
import pathlib
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

import anyio
from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import BaseModel, Field

from overflight.api.dependencies import REQUIRE_ADMIN, AppStateDep, ContextDep, TaskName
from overflight.api.openapi import describe_file_responses
from overflight.api.shared_models import MEDIA_TYPES, ModelReference
from overflight.errors import NotFoundError
from overflight.schema.pydantic_models import QueryModel
from overflight.services import limits
from overflight.services.history_export import HistoryExporter
from overflight.services.job_executor import JobExecutor
from overflight.storage.history import (
    MAX_INLINE_BYTES,
    HistoryFilter,
    HistoryRecord,
    HistoryRepository,
)
from overflight.storage.outcomes import Measurements, OutcomeRepository
from overflight.storage.record_contents import decode_record, is_large, is_row_read_slow, read_rows
from overflight.storage.record_ids import ID_PATTERN, get_record_time

router = APIRouter(prefix="/v1/history", tags=["history"], dependencies=[REQUIRE_ADMIN])

RecordId = Annotated[str, Path(alias="id", description="The `id` of a response.")]


class FilterQuery(QueryModel):
    task: TaskName | None = None
    version: str | None = Field(None, pattern=r"^[\w-]{1,80}$")
    since: datetime | None = Field(None, description="From this time on. No zone means UTC.")
    until: datetime | None = Field(None, description="Before this time.")

    def build_filter(self) -> HistoryFilter:
        return HistoryFilter(self.task and str(self.task), self.version, self.since, self.until)


class PageQuery(FilterQuery):
    limit: int = Field(50, ge=1, le=1000)
    cursor: str | None = Field(
        None, pattern=f"^{ID_PATTERN.pattern}$", description="The `next` of the previous page."
    )


class ExportQuery(FilterQuery):
    format: Literal["csv", "parquet"] = "csv"


class HistoryEntry(BaseModel):
    id: str
    time: datetime
    task: str
    model: ModelReference
    kind: str = Field(description="`predict`, `batch`, or an operation's name.")
    row_count: int
    caller: str | None = Field(description="The name of the key that was used.")
    request_id: str
    request: Any = Field(
        None, description="In a list, only single predictions of up to 16 kB include theirs."
    )
    response: Any = Field(None, serialization_alias="answer")
    outcomes: list[dict[str, Any]] = Field(
        description="The measurements, each with its `row`. A list omits those of batches."
    )


class HistoryPage(BaseModel):
    items: list[HistoryEntry]
    next: str | None = Field(description="The cursor of the next page, if there is one.")


class HistoryRow(BaseModel):
    id: str
    row: int
    request: Any
    response: dict[str, Any] = Field(serialization_alias="answer")
    outcome: dict[str, Any] | None


@router.get("")
def list_history(state: AppStateDep, query: Annotated[PageQuery, Query()]) -> HistoryPage:
    """Requests and their responses, newest first."""
    records = state.history.list_newest(query.build_filter(), query.limit + 1, query.cursor)
    page = records[: query.limit]
    outcomes = state.outcomes.load_measurements(
        [record.id for record in page if record.kind == "predict"]
    )
    items = [_build_entry(record, outcomes) for record in page]
    return HistoryPage(items=items, next=items[-1].id if len(records) > query.limit else None)


@router.get(
    "/export", response_class=Response, responses=describe_file_responses(["csv", "parquet"])
)
async def export_history(context: ContextDep, query: Annotated[ExportQuery, Query()]) -> Response:
    """A line for each row, oldest first. With `task`, each field also has a column."""
    executor = context.state.executor
    exporter = HistoryExporter(context.state.history, query.build_filter())
    directory = context.resources.enter_context(TemporaryDirectory(prefix="overflight-"))
    path, media_type = pathlib.Path(directory, f"history.{query.format}"), MEDIA_TYPES[query.format]
    headers = {"Content-Disposition": f"attachment; filename={path.name}"}
    if query.format == "csv":
        cursor = await executor.run_job(partial(exporter.save_page, "", path))
        blocks = _stream_csv(executor, exporter, path, cursor)
        return StreamingResponse(blocks, 200, headers, media_type)
    await executor.run_job(partial(exporter.save, path))  # Parquet's footer prevents streaming
    return FileResponse(path, 200, headers, media_type)


@router.get("/{id}", response_model=HistoryEntry)
async def get_record(state: AppStateDep, record_id: RecordId) -> Response:
    """One request and its response, in full."""
    record = await asyncio.to_thread(state.history.load_record, record_id, MAX_INLINE_BYTES)
    is_slow = is_large(record) or record.addressable_rows > limits.MAX_THREAD_RECORD_ROWS
    size_bytes = None if is_slow else record.uncompressed_bytes
    text = await state.executor.run_job(
        partial(_encode_entry, state.history, record_id), size_bytes
    )
    return Response(text, media_type="application/json")


@router.get("/{id}/rows/{row}", response_model=HistoryRow)
async def get_row(
    state: AppStateDep, record_id: RecordId, row: Annotated[int, Path(ge=0)]
) -> Response:
    """One row of a batch, counted from 0."""
    record, is_slow = await asyncio.to_thread(load_record, state.history, record_id)
    if row >= (row_count := record.addressable_rows):
        template = "record {id} has {row_count} rows, counted from 0; got {row}"
        raise NotFoundError("unknown_row", template, id=record.id, row_count=row_count, row=row)
    job = partial(_encode_row, state.history, record, row)
    text = await state.executor.run_job(job, None if is_slow else 0)
    return Response(text, media_type="application/json")


def load_record(history: HistoryRepository, record_id: str) -> tuple[HistoryRecord, bool]:
    """Return a record, without large contents, and whether reading a row needs a job process."""
    record = history.load_record(record_id, MAX_INLINE_BYTES)
    return record, is_row_read_slow(history, record)


async def _stream_csv(
    executor: JobExecutor, exporter: HistoryExporter, path: pathlib.Path, cursor: str | None
) -> AsyncIterator[bytes]:
    """Yield the first chunk, which is in `path`, then each later one without its header."""
    is_first = True
    while is_first or cursor:
        async with await anyio.open_file(path, "rb") as file:
            if not is_first:
                await file.readline()
            while block := await file.read(limits.MEGABYTE):
                yield block
        is_first = False
        if cursor:
            cursor = await executor.run_job(partial(exporter.save_page, cursor, path))


def _encode_entry(history: HistoryRepository, record_id: str) -> str:
    outcomes = OutcomeRepository(history.database).load_measurements([record_id])
    return _build_entry(history.load_record(record_id), outcomes).model_dump_json(by_alias=True)


def _encode_row(history: HistoryRepository, record: HistoryRecord, row: int) -> str:
    [(request, response)] = read_rows(history, record, [row])
    outcomes = OutcomeRepository(history.database).load_measurements([record.id], [row])
    outcome = outcomes.get(record.id, {}).get(row)
    entry = HistoryRow(id=record.id, row=row, request=request, response=response, outcome=outcome)
    return entry.model_dump_json(by_alias=True)


def _build_entry(record: HistoryRecord, outcomes: Measurements) -> HistoryEntry:
    request, response = decode_record(record) if record.request else (None, None)
    return HistoryEntry(
        id=record.id,
        time=get_record_time(record.id),
        task=record.task,
        model=ModelReference(task=record.task, version=record.version),
        kind=record.kind,
        row_count=record.row_count,
        caller=record.caller,
        request_id=record.request_id,
        request=request,
        response=response,
        outcomes=[{"row": row, **values} for row, values in outcomes.get(record.id, {}).items()],
    )
