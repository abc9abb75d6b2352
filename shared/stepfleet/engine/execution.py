"""One process's turn at a run: from its claim until it ends, parks or is given up."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NoReturn

from stepfleet.codec import decode, encode
from stepfleet.engine.conversation import Conversation
from stepfleet.engine.journal import Journal
from stepfleet.engine.listeners import Listeners
from stepfleet.engine.log import Log
from stepfleet.engine.observer import Observer
from stepfleet.engine.order import Branch, OutOfOrderError
from stepfleet.engine.runtime import Runtime
from stepfleet.engine.stopwatch import SHORT_WAIT_SECONDS
from stepfleet.engine.waits import Waits
from stepfleet.errors import ConfigError, RunError, as_text
from stepfleet.identity import Principal
from stepfleet.store.entries import Commit, End, History, Release, Signal, read_events

CANCEL = "cancel"
"""The signal that ends a run as cancelled."""

OUTCOME_UNKNOWN = "outcome_unknown"
"""The signal that names a call whose job may or may not have had its effect."""

LONGEST_LINGER_SECONDS = 60
LINGER_LOOK_SECONDS = 0.25

_GATE = "#gate"

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class RunInfo:
    id: str
    agent: str
    principal: Principal
    hops: int = 0
    """How many agents called one another to reach this run."""


class Execution:
    def __init__(self, run: RunInfo, runtime: Runtime, log: Log, history: History) -> None:
        self.run = run
        self.runtime = runtime
        self.conversation = Conversation()
        self.caller_context: dict[str, Any] = {}
        """From the run's caller, for its tools alone. It is never recorded."""
        self.journal = Journal(log, history, self._take_signal, self.disown, self._on_stored)
        self.listeners = Listeners(runtime.invoke)
        self.observer = Observer()
        self.waits = Waits(self.reconsider, self.journal.stopwatch)
        self.visited: set[str] = set()
        self.branch_tasks: dict[asyncio.Task[Any] | None, Branch] = {}
        self.steps_in_flight = 0
        self.partial_output: Any = None
        self.failure: BaseException | None = None
        """What was raised, for a traceback in a script."""
        self.open = True
        """Whether a new step may start."""

        self._can_park = log.can_park
        self._resumed = ("run.started", "") in self.journal.emitted
        self._yielding: Release | None = None
        self._failing: RunError | None = None
        self._protected: set[asyncio.Task[Any]] = set()
        self._parking: asyncio.Task[None] | None = None
        self._root: asyncio.Task[None] | None = None
        self._stop: asyncio.Future[End | Release | None] = asyncio.Future()
        for signal in history.signals:
            self._take_signal(signal)
        # A cancel that was stored meanwhile must wait until the recorded steps are replayed.
        self._cancel_pending = CANCEL in self.waits.signals

    @property
    def stopping(self) -> bool:
        return self._stop.done()

    async def drive(self, main: Coroutine[Any, Any, Any]) -> End | None:
        """Returns the ending, or None if the run goes on later or elsewhere."""
        self.journal.add_event("run.resumed" if self._resumed else "run.started", "", {})
        self._root = root = asyncio.create_task(self._run_to_end(main))
        self.branch_tasks[root] = Branch()
        try:
            transition = await asyncio.shield(self._stop)
            if not root.done() or self._protected:
                await asyncio.wait([root, *self._protected])
            if isinstance(transition, End):
                transition = self._announce(transition)
            if transition:
                await self.journal.commit(transition)
            await self.listeners.drain()
            return transition if isinstance(transition, End) else None
        finally:
            self.disown()
            self.journal.close()
            self.waits.close()
            main.close()

    def fail(self, error: RunError) -> None:
        """Ends the whole run. No branch or tool can catch this."""
        if not self.stopping:
            self.failure = error
        self._halt(End("failed", error=error.to_json()))

    def fail_when_idle(self, error: RunError) -> None:
        """Starts no more steps, lets those in flight commit, then ends the whole run."""
        self._failing, self.open = self._failing or error, False

    def diverge(self, path: str, difference: str) -> NoReturn:
        reason = f"{difference} The agent changed while this run was under way."
        self.fail(RunError("replay_diverged", reason, path=path))
        raise asyncio.CancelledError

    def check_order[T](self, path: str, move: Callable[..., T], *args: Any) -> T:
        """Makes one of `Order`'s moves, which ends the run if the log went another way."""
        try:
            return move(*args)
        except OutOfOrderError as found:
            self.diverge(path, f"The log has {found}, which the code now passes over.")

    def give_way(self, *, to_back: bool = False) -> None:
        """Starts no more steps, lets those in flight commit, then releases the run."""
        self._yielding, self.open = Release(to_back), False
        self.reconsider()

    def abandon(self) -> None:
        """Gives the run up now. Steps in flight are treated as in a crash."""
        self._halt(Release())
        for task in self._protected:
            task.cancel()

    def disown(self) -> None:
        """The run is no longer this process's. Nothing more is written."""
        self.journal.owned = False
        self._halt(None)
        for task in self._protected:
            task.cancel()

    async def pass_gate(self) -> None:
        """Waits until a new step may start."""
        while not self.open:
            if self.stopping:
                raise asyncio.CancelledError
            await self.waits.block(_GATE)

    async def protect[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Runs `work` to its end even if its branch is stopped. The run's ending waits for it."""
        task = asyncio.create_task(work)
        self._protected.add(task)
        task.add_done_callback(self._unprotect)
        return await asyncio.shield(task)

    def reconsider(self) -> None:
        """Called whenever the run may have become unable to go on."""
        if not self.waits.all_blocked or self.steps_in_flight or self._protected or self.stopping:
            return
        if self._cancel_pending:
            self._halt(End("cancelled"))
        elif self._failing and not self._parking:
            self.fail(self._failing)
        elif self._yielding and not self._parking:
            self._halt(self._yielding)
        elif self._can_park:
            self.journal.stopwatch.pause()
            self._parking = self._parking or asyncio.create_task(self._park())

    async def _run_to_end(self, main: Coroutine[Any, Any, Any]) -> None:
        try:
            output = await main
            if self._failing:  # the branch that found it out was stopped by another
                self.fail(self._failing)
            self.check_order("", self.journal.order.end, self.branch_tasks[self._root])
            self._halt(End("succeeded", _as_stored(output)))
        except BaseException as error:  # were one to pass, the run would hold its slot for ever
            if self.stopping:
                return
            if not isinstance(error, RunError | ConfigError):
                logger.warning("Run %s raised outside any step.", self.run.id, exc_info=True)
            self.failure = error
            self._halt(End("failed", error=RunError.of(error, "").to_json()))
            if isinstance(error, KeyboardInterrupt):
                raise

    def _halt(self, transition: End | Release | None) -> None:
        if self.stopping:
            return
        self.open = False
        self._stop.set_result(transition)
        if self._root:
            self._root.cancel()

    def _announce(self, end: End) -> End:
        if end.status != "succeeded":
            end = End(end.status, _or_none(self.partial_output), _stored_error(end.error))
        data = {"output": end.output, "error": end.error, "usage": self.journal.usage}
        self.journal.add_event(f"run.{end.status}", "", data)
        return end

    def _take_signal(self, signal: Signal) -> None:
        self.waits.deliver(signal)
        name, value = signal
        if name == OUTCOME_UNKNOWN:
            self.journal.unknown_outcomes[value["path"]] = value["tool"]
        elif name == CANCEL:
            self.open = False
            if self._root:
                self._halt(End("cancelled"))

    def _on_stored(self, commit: Commit) -> None:
        self.observer.stored(commit)
        if self.listeners.by_path and commit.first_event_id:
            self.listeners.tell(read_events(self.run.id, commit.first_event_id, commit.events))

    def _unprotect(self, task: asyncio.Task[Any]) -> None:
        self._protected.discard(task)
        if not task.cancelled():
            task.exception()  # already recorded; its branch may no longer be there to read it
        self.reconsider()

    async def _park(self) -> None:
        await self._linger()
        idle = not (self.steps_in_flight or self._protected or self.stopping or self._failing)
        # No signal would wake a branch that waits at the gate.
        if idle and self.waits.settled and not self.waits.is_awaited(_GATE):
            parking = self.waits.as_parking(self.journal.signals_seen)
            if parking.wake_in_seconds is None or parking.wake_in_seconds > SHORT_WAIT_SECONDS:
                self.open = False
                self.journal.stopwatch.excuse_pause()
                await self.journal.commit(parking)
                if self.stopping:
                    return
                # A signal got there first.
                self.open = not (self._yielding or self._failing)
                self.waits.wake(_GATE)
        self._parking = None
        self.reconsider()

    async def _linger(self) -> None:
        """Lets answers arrive without a replay, which costs more the longer the log is."""
        seconds = min(0.05 + len(self.visited) / 2000, SHORT_WAIT_SECONDS)
        if self._resumed and self.waits.branches > 1:  # or each slow answer would cost a replay
            seconds = min(0.05 + len(self.visited) / 100, LONGEST_LINGER_SECONDS)
        signals, until = None, 0.0
        while self.open:
            if signals != (signals := self.journal.signals_seen):
                until = time.monotonic() + seconds
            if (left := until - time.monotonic()) <= 0:
                return
            await asyncio.sleep(min(left, LINGER_LOOK_SECONDS))


def _as_stored(value: Any) -> Any:
    # Events and pages wrap the value, and the codec reads only so many levels.
    [[[[[[stored]]]]]] = decode(encode([[[[[[value]]]]]]))
    return stored


def _or_none(value: Any) -> Any:
    """An ending that cannot be stored would be replayed, and fail to be stored, for ever."""
    try:
        return _as_stored(value)
    except ValueError:
        return None


def _stored_error(error: dict[str, Any] | None) -> dict[str, Any] | None:
    if error is None:
        return None
    texts = {name: as_text(str(error[name])) for name in ("code", "message", "path")}
    details = _or_none(error.get("details"))
    return {**texts, "details": details} if details else texts
