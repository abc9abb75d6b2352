"""Serves the service's requests.

Each request arrives as a socket of its own, with one line of JSON each way. Closing it cancels
the request. As process 1 the guest cannot be killed from inside, and all ends when it does.
"""

from __future__ import annotations

import asyncio
import ctypes
import json
import os
import signal
import socket
import time
from contextlib import suppress
from typing import Any

from . import OpError, files
from .processes import Process, Processes

LOG_BYTES = 16_000
MAX_BACKGROUND = 64

_PR_SET_DUMPABLE = 4
_CLOCK_REALTIME_COARSE = 5

Answer = dict[str, Any]


class Guest:
    def __init__(self, limits: dict[str, int]) -> None:
        self.processes = Processes(limits)
        self._limits = limits
        self._background: dict[str, Process] = {}
        self._saved = files.fingerprint()

    async def answer(self, op: str, arguments: dict[str, Any]) -> Answer:
        try:
            if op in ("write_file", "read_file", "delete_file"):
                answer: Answer = getattr(files, op)(**arguments)
            else:
                answer = await getattr(self, op)(**arguments)
        except (OpError, OSError) as error:
            failed = error if isinstance(error, OpError) else files.explain(error)
            answer = {"error": failed.code, "content": str(failed)}
        return answer

    async def exec(self, command: str, seconds: float) -> Answer:
        keep = self._limits["output_bytes"]
        process = self.processes.shell(command, keep, stop_when_full=True, merge=False)
        try:
            await asyncio.wait_for(_end_of(process), seconds)
        except asyncio.TimeoutError:  # not the built-in class before Python 3.11
            await process.ended.wait()
            raise _stopped("timeout", f"It ran for over {seconds:g} s.", process) from None
        if process.stopped_for:
            raise _stopped("resource_limit", process.stopped_for, process)
        output = {"content": _text(process.stdout), "stderr": _text(process.stderr)}
        return {**output, "exit_code": process.child.returncode}

    async def process_start(self, command: str) -> Answer:
        if len(self._background) >= MAX_BACKGROUND:
            ended = [name for name, each in self._background.items() if each.ended.is_set()]
            if not ended:
                raise OpError("resource_limit", f"{MAX_BACKGROUND} processes run. Stop some.")
            del self._background[ended[0]]
        name = f"p{os.urandom(4).hex()}"
        process = self.processes.shell(command, LOG_BYTES, stop_when_full=False, merge=True)
        self._background[name] = process
        return await self.process_status(name)

    async def process_status(self, process_id: str) -> Answer:
        process = self._find(process_id)
        status: Answer = {"process_id": process_id, "status": "running"}
        if process.ended.is_set():
            status.update(status="exited", exit_code=process.child.returncode)
        if process.stopped_for:
            status["stopped_because"] = process.stopped_for
        status["output"] = _text(process.stdout)
        return {"content": json.dumps(status, ensure_ascii=False)}

    async def process_kill(self, process_id: str) -> Answer:
        process = self._find(process_id)
        process.kill()
        await process.ended.wait()
        return await self.process_status(process_id)

    async def lend_socket(self, stream: socket.socket) -> Answer:
        """A socket stays in the network that it was made in, whoever holds it."""
        with socket.socket() as made:
            socket.send_fds(stream, [b"s"], [made.fileno()])
        return {}

    async def is_changed(self) -> Answer:
        return {"changed": files.fingerprint() != self._saved}

    async def save(self, stream: socket.socket) -> Answer:
        # File times move in ticks. A later change must not share one with a change saved here.
        await asyncio.sleep(time.clock_getres(_CLOCK_REALTIME_COARSE))
        state = files.fingerprint()
        # Status 1 says that a file changed as it was read. The next save has it.
        await self._tar(1, "-cSf-", "--ignore-failed-read", ".", stdout=stream)
        self._saved = state
        return {}

    async def load(self, stream: socket.socket) -> Answer:
        await self._tar(0, "-xpf-", "--delay-directory-restore", stdin=stream)
        self._saved = files.fingerprint()
        return {}

    async def _tar(self, worst: int, *arguments: str, **streams: Any) -> None:
        process = self.processes.tar(*arguments, **streams)
        await _end_of(process)
        if process.child.returncode > worst:
            raise OpError("provider_error", _text(process.stderr))

    def _find(self, process_id: str) -> Process:
        if process_id not in self._background:
            reason = f"There is no process {process_id!r}. Processes end when the sandbox idles."
            raise OpError("invalid_arguments", reason)
        return self._background[process_id]


async def _end_of(process: Process) -> None:
    try:
        await process.ended.wait()
    finally:
        process.kill()


def _stopped(code: str, reason: str, process: Process) -> OpError:
    start = _text(process.stdout[:2000] + process.stderr[:2000])
    return OpError(code, f"The command was stopped. {reason} Its output began:\n{start}")


def _text(output: bytearray) -> str:
    return output.decode(errors="replace")


async def _serve_one(guest: Guest, channel: socket.socket, *streams: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=channel, limit=256 << 20)
    try:
        with suppress(ConnectionError, ValueError):  # the service gave the request up
            op, arguments = json.loads(await reader.readline())
            arguments.update(zip(["stream"], streams))
            work = asyncio.ensure_future(guest.answer(op, arguments))
            hung_up = asyncio.ensure_future(reader.read())
            hung_up.add_done_callback(lambda _: work.cancel())
            writer.write(json.dumps(await work).encode() + b"\n")
            await writer.drain()
    finally:
        writer.close()
        for stream in streams:
            stream.close()


async def _serve(control: socket.socket, limits: dict[str, int]) -> None:
    guest = Guest(limits)
    requests: set[asyncio.Task[None]] = set()

    def accept() -> None:
        message, descriptors, _, _ = socket.recv_fds(control, 1, 2)
        if not message:
            os._exit(0)
        request = asyncio.create_task(
            _serve_one(guest, *(socket.socket(fileno=each) for each in descriptors))
        )
        requests.add(request)
        request.add_done_callback(requests.discard)

    asyncio.get_running_loop().add_reader(control, accept)
    await guest.processes.watch()


def main(control: str, limits: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 gets only signals that it handles
    with open("/proc/self/oom_score_adj", "w") as score:  # noqa: PTH123
        score.write("1000")  # a host that runs out of memory ends sandboxes first
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # commands cannot attach to it
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    asyncio.run(_serve(socket.socket(fileno=int(control)), json.loads(limits)))
