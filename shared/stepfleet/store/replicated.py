"""Holds each answer back until a replica has what it tells of, so that a failover keeps it."""

from redis import exceptions

from stepfleet.store.pipeline import Pending, Pipeline, settle

WAIT_MS = 2000

# WAIT covers the replication stream up to this connection's last write. A PUBLISH counts as one
# and costs no disk write, so it extends that to what the batch only read, or found done already.
_CONFIRM = b'PUBLISH stepfleet:replicated ""\r\nWAIT 1 %d\r\n' % WAIT_MS


class ReplicatedPipeline(Pipeline):
    async def _connect(self) -> None:
        await super()._connect()
        # A primary with no replica gets no commands: their effects would stay, unanswered.
        await self._exchange([])

    async def _exchange(self, batch: list[Pending]) -> None:
        commands = b"".join([*(command for command, _ in batch), _CONFIRM])
        await self._connection.send_packed_command(commands, check_health=False)
        outcomes = [await self._read_outcome() for _ in batch]
        await self._connection.read_response()
        if not await self._connection.read_response():
            raise exceptions.TimeoutError(
                f"no replica confirmed within {WAIT_MS} ms. Start one, or accept the risk with "
                '`redis_durability = "relaxed"`'
            )
        for (_, reply), outcome in zip(batch, outcomes, strict=True):
            settle(reply, outcome)
