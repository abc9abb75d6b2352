"""The token that lets a consumer act on one job. It is derived, so the job does not hold it."""

import hmac
from typing import Any
from urllib.parse import quote

from stepfleet.errors import RefusedError
from stepfleet.store.connection import Store

HEADER = "x-consumer-token"


def with_callback(store: Store, message: dict[str, Any]) -> dict[str, Any]:
    """The message as a consumer gets it."""
    tenant, job_id, base = message["tenant_id"], message["job_id"], store.settings.public_url
    session = quote(message["thread_id"] or message["run_id"], safe="")
    return {
        **message,
        "job_url": f"{base}/jobs/{job_id}",
        "callback_url": f"{base}/internal/sessions/{session}/events",
        "callback_token": _tokens(store, tenant, job_id)[0],
    }


def verify(store: Store, token: str) -> tuple[str, str]:
    """The tenant and the id of the job that the token is good for."""
    tenant, _, rest = token.partition(":")
    job_id = rest.partition(":")[0]
    good = _tokens(store, tenant, job_id)
    if not any(hmac.compare_digest(token.encode(), each.encode()) for each in good):
        reason = f"Send the job's callback_token, unchanged, in the header {HEADER}."
        raise RefusedError(401, "invalid_token", reason)
    return tenant, job_id


def _tokens(store: Store, tenant: str, job_id: str) -> list[str]:
    return [f"{tenant}:{job_id}:{mac.hex()}" for mac in store.vault.derive("job", tenant, job_id)]
