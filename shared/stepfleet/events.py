"""What a run tells its watchers."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from typing import Any

LAST_EVENTS = frozenset({"run.succeeded", "run.failed", "run.cancelled"})
_BUILT_IN = {
    "agent": "handoff turn_start turn_end",
    "approval": "requested decided expired",
    "composition": "enter exit fork_start branch_complete merge_end route_decided "
    "iteration_start iteration_exit",
    "governance": "guardrail judge limit_exceeded policy_denied review",
    "job": "dispatched",
    "mcp": "unavailable",
    "model": "repair retry switch",
    "run": "queued started waiting resumed succeeded failed cancelled",
    "stream": "llm_start llm_end token reset tool_start tool_end",
}


def probably_meant(pattern: str) -> str | None:
    """What `pattern` looks like a misspelling of. A runner may also emit types of its own."""
    known = [f"{at}.{name}" for at, names in _BUILT_IN.items() for name in ("*", *names.split())]
    close = get_close_matches(pattern, known, n=1, cutoff=0.8)
    return close[0] if close and close[0] != pattern else None


@dataclass(frozen=True, slots=True)
class Event:
    id: int
    """Counts from 1 with no gap. It is the cursor for resuming."""
    type: str
    run_id: str
    path: str
    """The step that the event is about, such as `research/turn-2/call-0`."""
    time: datetime
    data: dict[str, Any]


Listener = Callable[[Event], Any]
Unsubscribe = Callable[[], None]
