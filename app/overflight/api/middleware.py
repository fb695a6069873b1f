"""The two ASGI middlewares that every request passes through before the router."""

import logging
import re
import time
from random import getrandbits

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from overflight.api.authentication import authenticate_request
from overflight.api.dependencies import AppState, RequestContext
from overflight.api.error_handlers import HttpError, handle_error
from overflight.api.option_formatters import format_form_option, format_query_option

_logger = logging.getLogger("overflight.requests")
_VALID_REQUEST_ID = re.compile(rb"[\w.:-]{1,64}")
_INTERNAL_ERROR = "Overflight has failed. Its log has the cause, under this X-Request-ID."


class RequestContextMiddleware:
    """Creates the `RequestContext`, then releases it and writes the metrics and the log line."""

    def __init__(self, app: ASGIApp, state: AppState) -> None:
        self._app = app
        self._state = state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status, headers = time.perf_counter(), 0, dict(scope["headers"])
        request_id = headers.get(b"x-request-id")
        if not request_id or not _VALID_REQUEST_ID.fullmatch(request_id):
            request_id = b"%016x" % getrandbits(64)
        is_console = headers.get(b"overflight-client") == b"console"
        format_option = format_form_option if is_console else format_query_option
        context = RequestContext(self._state, request_id.decode(), headers, format_option)
        scope["context"] = context

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added = [(b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception:
            _logger.exception("request failed", extra={"request_id": context.request_id})
            if status:
                raise  # part of the response has been sent, so the connection must close
            error = HttpError(500, "internal_error", _INTERNAL_ERROR)
            await (await handle_error(Request(scope), error))(scope, receive, send_with_headers)
        finally:
            self._state.buffered_bytes -= context.buffered_bytes
            context.resources.close()
            self._report_request(scope, status, time.perf_counter() - start)

    def _report_request(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's template, never the path or the query: those hold whatever a client sent.
        route, context = getattr(scope.get("route"), "path", "other"), scope["context"]
        self._state.metrics.observe_request(route, status, seconds)
        if status >= 500 or self._state.settings.access_log:
            _logger.log(
                logging.WARNING if status >= 500 else logging.INFO,
                "request",
                extra={
                    "request_id": context.request_id,
                    "method": scope["method"],
                    "route": route,
                    "status": status,
                    "ms": round(seconds * 1000, 2),
                    "caller": context.caller.name,
                    "failure": context.failure,
                },
            )


class AuthenticationMiddleware:
    """Sets `RequestContext.caller`. A dependency would be slower, and a new route could omit it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            context: RequestContext = scope["context"]
            callers, is_public = context.state.callers, context.state.is_public
            try:
                context.caller = authenticate_request(scope, context.headers, callers, is_public)
            except HttpError as error:
                app = await handle_error(Request(scope), error)
        await app(scope, receive, send)
