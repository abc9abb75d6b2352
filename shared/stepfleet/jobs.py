"""A job as its consumer gets it, and the function that serves a binding."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

# A binding's name is part of Redis keys, a queue's name and a scope.
BINDING_NAME = r"^[a-zA-Z0-9._-]{1,64}$"
ERROR_CODE = r"^[a-zA-Z0-9_.-]{1,64}$"
DEFAULT_DEADLINE_SECONDS = 30 * 60
MAX_DEADLINE_SECONDS = 7 * 86_400


@dataclass(frozen=True, slots=True)
class Job:
    job_id: str
    tool: str
    arguments: dict[str, Any]
    tool_call_id: str
    tenant_id: str
    manifest_id: str
    """The agent's name."""
    run_id: str
    thread_id: str | None
    idempotency_key: str
    """The same for every attempt at this call. Pass it to services that take one."""
    deadline_ms: int
    """The epoch time after which no result is taken."""
    attempt: int = 1
    traceparent: str = ""
    """The W3C trace context of its dispatch, if the run is traced."""
    closed: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)
    """Set once the result is no longer wanted from this consumer. A long handler may stop."""

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        return cls(**{name: message[name] for name in cls.__dataclass_fields__ if name in message})


@dataclass(frozen=True, slots=True)
class Consumer:
    binding: str
    handler: Callable[[Job], Any]
    concurrency: int
    idempotent: bool | None
    """Whether a job may run again after a crash. None leaves that to each tool."""
