"""A child process of a worker, for runs that may be what kills workers.

The worker keeps their leases, and passes on what it would tell a `HeldRun` of its own.
"""

import asyncio
import faulthandler
import os
import pickle
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepfleet.app import App
from stepfleet.project import load_app, open_project
from stepfleet.service import LoopThread, every, prepare_process
from stepfleet.settings import Settings
from stepfleet.telemetry import spans
from stepfleet_workers.held_run import HeldRun, Runners


class Line:
    """Carries values between a worker and its cell."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def over(cls, end: socket.socket) -> Line:
        return cls(*await asyncio.open_unix_connection(sock=end))

    def send(self, value: Any) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(value)
            self._writer.write(len(data).to_bytes(8) + data)

    async def receive(self) -> Any:
        """None once the other process is gone."""
        with suppress(EOFError, ConnectionError):
            size = int.from_bytes(await self._reader.readexactly(8))
            return pickle.loads(await self._reader.readexactly(size))
        return None

    def close(self) -> None:
        self._writer.close()


def main(descriptor: int) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)  # the worker says when to stop
    with suppress(OSError):  # when memory runs out, the kernel is to spare the worker
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable()
    runs = LoopThread("runs")
    line = runs.run(Line.over(socket.socket(fileno=descriptor)))
    if settings := runs.run(line.receive()):
        _exit_if_stalled(settings.stall_seconds)
        app = load_app(settings)
        prepare_process("cell", settings)
        runs.run(_serve(settings, app, line))
    spans.stop()
    sys.stdout.flush()
    os._exit(0)


async def _serve(settings: Settings, app: App, line: Line) -> None:
    async def put_off_exit() -> None:
        _exit_if_stalled(settings.stall_seconds)

    async def advance(run: HeldRun, name: tuple[str, int]) -> None:
        await run.advance()
        del held[name]
        line.send(name)

    held: dict[tuple[str, int], tuple[HeldRun, asyncio.Task[None]]] = {}
    watchdog = asyncio.create_task(every(settings.stall_seconds / 4, put_off_exit))
    async with open_project(settings, app) as project:
        runners = Runners(project)
        line.send("ready")
        while order := await line.receive():
            name, method, arguments = order
            if method == "advance":
                run = HeldRun(arguments["claim"], project, runners)
                held[name] = run, asyncio.create_task(advance(run, name))
            elif name in held:
                getattr(held[name][0], method)(**arguments)
        for run, _ in held.values():
            run.disown()
        watchdog.cancel()
        _exit_if_stalled(5)


def _exit_if_stalled(seconds: float) -> None:
    """Unless it is called again in time, prints every stack and exits, whoever holds the GIL."""
    faulthandler.dump_traceback_later(seconds, exit=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
