"""The file ops. The mounts keep the host out of reach; these checks give the clear error."""

from __future__ import annotations

import base64
import errno
import hashlib
import mimetypes
import os
import stat
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import WORKSPACE, OpError

_CHUNK_BYTES = 64 << 10


def write_file(path: str, content: str, encoding: str) -> dict[str, Any]:
    target = _inside(path, Path(WORKSPACE, path))
    try:
        if encoding == "base64":
            data = base64.b64decode(content.encode().translate(None, b" \t\r\n"), validate=True)
        else:
            data = content.encode()
    except ValueError:
        reason = "content is not base64: A-Z, a-z, 0-9, + and /, padded with =, with no prefix."
        raise OpError("invalid_arguments", reason) from None
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        _require_regular(path, target)
    # Through a second file, so that a full workspace leaves the old content whole.
    draft = target.with_name(f".{os.urandom(8).hex()}")
    try:
        draft.write_bytes(data)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return {"content": f"Wrote {len(data)} bytes to {path}."}


def read_file(path: str, most: int) -> dict[str, Any]:
    target = _inside(path, Path(WORKSPACE, path))
    _require_regular(path, target)
    with target.open("rb") as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise OpError("resource_limit", f"{path} is over {most} bytes. Read a part with exec.")
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return {"content": data.decode()}
    media_type = mimetypes.guess_type(target.name)[0] or "application/octet-stream"
    content = base64.b64encode(data).decode()
    return {"content": content, "encoding": "base64", "media_type": media_type}


def delete_file(path: str) -> dict[str, Any]:
    named = Path(WORKSPACE, path)
    # A link is deleted itself, wherever it points.
    target = _inside(path, named.parent) / named.name
    if target.is_symlink() or not _inside(path, target).is_dir():
        target.unlink()
    else:
        target.rmdir()
    return {"content": f"Deleted {path}."}


def fingerprint() -> str:
    """Changes whenever the workspace does."""
    seen, read = hashlib.blake2b(), set()
    for folder, folders, files in os.walk(WORKSPACE):
        for name in folders + files:
            with suppress(OSError):
                found = os.lstat(f"{folder}/{name}")
                facts = (found.st_ino, found.st_size, found.st_mode, found.st_ctime_ns)
                seen.update(ascii((folder, name, facts)).encode())
                # On tmpfs, a write through a memory map moves none of those.
                if stat.S_ISREG(found.st_mode) and found.st_ino not in read:
                    read.add(found.st_ino)
                    seen.update(b"%x" % _checksum(f"{folder}/{name}", found.st_size))
    return seen.hexdigest()


def _checksum(path: str, size: int) -> int:
    """Holes are skipped: they take no space, so nothing bounds them."""
    total = at = 0
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        with suppress(OSError):  # only holes are left
            while at < size:
                at = os.lseek(file, at, os.SEEK_DATA)
                data = os.read(file, _CHUNK_BYTES)
                total = zlib.crc32(data, total + at)
                at += _CHUNK_BYTES
    finally:
        os.close(file)
    return total


def explain(error: OSError) -> OpError:
    if error.errno in (errno.ENOSPC, errno.EFBIG):
        return OpError("resource_limit", "The workspace is full. Delete some files.")
    if error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE):
        return OpError("resource_limit", "The sandbox has too many processes. Stop some.")
    return OpError("invalid_arguments", f"{error.strerror}.")


def _inside(path: str, target: Path) -> Path:
    real = Path(os.path.realpath(target))
    if not real.is_relative_to(WORKSPACE):
        raise OpError("permission_denied", f"{path} leads out of {WORKSPACE}.")
    return real


def _require_regular(path: str, target: Path) -> None:
    if not target.is_file():
        raise OpError("invalid_arguments", f"There is no regular file at {path}.")
