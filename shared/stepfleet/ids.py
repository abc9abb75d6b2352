"""Ids that sort by the time at which they were made."""

import os
import re
import time
from datetime import UTC, datetime


def new_id(kind: str) -> str:
    return f"{kind}_{time.time_ns() // 1000:014x}{os.urandom(8).hex()}"


def is_id(text: str) -> bool:
    return bool(re.fullmatch("[a-z]+_[0-9a-f]+", text))


def made_at(id: str) -> float:
    """In epoch seconds."""
    return _microseconds(id) / 1e6


def created_at(id: str) -> datetime:
    """To the millisecond. Filters by time go by ids, so the time that is shown must too."""
    return datetime.fromtimestamp(_microseconds(id) // 1000 / 1000, UTC)


def id_floor(kind: str, moment: datetime) -> str:
    """Sorts after every id made before `moment`, and before every later one."""
    return f"{kind}_{min(max(round(moment.timestamp() * 1e6), 0), 16**14 - 1):014x}"


def _microseconds(id: str) -> int:
    return int(id.partition("_")[2][:14], 16)
