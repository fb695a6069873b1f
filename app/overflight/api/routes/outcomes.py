"""Outcomes, and the monitoring that is computed from them."""

import asyncio
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from overflight.api.dependencies import REQUIRE_ADMIN, AppStateDep, ContextDep, ModelRegistryDep
from overflight.api.error_handlers import MAX_ERRORS_SHOWN, FieldError, build_field_errors
from overflight.api.idempotency import IdempotentRoute
from overflight.api.openapi import RequestDocs
from overflight.api.request_body import TableUploadDep
from overflight.api.routes.history import RecordId, load_record
from overflight.api.shared_models import ReadQuery
from overflight.errors import OptionFormatter
from overflight.schema.fields import Schema
from overflight.schema.pydantic_models import QueryModel, build_request_model, build_rows_model
from overflight.schema.validation import InputError
from overflight.services import limits
from overflight.services.jobs import Upload, parse_json_object, read_upload_table
from overflight.services.monitoring import DailyAccuracy, ModelHealth
from overflight.services.outcomes import joining
from overflight.services.outcomes.tables import OUTCOMES_SCHEMA, RECORD_OUTCOMES_SCHEMA, Options
from overflight.storage.history import HistoryRecord, HistoryRepository
from overflight.storage.outcomes import MAX_ROW_INDEX
from overflight.tasks.registry import TASKS

router = APIRouter(tags=["outcomes"], dependencies=[REQUIRE_ADMIN], route_class=IdempotentRoute)


class OutcomeResult(BaseModel):
    stored: int
    rejected: int = Field(serialization_alias="refused")
    errors: list[FieldError] = Field(description="The first hundred reasons for rejection.")


class DeletionQuery(QueryModel):
    row: int | None = Field(None, ge=0, le=MAX_ROW_INDEX, description="One row of a batch.")
    all: bool = Field(False, description="Every row of a batch.")


class DeletionResult(BaseModel):
    deleted: int


class Monitoring(ModelHealth):
    days: list[DailyAccuracy] = Field(description="Every version's accuracy on each day.")


def _build_request_docs(name: str, schema: Schema, example: dict[str, Any]) -> RequestDocs:
    """The body is one outcome or {"rows": [...]}. `x-tasks` lists the tasks of a measurement."""
    extensions: dict[str, dict[str, list[str]]] = {}
    for task in TASKS.values():
        for field in task.outcome.fields if task.outcome else ():
            extensions.setdefault(field.name, {"x-tasks": []})["x-tasks"].append(task.name)
    row_model = build_request_model(name, schema, extensions)
    body_type = row_model | build_rows_model(f"{name}Rows", row_model)
    return RequestDocs(body_type, lambda: example, accepts_files=True)


@router.post("/v1/history/{id}/outcome")
@_build_request_docs("Outcome", RECORD_OUTCOMES_SCHEMA, {"epnl_db": 88.5})
async def post_outcome(
    context: ContextDep,
    record_id: RecordId,
    query: Annotated[ReadQuery, Query()],
    upload: TableUploadDep,
) -> OutcomeResult:
    """A measured value, under the training column's name. It replaces an earlier value.

    For a batch, give `row`, or send `rows` or a file with a line for each of its rows. An outcome
    that is implausible, or whose other fields contradict the stored request, is rejected.
    """
    history, options = context.state.history, query.get_options()
    record, is_slow = await asyncio.to_thread(load_record, history, record_id)
    # Per byte, joining and storing outcomes holds the GIL much longer than scoring does.
    is_slow = is_slow or len(upload.json or b"") > limits.SMALL_BODY_BYTES
    job = partial(_store_outcomes, history, record, upload, options, context.format_option)
    return await context.state.executor.run_job(job, None if is_slow else upload.size_bytes)


@router.delete("/v1/history/{id}/outcome")
def delete_outcome(
    state: AppStateDep, record_id: RecordId, query: Annotated[DeletionQuery, Query()]
) -> DeletionResult:
    """Delete an outcome; a batch needs `row` or `all`. `retrain` then drops it from the model."""
    return DeletionResult(deleted=state.outcomes.delete(record_id, query.row, query.all))


@router.post("/v1/history/outcomes")
@_build_request_docs(
    "IdentifiedOutcome",
    OUTCOMES_SCHEMA,
    {"rows": [{"id": "the id of a response", "epnl_db": 88.5}]},
)
async def post_outcomes(
    context: ContextDep, query: Annotated[ReadQuery, Query()], upload: TableUploadDep
) -> OutcomeResult:
    """The outcomes of many predictions, each with its `id`."""
    history, options = context.state.history, query.get_options()
    job = partial(_store_outcomes, history, None, upload, options, context.format_option)
    return await context.state.executor.run_job(job)


@router.get("/v1/models/{task}/monitoring", name="monitor")
def get_monitoring(
    state: AppStateDep, registry: ModelRegistryDep, version: str | None = None
) -> Monitoring:
    """A version's accuracy in service, its inputs' drift, and whether to retrain it."""
    health = state.monitor.compute_health(registry, version)
    return Monitoring(**dict(health), days=state.monitor.compute_daily_accuracy(registry.task.name))


def _store_outcomes(
    history: HistoryRepository,
    record: HistoryRecord | None,
    upload: Upload,
    options: Options,
    format_option: OptionFormatter,
) -> OutcomeResult:
    """Store the outcomes of `record` or, if it is None, of the records that the rows identify."""
    if upload.json is not None and "rows" not in parse_json_object(upload.json):
        upload = Upload(json=b'{"rows":[%b]}' % upload.json)
    read_table = partial(read_upload_table, upload)
    if record is not None:
        result = joining.post_record_outcomes(history, record, read_table, options)
    elif upload.json is None:
        result = joining.post_outcomes(history, read_table, options)
    else:  # JSON names its fields, so it is read once for all tasks
        table = read_table(OUTCOMES_SCHEMA, options)
        result = joining.post_outcomes(history, lambda *_: table, options)
    if result.row_errors and not result.stored_count:
        raise InputError.from_row_errors(result.row_errors[:MAX_ERRORS_SHOWN])
    return OutcomeResult(
        stored=result.stored_count,
        rejected=len({error.row for error in result.row_errors}),
        errors=build_field_errors(result.row_errors, format_option),
    )
