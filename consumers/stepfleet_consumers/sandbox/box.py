"""One running sandbox, as the service sees it.

Its workspace is a mount of fixed size, which is how the kernel caps it. Between starts it is an
archive that the guest writes and reads, and that the host never opens.
"""

import asyncio
import json
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from stepfleet.codec import encode
from stepfleet.errors import RefusedError
from stepfleet.file_access import path_exists
from stepfleet.settings.tools import SandboxSettings
from stepfleet.tools.remote.ops import MAX_ANSWER_BYTES
from stepfleet_consumers.sandbox import jail
from stepfleet_consumers.tool_service import failure

GRACE_SECONDS = 8
ARCHIVE_SECONDS = 120
ARCHIVE_HEADER_BYTES = 128 << 20
"""What an archive may hold beyond the files' contents."""


class Box:
    def __init__(self, settings: SandboxSettings, archive: Path) -> None:
        self._archive = archive
        self._most_archive_bytes = (settings.disk_mb << 20) + ARCHIVE_HEADER_BYTES
        self._saving = asyncio.Lock()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        with theirs:
            self._jail = jail.start(settings, theirs)
        self.alive = True

    @classmethod
    async def start(cls, settings: SandboxSettings, archive: Path) -> Self:
        box = cls(settings, archive)
        try:
            await (box._load() if path_exists(archive) else box.ask("is_changed"))
        except (RefusedError, OSError) as error:
            said = await box._stop() or str(error)
            raise failure("transport_unavailable", f"The sandbox did not start: {said}") from None
        return box

    async def ask(
        self, op: str, patience: float = 0, stream: socket.socket | None = None, /, **arguments: Any
    ) -> dict[str, Any]:
        """The guest's answer. `stream` is handed to it, and closed here."""
        ours, theirs = socket.socketpair()
        handed = [theirs, stream] if stream else [theirs]
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=MAX_ANSWER_BYTES)
        try:
            try:
                socket.send_fds(self._control, [b"r"], [each.fileno() for each in handed])
            finally:
                for each in handed:
                    each.close()
            async with asyncio.timeout(patience + GRACE_SECONDS):
                writer.write(encode((op, arguments)) + b"\n")
                answer: dict[str, Any] = json.loads(await reader.readline())
        except BlockingIOError:
            raise failure("rate_limited", "The sandbox has too many calls waiting.") from None
        except OSError, ValueError:
            self.alive = False
            self._jail.kill()
            reason = "The sandbox broke its limits or stopped. The next call starts it again, "
            raise failure("resource_limit", f"{reason}with its files as last saved.") from None
        finally:
            writer.close()
        if "error" in answer:
            raise failure(answer["error"], answer["content"])
        return answer

    async def new_socket(self) -> socket.socket:
        """A TCP socket in the sandbox's own network."""
        ours, theirs = socket.socketpair()
        with ours:
            ours.setblocking(False)
            await self.ask("lend_socket", 0, theirs)
            lent = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        lent.setblocking(False)
        return lent

    async def save(self) -> None:
        """Returns once every change so far is on the host's disk."""
        async with self._saving:
            if not (await self.ask("is_changed", ARCHIVE_SECONDS))["changed"]:
                return
            draft = self._archive.with_suffix(".draft")
            ours, theirs = socket.socketpair()
            receiving = asyncio.create_task(asyncio.to_thread(self._receive, ours, draft))
            try:
                try:
                    await self.ask("save", ARCHIVE_SECONDS, theirs)
                finally:
                    await receiving
                await asyncio.to_thread(_replace, draft, self._archive)
            except (RefusedError, OSError) as error:
                # It must not go on with files that a restart would lose.
                self.alive = False
                draft.unlink(missing_ok=True)
                reason = f"The workspace could not be saved, so this change is undone: {error}"
                raise failure("provider_error", reason) from None

    async def close(self) -> None:
        if self.alive:
            with suppress(RefusedError):
                await self.save()
        await self._stop()
        with suppress(FileNotFoundError):
            os.utime(self._archive)

    async def _stop(self) -> str:
        self.alive = False
        self._control.close()
        self._jail.kill()
        _, said = await asyncio.to_thread(self._jail.communicate)
        return said.decode(errors="replace").strip()

    async def _load(self) -> None:
        def send() -> None:
            with ours, self._archive.open("rb") as file, suppress(ConnectionError):
                ours.sendfile(file)

        ours, theirs = socket.socketpair()
        await asyncio.gather(self.ask("load", ARCHIVE_SECONDS, theirs), asyncio.to_thread(send))

    def _receive(self, stream: socket.socket, draft: Path) -> None:
        with stream, draft.open("wb") as file:
            stream.settimeout(ARCHIVE_SECONDS)
            while data := stream.recv(1 << 20):
                if file.tell() > self._most_archive_bytes:
                    raise OSError("it is too large")
                file.write(data)
            file.flush()
            os.fsync(file.fileno())


def _replace(draft: Path, archive: Path) -> None:
    draft.replace(archive)
    folder = os.open(archive.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
