"""A call that is still open when its run ends is listed as unknown, and its task is cancelled."""

from typing import Any

from stepfleet.a2a import sdk
from stepfleet.codec import encode
from stepfleet.engine.context import Context
from stepfleet.engine.runtime import Runtime
from stepfleet.tools.peers.address import Asker, PeerAddress

CANCEL = "peer.cancel"
"""The type of the delivery that cancels a task."""


def opened(dispatch: Context, tool: str, address: PeerAddress, task_id: str | None) -> None:
    """Commits with the dispatch. `task_id` is that of a task which is under way."""
    if not (store := dispatch.runtime.store):
        return
    from stepfleet.store import webhook_targets

    call: dict[str, Any] = {"tool": tool}
    if task_id:
        tenant = dispatch.run.principal.tenant
        about = {"tenant": tenant, "auth": address.auth, "task_id": task_id}
        target = webhook_targets.Target(address.url, [CANCEL], about=about)
        call["cancel"] = webhook_targets.stored(store, tenant, target)
    dispatch.effect("peer_called", dispatch.path.rpartition("/")[0], encode(call).decode())


def closed(call: Context) -> None:
    call.effect("peer_answered", call.path)


async def cancel(
    runtime: Runtime, url: str, *, tenant: str, auth: str | None, task_id: str
) -> None:
    """One attempt at the delivery. Raises `ToolError` unless the peer took it."""
    client = (await sdk.load("stepfleet.tools.peers.client")).PeerClient(PeerAddress(url, auth))
    await client.cancel(Asker(runtime, tenant), task_id)
