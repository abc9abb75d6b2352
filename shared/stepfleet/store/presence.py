"""Which services are alive. Each says so again and again while it makes progress."""

import os
import secrets
import socket
from dataclasses import dataclass, field

from stepfleet.codec import decode, encode
from stepfleet.store.connection import Store


@dataclass(frozen=True, slots=True)
class Member:
    service: str
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)


async def announce(store: Store, member: Member, valid_seconds: float) -> None:
    """With `valid_seconds` 0, the member leaves."""
    await store.call("announce", encode(member), round(valid_seconds * 1000))


async def members(store: Store) -> list[Member]:
    return [Member(**decode(member)) for member in await store.call("members")]
