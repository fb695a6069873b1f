"""One route per operation: POST, and recorded, if the operation has inputs; else GET."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import ConfigDict, Field, WithJsonSchema, create_model

from overflight.api.dependencies import ContextDep, get_context
from overflight.api.idempotency import KEY_HEADER_OPENAPI
from overflight.api.openapi import FILE_SCHEMA, RequestDocs, describe_file_responses
from overflight.api.request_body import UploadDep
from overflight.api.routes.predictions import build_job_response, run_recorded_job
from overflight.api.shared_models import (
    PAIR_OPTION_DEFINITIONS,
    TABLE_FORMATS,
    BatchQuery,
    Provenance,
    RecordedResponse,
    VersionQuery,
    Warnings,
)
from overflight.formats.options import LOCAL_TIMEZONE, TIMEZONE
from overflight.schema.pydantic_models import (
    RequestModel,
    UndocumentedNone,
    build_class_name,
    build_query_model,
    build_request_model,
    define_request_field,
)
from overflight.services.jobs import Upload
from overflight.services.operations import build_format_field, run_operation_job
from overflight.tasks.base import Operation
from overflight.tasks.registry import OPERATIONS

router = APIRouter()

_File = Annotated[bytes, WithJsonSchema(FILE_SCHEMA)]


class OperationResponse(Warnings, Provenance):
    """The other members are the operation's tables and values."""

    model_config = ConfigDict(extra="allow")


class RecordedOperationResponse(OperationResponse, RecordedResponse):
    """The other members are the operation's tables and values."""


def _add_operation_route(task: str, operation: Operation[Any]) -> None:
    query_model: Any = build_query_model(
        build_class_name(operation.command, "query"),
        [*operation.options, build_format_field(operation)],
        BatchQuery if operation.inputs else VersionQuery,
    )

    async def get_result(context: ContextDep, query: Annotated[query_model, Query()]) -> Response:
        job = context.build_job_request(task, operation.command, query.get_options(), Upload())
        result = await context.state.executor.run_job(partial(run_operation_job, job), size_bytes=0)
        return build_job_response(result)

    async def post_inputs(
        request: Request, query: Annotated[query_model, Query()], upload: UploadDep
    ) -> Response:
        options = query.get_options()
        job = get_context(request).build_job_request(task, operation.command, options, upload)
        # No size is given, because a small input can request a large result, such as contours.
        return await run_recorded_job(request, run_operation_job, job)

    add_route = partial(
        router.add_api_route,
        operation.path,
        name=operation.command.replace("-", "_"),
        summary=operation.summary,
        tags=[task],
        responses=describe_file_responses([*operation.formats, *TABLE_FORMATS]),
    )
    if not operation.inputs:
        docs = RequestDocs(None, operation.build_example)
        add_route(docs(get_result), methods=["GET"], response_model=OperationResponse)
        return
    json_model, form_model = (_build_body_model(operation, is_form) for is_form in (False, True))
    add_route(
        RequestDocs(json_model, operation.build_example, form_model)(post_inputs),
        methods=["POST"],
        response_model=RecordedOperationResponse,
        openapi_extra=KEY_HEADER_OPENAPI,
    )


def _build_body_model(operation: Operation[Any], is_form: bool) -> type[RequestModel]:
    """Return the class of the inputs and options. Inputs are files in a form, and rows in JSON."""
    name = build_class_name(operation.command, "form" if is_form else "request")
    definitions: dict[str, Any] = {}
    for spec in operation.inputs:
        row_name = build_class_name(operation.command, spec.name, "row")
        item_type: Any = _File if is_form else build_request_model(row_name, spec.schema)
        annotation = list[item_type] if spec.required else list[item_type] | UndocumentedNone
        info = Field(... if spec.required else None, description=spec.description)
        definitions[spec.name] = annotation, info
    timezone = replace(TIMEZONE, required=operation.needs_zone)
    for field in (*operation.options, timezone, LOCAL_TIMEZONE):
        definitions[field.name] = define_request_field(name, field)
    definitions["map"] = PAIR_OPTION_DEFINITIONS["map"]
    return create_model(name, __base__=RequestModel, **definitions)


for _task, _operation in OPERATIONS.values():
    _add_operation_route(_task.name, _operation)
