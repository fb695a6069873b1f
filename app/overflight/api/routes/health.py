"""Health probes and metrics."""

import asyncio
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field

from overflight.api.dependencies import AppStateDep, ContextDep
from overflight.errors import ArtifactError, Joined, NotFoundError, StorageError, UnavailableError
from overflight.tasks.registry import TASKS

router = APIRouter(tags=["health"])


class Health(BaseModel):
    status: Literal["ok", "degraded"]
    unavailable: dict[str, str] = Field(
        default={}, description="The tasks that cannot predict, and why."
    )


@router.get("/health/live", name="live")
async def get_liveness() -> Health:
    """The process is running and accepting requests."""
    return Health(status="ok")


@router.get("/health/ready", name="ready")
async def get_readiness(context: ContextDep) -> Health:
    """A response could be computed and recorded now. One corrupt model does not stop the others."""
    await context.state.writer.check_health()
    errors = await asyncio.to_thread(context.state.load_active_models)
    if len(errors) == len(TASKS):
        messages = Joined(list(errors.values()), ". ")
        raise UnavailableError("no_model_available", "{errors}", errors=messages)
    texts = {task: error.format(context.format_option) for task, error in errors.items()}
    return Health(status="degraded" if errors else "ok", unavailable=texts)


@router.get("/metrics", name="metrics", response_class=PlainTextResponse)
def get_metrics(state: AppStateDep) -> Response:
    """Metrics for Prometheus."""
    healths = []
    with suppress(StorageError, OSError):  # the request metrics matter most during an outage
        for task in TASKS:
            with suppress(ArtifactError, NotFoundError):
                healths.append(state.monitor.compute_health(state.get_registry(task), max_age_s=60))
    return Response(state.metrics.render_exposition(healths), media_type=CONTENT_TYPE_LATEST)
