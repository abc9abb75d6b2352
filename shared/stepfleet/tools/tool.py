"""A tool: what the model is told, and what does the work."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from stepfleet.engine.context import Context
from stepfleet.errors import as_text
from stepfleet.identity import Principal
from stepfleet.messages import ToolSpec
from stepfleet.tools.artifacts import Spill

Transport = Literal["local", "mcp", "a2a", "container", "queue", "sandbox", "browser"]

NAME_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,64}")
DEFAULT_TIMEOUT_SECONDS = 300.0


@dataclass(frozen=True, slots=True)
class ToolContext:
    """A tool gets this through a parameter of this type. The model never sees it."""

    idempotency_key: str
    """The same for every attempt at this call. Pass it to services that take one."""
    run_id: str
    principal: Principal
    thread_id: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What the caller sent with the run, such as a user's credential."""

    @property
    def tenant(self) -> str:
        return self.principal.tenant


@dataclass(frozen=True, slots=True)
class ToolResult:
    content: str
    error: str | None = None
    """The error's code, if the call failed."""

    @staticmethod
    def failure(code: str, reason: str) -> ToolResult:
        return ToolResult(f"[{code}] {as_text(reason)}", code)


class Executor(Protocol):
    @property
    def transport(self) -> Transport: ...

    def validate(self, arguments: dict[str, Any]) -> Any:
        """The arguments as `execute` wants them. Raises `ToolError` if they are wrong."""

    async def execute(self, ctx: Context, arguments: Any) -> Any:
        """Runs inside the call's step. Anything but text is shown to the model as JSON."""


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    executor: Executor
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    idempotent: bool = False
    """Safe to run again after a crash. Any other tool runs at most once."""
    fatal: bool = False
    """A failure ends the run, where the model would otherwise be told."""
    function: Callable[..., Any] | None = None
    spill: Spill | None = None
    """Stores a large result as an artifact, and shows the model its start."""

    def __post_init__(self) -> None:
        if not NAME_PATTERN.fullmatch(self.name):
            raise ValueError(f"tool name {self.name!r} must be 1-64 of a-z, A-Z, 0-9, '_' and '-'")
        if not self.timeout > 0:
            raise ValueError(f"timeout of tool {self.name!r} must be above 0")

    @property
    def name(self) -> str:
        return self.spec.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A function that was made a tool can still be called as a function."""
        if self.function is None:
            raise TypeError(f"tool {self.name!r} is not a Python function")
        return self.function(*args, **kwargs)
