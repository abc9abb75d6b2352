"""The log of a run on the fleet, whose commits also carry its messages to its thread."""

from dataclasses import replace
from typing import Any, Self

from stepfleet.codec import decode, encode
from stepfleet.engine import closing
from stepfleet.engine.conversation import Conversation, as_input
from stepfleet.engine.redis_log import RedisLog
from stepfleet.messages import Message
from stepfleet.store import jobs, leases, peers
from stepfleet.store.connection import Store
from stepfleet.store.entries import Commit, Effect, End, Signal
from stepfleet.store.outages import despite_outages
from stepfleet.store.threads import StoredThread

THREAD = "thread"
"""The signal that gives a thread to a run that began without one."""


class StoredPast:
    def __init__(self, thread: StoredThread, length: int, inbox_count: int) -> None:
        self.length = length
        self.inbox_count = inbox_count
        self._thread = thread

    async def messages(self, start: int, stop: int) -> list[Message]:
        return await _read(self._thread, max(start, 0), min(stop, self.length))

    async def pinned(self) -> dict[int, Message]:
        found = await despite_outages(lambda: self._thread.pinned(self.length))
        return {position: Message.from_json(fields) for position, fields in found.items()}

    async def inbox(self) -> list[dict[str, Any]]:
        return await despite_outages(lambda: self._thread.inbox(self.inbox_count))


class ThreadLog(RedisLog):
    def __init__(self, store: Store, claim: leases.Claim) -> None:
        super().__init__(store, claim)
        self._thread: StoredThread | None = None
        self._start = self._stored = 0
        past = None
        if turn := claim.turn:
            self._start = turn.start
            past = StoredPast(self._use(turn.thread_id), turn.start, turn.inbox_count)
        self.conversation = Conversation(as_input(claim.input), past)
        self.conversation.thread_id = turn.thread_id if turn else None

    @classmethod
    async def open(cls, store: Store, claim: leases.Claim) -> Self:
        log = cls(store, claim)
        if log._thread and claim.has_history:
            log._stored = await despite_outages(log._thread.length) - log._start
        return log

    async def write(self, commit: Commit, signals_seen: int) -> tuple[bool, list[Signal]]:
        if self._thread:
            new = self.conversation.said_after(self._stored)
            if isinstance(commit.transition, End):
                new = await self._closed(self._thread, new, commit, commit.transition)
            self._stored += len(new)
            commit.effects += map(_say, new)
        owned, signals = await super().write(commit, signals_seen)
        for name, value in signals:
            if name == THREAD:
                self.conversation.thread_id = self._use(value).id
        return owned, signals

    def _use(self, thread_id: str) -> StoredThread:
        self._thread = StoredThread(self._store, self._claim.principal.tenant, thread_id)
        return self._thread

    async def _closed(
        self, thread: StoredThread, new: list[Message], commit: Commit, end: End
    ) -> list[Message]:
        if end.status == "succeeded":
            said = self.conversation.said_after(0)
            if not closing.unanswered(said):
                return new + closing.answer(said, end.output)
        # The run may not have been replayed, or not as far as it had come. So ask the store.
        stored = await _read(thread, self._start, self._start + self._stored)
        said = stored + new or list(self.conversation.question)
        claim = replace(self._claim, has_history=True)
        history = await despite_outages(lambda: leases.read_history(self._store, claim))
        seen = closing.Seen(history.events + commit.events)
        # A job may have ended while no worker was there to record its result.
        seen.add_results(
            await despite_outages(lambda: jobs.results_by_path(self._store, claim.key))
        )
        unknown = {item["path"] for item in decode(commit.progress)["unknown_outcomes"]}
        unknown |= await despite_outages(lambda: jobs.unsafe_paths(self._store, claim.key))
        unknown |= await despite_outages(lambda: peers.open_paths(self._store, claim.key))
        said += closing.results_for(closing.unanswered(said), seen, end, unknown)
        if end.status == "succeeded":
            said += closing.answer(said, end.output)
        else:
            said += closing.partial_text(said, seen)
        return said[len(stored) :]


async def _read(thread: StoredThread, start: int, stop: int) -> list[Message]:
    found = await despite_outages(lambda: thread.messages(start, stop))
    return [Message.from_json(fields) for fields in found]


def _say(message: Message) -> Effect:
    effect = "say", encode(message.to_json(private=True)).decode()
    return (*effect, "pinned") if message.pinned else effect
