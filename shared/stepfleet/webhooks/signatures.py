"""Signing and verifying, as Standard Webhooks defines them."""

import base64
import hmac
import json
import time
from collections.abc import Iterable, Mapping
from typing import Any

from stepfleet.errors import ConfigError, StepfleetError

SECRET_PREFIX = "whsec_"
_HEADERS = ("webhook-id", "webhook-timestamp", "webhook-signature")


class WebhookError(StepfleetError):
    """The request did not come from the fleet, or not just now. Answer 401."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid_webhook", message)


def as_secret(key: bytes) -> str:
    return SECRET_PREFIX + base64.b64encode(key).decode()


def signed_headers(keys: Iterable[bytes], id: str, body: bytes) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signatures = " ".join(_signature(key, id, timestamp, body) for key in keys)
    return dict(zip(_HEADERS, (id, timestamp, signatures), strict=True))


def verify_webhook(
    body: bytes | str, headers: Mapping[str, str], secret: str, *, tolerance_seconds: float = 300
) -> dict[str, Any]:
    """The `{type, timestamp, data}` of a genuine, fresh request. Raises `WebhookError` otherwise.

    `body` must be as it arrived, not parsed and written out again.
    """
    key = _key_of(secret)
    if not isinstance(body, bytes | str):
        raise TypeError("Pass the request's raw body, before it is parsed as JSON.")
    sent = {name.lower(): value for name, value in headers.items()}
    for name in _HEADERS:
        if not sent.get(name) or not sent[name].isascii():
            raise WebhookError(f"The header {name} is missing or malformed.")
    id, timestamp, signatures = (sent[name] for name in _HEADERS)
    expected = _signature(key, id, timestamp, body.encode() if isinstance(body, str) else body)
    if not any(hmac.compare_digest(expected, each) for each in signatures.split()):
        raise WebhookError("No signature matches. Check the secret, and pass the raw body.")
    if abs(time.time() - int(timestamp)) > tolerance_seconds:
        raise WebhookError("The timestamp is too far from now: a replay, or a clock that is off.")
    event: dict[str, Any] = json.loads(body)
    return event


def _signature(key: bytes, id: str, timestamp: str, body: bytes) -> str:
    digest = hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")
    return "v1," + base64.b64encode(digest).decode()


def _key_of(secret: str) -> bytes:
    try:
        # An unset variable must not become an empty key, which anyone can sign with.
        if key := base64.b64decode(secret.strip().removeprefix(SECRET_PREFIX), validate=True):
            return key
    except ValueError:
        pass
    raise ConfigError("The secret must be the whsec_... that `stepfleet webhooks secret` prints.")
