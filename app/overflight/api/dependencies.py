"""The state of a worker and of a request, and the dependencies through which routes get it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Depends, Path, Request

from overflight.api.authentication import ANONYMOUS, NO_ACTIVE_KEY, is_loopback
from overflight.api.error_handlers import HttpError
from overflight.api.metrics import Metrics
from overflight.errors import Message, OptionFormatter, StorageError
from overflight.services.job_executor import JobExecutor
from overflight.services.job_worker import configure_gc
from overflight.services.jobs import JobRequest, Upload
from overflight.services.monitoring import ModelMonitor
from overflight.services.prediction import Predictor
from overflight.services.recording import HistoryWriter
from overflight.services.training import load_model
from overflight.settings import Settings
from overflight.storage import api_keys
from overflight.storage.database import Database
from overflight.storage.history import HistoryRepository
from overflight.storage.model_registry import ModelRegistry, get_model_registry
from overflight.storage.outcomes import OutcomeRepository
from overflight.tasks.registry import TASKS

KEY_REFRESH_INTERVAL_S = 2
_logger = logging.getLogger("overflight")

if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = StrEnum("TaskName", list(TASKS))


class AppState:
    """The repositories and services that a worker holds for its lifetime."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_public = not is_loopback(settings.host)
        self.database = Database(settings.database_url.get_secret_value())
        api_keys.register_environment_keys(settings, self.database)
        self.callers = api_keys.load_required_keys(settings, self.database)
        self.history = HistoryRepository(self.database)
        self.outcomes = OutcomeRepository(self.database)
        self.monitor = ModelMonitor(self.history)
        self.metrics = Metrics()
        self.executor = JobExecutor()
        self.writer = HistoryWriter(self.history, self.executor, self.metrics.count_rows)
        self.predictor = Predictor(self.writer)
        self.buffered_bytes = 0  # of all request bodies in flight

    def get_registry(self, task: str) -> ModelRegistry:
        return get_model_registry(self.settings.models_dir, task)

    def load_active_models(self) -> dict[str, Message]:
        """Return the error of each task whose active model does not load."""
        errors = {}
        for task in TASKS:
            try:
                load_model(self.get_registry(task))
            except StorageError as error:
                errors[task] = error.message
            except OSError as error:
                errors[task] = Message("disk_unavailable", "{error}", error=str(error))
        return errors

    @asynccontextmanager
    async def run_lifespan(self, _: object) -> AsyncIterator[None]:
        for error in self.load_active_models().values():
            _logger.error(error)
        if self.callers == {}:
            _logger.warning(NO_ACTIVE_KEY)
        configure_gc()
        key_refresh = asyncio.create_task(self._refresh_keys())
        try:
            yield
        finally:
            key_refresh.cancel()
            await self.executor.close()  # first, so that this process closes the last connection
            self.writer.close()
            self.database.close()

    async def _refresh_keys(self) -> None:
        while True:
            await asyncio.sleep(KEY_REFRESH_INTERVAL_S)
            with suppress(StorageError):  # the previous keys remain valid
                load_keys = api_keys.load_required_keys
                self.callers = await asyncio.to_thread(load_keys, self.settings, self.database)


@dataclass(slots=True)
class RequestContext:
    """The state of one request. `RequestContextMiddleware` stores it as `scope["context"]`."""

    state: AppState
    request_id: str
    headers: dict[bytes, bytes]
    format_option: OptionFormatter
    caller: api_keys.Caller = ANONYMOUS
    body: bytes | None = None  # decoded, once it has been read
    buffered_bytes: int = 0  # its part of `AppState.buffered_bytes`
    failure: str | None = None  # the cause of a 503, for the log
    has_taken_effect: bool = False  # so a retry must not run it again, even after an error
    resources: ExitStack = field(default_factory=ExitStack)  # closed after the response is sent

    def build_job_request(
        self, task: str, kind: str, options: dict[str, Any], upload: Upload
    ) -> JobRequest:
        models_dir = self.state.settings.models_dir
        return JobRequest(models_dir, task, kind, options, upload, self.format_option)


def get_context(request: Request) -> RequestContext:
    return request.scope["context"]


# These are coroutines because FastAPI would run a plain function in a thread.
async def _resolve_context(request: Request) -> RequestContext:
    return get_context(request)


async def _resolve_state(request: Request) -> AppState:
    return get_context(request).state


async def _resolve_registry(
    task: Annotated[TaskName, Path(openapi_examples={"noise": {"value": "noise"}})],
    request: Request,
) -> ModelRegistry:
    return get_context(request).state.get_registry(str(task))


async def _require_admin(request: Request) -> None:
    if get_context(request).caller.role != "admin":
        raise HttpError(403, "admin_key_required", "This key may only predict.")


ContextDep = Annotated[RequestContext, Depends(_resolve_context)]
AppStateDep = Annotated[AppState, Depends(_resolve_state)]
ModelRegistryDep = Annotated[ModelRegistry, Depends(_resolve_registry)]
REQUIRE_ADMIN = Depends(_require_admin)
