"""Model versions, and their activation."""

import asyncio

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from overflight.api.dependencies import REQUIRE_ADMIN, ContextDep, ModelRegistryDep, RequestContext
from overflight.api.idempotency import IdempotentRoute
from overflight.api.openapi import RequestDocs
from overflight.api.request_body import read_body
from overflight.errors import StorageError
from overflight.formats.json_codec import validate_options
from overflight.reporting.renderer import CONTENT_POLICY, REPORT
from overflight.schema.fields import FieldSpec, FieldType, Schema
from overflight.schema.pydantic_models import build_request_model
from overflight.services import limits, training
from overflight.services.jobs import parse_json_object
from overflight.storage.artifacts import ModelCard
from overflight.storage.model_registry import Activation, ModelRegistry
from overflight.tasks.registry import TASKS

router = APIRouter(prefix="/v1/models", tags=["models"], route_class=IdempotentRoute)

_ACTIVATION = Schema(
    (FieldSpec("version", FieldType.TEXT, "A stored version, or `latest`.", required=True),)
)
_KEYLESS_CALLER = "the API"  # in the activation log


class TaskModel(BaseModel):
    task: str
    summary: str
    active: str | None = Field(description="The version that serves requests.")
    card: ModelCard | None = Field(description="The active version's card.")
    error: str | None = Field(description="Why the active version cannot be loaded.")


class TaskModels(BaseModel):
    items: list[TaskModel]


class TaskVersions(TaskModel):
    versions: list[ModelCard] = Field(description="Oldest first.")
    unreadable: dict[str, str] = Field(description="Versions with no readable card, and why.")
    activations: list[Activation]


@router.get("")
def list_models(context: ContextDep) -> TaskModels:
    """Each task's active model."""
    registries = map(context.state.get_registry, TASKS)
    return TaskModels(items=[_describe_active_model(context, registry) for registry in registries])


@router.get("/{task}")
def list_versions(context: ContextDep, registry: ModelRegistryDep) -> TaskVersions:
    """A task's versions, and the log of their activations."""
    active_model = _describe_active_model(context, registry)
    cards, unreadable = registry.list_cards()
    activations = registry.list_activations()
    return TaskVersions(
        **dict(active_model), versions=cards, unreadable=unreadable, activations=activations
    )


@router.get(
    "/{task}/versions/{version}/report", dependencies=[REQUIRE_ADMIN], response_class=HTMLResponse
)
def read_report(registry: ModelRegistryDep, version: str) -> HTMLResponse:
    """A version's training report. It plots training rows, so it needs an admin key."""
    # The sandbox isolates the page from what the console has stored under this origin.
    policy = f"{CONTENT_POLICY}; sandbox allow-scripts"
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    return HTMLResponse(registry.read_attachment(version, REPORT), headers=headers)


@router.post("/{task}/activate", name="activate", dependencies=[REQUIRE_ADMIN])
@RequestDocs(build_request_model("ActivationRequest", _ACTIVATION), lambda: {"version": "latest"})
async def activate_version(
    context: ContextDep, registry: ModelRegistryDep, request: Request
) -> TaskModel:
    """Make a version the active one. Every worker uses it from its next response."""
    body = parse_json_object(await read_body(request, limits.MAX_SINGLE_BYTES))
    version = validate_options(body, _ACTIVATION.fields)["version"]
    caller = context.caller.name or _KEYLESS_CALLER
    await asyncio.to_thread(training.activate_version, registry, version, caller)
    return await asyncio.to_thread(_describe_active_model, context, registry)


@router.post("/{task}/rollback", name="roll_back", dependencies=[REQUIRE_ADMIN])
def roll_back_version(context: ContextDep, registry: ModelRegistryDep) -> TaskModel:
    """Activate the version that the active one replaced."""
    training.roll_back_version(registry, context.caller.name or _KEYLESS_CALLER)
    context.has_taken_effect = True
    return _describe_active_model(context, registry)


def _describe_active_model(context: RequestContext, registry: ModelRegistry) -> TaskModel:
    task, version, card, text = registry.task, None, None, None
    try:
        version = registry.get_active_version()
        card = training.load_model(registry).card
        version = card.version
    except StorageError as error:
        text = error.message.format(context.format_option)
    return TaskModel(task=task.name, summary=task.summary, active=version, card=card, error=text)
