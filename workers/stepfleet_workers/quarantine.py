"""Finds the run that kills its workers, and spares those that were only there at the time.

A dead worker cannot say why it died. So a run that has lost two workers goes on in a cell, a
child process. If the worker dies again, no run is blamed. If only the cell dies, one of its runs
did it, and they go on in smaller groups, until the one that kills a cell alone is set aside.
"""

import asyncio
import logging
import math
import socket
import sys
import time
from functools import partial
from typing import Any

from stepfleet.engine.cancelling import end_without_running
from stepfleet.errors import RunError
from stepfleet.store import leases
from stepfleet.store.connection import Store
from stepfleet.store.entries import Commit, Release
from stepfleet.store.outages import despite_outages
from stepfleet_workers import cell

LAPSES_TO_SUSPECT = 2
KILLS_TO_SET_ASIDE = 2
LAPSES_TO_SET_ASIDE = 50
"""Ends the loop where a cell always takes its worker along, as when a whole container is killed."""
RUNS_A_CELL = (math.inf, 256, 16, 1)
"""By how many cells have died under the run."""
MOST_SMALL_CELLS = 4

logger = logging.getLogger(__name__)


def is_suspect(claim: leases.Claim) -> bool:
    return claim.strikes >= LAPSES_TO_SUSPECT


class Cell:
    def __init__(self, store: Store, capacity: float) -> None:
        self.capacity = capacity
        self.runs: dict[tuple[str, int], asyncio.Future[int]] = {}
        """Each gets 0 when its run is let go, or the number of runs that the cell died under."""
        self.open = True
        self._store = store
        self._line: cell.Line | None = None
        self._unsent: list[Any] = []
        self.task = asyncio.create_task(self._live())

    def send(self, order: Any) -> None:
        if self._line:
            self._line.send(order)
        else:
            self._unsent.append(order)

    async def _live(self) -> None:
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-P", "-m", cell.__name__, str(theirs.fileno())]
                process = await asyncio.create_subprocess_exec(*command, pass_fds=[theirs.fileno()])
            line = await cell.Line.over(ours)
            # A process that a tool forked may keep the line open after the cell has died.
            exited = asyncio.create_task(process.wait())
            exited.add_done_callback(lambda _: line.close())
            line.send(self._store.settings)
            if await line.receive():
                await self._attend(line)
            line.close()
            await exited
        finally:
            self.open = False
            for outcome in self.runs.values():
                outcome.set_exception(RuntimeError("Its cell did not start."))

    async def _attend(self, line: cell.Line) -> None:
        self._line = line
        while self._unsent:
            line.send(self._unsent.pop(0))
        while self.runs and (name := await line.receive()):
            self.runs.pop(name).set_result(0)
        self.open = False
        for outcome in self.runs.values():
            outcome.set_result(len(self.runs))
        self.runs.clear()


class Quarantine:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._cells: set[Cell] = set()
        self._waiting: set[asyncio.Event] = set()

    def place(self, claim: leases.Claim, look_again: asyncio.Event) -> Cell | None:
        """A cell with room. If there is none, `look_again` is set when there may be."""
        capacity = 1 if claim.kills else RUNS_A_CELL[min(claim.crashes, len(RUNS_A_CELL) - 1)]
        alike = [each for each in self._cells if each.open and each.capacity == capacity]
        small = sum(each.capacity < math.inf for each in self._cells)
        may_add_one = not alike if capacity == math.inf else small < MOST_SMALL_CELLS
        if may_add_one:
            self._cells.add(new := Cell(self.store, capacity))
            new.task.add_done_callback(partial(self._forget, new))
            return new
        if roomy := [each for each in alike if len(each.runs) < capacity]:
            return min(roomy, key=lambda each: len(each.runs))
        self._waiting.add(look_again)
        return None

    def _forget(self, gone: Cell, _: object) -> None:
        self._cells.discard(gone)
        while self._waiting:
            self._waiting.pop().set()


class SuspectRun:
    """Stands in the worker for the `HeldRun` in a cell."""

    def __init__(self, claim: leases.Claim, quarantine: Quarantine) -> None:
        self.claim = claim
        self.claimed_at = time.monotonic()
        self._quarantine = quarantine
        self._name = claim.key, claim.fence
        self._cell: Cell | None = None
        self._look_again = asyncio.Event()
        self._unwanted = False

    async def advance(self) -> None:
        claim = self.claim
        try:
            if claim.kills >= KILLS_TO_SET_ASIDE or claim.strikes >= LAPSES_TO_SET_ASIDE:
                await despite_outages(self._set_aside)
            else:
                await self._advance_in_a_cell()
        except Exception:
            logger.exception("Run %s was dropped. It goes on when its lease ends.", claim.run_id)

    def give_way(self, *, to_back: bool = False) -> None:
        self._stop("give_way", to_back=to_back)

    def abandon(self) -> None:
        self._stop("abandon")

    def disown(self) -> None:
        self._stop("disown")

    def fetch_signals(self) -> None:
        self._tell("fetch_signals")

    def renewed(self, signals_sent: int | None) -> None:
        if signals_sent is None:
            self.disown()
        elif signals_sent:
            self._tell("renewed", signals_sent=signals_sent)

    async def _advance_in_a_cell(self) -> None:
        claim, store = self.claim, self._quarantine.store
        while not (self._unwanted or self._cell):
            self._look_again.clear()
            self._cell = self._quarantine.place(claim, self._look_again)
            if not self._cell:
                await self._look_again.wait()
        if not self._cell:
            await despite_outages(
                lambda: leases.commit(store, claim, 1, 0, Commit(transition=Release()))
            )
            return
        self._cell.runs[self._name] = outcome = asyncio.Future[int]()
        self._tell("advance", claim=claim)
        if among := await asyncio.shield(outcome):
            logger.warning("The cell of run %s died, with %d runs in it.", claim.run_id, among)
            await despite_outages(lambda: leases.report_crash(store, claim, alone=among == 1))

    async def _set_aside(self) -> None:
        claim = self.claim
        tries = claim.strikes + claim.crashes + claim.kills
        reason = (
            f"The run was set aside: its process died or hung on each of {tries} tries. Look for a "
            "tool that crashes, exits, blocks the event loop or runs out of memory. Then retry it."
        )
        logger.error("Run %s: %s", claim.run_id, reason)
        error = RunError("kills_worker", reason).to_json()
        await end_without_running(self._quarantine.store, claim, "failed", error)

    def _stop(self, method: str, **arguments: Any) -> None:
        self._unwanted = True
        self._look_again.set()
        self._tell(method, **arguments)

    def _tell(self, method: str, **arguments: Any) -> None:
        if self._cell:
            self._cell.send((self._name, method, arguments))
