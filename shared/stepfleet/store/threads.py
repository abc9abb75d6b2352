"""Reading threads and erasing them. Runs write to them, through their commits."""

from dataclasses import dataclass
from typing import Any

from stepfleet.codec import decode
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.store.connection import Store
from stepfleet.store.entries import from_epoch_ms
from stepfleet.threads import Thread, ThreadMessage

_MESSAGES_A_READ = 500
_RUNS_AN_ERASE = 200

_REFUSALS = {
    "thread_not_found": (404, "There is no thread {!r} for this caller."),
    "thread_busy": (409, "Thread {!r} has a run that has not ended. Wait for it, or cancel it."),
    "thread_queue_full": (429, "Thread {!r} has thread_queue_limit runs waiting. Try later."),
    "nothing_to_answer": (422, "Thread {!r} has no job result in its inbox. Send an input."),
}


def refusal(code: str, thread_id: str) -> RefusedError:
    status, message = _REFUSALS[code]
    retry_after = 5 if status == 429 else None
    return RefusedError(status, code, message.format(thread_id[:128]), retry_after=retry_after)


@dataclass(frozen=True, slots=True)
class StoredThread:
    """Reads cost what they return, however long the thread is. The caller checks who may read."""

    store: Store
    tenant: str
    id: str

    async def length(self) -> int:
        return int(await self.store.execute("LLEN", self._key("messages")))

    async def messages(self, start: int, stop: int) -> list[dict[str, Any]]:
        """Those from position `start` up to, but not including, `stop`."""
        found: list[dict[str, Any]] = []
        for first in range(start, stop, _MESSAGES_A_READ):
            last = min(first + _MESSAGES_A_READ, stop) - 1
            lines = await self.store.execute("LRANGE", self._key("messages"), first, last)
            found += map(decode, lines)
        return found

    async def pinned(self, stop: int) -> dict[int, dict[str, Any]]:
        """The pinned messages before position `stop`, by position."""
        positions = map(int, await self.store.execute("LRANGE", self._key("pinned"), 0, -1))
        key = self._key("messages")
        lines = {at: self.store.execute("LINDEX", key, at) for at in positions if at < stop}
        return {at: decode(await line) for at, line in lines.items()}

    async def inbox(self, count: int) -> list[dict[str, Any]]:
        lines = await self.store.execute("LRANGE", self._key("inbox"), 0, count - 1)
        return [decode(line) for line in lines]

    async def inbox_count(self) -> int:
        return int(await self.store.execute("LLEN", self._key("inbox")))

    async def active_runs(self) -> list[str]:
        keys = await self.store.execute("LRANGE", self._key("queue"), 0, -1)
        return [key.rpartition(b":")[2].decode() for key in keys]

    async def is_parked(self) -> bool:
        """Whether the run that has the turn waits for something outside."""
        run = await self.store.execute("LINDEX", self._key("queue"), 0)
        return bool(run and await self.store.execute("HGET", run, "status") == b"waiting")

    async def said_by(self, run_id: str) -> list[ThreadMessage]:
        """What a run that has ended left here."""
        run = self.store.key(self.tenant, "run", run_id)
        start, stop = await self.store.execute("HMGET", run, "turn_start", "turn_end")
        return _views(await self.messages(int(start or 0), int(stop or 0)))

    def _key(self, part: str) -> str:
        return self.store.key(self.tenant, f"thread-{part}", self.id)


async def get(store: Store, caller: Principal, thread_id: str, start: int, limit: int) -> Thread:
    """Raises the same 404 for a thread that does not exist and for one that is not the caller's."""
    key = store.key(caller.tenant, "thread", thread_id)
    owner, created_at = await store.execute("HMGET", key, "owner", "created_at")
    if owner is None or not caller.reaches(owner.decode()):
        raise refusal("thread_not_found", thread_id)
    thread = StoredThread(store, caller.tenant, thread_id)
    active_runs, length = await thread.active_runs(), await thread.length()
    stop = min(start + limit, length)
    return Thread(
        id=thread_id,
        created_at=from_epoch_ms(created_at),
        active_runs=active_runs,
        inbox_count=await thread.inbox_count(),
        message_count=length,
        messages=_views(await thread.messages(start, stop)),
        next=str(stop) if stop < length else None,
    )


async def erase(store: Store, caller: Principal, thread_id: str) -> None:
    """With its runs, some at a time, since Redis serves nobody else meanwhile."""
    tenant = store.tenant_key(caller.tenant)
    owner = caller.only_owner or ""
    verdict = b"more"
    while verdict == b"more":
        verdict = await store.call("erase_thread", tenant, thread_id, owner, _RUNS_AN_ERASE)
    if verdict != b"erased":
        raise refusal(verdict.decode(), thread_id)


def _views(messages: list[dict[str, Any]]) -> list[ThreadMessage]:
    return [ThreadMessage.model_validate(message) for message in messages]
