"""Names that every provider takes, for tools whose own names it would not."""

import re
from functools import lru_cache

from stepfleet.codec import digest
from stepfleet.tools.tool import NAME_PATTERN

_KEPT_CHARS = 55
_CHANGED = re.compile(r".*_[0-9a-f]{8}")


@lru_cache(maxsize=4096)
def valid_name(name: str) -> str:
    """It depends on `name` alone, so it is the same on every worker, whatever else is listed."""
    return name if NAME_PATTERN.fullmatch(name) else f"{_kept(name)}_{digest(name)[:8]}"


def covers(pattern: str, name: str) -> bool:
    """`pattern` is a name, or its start and `*`. It may be spelt as before `valid_name`."""
    if not pattern.endswith("*"):
        return name == valid_name(pattern)
    start = pattern[:-1]
    return name.startswith((start, _kept(start)) if _CHANGED.fullmatch(name) else start)


def _kept(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name[:_KEPT_CHARS])
