"""The only way from a page to the network: a SOCKS5 proxy that asks the address guard.

Redirects, sub-resources, workers and WebSockets all pass here, and a name is judged by the
address that is then dialled. Intercepting requests in the browser would give neither.
"""

import asyncio
import socket
from contextlib import suppress
from ipaddress import ip_address

from stepfleet.addresses import HOW_TO_ALLOW, AddressGuard
from stepfleet.guarded_session import OwnThreadsResolver

CONNECT_SECONDS = 10

_CONNECT = 1
_ADDRESS_BYTES = {1: 4, 4: 16}
_CONNECTED, _FAILED = (bytes([5, status, 0, 1, 0, 0, 0, 0, 0, 0]) for status in (0, 2))


class Proxy:
    """With no guard it refuses everything."""

    def __init__(self, guard: AddressGuard | None) -> None:
        self._guard = guard
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"socks5://127.0.0.1:{self._listener.getsockname()[1]}"
        self.failures: dict[tuple[str, int], tuple[str, str]] = {}
        """By host and port, the code and the reason. Chromium only says that the proxy failed."""

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._serve, sock=self._listener)

    def close(self) -> None:
        self._server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, ValueError, asyncio.CancelledError):
            async with asyncio.timeout(CONNECT_SECONDS):
                host, port = await _read_target(reader, writer)
            far = await self._dial(host, port)
            writer.write(_CONNECTED if far else _FAILED)
            if far:
                await asyncio.gather(_pipe(reader, far[1]), _pipe(far[0], writer))
        writer.close()

    async def _dial(
        self, host: str, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        if self._guard is None:
            return None
        failed = "permission_denied", f"{host} is not a public address. {HOW_TO_ALLOW}"
        try:
            for found in await OwnThreadsResolver().resolve(host, port):
                if self._guard.may_dial(host, found["host"], port):
                    failed = "provider_error", f"{host} does not answer on port {port}."
                    with suppress(OSError):
                        async with asyncio.timeout(CONNECT_SECONDS):
                            return await asyncio.open_connection(found["host"], port)
        except OSError, ValueError:
            failed = "provider_error", f"The host {host} was not found."
        if len(self.failures) > 1000:
            self.failures.clear()
        self.failures[host, port] = failed
        return None


async def _read_target(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> tuple[str, int]:
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(b"\x05\x00")
    _, command, _, kind = await reader.readexactly(4)
    if command != _CONNECT:
        raise ValueError("only CONNECT is served")
    if kind in _ADDRESS_BYTES:
        host = str(ip_address(await reader.readexactly(_ADDRESS_BYTES[kind])))
    else:
        host = (await reader.readexactly((await reader.readexactly(1))[0])).decode()
    return host, int.from_bytes(await reader.readexactly(2))


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
