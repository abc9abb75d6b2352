"""Where a run's webhooks go."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from stepfleet.addresses import BlockedAddressError
from stepfleet.codec import decode, digest, encode
from stepfleet.errors import RefusedError
from stepfleet.runs import Webhook
from stepfleet.store.connection import Store

MAX_TARGETS = 10


@dataclass(frozen=True, slots=True)
class Target:
    """Stored sealed, since the URL and the headers may hold the receiver's credentials."""

    url: str = field(repr=False)
    events: Sequence[str]
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    format: Literal["standard", "a2a"] = "standard"
    about: dict[str, Any] = field(default_factory=dict)
    """Whatever else that format needs."""


def at_submission(store: Store, tenant: str, webhook: Webhook) -> bytes:
    """A new run's field `webhooks`."""
    headers = {"authorization": f"Bearer {webhook.token}"} if webhook.token else {}
    return encode({"": stored(store, tenant, Target(webhook.url, webhook.events, headers))})


async def put(store: Store, tenant: str, run_key: str, name: str, target: Target | None) -> None:
    """Adds, replaces or with None removes a target. A new one hears of what it missed."""
    value = encode(stored(store, tenant, target)) if target else b""
    verdict = await store.call("webhook_target", run_key, name, value, MAX_TARGETS)
    if verdict == b"no_run":
        raise RefusedError(404, "run_not_found", "The run has been deleted.")
    if verdict == b"too_many":
        raise RefusedError(422, "too_many_webhooks", f"A run may have {MAX_TARGETS} webhooks.")


async def of_run(store: Store, run_key: str) -> dict[str, Target]:
    """By name. The one that came with the submission has the empty name."""
    found = decode(await store.execute("HGET", run_key, "webhooks") or b"{}")
    return {name: unseal(store, each["sealed"]) for name, each in found.items()}


def unseal(store: Store, sealed: str | bytes) -> Target:
    return Target(**decode(store.vault.unseal(sealed)))


def stored(store: Store, tenant: str, target: Target) -> dict[str, Any]:
    try:
        store.settings.outbound.guard.check_url(target.url)
    except BlockedAddressError as error:
        raise BlockedAddressError(f"webhook.url: {error}") from None
    url = urlsplit(target.url)
    return {
        "url": url._replace(query="", fragment="").geturl(),
        "events": dict.fromkeys(target.events, True),
        "receiver": digest(encode((tenant, url.hostname, url.port))),
        "sealed": store.vault.seal(encode(target)),
    }
