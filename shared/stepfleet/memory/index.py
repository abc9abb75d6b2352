"""Exact search among the texts of a thread or a shelf, which Redis keeps at numbered slots.

A slot's text never changes, though it may be erased. So a worker caches vectors in blocks of slots,
and has only to ask where the slots now end to see what other workers wrote. A text is embedded by
the first search that meets it, and its vector is stored for every other worker.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from stepfleet.codec import digest
from stepfleet.memory.vectors import TEXTS_A_BATCH, Embeddings, Vectors
from stepfleet.store.vectors import StoredVectors

SLOTS_A_BLOCK = 1024
BLOCKS_A_SCAN = 16
"""Scored together, so also the most that one search holds beyond the cache's bound."""


@dataclass(frozen=True, slots=True)
class Index:
    embeddings: Embeddings
    stored: StoredVectors
    slots: range
    texts: Callable[[Sequence[int]], Awaitable[list[str]]]
    """Those at the given slots; empty where there is none."""

    async def nearest(self, query: str, count: int) -> dict[int, float]:
        """The cosine similarity by slot, highest first."""
        if not (query.strip() and self.slots):
            return {}
        [asked] = await self.embeddings.cached([query], query=True)
        scores = await self._scores(asked)
        ranked = await asyncio.to_thread(_best, scores, count)
        found: dict[int, float] = {}
        # A cached block does not know what has been erased since.
        while ranked and len(found) < count:
            slots = [self.slots.start + offset for offset in ranked]
            for offset, slot, text in zip(ranked, slots, await self.texts(slots), strict=True):
                if not text:
                    self._blank(slot, len(asked))
                elif len(found) < count:
                    found[slot] = float(scores[offset])
                scores[offset] = 0
            if len(found) < count:
                ranked = await asyncio.to_thread(_best, scores, min(4 * len(ranked), 1000))
        return found

    async def _scores(self, asked: Vectors) -> Vectors:
        starts = range(_block_of(self.slots.start), self.slots.stop, SLOTS_A_BLOCK)
        scores = []
        for batch in batched(starts, BLOCKS_A_SCAN, strict=False):
            blocks = [await self._block(start, len(asked)) for start in batch]
            scores += await asyncio.to_thread(_products, blocks, asked)
        return np.concatenate(scores)[self.slots.start - starts[0] :][: len(self.slots)]

    async def _block(self, start: int, width: int) -> Vectors:
        cache, key = self.embeddings.cache, self._key(start, width)
        stop = min(start + SLOTS_A_BLOCK, self.slots.stop)
        async with cache.filling(key):
            block = cache.get(key, np.empty((0, width), np.float32))
            if missing := range(start + len(block), stop):
                block = np.concatenate([block, await self._load(missing, width)])
                cache.keep(key, block)
        return block

    async def _load(self, slots: range, width: int) -> Vectors:
        # The mark tells a vector from one that another model made, which is then made again.
        mark = bytes.fromhex(digest(f"{self.embeddings.name} {width}")[:16])
        values = dict(zip(slots, await self.stored.read(slots), strict=True))
        missing = [slot for slot, value in values.items() if not value.startswith(mark)]
        values |= dict.fromkeys(missing, mark + bytes(2 * width))
        texts = zip(missing, await self.texts(missing) if missing else [], strict=True)
        pending = [(slot, text) for slot, text in texts if text.strip()]
        for batch in map(dict, batched(pending, TEXTS_A_BATCH, strict=False)):
            vectors = await self.embeddings.embed(list(batch.values()))
            halves = [mark + vector.astype("<f2").tobytes() for vector in vectors]
            made = dict(zip(batch, halves, strict=True))
            await self.stored.write(made)
            values |= made
        packed = b"".join(value[len(mark) :] for value in values.values())
        return np.frombuffer(packed, "<f2").reshape(len(slots), width).astype(np.float32)

    def _blank(self, slot: int, width: int) -> None:
        block = self.embeddings.cache.get(self._key(_block_of(slot), width))
        if block is not None:
            block[slot % SLOTS_A_BLOCK :][:1] = 0

    def _key(self, start: int, width: int) -> tuple[str | int, ...]:
        return self.stored.key, self.stored.epoch, self.embeddings.name, width, start


def _block_of(slot: int) -> int:
    return slot - slot % SLOTS_A_BLOCK


def _products(blocks: list[Vectors], asked: Vectors) -> list[Vectors]:
    return [block @ asked for block in blocks]


def _best(scores: Vectors, count: int) -> list[int]:
    """Leaves out scores of exactly 0: those of the slots that have no text."""
    [offsets] = np.nonzero(scores)
    if len(offsets) > count:
        offsets = offsets[np.argpartition(-scores[offsets], count)[:count]]
    return list(offsets[np.argsort(-scores[offsets], kind="stable")].tolist())
