"""From a bearer credential to a caller."""

import time

from stepfleet.identity import Principal
from stepfleet.project import Project
from stepfleet.store import api_keys
from stepfleet_gateway import anonymous
from stepfleet_gateway.jwts import Jwts

TRUST_SECONDS = 1
"""How long a checked credential is taken on trust, and so how long a revoked one may still work."""


class Credentials:
    def __init__(self, project: Project) -> None:
        self._store = project.store
        self._jwts = Jwts(project.runtime)
        self._known: dict[str, Principal] = {}
        self._known_until = 0.0

    async def identify(self, credential: str) -> Principal | None:
        if (now := time.monotonic()) > self._known_until:
            self._known, self._known_until = {}, now + TRUST_SECONDS
        known = self._known
        caller = known.get(credential) or await self._check(credential)
        if caller:
            known[credential] = caller
        return caller

    async def _check(self, credential: str) -> Principal | None:
        if credential.startswith(anonymous.TOKEN_START):
            return anonymous.identify(self._store, credential)
        if credential.count(".") == 2:
            return await self._jwts.identify(credential)
        return await api_keys.authenticate(self._store, credential)
