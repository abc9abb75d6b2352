"""What a run has recorded, and the writing of what it records next."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepfleet.codec import decode, encode
from stepfleet.engine.earlier import Earlier
from stepfleet.engine.log import Log
from stepfleet.engine.order import Order
from stepfleet.engine.records import STARTED, Record, read_event_data, read_record, read_records
from stepfleet.engine.stopwatch import Stopwatch
from stepfleet.engine.texts import Texts
from stepfleet.store.entries import Commit, History, Signal, Transition, event_line
from stepfleet.usage import Usage

EVENT_DELAY_SECONDS = 0.1
"""An event rides with the next commit, or goes alone after this long."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Announce:
    """Publishes a step's result, a dict, as an event. `private` names the fields held back."""

    type: str
    private: tuple[str, ...] = ()


class Journal:
    """One commit is in flight at a time; what branches add meanwhile shares the next one."""

    def __init__(
        self,
        log: Log,
        history: History,
        on_signal: Callable[[Signal], None],
        on_disowned: Callable[[], None],
        on_stored: Callable[[Commit], None],
    ) -> None:
        self._log = log
        self._on_signal = on_signal
        self._on_disowned = on_disowned
        self._on_stored = on_stored
        self._waiting: list[asyncio.Future[None]] = []
        self._wanted = False
        self._writer: asyncio.Task[None] | None = None
        self._idle: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._events_due = 0.0
        self.owned = True
        self.pending = Commit()
        self.signals_seen = len(history.signals)

        events = read_event_data(history.events)
        self.emitted = set(events)
        """The type and path of each event from before this process took the run."""
        self.records = read_records(history.steps, events)
        """The steps that are yet to be replayed, by path."""
        self.earlier = Earlier.of(self.records)
        self.order = Order(
            (record.at, path.removesuffix(STARTED))
            for path, record in self.records.items()
            if record.at
        )
        self.texts = Texts()

        progress = decode(history.progress or b"{}")
        self.usage = Usage(**progress.get("usage", {}))
        self.spending: dict[str, dict[str, float]] = progress.get("spending", {})
        """The counters of the run's budget."""
        self.stopwatch = Stopwatch(progress.get("seconds", 0))
        self.unknown_outcomes: dict[str, str] = {
            item["path"]: item["tool"] for item in progress.get("unknown_outcomes", ())
        }
        for path, record in self.records.items():
            self.texts.add_result(record.value)
            if path.endswith(STARTED) and (step := path.removesuffix(STARTED)) not in self.records:
                self.unknown_outcomes[step] = record.value

    def add_event(self, type: str, path: str, data: dict[str, Any]) -> None:
        if not self.pending.events:
            self._events_due = time.monotonic() + EVENT_DELAY_SECONDS
        self.pending.events.append(event_line(type, path, data))
        if self._timer is None:
            self._flush_when_due()

    def add_step(self, path: str, record: Record, announce: Announce | None = None) -> Record:
        """Returns the record as a replay would read it."""
        fields = {"path": path, "kind": record.kind, "value": record.value}
        for name in ("signature", "error", "at", "given", "reused"):
            if found := getattr(record, name):
                fields[name] = found
        events, published = {}, []
        if announce:
            data = dict(record.value)
            fields["value"] = {name: data.pop(name) for name in announce.private if name in data}
            fields["event"] = announce.type
            published.append(event_line(announce.type, path, data))
            events[announce.type, path] = decode(published[0])[3]
        line = encode(fields)
        _, replayed = read_record(line, events)
        self.texts.add_result(replayed.value)
        self.pending.events += published
        self.pending.steps.append(line)
        return replayed

    def add_note(self, path: str, value: Any) -> None:
        """Something for readers of the log. It rides with the next commit, and is not replayed."""
        self.pending.steps.append(encode({"path": path, "kind": "note", "value": value}))

    def commit(self, transition: Transition | None = None) -> asyncio.Future[None]:
        """Done when all that was added is stored. Cancelling it does not stop the write."""
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append(stored)
        self.pending.transition = transition or self.pending.transition
        self.flush()
        return stored

    def flush(self) -> None:
        """Starts a write, which also fetches new signals."""
        self._wanted = True
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_all())
        else:
            self._wake_writer()

    def close(self) -> None:
        self.owned = False
        if self._timer:
            self._timer.cancel()
        self._wake_writer()

    def _flush_when_due(self) -> None:
        # A commit leaves the timer running, which is cheaper than one timer for each commit.
        self._timer, left = None, self._events_due - time.monotonic()
        if self.pending.events and left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._flush_when_due)
        elif self.pending.events:
            self.flush()

    def _wake_writer(self) -> None:
        if self._idle and not self._idle.done():
            self._idle.set_result(None)

    async def _write_all(self) -> None:
        # One task for the whole run, which is cheaper than one for each commit.
        while self._wanted or self.owned:
            if not self._wanted:
                self._idle = asyncio.get_running_loop().create_future()
                await self._idle
                continue
            commit, waiting = self.pending, self._waiting
            self.pending, self._waiting, self._wanted = Commit(), [], False
            if self.owned:
                await self._write(commit)
            if not self.owned:
                self._on_disowned()
            for stored in waiting:
                if not stored.done():
                    stored.set_result(None)
        self._writer = None
        # The callbacks make a cycle, in which the run's memory would wait for the collector.
        self._on_signal = self._on_disowned = self._on_stored = _ignore

    async def _write(self, commit: Commit) -> None:
        unknown = [{"path": path, "tool": tool} for path, tool in self.unknown_outcomes.items()]
        try:
            commit.progress = encode(
                {
                    "usage": self.usage,
                    "spending": self.spending,
                    "seconds": self.stopwatch.seconds,
                    "unknown_outcomes": unknown,
                }
            )
            self.owned, signals = await self._log.write(commit, self.signals_seen)
        except Exception:
            logger.exception("A commit was refused. The run goes on from its log, elsewhere.")
            self.owned = False
            return
        self._on_stored(commit)
        self.signals_seen += len(signals)
        for signal in signals:
            self._on_signal(signal)


def _ignore(*_: object) -> None: ...
