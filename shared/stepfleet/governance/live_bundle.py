"""The policy bundle that is in force, as one process knows it."""

import asyncio
import logging
import time

from stepfleet.engine.runtime import Runtime
from stepfleet.governance.bundle import Bundle, BundleError, verify
from stepfleet.store import policy_bundle
from stepfleet.store.connection import Store
from stepfleet.store.outages import despite_outages

TRUST_SECONDS = 1
"""How long a process goes on with the bundle that it has before it asks the store again."""

NO_RULES = Bundle(version="0", issuer="none")

logger = logging.getLogger(__name__)


async def current_bundle(runtime: Runtime) -> Bundle | None:
    """None while a bundle is configured, here or on cron, and none has loaded: tools must wait.

    With none configured, and in a script, it is `NO_RULES`. The object stays the same until the
    bundle changes, so what is derived from it can be cached.
    """
    if (store := runtime.store) is None:
        return NO_RULES
    return await runtime.shared(_Copy, lambda: _Copy(store)).current()


class _Copy:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pinned = source.public_key if (source := store.settings.policy_bundle) else None
        self._signer: str | None = ""
        self._bundle: Bundle | None = None
        self._digest = ""
        self._good_until = 0.0
        self._looking = asyncio.Lock()

    async def current(self) -> Bundle | None:
        if time.monotonic() > self._good_until:
            async with self._looking:
                if time.monotonic() > self._good_until:
                    await despite_outages(self._look)  # no step can commit meanwhile either
                    self._good_until = time.monotonic() + TRUST_SECONDS
        return self._bundle

    async def _look(self) -> None:
        signer = await policy_bundle.signer(self._store) or self._pinned
        is_trusted = self._pinned in (None, signer)
        if signer != self._signer:
            self._signer, self._digest, self._bundle = signer, "", None if signer else NO_RULES
            if not is_trusted:
                logger.error("Cron has another public_key for the policy bundle, so tools wait.")
        if not (signer and is_trusted):
            return
        if changed := await policy_bundle.read_if_changed(self._store, signer, self._digest):
            digest, document = changed
            try:
                self._bundle = await asyncio.to_thread(verify, document, signer)
            except BundleError as error:
                logger.error("The stored policy bundle is not used. %s", error.message)
            self._digest = digest
