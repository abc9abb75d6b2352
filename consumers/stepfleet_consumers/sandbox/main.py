"""The sandbox process."""

import asyncio
import fcntl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from stepfleet.codec import encode
from stepfleet.errors import ConfigError, RefusedError, suggest
from stepfleet.service import every
from stepfleet.settings import Settings
from stepfleet.tools.remote.ops import MAX_FILE_BYTES, SANDBOX_OPS
from stepfleet_consumers import tool_service
from stepfleet_consumers.sandbox import preview
from stepfleet_consumers.sandbox.box import Box
from stepfleet_consumers.sessions import Sessions
from stepfleet_consumers.tool_service import Call, failure, parse

LISTEN_SECONDS = 5
"""How long `expose_port` waits for a server that is still starting."""


class SandboxCall(Call):
    tool: str
    arguments: dict[str, Any] = {}


class Sandbox:
    def __init__(self, settings: Settings) -> None:
        self.token = tool_service.service_token(settings)
        self._settings = own = settings.sandbox
        self._tickets = preview.Tickets(self.token)
        self.boxes = Sessions(self._start, own.max_sessions, own.idle_seconds)

    async def call(self, request: web.Request) -> web.Response:
        call = parse(SandboxCall, await request.read())
        if call.tool not in SANDBOX_OPS:
            reason = f"The sandbox has no op {call.tool[:100]!r}. {suggest(call.tool, SANDBOX_OPS)}"
            raise failure("invalid_arguments", reason)
        arguments = parse(SANDBOX_OPS[call.tool], encode(call.arguments)).model_dump()
        seconds = min(call.timeout_ms / 1000, self._settings.max_seconds)
        if call.tool == "exec":
            arguments["seconds"] = seconds
        elif call.tool == "read_file":
            arguments["most"] = MAX_FILE_BYTES
        async with self.boxes.use(key := call.key(request)) as box:
            try:
                if call.tool == "expose_port":
                    answer = await self._expose(request, key, box, arguments["port"], seconds)
                else:
                    answer = await box.ask(call.tool, seconds, **arguments)
            finally:
                if box.alive:
                    await asyncio.shield(box.save())
        return tool_service.json_response(answer)

    async def show(self, request: web.Request) -> web.StreamResponse:
        key, port = self._tickets.read(request.match_info["ticket"])
        if key not in self.boxes:
            raise RefusedError(410, "expired", "This sandbox has stopped.")
        async with self.boxes.use(key) as box:
            return await preview.relay(request, box, port)

    async def prove_isolation(self) -> None:
        try:
            box = await self._start("probe")
            try:
                await box.ask("exec", 30, command="true", seconds=30)
            finally:
                await box.close()
        except (RefusedError, OSError) as error:
            raise ConfigError(
                f"{error}\nCode is never run without isolation. It needs bubblewrap 0.8 or later, "
                "python3 in /usr, and leave to make user namespaces. See docs/sandbox.md."
            ) from None

    async def tidy(self) -> None:
        await self.boxes.close_idle()
        await asyncio.to_thread(self._delete_old_workspaces)

    async def _start(self, key: str) -> Box:
        return await Box.start(self._settings, self._settings.data_dir / f"{key}.tar")

    async def _expose(
        self, request: web.Request, key: str, box: Box, port: int, seconds: float
    ) -> dict[str, Any]:
        give_up = time.monotonic() + min(seconds, LISTEN_SECONDS)
        while not await preview.is_listening(box, port):
            if time.monotonic() > give_up:
                reason = f"Nothing listens on 127.0.0.1:{port}. Start a server with process_start."
                raise failure("invalid_arguments", reason)
            await asyncio.sleep(0.05)
        expires = int(time.time() + self._settings.preview_seconds)
        base = self._settings.preview_url or request.url.origin()
        url = f"{base}/preview/{self._tickets.issue(key, port, expires)}/"
        about = {"url": url, "expires_at": datetime.fromtimestamp(expires, UTC)}
        return {"content": encode(about).decode()}

    def _delete_old_workspaces(self) -> None:
        oldest = time.time() - self._settings.keep_days * 86_400
        for archive in self._settings.data_dir.glob("*.tar"):
            # An archive's time says when it was last used only once its sandbox has closed.
            if not self.boxes.is_open_or_closing(archive.stem) and archive.stat().st_mtime < oldest:
                archive.unlink()


@asynccontextmanager
async def open_api(settings: Settings) -> AsyncIterator[web.Application]:
    sandbox, folder = Sandbox(settings), settings.sandbox.data_dir
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        reason = "another sandbox uses it" if isinstance(error, BlockingIOError) else error.strerror
        raise ConfigError(f"sandbox.data_dir ({folder}) cannot be used: {reason}.") from None
    with lock:
        for left_by_a_crash in folder.glob("*.draft"):
            left_by_a_crash.unlink()
        await sandbox.prove_isolation()
        api = tool_service.new_api()
        api.router.add_post("/exec", tool_service.for_workers(sandbox.token, sandbox.call))
        api.router.add_route("*", preview.ROUTE, sandbox.show)
        tidying = asyncio.create_task(every(min(settings.sandbox.idle_seconds, 30), sandbox.tidy))
        try:
            yield api
        finally:
            tidying.cancel()
            await sandbox.boxes.close()


def serve(settings: Settings, host: str, port: int) -> None:
    tool_service.serve("sandbox", open_api, settings, host, port)
