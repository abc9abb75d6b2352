"""The seam through which governance has its say in every attempt at a model."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from stepfleet.engine.context import Context
from stepfleet.models.request import ModelRequest, Reply

OnText = Callable[[str], None]


class Supervisor(Protocol):
    """Provide one on a context under this key, and it binds every model beneath."""

    async def admit_request(self, ctx: Context, model: str, request: ModelRequest) -> None:
        """Comes before an attempt that is not recorded. It may end the run."""

    async def supervise(
        self,
        ctx: Context,
        metered: ModelRequest | None,
        complete: Callable[[OnText], Awaitable[Reply]],
        on_text: OnText,
    ) -> Reply:
        """Makes the attempt, inside its step, and gives what may be recorded of the reply.

        `metered` is the request, unless the model spends no tokens.
        """
