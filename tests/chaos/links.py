"""A TCP relay on loopback, whose connections can be cut or held up."""

import asyncio
import random
import socket
from contextlib import suppress


class Link:
    """With several ports behind it, it is a load balancer."""

    def __init__(self, *ports):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.flowing = asyncio.Event()
        self.flowing.set()
        self._ports = ports
        self._ends = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, sock=self._listener, backlog=1024)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.flowing.set()
        self.cut()

    def cut(self):
        for end in self._ends:
            end.transport.abort()

    async def _relay(self, reader, writer):
        ends = [writer]
        try:
            with suppress(OSError, asyncio.CancelledError):
                port = random.choice(self._ports)
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                ends.append(far_writer)
                self._ends.update(ends)
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        finally:
            self._ends.difference_update(ends)
            for end in ends:
                end.close()

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 18):
                await self.flowing.wait()
                if writer.is_closing():
                    break
                writer.write(data)
                await writer.drain()
        writer.close()
