"""Stops calling a model that keeps failing, and tries it again later."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.models.model import Model, ModelRequest, Reply
from stepfleet.models.wrappers import Wrapper


@dataclass(slots=True)
class _Circuit:
    failures: int = 0
    open_until: float = 0


class _Breaker(Wrapper):
    """Acts inside each attempt's step: a refusal is recorded, and a replay counts for nothing."""

    def __init__(self, model: Model | str, failures: int, cooldown_seconds: float) -> None:
        super().__init__(model)
        self._failures = failures
        self._cooldown_seconds = cooldown_seconds
        self._circuits: defaultdict[str, _Circuit] = defaultdict(_Circuit)

    async def generate(self, ctx: Context, request: ModelRequest) -> Reply:
        return await super().generate(ctx, replace(request, guards=(*request.guards, self._guard)))

    @contextmanager
    def _guard(self, name: str) -> Iterator[None]:
        circuit = self._circuits[name]
        if circuit.failures >= self._failures:
            if (left := circuit.open_until - time.monotonic()) > 0:
                message = f"Model {name} keeps failing, so it is not called for {left:.0f} s more."
                raise RunError("circuit_open", message, details={"retry_after": left})
            # This call is the one trial. The others stay out meanwhile.
            circuit.open_until = time.monotonic() + self._cooldown_seconds
        try:
            yield
        except Exception as error:
            # A request that the provider refuses says nothing about the provider's health.
            if not isinstance(error, RunError) or error.details.get("retryable", True):
                circuit.failures += 1
                circuit.open_until = time.monotonic() + self._cooldown_seconds
            raise
        circuit.failures = 0


def with_circuit_breaker(
    model: Model | str, *, failures: int = 5, cooldown_seconds: float = 30
) -> Model:
    """After so many failed attempts in a row in this process, calls fail at once for a while."""
    if failures < 1 or cooldown_seconds <= 0:
        raise ValueError("failures must be at least 1, and cooldown_seconds above 0")
    return _Breaker(model, failures, cooldown_seconds)
