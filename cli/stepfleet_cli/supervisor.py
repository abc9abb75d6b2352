"""Keeps one child process running, and shows its output under its name."""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from stepfleet_cli.terminal import printable

RESTART_SECONDS = 1
STOP_SECONDS = 30
POLL_SECONDS = 0.1


class Supervised:
    def __init__(
        self, name: str, command: Sequence[str], env: Mapping[str, str], fds: Sequence[int] = ()
    ) -> None:
        self.name = name
        self._command = command
        self._env = {**env, "PYTHONUNBUFFERED": "1"}
        self._fds = fds
        self._restart = False
        self._process: asyncio.subprocess.Process | None = None
        self._relays: set[asyncio.Task[None]] = set()
        self._task = asyncio.create_task(self._keep_running())

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def has_stopped(self) -> bool:
        return self._task.done()

    def restart_from_now_on(self) -> None:
        self._restart = True

    async def stop(self) -> None:
        self._restart = False
        while not (self._process or self.has_stopped):
            await asyncio.sleep(0.01)
        if self._process:
            for end in (self._process.terminate, self._process.kill):
                with suppress(ProcessLookupError):
                    end()
                await asyncio.wait([self._task], timeout=STOP_SECONDS)

    async def _keep_running(self) -> None:
        while True:
            # In a session of its own, so that Ctrl-C reaches only us and Redis can stop last.
            self._process = process = await asyncio.create_subprocess_exec(
                *self._command,
                env=self._env,
                pass_fds=self._fds,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                start_new_session=True,
            )
            assert process.stdout
            self._relays.add(relay := asyncio.create_task(self._relay(process.stdout)))
            relay.add_done_callback(self._relays.discard)
            # `wait` also waits for the pipe, which a program that a tool started may hold open.
            while (code := process.returncode) is None:
                await asyncio.sleep(POLL_SECONDS)
            await asyncio.wait([relay], timeout=RESTART_SECONDS)
            if self._restart:
                say(self.name, f"exited with {code}; starting it again")
                await asyncio.sleep(RESTART_SECONDS)
            if not self._restart:
                return

    async def _relay(self, output: asyncio.StreamReader) -> None:
        while not output.at_eof():
            with suppress(ValueError):  # a line too long to show
                if line := (await output.readline()).rstrip():
                    say(self.name, line.decode(errors="replace"))


def say(name: str, text: str) -> None:
    with suppress(OSError):  # the terminal may be gone while we stop
        for line in printable(text).split("\n"):
            print(f"{name:9}| {line}", file=sys.stderr, flush=True)
