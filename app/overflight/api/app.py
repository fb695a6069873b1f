"""Assembles the application from its routers, middlewares and error handlers."""

import os
import signal
import time
from collections.abc import Sequence
from functools import cache, partial
from importlib.metadata import metadata
from multiprocessing import parent_process
from multiprocessing.process import BaseProcess
from threading import Thread

from fastapi import FastAPI, params
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.routing import Mount

from overflight.api.authentication import ASSETS_PATH
from overflight.api.dependencies import AppState
from overflight.api.error_handlers import HANDLED_ERRORS, handle_error
from overflight.api.metrics import allocate_metric_files
from overflight.api.middleware import AuthenticationMiddleware, RequestContextMiddleware
from overflight.api.openapi import build_openapi
from overflight.api.routes import (
    health,
    history,
    inference,
    models,
    operations,
    outcomes,
    predictions,
    tables,
)
from overflight.console.routes import TypedStaticFiles, add_console
from overflight.settings import Settings
from overflight.tasks.registry import TASKS

_SHUTDOWN_STEP_TIMEOUT_S = 2


def create_app(
    settings: Settings | None = None, dependencies: Sequence[params.Depends] = ()
) -> FastAPI:
    """Return the application. `dependencies` run before every route, after authentication."""
    state, package = AppState(settings or Settings()), metadata("overflight")
    app = FastAPIOffline(
        title="Overflight",
        summary=package["Summary"],
        version=package["Version"],
        dependencies=dependencies,
        lifespan=state.run_lifespan,
        exception_handlers=dict.fromkeys(HANDLED_ERRORS, handle_error),
        telemetry={"tracing": False, "metrics": False, "logs": False},  # `metrics.py` has our own
        redoc_url=None,
        static_url=f"{ASSETS_PATH}/docs",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
    )
    for mount in app.routes:
        if isinstance(mount, Mount) and isinstance(mount.app, StaticFiles):
            mount.app = TypedStaticFiles(directory=mount.app.directory)
    docs_routes, app.router.routes = app.router.routes, []  # routes are matched in order
    for task in TASKS.values():
        predictions.add_predict_route(app, task)
    for module in (predictions, operations, models, history, outcomes, tables, health, inference):
        app.include_router(module.router)
    app.router.routes += docs_routes
    add_console(app, ASSETS_PATH)
    app.add_middleware(AuthenticationMiddleware)
    app.add_middleware(RequestContextMiddleware, state=state)  # added last, so it runs first
    app.openapi = cache(partial(build_openapi, app))  # type: ignore[method-assign]
    return app


def create_worker_app() -> FastAPI:
    """Return the application of a process that `overflight serve` has started."""
    if parent := parent_process():  # a single worker is the main process, and has none
        Thread(target=_exit_with_parent, args=(parent,), name="parent-monitor", daemon=True).start()
    allocate_metric_files()
    return create_app()


def _exit_with_parent(parent: BaseProcess) -> None:
    """Stop this worker once `parent` has died, so that it releases the port."""
    parent.join()
    # The first SIGINT closes the listening socket and lets requests finish. The second cancels
    # those that remain, which deletes their temporary files.
    for _ in range(2):
        signal.raise_signal(signal.SIGINT)
        time.sleep(_SHUTDOWN_STEP_TIMEOUT_S)
    os._exit(1)
