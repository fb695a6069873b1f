"""Connection timeouts that uvicorn lacks: for request headers, and for unread responses."""

import asyncio
import socket

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

HEADER_TIMEOUT_S = 30.0  # from the connection or the previous response to the end of the headers
SEND_TIMEOUT_S = 60.0  # in which the client accepts no byte of a response
POLL_INTERVAL_S = 1.0  # the resolution of those two timeouts
# The kernel would otherwise queue megabytes, and a slow client would appear to read nothing.
_MAX_UNSENT_KERNEL_BYTES = 64 * 1024


class TimeoutProtocol(HttpToolsProtocol):
    """Polls its connection's state on a timer, so that a request costs nothing extra.

    No timeout applies while the application is working. `read_body` times out request bodies.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._previous_cycle: RequestResponseCycle | None = None
        self._previous_unsent_bytes = 0
        self._progress_time = self.loop.time()
        self._timer = self.loop.call_later(POLL_INTERVAL_S, self._check_progress)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):  # Windows has no such option
            transport.get_extra_info("socket").setsockopt(
                socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT_KERNEL_BYTES
            )

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._progress_time = self.loop.time()
        super().resume_writing()

    def _check_progress(self) -> None:
        cycle, unsent_bytes = self.cycle, self.transport.get_write_buffer_size()
        is_working = cycle is not None and not cycle.response_complete and not unsent_bytes
        has_changed = (cycle, unsent_bytes) != (self._previous_cycle, self._previous_unsent_bytes)
        self._previous_cycle, self._previous_unsent_bytes = cycle, unsent_bytes
        if is_working or has_changed:
            self._progress_time = self.loop.time()
        timeout_s = SEND_TIMEOUT_S if unsent_bytes else HEADER_TIMEOUT_S
        if self.loop.time() - self._progress_time < timeout_s:
            self._timer = self.loop.call_later(POLL_INTERVAL_S, self._check_progress)
        else:
            self.transport.abort()
