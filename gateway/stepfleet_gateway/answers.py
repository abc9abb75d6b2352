"""For protocols that answer in one request, and so must not hang on a run that is parked."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from stepfleet.errors import RefusedError, StoreUnavailableError
from stepfleet.events import Event
from stepfleet.identity import Principal
from stepfleet.runs import Run
from stepfleet.store import runs
from stepfleet.store.threads import StoredThread
from stepfleet_gateway.gateway import Gateway

LOOK_SECONDS = 1
LONGEST_SECONDS = 600


class NoAnswerError(RefusedError):
    """The problem names the run, so that the client can follow it from there."""

    def __init__(self, status: int, code: str, message: str, run: Run) -> None:
        super().__init__(status, code, message)
        self.members = {"run_id": run.id, "thread_id": run.thread_id}


class Patience:
    """Knows when to stop waiting for one run. Giving up does not cancel the run."""

    def __init__(self, gateway: Gateway, caller: Principal) -> None:
        self._gateway = gateway
        self._caller = caller
        self._began = self._last_moved = time.monotonic()

    async def check(self, run: Run) -> None:
        """Raises `NoAnswerError` once the run has been parked, or behind a parked one, too long."""
        now, follow = time.monotonic(), f"It goes on: follow it at /runs/{run.id}."
        if not await self._is_parked(run):
            self._last_moved = now
        elif now - self._last_moved >= self._gateway.settings.parked_wait_seconds:
            kinds = ", ".join(sorted({str(item.get("type")) for item in run.waiting_on}))
            raise NoAnswerError(409, "run_waiting", f"The run is waiting ({kinds}). {follow}", run)
        if self._gateway.watch.closed or now - self._began > LONGEST_SECONDS:
            raise NoAnswerError(504, "run_unfinished", f"The run has not ended. {follow}", run)

    async def _is_parked(self, run: Run) -> bool:
        if run.thread_id and run.status == "queued" and run.waiting_on:
            thread = StoredThread(self._gateway.store, self._caller.tenant, run.thread_id)
            return await thread.is_parked()
        return run.status == "waiting"


async def until_answered(gateway: Gateway, caller: Principal, run: Run) -> Run:
    """The run once it has succeeded. Anything else raises `NoAnswerError`."""
    patience = Patience(gateway, caller)
    while not (run := await gateway.watch.until_ended(caller, run, LOOK_SECONDS)).ended:
        await patience.check(run)
    if run.status == "cancelled":
        raise NoAnswerError(409, "run_cancelled", "The run was cancelled.", run)
    if run.error:
        raise NoAnswerError(502, run.error.code, run.error.message, run)
    return run


async def follow_until_answered(
    gateway: Gateway, caller: Principal, run: Run
) -> AsyncGenerator[list[Event]]:
    """As `Watch.follow`, but a run that is silent or parked too long raises `NoAnswerError`."""
    patience = Patience(gateway, caller)
    following = gateway.watch.follow(caller.tenant, run.id, 0, heartbeat_seconds=LOOK_SECONDS)
    async with aclosing(following) as batches:
        async for events in batches:
            yield events
            if events:
                patience = Patience(gateway, caller)
            else:
                with suppress(StoreUnavailableError):
                    await patience.check(await runs.get(gateway.store, caller, run.id))
