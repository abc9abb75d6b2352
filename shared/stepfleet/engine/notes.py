"""Small values that last as long as the run's thread or, with no thread, as long as the run.

Both functions are for use inside a step's action.
"""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from stepfleet.codec import decode, encode
from stepfleet.engine.context import Context
from stepfleet.engine.execution import Execution
from stepfleet.store.outages import despite_outages

_IN_SCRIPTS: WeakKeyDictionary[Execution, dict[str, bytes]] = WeakKeyDictionary()


async def read(ctx: Context, names: Sequence[str]) -> list[Any]:
    """None for a name that was never written."""
    if (store := ctx.runtime.store) is None:
        kept = _IN_SCRIPTS.get(ctx.execution, {})
        return [decode(kept.get(name, b"null")) for name in names]
    from stepfleet.store import notes

    run = ctx.run
    return await despite_outages(lambda: notes.read(store, run.principal.tenant, run.id, names))


def write(ctx: Context, name: str, value: Any) -> None:
    """Commits with the step."""
    if ctx.runtime.store is None:
        _IN_SCRIPTS.setdefault(ctx.execution, {})[name] = encode(value)
    else:
        ctx.effect("note", name, encode(value).decode())
