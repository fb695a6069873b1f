"""The `predict` and `batch` routes of each task, generated from its declaration."""

from collections.abc import Callable, Coroutine
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.responses import FileResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field, create_model

from overflight.api.dependencies import get_context
from overflight.api.idempotency import KEY_HEADER_OPENAPI, build_origin
from overflight.api.openapi import RequestDocs, describe_file_responses
from overflight.api.request_body import TableUploadDep, read_body
from overflight.api.shared_models import (
    MEDIA_TYPES,
    TABLE_FORMATS,
    BatchQuery,
    RecordedResponse,
    VersionQuery,
    Warnings,
)
from overflight.schema.pydantic_models import (
    build_class_name,
    build_request_model,
    build_response_model,
    build_rows_model,
)
from overflight.services import limits
from overflight.services.jobs import JobRequest, JobResult
from overflight.services.prediction import PredictionTarget, predict_batch
from overflight.services.recording import JobFunction
from overflight.tasks.base import Task
from overflight.tasks.registry import TASKS

router = APIRouter()


class RejectedRow(BaseModel):
    error: str
    code: str = Field(description="The stable code of the row's first error.")


class SinglePredictionRoute(APIRoute):
    """Skips FastAPI's parameter resolution when there is no query and no dependency to resolve.

    Even then it would take a third of the request's CPU time. A dependency that is added to the
    route or the application selects FastAPI's standard handler, and so it runs.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        standard_handler, empty_query = super().get_route_handler(), VersionQuery()

        async def handle_request(request: Request) -> Response:
            if request.scope["query_string"] or self.dependant.dependencies:
                return await standard_handler(request)
            return await self.endpoint(request, empty_query)

        return handle_request


async def run_recorded_job(
    request: Request, function: JobFunction, job: JobRequest, size_bytes: int | None = None
) -> Response:
    """Return the result of `function(job)`, once it is in the history."""
    context, origin = get_context(request), build_origin(request, job.upload.list_contents())
    writer = context.state.writer
    result = await writer.run_recorded_job(function, job, origin, context.resources, size_bytes)
    response = build_job_response(result)
    response.headers["Overflight-Id"] = result.record_id
    return response


def build_job_response(result: JobResult) -> Response:
    """Return the content of `result`. A file has no envelope, so headers state its provenance."""
    headers, media_type = {"Overflight-Basis": result.basis}, MEDIA_TYPES[result.format]
    if result.version:
        headers["Overflight-Version"] = result.version
    if result.format in ("html", "svg"):
        headers["Content-Security-Policy"] = "default-src 'none'; style-src 'unsafe-inline'"
    if isinstance(result.content, Path):
        response = FileResponse(result.content, headers=headers, media_type=media_type)
        response.chunk_size = limits.MEGABYTE
        return response
    return Response(result.content, headers=headers, media_type=media_type)


@cache
def _build_models(task: Task[Any]) -> tuple[Any, Any, Any]:
    """Return the pydantic classes of a request, of a batch's row and of a single response."""
    prefix = build_class_name(task.name)
    public_fields = [field for field in task.response if not field.private]
    private_fields = [field for field in task.response if field.private]
    row_model = build_response_model(f"{prefix}Prediction", public_fields, (Warnings,))
    return (
        build_request_model(f"{prefix}Request", task.request),
        row_model,
        build_response_model(f"{prefix}Response", private_fields, (row_model, RecordedResponse)),
    )


def add_predict_route(app: FastAPI, task: Task[Any]) -> None:
    """Add the task's `predict` route to `app` itself: an included router is matched twice."""
    request_model, _, response_model = _build_models(task)

    @RequestDocs(request_model, lambda: dict(task.example))
    async def predict_one(request: Request, query: Annotated[VersionQuery, Query()]) -> Response:
        context, body = get_context(request), await read_body(request, limits.MAX_SINGLE_BYTES)
        registry, is_admin = context.state.get_registry(task.name), context.caller.role == "admin"
        target = PredictionTarget(registry, query.version, is_admin, context.format_option)
        text = await context.state.predictor.predict_one(
            target, body, build_origin(request, [body])
        )
        return Response(text, media_type="application/json")

    app.router.add_api_route(
        f"/v1/{task.name}/predict",
        predict_one,
        methods=["POST"],
        name=f"predict_{task.name}",
        summary=task.summary,
        tags=[task.name],
        response_model=response_model,
        openapi_extra=KEY_HEADER_OPENAPI,
        route_class_override=SinglePredictionRoute,
    )


def _add_batch_route(task: Task[Any]) -> None:
    prefix, request_model = build_class_name(task.name), _build_models(task)[0]
    row_model: Any = _build_models(task)[1]

    @router.post(
        f"/v1/{task.name}/batch",
        name=f"batch_{task.name}",
        summary="Score many rows, sent as JSON or as a file, and get the same format back.",
        tags=[task.name],
        response_model=create_model(
            f"{prefix}BatchResponse",
            __base__=(Warnings, RecordedResponse),
            rows=list[row_model | RejectedRow],
        ),
        responses=describe_file_responses(TABLE_FORMATS),
        openapi_extra=KEY_HEADER_OPENAPI,
    )
    @RequestDocs(
        build_rows_model(f"{prefix}BatchRequest", request_model),
        lambda: {"rows": [dict(task.example)]},
        accepts_files=True,
    )
    async def predict_rows(
        request: Request, query: Annotated[BatchQuery, Query()], upload: TableUploadDep
    ) -> Response:
        job = get_context(request).build_job_request(
            task.name, "batch", query.get_options(), upload
        )
        return await run_recorded_job(request, predict_batch, job, upload.size_bytes)


for _task in TASKS.values():
    _add_batch_route(_task)
