"""How a model call fails, and whether another attempt may do better."""

import re
from collections.abc import Mapping
from typing import Any

from stepfleet.codec import encode_strict
from stepfleet.errors import RunError
from stepfleet.models.request import Reply

_OVERFLOW = re.compile(
    r"context[_ ](length|size|window|limit)|prompt is too long|maximum prompt length"
    r"|input is too long|input token count.{0,40}exceeds|request_too_large",
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|billing_hard_limit")
_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "content_filter": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "insufficient_quota": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class ModelError(RunError):
    """A failed call. A `retryable` one is tried again by default."""

    def __init__(
        self,
        message: str,
        code: str = "provider_error",
        *,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(code, message, details={"retryable": retryable})
        if retry_after is not None:
            self.details["retry_after"] = retry_after
        self.spent: Reply | None = None
        """The tokens that the provider had counted by then."""


class RejectionError(Exception):
    """A provider's own error: an HTTP status, or an error inside a stream."""

    def __init__(
        self, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        body = body[0] if isinstance(body, list) and body else body  # Gemini wraps it in a list
        error = (body.get("error") or body) if isinstance(body, dict) else body
        fields = error if isinstance(error, dict) else {"message": error}
        kinds = [str(fields[name]) for name in ("code", "type") if fields.get(name)]
        message = fields.get("message") or encode_strict(error).decode()
        self.reason = f"{message} ({', '.join(kinds)})" if kinds else str(message)
        self.in_stream = status is None
        self.status = status or next(filter(None, map(_status_of, kinds)), 500)
        self.headers = headers or {}

    @property
    def code(self) -> str:
        if self.status == 429:  # first, since limits on tokens a minute read like an overflow
            return "provider_error" if _OUT_OF_CREDIT.search(self.reason) else "rate_limited"
        if _OVERFLOW.search(self.reason):
            return "context_overflow"
        return "content_filter" if "content_filter" in self.reason else "provider_error"

    @property
    def retryable(self) -> bool:
        if (told := self.headers.get("x-should-retry")) in ("true", "false"):
            return told == "true"
        passing = self.status in (408, 409) or self.status >= 500
        return self.code == "rate_limited" or (passing and self.code == "provider_error")


def _status_of(kind: str) -> int | None:
    return int(kind) if re.fullmatch("[45][0-9][0-9]", kind) else _STATUS_OF_KIND.get(kind)
