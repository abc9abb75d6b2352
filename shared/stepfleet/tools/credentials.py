"""The operator's credentials for outbound calls. Manifests name them and never see them."""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote_plus, urlencode

from pydantic import BaseModel, Field, ValidationError

from stepfleet.addresses import AddressGuard, BlockedAddressError
from stepfleet.codec import digest, encode
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError, StoreUnavailableError, ToolError, suggest

if TYPE_CHECKING:
    from stepfleet.settings.tools import Credential


TOKEN_SECONDS = 20
MAX_TOKEN_ANSWER_BYTES = 1 << 18
LIFETIME_USED = 0.9


class UnauthorizedError(ToolError):
    """Raised by an attempt that was answered 401, and so had no effect."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "permission_denied")


class _Issued(BaseModel):
    access_token: Annotated[str, Field(pattern=r"^[ -~]+$")]
    expires_in: Annotated[float, Field(allow_inf_nan=False)] = 300


def check_url(runtime: Runtime, url: str) -> None:
    """Raises `ConfigError` if the operator's address guard refuses it."""
    try:
        runtime.settings.outbound.guard.check_url(url)
    except BlockedAddressError as error:
        raise ConfigError(error.message) from None


def granted(runtime: Runtime, name: str, tenant: str) -> Credential:
    """Another tenant's credential reads as one that does not exist."""
    known = {n: each for n, each in runtime.settings.credentials.items() if each.serves(tenant)}
    if name not in known:
        raise ConfigError(f"no credential {name!r} is granted to {tenant}. {suggest(name, known)}")
    return known[name]


@dataclass(frozen=True)
class Grant:
    """One credential, for one tenant and one URL. It holds no secret, so a build can keep it."""

    runtime: Runtime
    name: str
    credential: Credential

    @classmethod
    def of(cls, runtime: Runtime, name: str | None, tenant: str, url: str) -> Grant | None:
        """None for no name. Raises `ConfigError` unless the operator allows this very use."""
        if not name:
            return None
        credential = granted(runtime, name, tenant)
        hosts = AddressGuard(credential.hosts)
        try:
            hosts.check_url(url)
            tied = hosts.lists_url(url)
        except BlockedAddressError:
            tied = False
        if not tied:
            raise ConfigError(
                f"the credential {name!r} may not be sent to this URL. "
                f"The operator can add its host to `hosts` under [credentials.{name}]."
            )
        return cls(runtime, name, credential)

    async def use[T](self, attempt: Callable[[str], Awaitable[T]]) -> T:
        """Calls `attempt` with a token; after `UnauthorizedError`, once more with a new one."""
        token = await self.token()
        try:
            return await attempt(token)
        except UnauthorizedError:
            if self.credential.token_env:
                raise
        return await attempt(await self.token(refused=token))

    async def token(self, refused: str | None = None) -> str:
        if self.credential.token_env:
            return self._secret(self.credential.token_env)
        secret = self._secret(self.credential.client_secret_env or "")
        key = digest(encode((self.name, self.credential)))
        cache = self.runtime.shared(("credential", key), lambda: _Cache(self.runtime, key))
        async with cache.lock:  # calls that start together share one exchange
            token = await cache.get()
            if token is None or token == refused:
                issued = await self._exchange(secret)
                await cache.put(token := issued.access_token, issued.expires_in * LIFETIME_USED)
            return token

    def _secret(self, variable: str) -> str:
        secret = self.runtime.settings.environment.get(variable, "").strip()
        if not (secret and secret.isprintable()):
            raise self._failure(f"{variable} must be set on the worker, as one line")
        return secret

    async def _exchange(self, secret: str) -> _Issued:
        import httpx

        from stepfleet.outbound import read_start

        client = f"{quote_plus(self.credential.client_id or '')}:{quote_plus(secret)}"
        form = {"grant_type": "client_credentials", "scope": " ".join(self.credential.scopes)}
        try:
            async with asyncio.timeout(TOKEN_SECONDS):
                response = await self.runtime.outbound.send(
                    "POST",
                    self.credential.token_url or "",
                    headers={
                        "authorization": f"Basic {base64.b64encode(client.encode()).decode()}",
                        "content-type": "application/x-www-form-urlencoded",
                        "accept": "application/json",
                    },
                    content=urlencode({k: v for k, v in form.items() if v}).encode(),
                    idle_seconds=TOKEN_SECONDS,
                )
                try:
                    body = await read_start(response, MAX_TOKEN_ANSWER_BYTES)
                finally:
                    await response.aclose()
            # The body is not quoted: it may hold a token or repeat the secret.
            if (status := response.status_code) != 200:
                code = "permission_denied" if status in (400, 401, 403) else "transport_unavailable"
                raise self._failure(f"its token_url answered HTTP status {status}", code)
            return _Issued.model_validate_json(body)
        except httpx.HTTPError, TimeoutError:
            raise self._failure("its token_url did not answer", "transport_unavailable") from None
        except ValidationError:
            raise self._failure("its token_url gave no access_token") from None

    def _failure(self, reason: str, code: str = "permission_denied") -> ToolError:
        return ToolError(f"The credential {self.name!r} cannot be used: {reason}.", code)


class _Cache:
    """Sealed in Redis, so that all workers share one token. In a script, in memory."""

    def __init__(self, runtime: Runtime, key: str) -> None:
        self.lock = asyncio.Lock()
        self._store = runtime.store
        self._key = f"{runtime.settings.key_prefix}:credential:{key}"
        self._in_memory = ("", 0.0)

    async def get(self) -> str | None:
        if self._store is None:
            token, expires = self._in_memory
            return token if time.time() < expires else None
        try:
            sealed = await self._store.execute("GET", self._key)
            return self._store.vault.unseal(sealed).decode() if sealed else None
        except StoreUnavailableError, ConfigError:  # a new token serves as well
            return None

    async def put(self, token: str, seconds: float) -> None:
        seconds = min(max(seconds, 0.001), 86_400)
        if self._store is None:
            self._in_memory = token, time.time() + seconds
            return
        sealed = self._store.vault.seal(token.encode())
        with suppress(StoreUnavailableError):
            await self._store.execute("SET", self._key, sealed, "PX", int(seconds * 1000))
