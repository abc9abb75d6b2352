"""The seam for tools whose answer comes later, from outside the run."""

from abc import ABC, abstractmethod
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.tools.tool import Tool


class DeferredExecutor(ABC):
    """An `Executor` whose call is dispatched, then waited for, and only then executed.

    The run may park and move to another worker between the three.
    """

    dispatches_by_commit = False
    """Whether `dispatch` acts only through `ctx.effect`, so that no crash leaves it half done."""

    waits = True
    """Whether the call's result is the answer, and not a notice that one will come."""

    @abstractmethod
    async def dispatch(self, ctx: Context, tool: Tool, call_id: str, arguments: Any) -> Any:
        """Starts the work, inside a step. Returns a ticket, as JSON, which is recorded."""

    @abstractmethod
    async def wait(self, ctx: Context, ticket: Any) -> Any:
        """Runs outside any step, and again on a resume. It may wait, sleep and take steps."""

    @abstractmethod
    async def execute(self, ctx: Context, outcome: Any) -> Any:
        """Turns what `wait` returned into the result, inside the call's own step."""
