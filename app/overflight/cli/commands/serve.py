"""`serve`."""

import os
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory

import click

from overflight.cli import output
from overflight.cli.stores import load_settings, open_database, open_registry
from overflight.errors import ArtifactError, ConflictError, NotFoundError
from overflight.tasks.registry import TASKS

SHUTDOWN_TIMEOUT_S = 120  # for requests in flight, after SIGTERM


@click.command("serve")
@click.option(
    "--host",
    default="127.0.0.1",
    envvar="OVERFLIGHT_HOST",
    show_default=True,
    help="Any address but the loopback needs an API key: one is created if none is set.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--workers", type=click.IntRange(1), default=1, show_default=True)
@click.option("--access-log", is_flag=True, help="Log every request, not only failures.")
def run_server(host: str, port: int, workers: int, access_log: bool) -> None:
    """Serve predictions over HTTP."""
    import uvicorn

    from overflight.api.logging_config import LOG_CONFIG

    # Workers are new processes, which read their settings from the environment.
    os.environ["OVERFLIGHT_HOST"] = host = host or "0.0.0.0"
    os.environ["PYTHONSAFEPATH"] = "1"  # they must not import from the working directory
    if access_log:
        os.environ["OVERFLIGHT_ACCESS_LOG"] = "true"
    _ensure_api_key(host)
    _ensure_active_models()
    with ExitStack() as stack:
        if workers > 1:
            directory = stack.enter_context(TemporaryDirectory(prefix="overflight-metrics-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        uvicorn.run(
            "overflight.api.app:create_worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            log_config=LOG_CONFIG,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            http="overflight.api.connections:TimeoutProtocol",
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
            timeout_worker_healthcheck=60,  # by default a worker that is slow to start is killed
        )


def _ensure_active_models() -> None:
    """Create default models and refit obsolete ones here, where progress can be shown."""
    from overflight.services.training import ensure_default_model

    for task in TASKS:
        # The workers report a model that is unusable, and serve the other tasks.
        with suppress(ArtifactError, NotFoundError):
            if (registry := open_registry(task)).get_active_version() is None:
                output.print_message(f"Creating the default model for {task}.")
            ensure_default_model(registry, output.show_progress)


def _ensure_api_key(host: str) -> None:
    from overflight.api.authentication import is_loopback
    from overflight.storage.api_keys import FIRST_START, add_key, load_active_keys

    database = open_database(create=True)
    if not is_loopback(host) and not load_active_keys(load_settings(), database):
        with suppress(ConflictError):  # another process that is starting has created it
            key = add_key(database, FIRST_START, "admin")
            click.echo(f"Other machines can reach {host}, so requests need an API key.")
            click.echo(f"API key, shown only this once: {key}")
    database.close()
