"""An issuer's public keys, from its JWKS address."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from typing import Any

from jwt import PyJWK, PyJWTError
from pydantic import BaseModel, ValidationError

from stepfleet.documents import FetchError, fetch_document
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import RefusedError
from stepfleet.settings.access import JwtIssuer

MAX_BYTES = 1 << 20
PAUSE_SECONDS = 5
"""Between fetches. Anyone can send a token with a key id that we do not know."""
OUTAGE_SECONDS = 3600
"""How long past their refresh the keys serve while the issuer cannot be reached."""

_KEY_TYPES = {"RS": "RSA", "PS": "RSA", "ES": "EC", "Ed": "OKP"}

logger = logging.getLogger(__name__)


class _Document(BaseModel):
    keys: list[dict[str, Any]]


class KeySet:
    def __init__(self, issuer: JwtIssuer, runtime: Runtime) -> None:
        self._issuer = issuer
        self._runtime = runtime
        self._keys: list[PyJWK] = []
        self._stale_at = self._next_try_at = -math.inf
        self._is_down = False
        self._fetching: asyncio.Task[None] | None = None

    async def matching(self, algorithm: str, key_id: str | None) -> list[PyJWK]:
        known, now = self._among_known(algorithm, key_id), time.monotonic()
        if not known or now > self._stale_at:
            if not self._fetching and now >= self._next_try_at:
                self._fetching = asyncio.create_task(self._fetch())
            # During an outage, a caller whose key we have does not wait for each attempt.
            if self._fetching and not (known and self._is_down):
                await asyncio.shield(self._fetching)
                known = self._among_known(algorithm, key_id)
        if self._is_down and not known:
            reason = "The keys of this JWT's issuer cannot be fetched. The gateway's log says why."
            raise RefusedError(503, "issuer_unavailable", reason, retry_after=PAUSE_SECONDS)
        return known

    def _among_known(self, algorithm: str, key_id: str | None) -> list[PyJWK]:
        if time.monotonic() > self._stale_at + OUTAGE_SECONDS:
            return []
        return [
            k for k in self._keys if k.algorithm_name == algorithm and key_id in (None, k.key_id)
        ]

    async def _fetch(self) -> None:
        issuer = self._issuer
        try:
            document = await fetch_document(self._runtime.outbound, issuer.jwks_url, MAX_BYTES)
            self._keys = self._usable(_Document.model_validate_json(document).keys)
            self._stale_at, self._is_down = time.monotonic() + issuer.refresh_seconds, False
        except (FetchError, ValidationError) as error:
            reason = error.message if isinstance(error, FetchError) else "It is not a JWKS."
            logger.error("The jwks_url of %s cannot be read. %s", issuer.issuer, reason)
            self._is_down = True
        finally:
            self._next_try_at = time.monotonic() + min(PAUSE_SECONDS, issuer.refresh_seconds)
            self._fetching = None

    def _usable(self, published: list[dict[str, Any]]) -> list[PyJWK]:
        """Each key once for every pinned algorithm that it serves. Many name none themselves."""
        keys = []
        for fields in published:
            for algorithm in self._issuer.algorithms:
                wanted = {"kty": _KEY_TYPES[algorithm[:2]], "alg": algorithm, "use": "sig"}
                # With `d`, the private half has been published, and anyone can sign.
                if "d" not in fields and all(fields.get(k, v) == v for k, v in wanted.items()):
                    with suppress(PyJWTError):
                        keys.append(PyJWK(fields, algorithm))
        return keys
