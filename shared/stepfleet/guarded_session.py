"""A connection pool that dials only what an `AddressGuard` lets through."""

import asyncio
import errno
import socket
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from stepfleet.addresses import HOW_TO_ALLOW, AddressGuard, BlockedAddressError

LOOKUP_THREADS = 256


@dataclass
class _Dialling:
    host: str
    refused: bool = False
    dialled: bool = False


# The socket factory sees the address really dialled, but is not told which name it stands for.
_dialling: ContextVar[_Dialling] = ContextVar("dialling")


def guarded_session(guard: AddressGuard) -> aiohttp.ClientSession:
    """Every request on it, a redirected one too, passes the guard or raises its error."""

    def open_socket(info: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = info
        dialling = _dialling.get()
        if not guard.may_dial(dialling.host, address[0], address[1]):
            dialling.refused = True
            raise OSError(errno.EACCES, "not a public address")  # the next address is then tried
        dialling.dialled = True
        return socket.socket(family, kind, protocol)

    async def check(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        guard.check_url(str(request.url.origin()))
        dialling = _Dialling(request.url.raw_host or "")
        token = _dialling.set(dialling)
        try:
            return await send(request)
        except aiohttp.ClientConnectorError:
            if dialling.refused and not dialling.dialled:
                message = f"{dialling.host} does not resolve to a public address. {HOW_TO_ALLOW}"
                raise BlockedAddressError(message) from None
            raise
        finally:
            _dialling.reset(token)

    connector = aiohttp.TCPConnector(
        limit=0, socket_factory=open_socket, resolver=OwnThreadsResolver()
    )
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), middlewares=[check]
    )


class OwnThreadsResolver(AbstractResolver):
    """A few names that hang would fill the loop's small pool, and hold up model calls."""

    _threads = ThreadPoolExecutor(LOOKUP_THREADS, thread_name_prefix="stepfleet-lookup")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        look_up = partial(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        found = await asyncio.get_running_loop().run_in_executor(self._threads, look_up)
        numeric = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(
                hostname=host, host=str(at[0]), port=port, family=kind, proto=proto, flags=numeric
            )
            for kind, _, proto, _, at in found
        ]

    async def close(self) -> None:
        pass
