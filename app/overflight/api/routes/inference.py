"""The Open Inference Protocol (KServe V2) over REST. A model's name is its task's."""

from importlib import metadata
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response

from overflight.api.dependencies import ContextDep, ModelRegistryDep, get_context
from overflight.api.idempotency import KEY_HEADER_OPENAPI
from overflight.api.inference_protocol import (
    InferenceRequest,
    describe_tensor,
    list_output_fields,
    run_inference,
)
from overflight.api.openapi import RequestDocs
from overflight.api.request_body import read_body
from overflight.api.routes import health
from overflight.api.routes.predictions import run_recorded_job
from overflight.services import limits
from overflight.services.jobs import Upload
from overflight.services.training import load_model
from overflight.tasks.registry import TASKS

router = APIRouter(prefix="/v2", tags=["open inference protocol"])


class ServerLiveness(health.Health):
    live: bool


class ServerReadiness(health.Health):
    ready: bool


@router.get("/health/live", name="v2_live")
async def get_liveness() -> ServerLiveness:
    """The process is running and accepting requests."""
    return ServerLiveness(**dict(await health.get_liveness()), live=True)


@router.get("/health/ready", name="v2_ready")
async def get_readiness(context: ContextDep) -> ServerReadiness:
    """A response could be computed and recorded. If not, the status is 503."""
    return ServerReadiness(**dict(await health.get_readiness(context)), ready=True)


@router.get("", name="server_metadata")
async def get_server_metadata() -> dict[str, Any]:
    return {"name": "overflight", "version": metadata.version("overflight"), "extensions": []}


@router.get("/models/{task}", name="model_metadata")
@router.get("/models/{task}/versions/{version}", name="version_metadata")
def get_model_metadata(registry: ModelRegistryDep, version: str | None = None) -> dict[str, Any]:
    """One tensor for each field. The optional ones may be omitted."""
    load_model(registry, version)
    return {
        "name": registry.task.name,
        "versions": registry.list_versions(),
        "platform": "overflight",
        "inputs": list(map(describe_tensor, registry.task.request.fields)),
        "outputs": list(map(describe_tensor, list_output_fields(registry.task))),
    }


@router.get("/models/{task}/ready", name="model_ready")
@router.get("/models/{task}/versions/{version}/ready", name="version_ready")
def get_model_readiness(registry: ModelRegistryDep, version: str | None = None) -> dict[str, Any]:
    load_model(registry, version)
    return {"name": registry.task.name, "ready": True}


def _build_example() -> dict[str, Any]:
    task = TASKS["noise"]
    fields, values = task.request.by_name, task.example.items()
    return {"inputs": [describe_tensor(fields[name], 1) | {"data": [v]} for name, v in values]}


@router.post("/models/{task}/infer", name="infer", openapi_extra=KEY_HEADER_OPENAPI)
@router.post(
    "/models/{task}/versions/{version}/infer",
    name="version_infer",
    openapi_extra=KEY_HEADER_OPENAPI,
)
@RequestDocs(InferenceRequest, _build_example)
async def predict_tensors(
    registry: ModelRegistryDep,
    request: Request,
    version: str | None = None,
    inference_header_content_length: Annotated[int | None, Header(ge=0)] = None,
) -> Response:
    """Score a batch. A row that cannot be scored has its reason in the `error` tensor."""
    upload = Upload(await read_body(request, limits.MAX_UPLOAD_BYTES))
    options = {"version": version, "json_length": inference_header_content_length}
    job = get_context(request).build_job_request(registry.task.name, "batch", options, upload)
    return await run_recorded_job(request, run_inference, job, upload.size_bytes)
