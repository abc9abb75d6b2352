"""The messages before a request: a thread's, or those that came with the input."""

from collections.abc import Sequence
from itertools import groupby

from stepfleet.engine.context import Context
from stepfleet.engine.conversation import Past
from stepfleet.messages import Message
from stepfleet.store import vectors


class Earlier:
    """Reads each message once, and only those that are asked for."""

    def __init__(self, past: Past | None, given: Sequence[Message] = ()) -> None:
        self.is_thread = past is not None
        self.length = past.length if past else len(given)
        self._past = past
        self._read = dict(enumerate(given))

    async def at(self, positions: Sequence[int]) -> list[Message]:
        unread = sorted({position for position in positions if position not in self._read})
        for _, run in groupby(enumerate(unread), lambda pair: pair[1] - pair[0]):
            assert self._past
            stretch = [position for _, position in run]
            found = await self._past.messages(stretch[0], stretch[-1] + 1)
            self._read.update(zip(stretch, found, strict=True))
        return [self._read[position] for position in positions]

    async def between(self, start: int, stop: int) -> dict[int, Message]:
        return dict(enumerate(await self.at(range(start, stop)), start))

    async def pinned(self) -> list[int]:
        if not self._past:
            return [position for position, message in self._read.items() if message.pinned]
        found = await self._past.pinned()
        self._read |= found
        return list(found)

    async def call_of(self, position: int) -> int:
        """For a tool's result, the position of its call. For any other message, its own."""
        while position > 0 and await self._is_result(position):
            position -= 1
        return position

    async def exchange(self, position: int) -> dict[int, Message]:
        """The message, with the call and the results that it cannot be parted from."""
        start = await self.call_of(position)
        stop = start + 1
        [first] = await self.at([start])
        while first.tool_calls and await self._is_result(stop):
            stop += 1
        return await self.between(start, stop)

    async def vectors(self, ctx: Context) -> vectors.StoredVectors | None:
        store, thread_id = ctx.runtime.store, ctx.conversation.thread_id
        if not (self._past and store and thread_id):
            return None
        tenant = ctx.run.principal.tenant
        return await vectors.of_thread(store, tenant, thread_id)

    async def _is_result(self, position: int) -> bool:
        return position < self.length and (await self.at([position]))[0].role == "tool"
