"""Ends a run with none of its code: one that is cancelled and unheld, or set aside."""

from typing import Any, Literal

from stepfleet.engine.closing import Seen
from stepfleet.engine.journal import Journal
from stepfleet.engine.thread_log import ThreadLog
from stepfleet.store import leases
from stepfleet.store.connection import Store
from stepfleet.store.entries import End
from stepfleet.telemetry.runs import RunObserver


async def end_if_unheld(store: Store, run_key: str) -> None:
    """If this process dies meanwhile, its claim lapses like any other."""
    if claim := await leases.claim_cancelled(store, run_key):
        await end_without_running(store, claim, "cancelled")


async def end_without_running(
    store: Store,
    claim: leases.Claim,
    status: Literal["cancelled", "failed"],
    error: dict[str, Any] | None = None,
) -> None:
    history = await leases.read_history(store, claim)
    output = Seen(history.events).last_text or None
    log = await ThreadLog.open(store, claim)
    observer = RunObserver(claim, history)
    journal = Journal(log, history, lambda _: None, lambda: None, observer.stored)
    journal.add_event(
        f"run.{status}", "", {"output": output, "error": error, "usage": journal.usage}
    )
    await journal.commit(End(status, output, error))
