"""Reads what `effects.note` has written."""

from collections.abc import Sequence
from typing import Any

from stepfleet.codec import decode
from stepfleet.store.connection import Store
from stepfleet.store.runs import run_key


async def read(store: Store, tenant: str, run_id: str, names: Sequence[str]) -> list[Any]:
    values = await store.call("notes_read", run_key(store, tenant, run_id), *names)
    return [value and decode(value) for value in values]
