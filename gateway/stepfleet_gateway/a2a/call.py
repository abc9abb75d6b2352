"""What every method is given."""

from dataclasses import dataclass
from typing import Any

from a2a.utils.errors import TaskNotFoundError
from fastapi import Request

from stepfleet.identity import Principal
from stepfleet.runs import Run
from stepfleet.store import runs
from stepfleet_gateway.auth import require
from stepfleet_gateway.gateway import Gateway


@dataclass(frozen=True, slots=True)
class Call:
    request: Request
    gateway: Gateway
    caller: Principal
    agent: str
    legacy: bool
    """Whether the client speaks 0.3."""
    sent: dict[str, Any]
    """The parameters as JSON, in which integers are still exact."""

    async def run(self, task_id: str) -> Run:
        """An anonymous caller has no scopes, and owns only the run or thread of its token."""
        if not self.caller.is_anonymous:
            require(self.caller, "runs:read")
        run = await runs.get(self.gateway.store, self.caller, task_id)
        if run.agent != self.agent:
            raise TaskNotFoundError(f"This task is another agent's: {run.agent}.")
        return run
