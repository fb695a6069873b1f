"""The Idempotency-Key header.

A route that writes to the history passes `build_origin` to `services.recording`, which stores the
key in the same commit as the response. Any other route that changes state is an `IdempotentRoute`.
The two sets of keys are independent, so a prediction and its outcome may have the same key.
"""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from overflight.api.dependencies import get_context
from overflight.api.error_handlers import HANDLED_ERRORS, handle_error
from overflight.api.request_body import read_upload
from overflight.errors import ConflictError, UnavailableError
from overflight.services.recording import RequestOrigin
from overflight.storage import idempotency
from overflight.storage.database import Database
from overflight.storage.idempotency import StoredResponse

DUPLICATE_TIMEOUT_S = 30  # for the response to a running request with the same key
KEY_HEADER_OPENAPI = {
    "parameters": [
        {
            "name": "Idempotency-Key",
            "in": "header",
            "description": "A retry with the same key gets the first response and has no effect.",
            "schema": {"type": "string"},
        }
    ]
}
_POLL_INTERVAL_S = 0.1
_WRITE_RETRY_INTERVAL_S = 1
_pending_writes: set[asyncio.Task[None]] = set()  # the event loop holds only weak references


def build_origin(request: Request, contents: Iterable[bytes]) -> RequestOrigin:
    """Return the caller and, if there is a key, digests of it and of the URL with `contents`."""
    context = get_context(request)
    caller, key = context.caller.name, context.headers.get(b"idempotency-key")
    if not key:
        return RequestOrigin(caller, context.request_id)
    digest = hashlib.sha256(request.scope["path"].encode() + b"?" + request.scope["query_string"])
    for content in contents:
        digest.update(content)
    key_digest = hashlib.sha256(f"{caller}\n".encode() + key)  # keys are per caller
    return RequestOrigin(caller, context.request_id, key_digest.hexdigest(), digest.hexdigest())


class IdempotentRoute(APIRoute):
    """Unless its method is GET, stores the response to a request with a key, and replays it.

    The key is claimed in the database before the endpoint runs, so a request runs at most once
    across workers, replicas and restarts.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "GET" not in (self.methods or ()):
            self.openapi_extra = KEY_HEADER_OPENAPI

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        return handler if "GET" in (self.methods or ()) else partial(_run_once, handler)


async def _run_once(
    handler: Callable[[Request], Awaitable[Response]], request: Request
) -> Response:
    context = get_context(request)
    if not context.headers.get(b"idempotency-key"):
        return await handler(request)
    # With the role in the digest, a response is never replayed to a caller who has lost access.
    prefix = f"{request.method} {context.caller.role}\n".encode()
    origin = build_origin(request, [prefix, *(await read_upload(request)).list_contents()])
    database, key = context.state.database, str(origin.idempotency_key)
    if stored := await _claim_key_or_wait(database, key, origin):
        headers = stored.headers | {"idempotent-replayed": "true"}
        return Response(stored.body, stored.status, headers)
    release_key = partial(idempotency.release_key, database, key)
    try:
        response = await handler(request)
    except HANDLED_ERRORS as error:
        response = await handle_error(request, error)
    except Exception:
        if not context.has_taken_effect:
            await _write_with_retry(release_key)
        raise
    # 404 and 409 depend on the state, so a later retry could otherwise take effect.
    if response.status_code < 400 or response.status_code in (404, 409):
        stored = StoredResponse(response.status_code, dict(response.headers), bytes(response.body))
        await _write_with_retry(partial(idempotency.save_response, database, key, stored))
    elif not context.has_taken_effect:
        await _write_with_retry(release_key)
    return response


async def _claim_key_or_wait(
    database: Database, key: str, origin: RequestOrigin
) -> StoredResponse | None:
    """Return None once `key` is claimed, or the response of the request that claimed it."""
    deadline, digest = time.monotonic() + DUPLICATE_TIMEOUT_S, str(origin.request_digest)
    while True:
        if record := await asyncio.to_thread(idempotency.find_record, database, key):
            origin.check_digest(record.request_digest)
            if record.response:
                return record.response
        elif await asyncio.to_thread(idempotency.claim_key, database, key, digest):
            return None
        if time.monotonic() > deadline:
            raise ConflictError(
                "idempotency_key_in_use",
                "the first request with this Idempotency-Key is still running, or was "
                "interrupted. Retry later, or check its effect and use a new key",
            )
        await asyncio.sleep(_POLL_INTERVAL_S)


async def _write_with_retry(write: Callable[[], None]) -> None:
    """If the database is down, retry in the background: the client still gets its response."""
    try:
        await asyncio.to_thread(write)
    except UnavailableError:
        _pending_writes.add(task := asyncio.create_task(_retry_write(write)))
        task.add_done_callback(_pending_writes.discard)


async def _retry_write(write: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(_WRITE_RETRY_INTERVAL_S)
        with suppress(UnavailableError):
            return await asyncio.to_thread(write)
