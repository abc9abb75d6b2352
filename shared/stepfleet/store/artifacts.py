"""Reads artifacts. Runs write them, through their commits."""

import base64
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stepfleet.codec import decode
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal

if TYPE_CHECKING:  # every tool imports this module, and a script needs no Redis client
    from stepfleet.store.connection import Store

CHUNK_CHARS = 1 << 16
"""Content is kept in parts, so that reading a window costs what the window does."""


@dataclass(frozen=True, slots=True)
class About:
    media_type: str
    length: int
    """Of the content as it is kept: text as it is, anything else as base64."""
    is_text: bool


def not_found(ref: str) -> RefusedError:
    return RefusedError(404, "artifact_not_found", f"There is no artifact {ref[:100]!r}.")


@dataclass(frozen=True, slots=True)
class StoredArtifact:
    store: Store
    key: str
    about: About

    async def window(self, start: int, stop: int) -> str:
        numbers = range(start // CHUNK_CHARS, -(-min(stop, self.about.length) // CHUNK_CHARS))
        chunks = await self.store.execute("HMGET", self.key, *numbers) if numbers else []
        if None in chunks:  # erased since it was found
            raise not_found(self.key.rpartition(":")[2])
        return b"".join(chunks).decode()[start % CHUNK_CHARS :][: stop - start]

    async def content(self) -> AsyncIterator[bytes]:
        stride = 8 * CHUNK_CHARS
        for start in range(0, self.about.length, stride):
            text = await self.window(start, start + stride)
            yield text.encode() if self.about.is_text else base64.b64decode(text)


async def find(store: Store, caller: Principal, ref: str) -> StoredArtifact:
    """Raises the same 404 for one that does not exist and for one that is not the caller's."""
    key = store.key(caller.tenant, "artifact", ref)
    owner, about = await store.execute("HMGET", key, "owner", "about")
    if owner is None or not caller.reaches(owner.decode()):
        raise not_found(ref)
    return StoredArtifact(store, key, About(**decode(about)))
