"""Texts as unit vectors, and the one bounded cache in which a process keeps them."""

import asyncio
from collections.abc import Hashable, Sequence
from itertools import batched
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from stepfleet.codec import digest
from stepfleet.engine.context import Context
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import RunError
from stepfleet.memory.embedders import LOCAL, embedder_name
from stepfleet.memory.local_embedder import LocalEmbedder
from stepfleet.memory.remote_embedder import RemoteEmbedder

Vectors = NDArray[np.float32]

# Both stay within OpenAI's limits for one text and one request, at three tokens a character.
EMBEDDED_CHARS = 2000
TEXTS_A_BATCH = 48

_BYTES_AN_ENTRY = 500


class Embedder(Protocol):
    async def embed(self, ctx: Context, texts: Sequence[str], *, query: bool) -> Sequence[Any]: ...


def _embedder(name: str, runtime: Runtime) -> Embedder:
    provider, _, model_id = name.partition("/")
    return LocalEmbedder(model_id) if provider == LOCAL else RemoteEmbedder(name, runtime)


class VectorCache(LRUCache[Hashable, Vectors]):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes, lambda vectors: vectors.nbytes + _BYTES_AN_ENTRY)
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    @staticmethod
    def of(runtime: Runtime) -> VectorCache:
        megabytes = runtime.settings.embedding_cache_megabytes
        return runtime.shared(VectorCache, lambda: VectorCache(megabytes << 20))

    def keep(self, key: Hashable, vectors: Vectors) -> None:
        if self.getsizeof(vectors) <= self.maxsize:
            self[key] = vectors

    def filling(self, key: Hashable) -> asyncio.Lock:
        """So that runs which miss the same entry at once do the work once."""
        return self._locks.setdefault(key, asyncio.Lock())


class Embeddings:
    """One step's use of an embedding model."""

    def __init__(self, ctx: Context, model: str | None) -> None:
        runtime = ctx.runtime
        self.name = runtime.shared((embedder_name, model), lambda: embedder_name(model, runtime))
        self.cache = VectorCache.of(runtime)
        self._ctx = ctx
        self._embedder = runtime.shared(
            (Embedder, self.name), lambda: _embedder(self.name, runtime)
        )

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> list[Vectors]:
        """None of the texts may be blank."""
        found: list[Vectors] = []
        truncated = (text.strip()[:EMBEDDED_CHARS] for text in texts)
        for batch in batched(truncated, TEXTS_A_BATCH, strict=False):
            found += self._as_unit_vectors(
                await self._embedder.embed(self._ctx, batch, query=query)
            )
        return found

    async def cached(self, texts: Sequence[str], *, query: bool = False) -> list[Vectors]:
        # A hit costs nothing, so a run's usage would show that someone else had sent the text.
        caller = self._ctx.run.principal
        sharers = caller.tenant, caller.owner if query else None
        keys = [(self.name, sharers, digest(text)) for text in texts]
        found = {key: self.cache.get(key) for key in keys}
        if missing := [key for key, vector in found.items() if vector is None]:
            text_of = dict(zip(keys, texts, strict=True))
            async with self.cache.filling(missing[0]):
                found |= {key: self.cache.get(key) for key in missing}
                missing = [key for key in missing if found[key] is None]
                made = await self.embed([text_of[key] for key in missing], query=query)
                for key, vector in zip(missing, made, strict=True):
                    found[key] = vector
                    self.cache.keep(key, vector)
        return [each for key in keys if (each := found[key]) is not None]

    async def rankings(self, queries: Sequence[str], texts: Sequence[str]) -> list[list[int]]:
        """For each query that is not blank, the indices of the texts, nearest first."""
        indices = [index for index, text in enumerate(texts) if text.strip()]
        asked = await self.cached([query for query in queries if query.strip()], query=True)
        if not (indices and asked):
            return []
        vectors = await self.cached([texts[index] for index in indices])

        def rank() -> list[list[int]]:
            order = np.argsort(-(np.stack(asked) @ np.stack(vectors).T), kind="stable")
            return list(np.asarray(indices)[order].tolist())

        return await asyncio.to_thread(rank)

    def _as_unit_vectors(self, rows: Sequence[Any]) -> list[Vectors]:
        try:
            matrix = np.asarray(rows, np.float32)
            lengths = np.linalg.norm(matrix, axis=1)
            if matrix.ndim == 2 and np.isfinite(lengths).all() and lengths.all():
                return [row / length for row, length in zip(matrix, lengths, strict=True)]
        except ValueError, TypeError:
            pass
        raise RunError("provider_error", f"Embedding model {self.name} gave no usable vectors.")
