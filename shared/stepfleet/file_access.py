"""Tells a missing file from an unreadable one, and explains the second."""

import os
import shlex
from pathlib import Path


def path_exists(path: Path) -> bool:
    """Like `Path.exists`, but raises `PermissionError` if `path` is under a private directory."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def raise_if_inaccessible(path: Path) -> None:
    """Raises `PermissionError` if `path`, or its link's target, is under a private directory."""
    path_exists(path)


def describe_read_error(error: OSError) -> str:
    """Says why `error.filename` cannot be read and, for a denied permission, how to grant it."""
    reason = f"cannot be read: {error.strerror}."
    if not isinstance(error, PermissionError):
        return reason
    target = Path(os.path.realpath(error.filename))
    # The outermost directory that cannot be entered, or else the file itself.
    denied = next((p for p in reversed(target.parents) if not os.access(p, os.X_OK)), target)
    command = f"setfacl -m u:{os.geteuid()}:rX {shlex.quote(os.path.relpath(denied))}"
    return f"{reason} Give uid {os.geteuid()} read access, as with `{command}`."
