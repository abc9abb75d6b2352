"""A stopping gateway cancels the requests that outlast its grace, as when Redis is stalled."""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Receive, Scope, Send

from stepfleet_gateway.problems import problem

_STOPPING = "This gateway is stopping. Try again; a submission with the same Idempotency-Key."


def answering_when_cancelled(app: ASGIApp) -> ASGIApp:
    """uvicorn would answer 500, which tells a client not to try again."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except asyncio.CancelledError:
            answer = problem(503, "gateway_stopping", _STOPPING, {"retry-after": "1"})
            with suppress(RuntimeError):  # another answer has begun, and is cut off
                await answer(scope, receive, send)

    return serve
