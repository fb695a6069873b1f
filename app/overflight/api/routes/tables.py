"""Sample tables, previews of a user's table, and physics-only predictions. None is recorded."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from overflight.api.dependencies import AppStateDep, ContextDep, ModelRegistryDep
from overflight.api.openapi import RequestDocs, describe_file_responses
from overflight.api.request_body import TableUploadDep, read_body
from overflight.api.shared_models import MEDIA_TYPES, TABLE_FORMATS, ReadQuery
from overflight.formats.table import TableFormat
from overflight.schema.pydantic_models import build_rows_model
from overflight.services import limits, table_preview
from overflight.services.jobs import Upload
from overflight.tasks.registry import TASKS

router = APIRouter(prefix="/v1/tables", tags=["tables"])

_INPUT_DESCRIPTION = "An operation's table, such as `exposure.events`, in place of the task's own."
_PREVIEW_EXAMPLE = [
    {"Aircraft type": "B738", "Operation": "DEP", "Distance (ft)": 3000, "Height": 600}
]


class PreviewQuery(ReadQuery):  # type: ignore[misc]
    input: str | None = Field(None, description=_INPUT_DESCRIPTION)
    limit: int = Field(5, ge=0, le=10_000, description="How many rows to show.")


class PhysicsResponse(BaseModel):
    basis: Literal["physics"] = "physics"
    rows: list[dict[str, Any]] = Field(description="Each row's prediction, or else its `error`.")


@router.get(
    "/{task}/sample",
    name="sample_table",
    response_class=Response,
    responses=describe_file_responses(TABLE_FORMATS),
)
async def get_sample_table(
    state: AppStateDep,
    registry: ModelRegistryDep,
    input_name: Annotated[str | None, Query(alias="input", description=_INPUT_DESCRIPTION)] = None,
    table_format: Annotated[TableFormat, Query(alias="format")] = "csv",
) -> Response:
    """A simulated table: the task's training file, or an input for one of its operations."""
    job = partial(table_preview.generate_sample_file, registry.task.name, input_name, table_format)
    content, headers = await state.executor.run_job(job), {"Overflight-Basis": "simulated"}
    return Response(content, headers=headers, media_type=MEDIA_TYPES[table_format])


@router.post("/{task}/reading", name="try_reading")
@RequestDocs(list[dict[str, Any]], lambda: _PREVIEW_EXAMPLE, accepts_files=True)
async def preview_table(
    context: ContextDep,
    registry: ModelRegistryDep,
    query: Annotated[PreviewQuery, Query()],
    upload: TableUploadDep,
) -> table_preview.TablePreview:
    """How a file's columns would be read. One that cannot be read has `error`, and its columns."""
    options = query.get_options("input", "limit")
    job = context.build_job_request(registry.task.name, "preview", options, upload)
    preview = partial(table_preview.preview_table, job, query.input, query.limit)
    return await context.state.executor.run_job(preview)


@router.post("/{task}/physics", name="ask_physics")
@RequestDocs(
    build_rows_model("PhysicsRequest", dict[str, Any]),
    lambda: {"rows": [dict(TASKS["noise"].example)]},
)
async def predict_with_physics(
    context: ContextDep, registry: ModelRegistryDep, request: Request
) -> PhysicsResponse:
    """Predictions for a few requests from physics alone (Doc 29, OpenAP), whatever is active."""
    upload = Upload(json=await read_body(request, limits.SMALL_BODY_BYTES))
    job = context.build_job_request(registry.task.name, "physics", {}, upload)
    rows = await context.state.executor.run_job(partial(table_preview.predict_with_physics, job))
    return PhysicsResponse(rows=rows)
