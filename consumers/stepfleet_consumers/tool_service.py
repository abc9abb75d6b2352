"""What the sandbox and the browser share: who may call, how errors leave, and the process."""

import asyncio
import hmac
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from http import HTTPStatus
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field, ValidationError

from stepfleet.codec import digest, encode
from stepfleet.errors import ConfigError, RefusedError, as_text
from stepfleet.service import prepare_process
from stepfleet.settings import Settings
from stepfleet.telemetry import metrics, progress
from stepfleet.tools.remote.ops import DEFAULT_TIMEOUT_MS, THREAD_HEADER
from stepfleet.validation import Strict, explain_all

OpenApi = Callable[[Settings], AbstractAsyncContextManager[web.Application]]

MAX_BODY_BYTES = 16 << 20

_STATUS = {
    "invalid_arguments": 422,
    "permission_denied": 403,
    "rate_limited": 429,
    "timeout": 504,
    "resource_limit": 422,
}

logger = logging.getLogger("stepfleet.tool_service")


class Call(Strict):
    session: str = Field(min_length=1, max_length=1024)
    timeout_ms: int = Field(DEFAULT_TIMEOUT_MS, ge=1, le=86_400_000)

    def key(self, request: web.Request) -> str:
        """Names the session, and is safe in a path."""
        return digest(encode((self.session, as_text(request.headers.get(THREAD_HEADER, "")))))


def failure(code: str, message: str) -> RefusedError:
    """An error with one of the codes that models know from other tools."""
    return RefusedError(_STATUS.get(code, 502), code, message)


def parse[M: BaseModel](model: type[M], body: bytes) -> M:
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        raise failure("invalid_arguments", " ".join(explain_all(error.errors(), model))) from None


def json_response(value: Any) -> web.Response:
    return web.Response(body=encode(value), content_type="application/json")


def service_token(settings: Settings) -> bytes:
    if settings.service_token is None:
        raise ConfigError(
            "Set STEPFLEET_SERVICE_TOKEN to 32+ characters, as with `openssl rand -hex 32`. "
            "Workers need the same one."
        )
    return settings.service_token.get_secret_value().encode()


def for_workers(token: bytes, handler: Handler) -> Handler:
    async def guarded(request: web.Request) -> web.StreamResponse:
        sent = request.headers.get("authorization", "").encode(errors="replace")
        if not hmac.compare_digest(sent, b"Bearer " + token):
            reason = "The service token is missing or wrong (STEPFLEET_SERVICE_TOKEN)."
            raise RefusedError(401, "permission_denied", reason)
        return await handler(request)

    return guarded


def new_api() -> web.Application:
    api = web.Application(middlewares=[_counted, _as_problems], client_max_size=MAX_BODY_BYTES)
    api.router.add_get("/health", _health)
    return api


async def listen(api: web.Application, host: str, port: int) -> Callable[[], Awaitable[None]]:
    """Returns what stops it. A caller who hangs up cancels its call."""
    runner = web.AppRunner(api, handler_cancellation=True, access_log=None, shutdown_timeout=10)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except (OSError, OverflowError) as error:
        await runner.cleanup()
        raise ConfigError(f"Cannot listen on {host} port {port}: {error}. Try --port.") from None
    return runner.cleanup


def serve(name: str, open_api: OpenApi, settings: Settings, host: str, port: int) -> None:
    async def until_stopped() -> None:
        async with open_api(settings) as api:
            stopped = asyncio.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stopped.set)
            stop = await listen(api, host, port)
            progress.watch_loop("requests")
            logger.info("%s ready on %s port %d.", name.capitalize(), host, port)
            await stopped.wait()
            await stop()

    prepare_process(name, settings)
    asyncio.run(until_stopped())


async def _health(_: web.Request) -> web.Response:
    return json_response({"status": "ok"})


@web.middleware
async def _counted(request: web.Request, handler: Handler) -> web.StreamResponse:
    resource, began = request.match_info.route.resource, time.monotonic()
    route = resource.canonical if resource else metrics.OTHER
    try:
        response = await handler(request)
    except Exception as error:
        metrics.http_requests(route, str(getattr(error, "status_code", 500))).inc()
        raise
    metrics.http_requests(route, str(response.status)).inc()
    metrics.http_seconds(route).observe(time.monotonic() - began)
    return response


@web.middleware
async def _as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RefusedError as error:
        status, code, detail = error.status, error.code, error.message
    except web.HTTPClientError as error:
        status, code, detail = error.status, "invalid_arguments", error.text or error.reason
    problem = {"title": HTTPStatus(status).phrase, "status": status, "code": code}
    body = encode({**problem, "detail": as_text(detail)})
    return web.Response(body=body, status=status, content_type="application/problem+json")
