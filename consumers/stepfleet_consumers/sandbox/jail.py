"""The bubblewrap process around one sandbox. No folder of the host is writable inside."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stepfleet.errors import ConfigError
from stepfleet.settings.tools import SandboxSettings
from stepfleet_consumers.sandbox import seccomp
from stepfleet_consumers.sandbox.guest import WORKSPACE

NOBODY = 65_534
SHARED_MEMORY_BYTES = 64 << 20

# Not all of /usr: projects are often kept in /usr/src.
_PROGRAMS = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share")
_SYSTEM = [Path(top, name) for top in ("/usr", "/usr/local", "/") for name in _PROGRAMS]
_SYSTEM += map(Path, ("/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts"))

_ISOLATION = (
    "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent --new-session "
    "--as-pid-1 --clearenv --uid 1000 --gid 1000 --hostname sandbox --proc /proc --dev /dev"
)
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": WORKSPACE, "LANG": "C.UTF-8"}
_ENVIRONMENT |= {"PYTHONUNBUFFERED": "1"}  # or a server's log would not show until it ends
_FILES = {
    "/etc/passwd": f"sandbox:x:1000:1000::{WORKSPACE}:/bin/sh\n".encode(),
    "/etc/group": b"sandbox:x:1000:\n",
    "/etc/hosts": b"127.0.0.1 localhost sandbox\n",
} | {
    f"/run/guest/{path.name}": path.read_bytes()
    for path in Path(__file__).with_name("guest").glob("*.py")
}
_RUN_GUEST = "import sys; sys.path.append('/run'); from guest.main import main; main(*sys.argv[1:])"


def start(settings: SandboxSettings, control: socket.socket) -> subprocess.Popen[bytes]:
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise ConfigError("The sandbox needs Linux and bubblewrap: `apt install bubblewrap`.")
    limits = {
        "memory_bytes": settings.memory_mb << 20,
        "disk_bytes": settings.disk_mb << 20,
        "processes": settings.max_processes,
        "output_bytes": settings.max_output_bytes,
    }
    descriptors = [control.fileno()]
    with ExitStack() as opened:

        def pass_data(data: bytes) -> str:
            descriptors.append(descriptor := opened.enter_context(_open_reader(data)).fileno())
            return str(descriptor)

        command = [bwrap, *_ISOLATION.split(), *_mounts(settings)]
        command += ["--seccomp", pass_data(seccomp.program())]
        for name, value in _ENVIRONMENT.items():
            command += ["--setenv", name, value]
        for path, data in _FILES.items():
            command += ["--file", pass_data(data), path]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]
        command += ["python3", "-ISc", _RUN_GUEST, str(control.fileno()), json.dumps(limits)]
        # The kernel does not cap root's processes.
        as_nobody: dict[str, Any] = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        return subprocess.Popen(
            command,
            env={},
            cwd="/",
            pass_fds=descriptors,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            **(as_nobody if os.geteuid() == 0 else {}),
        )


def _open_reader(data: bytes) -> socket.socket:
    """Returns a socket that yields `data` and then end-of-file.

    It needs neither a writable directory nor `os.memfd_create`, which some Python builds lack.
    Raises `BlockingIOError` if `data` exceeds the socket buffer, about 200 kB by default.
    """
    reader, writer = socket.socketpair()
    with writer:
        writer.setblocking(False)
        writer.sendall(data)
    return reader


def _mounts(settings: SandboxSettings) -> list[str]:
    options = []
    for path in _SYSTEM:
        if path.is_symlink():
            options += ["--symlink", str(path.readlink()), str(path)]
        else:
            options += ["--ro-bind-try", str(path), str(path)]
    # The project's own folders stay hidden even when they lie among the system's.
    for private in map(str, (settings.data_dir.resolve(), Path.cwd())):
        if any(Path(private).is_relative_to(path) for path in _SYSTEM):
            options += ["--tmpfs", private, "--remount-ro", private]
    disk = settings.disk_mb << 20
    for mount, size in ((WORKSPACE, disk), ("/tmp", disk), ("/dev/shm", SHARED_MEMORY_BYTES)):
        options += ["--size", str(size), "--tmpfs", mount]
    return options
