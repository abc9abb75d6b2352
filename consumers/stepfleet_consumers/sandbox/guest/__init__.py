"""The first process of every sandbox.

It runs on the host's `python3`, so it targets Python 3.9 and imports only the standard library.
"""

from __future__ import annotations

WORKSPACE = "/workspace"


class OpError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
