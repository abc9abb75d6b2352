"""Starts commands under the caps, collects their output, and reaps every process."""

from __future__ import annotations

import asyncio
import os
import re
import resource
import shutil
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from . import WORKSPACE

SHELL = shutil.which("bash") or "sh"
WATCH_SECONDS = 0.05
MAX_FILES = 100_000
"""Empty files take no space in a mount's size, but they take the kernel's memory."""

_MEMORY = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap|VmPTE):\s*(\d+)", re.MULTILINE)


class Process:
    def __init__(self, child: subprocess.Popen[bytes], keep: int, stop_when_full: bool) -> None:
        self.child = child
        self.ended = asyncio.Event()
        self.stdout, self.stderr = bytearray(), bytearray()
        self.stopped_for = ""
        """The cap that it broke."""
        self._keep = keep
        self._stop_when_full = stop_when_full
        pairs = ((child.stdout, self.stdout), (child.stderr, self.stderr))
        self._pipes = [(pipe, output) for pipe, output in pairs if pipe]
        for pipe, output in self._pipes:
            os.set_blocking(pipe.fileno(), False)
            asyncio.get_running_loop().add_reader(pipe, self._read, pipe, output)

    def kill(self, reason: str = "") -> None:
        if not self.ended.is_set():
            self.stopped_for = self.stopped_for or reason
            _kill_session(self.child.pid)

    def finish(self, status: int) -> None:
        code = os.waitstatus_to_exitcode(status)
        self.child.returncode = 128 - code if code < 0 else code
        self.kill()
        for pipe, output in self._pipes:
            self._read(pipe, output)
            asyncio.get_running_loop().remove_reader(pipe)
            pipe.close()
        self.ended.set()

    def _read(self, pipe: IO[bytes], output: bytearray) -> None:
        with suppress(BlockingIOError):
            if not (data := os.read(pipe.fileno(), 1 << 20)):
                asyncio.get_running_loop().remove_reader(pipe)
            output += data
            if not self._stop_when_full:
                del output[: -self._keep]
            elif (over := len(self.stdout) + len(self.stderr) - self._keep) > 0:
                del output[-over:]
                self.kill(f"It printed more than {self._keep} bytes.")


class Processes:
    def __init__(self, limits: dict[str, int]) -> None:
        self._limits = limits
        self._running: dict[int, Process] = {}
        self._has_children = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def shell(self, command: str, keep: int, *, stop_when_full: bool, merge: bool) -> Process:
        stderr = subprocess.STDOUT if merge else subprocess.PIPE
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": stderr}
        cap = partial(_cap, self._limits)
        return self._start([SHELL, "-c", command], keep, stop_when_full, cap, streams)

    def tar(self, *arguments: str, **streams: Any) -> Process:
        """Outside the caps, so that a sandbox at its limits can still be saved."""
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, **streams}
        return self._start(["tar", *arguments], 2000, False, None, streams)

    async def watch(self) -> None:
        """The kernel caps each process's memory. This caps their sum."""
        most = self._limits["memory_bytes"]
        while True:
            await self._has_children.wait()
            await asyncio.sleep(WATCH_SECONDS)
            sizes = {pid: _memory(pid) for pid in _others()}
            if sum(sizes.values()) > most:
                largest = max(sizes, key=sizes.__getitem__)
                with suppress(ProcessLookupError):
                    if owner := self._running.get(os.getsid(largest)):
                        owner.kill(f"The sandbox used more than {most >> 20} MB of memory.")
                    os.kill(largest, signal.SIGKILL)
            mounts = map(os.statvfs, (WORKSPACE, "/tmp", "/dev/shm"))
            if sum(mount.f_files - mount.f_ffree for mount in mounts) > MAX_FILES:
                os._exit(1)  # nothing over the cap is saved, so the next start is within it

    def _start(
        self,
        command: list[str],
        keep: int,
        stop_when_full: bool,
        prepare: Callable[[], None] | None,
        streams: dict[str, Any],
    ) -> Process:
        child = subprocess.Popen(
            command, cwd=WORKSPACE, start_new_session=True, preexec_fn=prepare, **streams
        )
        self._running[child.pid] = process = Process(child, keep, stop_when_full)
        self._has_children.set()
        return process

    def _reap(self) -> None:
        try:
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if process := self._running.pop(found[0], None):
                    process.finish(found[1])
        except ChildProcessError:
            self._has_children.clear()


def _cap(limits: dict[str, int]) -> None:
    for kind, most in (
        (resource.RLIMIT_DATA, limits["memory_bytes"]),
        (resource.RLIMIT_NPROC, limits["processes"]),
        (resource.RLIMIT_FSIZE, limits["disk_bytes"]),
        (resource.RLIMIT_NOFILE, 1024),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(kind, (most, most))
    os.nice(10)


def _others() -> list[int]:
    return [int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit()][1:]


def _memory(pid: int) -> int:
    try:
        return 1024 * sum(map(int, _MEMORY.findall(Path(f"/proc/{pid}/status").read_bytes())))
    except OSError:
        return 0


def _kill_session(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
    for pid in _others():  # programs such as `timeout` make groups of their own
        with suppress(ProcessLookupError):
            if os.getsid(pid) == leader:
                os.killpg(os.getpgid(pid), signal.SIGKILL)
