"""Limits on connections. Uvicorn takes headers of any size, and waits for them for ever."""

import asyncio
from typing import Any, ClassVar

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from stepfleet.settings.gateway import GatewayCapacity
from stepfleet_gateway.capacity import busy
from stepfleet_gateway.problems import headers_of, problem

MAX_HEAD_BYTES = 64 << 10
SURPLUS_SECONDS = 2
"""How long a connection past the limit may take to ask, and be refused."""


def limited_to(limits: GatewayCapacity) -> type[asyncio.Protocol]:
    class Limited(_Connection):
        capacity = limits

    return Limited


class _Connection(HttpToolsProtocol):
    capacity: ClassVar[GatewayCapacity]

    _head_room = MAX_HEAD_BYTES
    """How much more may come before the parser next gives up what it has gathered."""
    _in_body = False
    _sending: asyncio.TimerHandle | None = None
    _reading: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        seconds = self.capacity.slow_client_seconds
        if len(self.connections) > self.capacity.max_connections:
            error, seconds = busy("max_connections"), min(seconds, SURPLUS_SECONDS)
            headers = headers_of(error) | {"connection": "close"}
            self.app: Any = problem(error.status, error.code, error.message, headers)
        self._sending = self.loop.call_later(seconds, self._too_slow)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in (self._sending, self._reading):
            if timer:
                timer.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        if not self._sending:
            self._sending = self.loop.call_later(self.capacity.slow_client_seconds, self._too_slow)
        while data and not self.transport.is_closing():
            part, data = data[: self._head_room], data[self._head_room :]
            self._head_room -= len(part)
            super().data_received(part)
            if not self._head_room:
                reason = f"The URL and headers are over {MAX_HEAD_BYTES} bytes."
                self._refuse(431, "headers_too_large", reason)

    def on_headers_complete(self) -> None:
        self._head_room, self._in_body = MAX_HEAD_BYTES, True
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_room = MAX_HEAD_BYTES
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_room, self._in_body = MAX_HEAD_BYTES, False
        if self._sending:
            self._sending.cancel()
            self._sending = None
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        seconds = self.capacity.slow_client_seconds
        self._reading = self.loop.call_later(seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._reading:
            self._reading.cancel()

    def _too_slow(self) -> None:
        reason = "The request did not arrive in time (gateway.slow_client_seconds)."
        self._refuse(408, "request_too_slow", reason)

    def _refuse(self, status: int, code: str, reason: str) -> None:
        if self.transport.is_closing():
            return
        cycle = self.cycle
        may_answer = (
            not cycle.response_started if self._in_body else not cycle or cycle.response_complete
        )
        if may_answer:
            answer = problem(status, code, reason, {"connection": "close"})
            headers = b"".join(b"%b: %b\r\n" % header for header in answer.raw_headers)
            self.transport.write(STATUS_LINE[status] + headers + b"\r\n" + answer.body)
        self.transport.close()
