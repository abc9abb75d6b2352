"""What a run's caller may do now, which may be less than when the run began."""

import asyncio
from dataclasses import replace

from stepfleet.engine.runtime import Runtime
from stepfleet.identity import Principal
from stepfleet.service import every
from stepfleet.store import policy_bundle, revocations
from stepfleet.store.connection import Store
from stepfleet.store.outages import despite_outages

REFRESH_SECONDS = 1


class Callers:
    """One for a process. It follows the store by itself, so a tool call asks the store nothing."""

    def __init__(self, store: Store, runtime: Runtime) -> None:
        self.loaded = False
        self.has_bundle = False
        """Whether a policy bundle binds them all."""
        self._store = store
        self._revision = (0, 0)
        self._left: revocations.ScopesLeft = {}
        self._reading = asyncio.Lock()
        runtime.cleanup.callback(asyncio.create_task(every(REFRESH_SECONDS, self._read)).cancel)

    async def refresh(self) -> None:
        await despite_outages(self._read)

    def now(self, caller: Principal) -> Principal | None:
        """None if all its keys are revoked. A run never gains a scope."""
        if caller.issuer != "key" or (who := (caller.tenant, caller.subject)) not in self._left:
            return caller
        if (left := self._left[who]) is None:
            return None
        kept = caller.scopes if "*" in left else tuple(filter(caller.has, left))
        return replace(caller, scopes=kept)

    async def _read(self) -> None:
        revision = await revocations.revision(self._store)
        async with self._reading:
            signer = await policy_bundle.signer(self._store)
            self.has_bundle = bool(signer or self._store.settings.policy_bundle)
            if revision != self._revision:
                self._left = await revocations.scopes_left(self._store)
                self._revision = revision
        self.loaded = True
