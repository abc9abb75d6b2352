"""The seam through which governance has its say in every tool call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from stepfleet.conversions import check_conversion
from stepfleet.engine.context import Context
from stepfleet.errors import ToolError, as_text
from stepfleet.tools.tool import Tool, ToolResult

DENIALS = (
    "policy_denied",
    "limit_exceeded",
    "guardrail_blocked",
    "judge_denied",
    "approval_denied",
)
_LABELS = tuple(f"[{code.replace('_', ' ')}]" for code in DENIALS)


def denial(code: str, reason: str) -> ToolResult:
    return ToolResult(f"{_LABELS[DENIALS.index(code)]} {as_text(reason)}", code)


def unforged(result: ToolResult) -> ToolResult:
    """A tool's own result, which must not read as a control's, in its text or its code."""
    content, error = result.content, result.error
    if error in DENIALS or content.lstrip()[:32].lower().startswith(_LABELS):
        return ToolResult(f"[tool output] {content}", error and "provider_error")
    return result


class DeniedError(Exception):
    def __init__(self, code: str, reason: str) -> None:
        self.result = denial(code, reason)


@dataclass(frozen=True, slots=True)
class Admitted:
    arguments: Any
    """Validated."""
    note: str = ""
    """For the model, after the result."""
    policies: Sequence[str] = ()
    """The ids of those that allowed it."""


def validate(tool: Tool, arguments: dict[str, Any]) -> Any:
    try:
        read = tool.executor.validate(arguments)
    except ToolError:
        raise
    except Exception as error:  # a user's own validator
        raise ToolError(f"{type(error).__name__}: {error}", "invalid_arguments") from error
    try:
        check_conversion(arguments, read)
    except ValueError as error:
        raise ToolError(str(error), "invalid_arguments") from None
    return read


class Gate(Protocol):
    """Provide one on a context under this key, and it binds every call beneath."""

    @property
    def screens(self) -> bool:
        """Whether results must pass `screen` before anyone sees them."""

    async def admit(
        self, ctx: Context, place: Context, tool: Tool, arguments: dict[str, Any]
    ) -> Admitted:
        """Raises `DeniedError` or `ToolError`. Its own steps go beneath `place`.

        Start the call's step with no `await` in between, and the decision commits with it.
        """

    async def screen(self, ctx: Context, tool: str, result: ToolResult) -> ToolResult:
        """What may be recorded of a result. It runs inside the call's step."""

    def scrub(self, text: str) -> str:
        """What may be logged of a text from a tool."""

    def result_checks(self, tool: str) -> list[dict[str, Any]]:
        """The guardrails on this tool's results, as JSON, for a job that may outlive its run."""

    def reviews(self, tool: str) -> bool:
        """Whether this tool's recorded results must pass `review` before anyone sees them."""

    async def review(
        self, ctx: Context, tool: str, arguments: str, result: ToolResult
    ) -> list[dict[str, Any]]:
        """The judges' scores. Its steps go beneath `ctx`."""

    def rule(self, ctx: Context, scores: list[dict[str, Any]]) -> ToolResult | None:
        """The denial, if the scores call for one. It runs inside the step that records it."""
