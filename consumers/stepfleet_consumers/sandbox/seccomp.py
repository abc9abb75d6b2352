"""A filter for the system calls that would get past the namespaces or the memory cap."""

import errno
import platform
import socket
import struct

from stepfleet.errors import ConfigError

_MACHINES = ("x86_64", "aarch64")
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
_SOCKET = (41, 198)
_DENIED = {
    # Memory that belongs to no process, and so to no cap.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    # The host's keyrings, and parts of the kernel that no ordinary program needs.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "io_uring_setup": (425, 425),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
}
_AF_NETLINK = 16
# A network namespace does not confine every family: vsock reaches a virtual machine's host.
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, _AF_NETLINK)
_X32_CALLS = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_DENY = (_RETURN, 0, 0, 0x00050000 | errno.ENOSYS)


def program() -> bytes:
    """Classic BPF. An instruction is (code, skip if true, skip if false, operand)."""
    if platform.machine() not in _MACHINES:
        raise ConfigError(f"The sandbox runs on Linux for {' and '.join(_MACHINES)} only.")
    machine = _MACHINES.index(platform.machine())
    steps = [(_LOAD, 0, 0, _ARCH), (_IF_EQUAL, 1, 0, _AUDIT_ARCH[machine]), _DENY]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), _DENY]
    for numbers in _DENIED.values():
        steps += [(_IF_EQUAL, 0, 1, numbers[machine]), _DENY]
    steps += [(_IF_EQUAL, 1, 0, _SOCKET[machine]), _ALLOW, (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    for family in _FAMILIES:
        steps += [(_IF_EQUAL, 0, 1, family), _ALLOW]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, _DENY))
