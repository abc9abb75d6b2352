"""Errors in the shape that OpenAI's clients read."""

from typing import Any

from fastapi import Response

from stepfleet.codec import encode_strict
from stepfleet.errors import RefusedError, as_text
from stepfleet_gateway.problems import headers_of
from stepfleet_gateway.protocol_route import ProtocolRoute

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {"unknown_agent": "model_not_found", "unauthenticated": "invalid_api_key"}


def error_body(refusal: RefusedError) -> dict[str, Any]:
    usual = "server_error" if refusal.status >= 500 else "invalid_request_error"
    error = {
        "message": as_text(refusal.message),
        "type": _TYPES.get(refusal.status, usual),
        "param": None,
        "code": _CODES.get(refusal.code, refusal.code),
    }
    return {"error": error | refusal.members}


class OpenAIRoute(ProtocolRoute):
    def refuse(self, refusal: RefusedError) -> Response:
        headers = headers_of(refusal)
        if run_id := refusal.members.get("run_id"):
            headers["x-run-id"] = run_id
        # Clients retry every 409 and 5xx by themselves, unless this tells them not to.
        headers["x-should-retry"] = "true" if refusal.retry_after else "false"
        status = 400 if refusal.status == 422 else refusal.status
        return Response(encode_strict(error_body(refusal)), status, headers, "application/json")
