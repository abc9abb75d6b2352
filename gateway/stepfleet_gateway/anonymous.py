"""Callers with no credential.

Each is given an identity of its own, and a token that proves it. That identity can start one run or
thread, so the checks of ownership keep the token to it.
"""

import hmac
import secrets
import time

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepfleet.errors import RefusedError
from stepfleet.identity import ANONYMOUS, Principal
from stepfleet.inbound import needs_credential
from stepfleet.runs import RunRequest
from stepfleet.store.connection import Store

TOKEN_START = "sfa_"
TOKEN_HEADER = "x-run-token"

_NEW_TOKEN = "stepfleet.new_token"


class Newcomer(Principal):
    """An anonymous caller on its first request, which is the one that may start something."""

    __slots__ = ()


def welcome(store: Store, request: Request) -> Principal:
    if (allowed := store.settings.anonymous) is None:
        raise needs_credential()
    subject, expiry = secrets.token_hex(16), str(round(time.time() + allowed.token_seconds))
    request.scope[_NEW_TOKEN] = _tokens(store, allowed.tenant, subject, expiry)[0]
    return Newcomer(allowed.tenant, subject, issuer=ANONYMOUS)


def identify(store: Store, token: str) -> Principal | None:
    if (allowed := store.settings.anonymous) is None:
        return None
    subject, _, rest = token.removeprefix(TOKEN_START).partition("_")
    expiry = rest.partition("_")[0]
    good = _tokens(store, allowed.tenant, subject, expiry)
    if any(hmac.compare_digest(token.encode(), each.encode()) for each in good):
        is_live = time.time() < int(expiry)
        return Principal(allowed.tenant, subject, issuer=ANONYMOUS) if is_live else None
    return None


def is_caller_of(request: Request) -> bool:
    """For a request that has been let in."""
    credential = request.headers.get("authorization", "").partition(" ")[2].strip()
    return _NEW_TOKEN in request.scope or credential.startswith(TOKEN_START)


def check_request(caller: Principal, request: RunRequest) -> None:
    if request.webhook:
        reason = "webhook: this needs a credential. Follow the run with its token."
    elif isinstance(caller, Newcomer) and request.thread_id:
        reason = f"thread_id: send the {TOKEN_HEADER} that came with it, or leave it out."
    elif not isinstance(caller, Newcomer) and not request.thread_id:
        reason = "This token is for one run or thread. Send its thread_id, or send no token."
    else:
        return
    raise RefusedError(403, "not_for_anonymous", reason)


class HandOutTokens:
    """Middleware, so that the token comes with a stream or a problem too, in any protocol."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_token(message: Message) -> None:
            if _NEW_TOKEN in scope and message.get("status", 401) != 401:
                token = (TOKEN_HEADER.encode(), scope[_NEW_TOKEN].encode())
                message["headers"] = [*message["headers"], token]
            await send(message)

        await self._app(scope, receive, send_with_token)


def _tokens(store: Store, tenant: str, subject: str, expiry: str) -> list[str]:
    macs = store.vault.derive("anonymous", tenant, subject, expiry)
    return [f"{TOKEN_START}{subject}_{expiry}_{mac.hex()}" for mac in macs]
