"""Trying a call again. Each attempt and each wait is a step, so a restart loses neither."""

import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.models.request import ModelRequest, Reply
from stepfleet.models.tokens import withdraw

MAX_RETRY_AFTER_SECONDS = 86_400


@dataclass(frozen=True, slots=True)
class Retry:
    attempts: int = 4
    rate_limited_attempts: int = 12
    """A provider that says "slow down" is there, so it is worth more patience."""
    base_seconds: float = 0.5
    max_seconds: float = 60
    unexplained: bool = False
    """Whether to retry an error that does not say if it may pass."""

    async def run(
        self,
        ctx: Context,
        request: ModelRequest,
        attempt: Callable[[Context, ModelRequest], Awaitable[Reply]],
        patience_seconds: float,
    ) -> Reply:
        place, faults = ctx, 0
        for number in count(1):
            try:
                return await attempt(place, request)
            except RunError as error:
                faults += error.code != "rate_limited"
                backoff = min(self.base_seconds * 2 ** min(number - 1, 30), self.max_seconds)
                asked = error.details.get("retry_after", 0)
                # Chance has no part in this decision, so a replay makes the same one.
                if (
                    not error.details.get("retryable", self.unexplained)
                    or faults >= self.attempts
                    or number >= self.rate_limited_attempts
                    or max(asked, backoff) >= min(patience_seconds, MAX_RETRY_AFTER_SECONDS)
                ):
                    raise
                place = ctx.child(f"attempt-{number + 1}")
                wait = asked + backoff * random.uniform(0 if asked else 0.5, 1)
                if place.emit("model.retry", attempt=number + 1, error=error.to_json()):
                    withdraw(ctx, error.path)
                await place.child("wait").sleep(wait, reason=error.code)
        raise AssertionError("the attempts are bounded")
