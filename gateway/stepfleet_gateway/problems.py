"""Every error leaves as an RFC 9457 problem with a stable code."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from stepfleet.errors import RefusedError, StoreUnavailableError, as_text
from stepfleet.validation import explain_all

MEDIA_TYPE = "application/problem+json"

RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": "A problem",
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status in ("4XX", "5XX")
}

_UNEXPECTED = "Something failed in the gateway. Its log has the cause."
_OF_OPENAI = "Of OpenAI's API, this gateway serves POST /v1/chat/completions and GET /v1/models."

logger = logging.getLogger(__name__)


class Problem(BaseModel, extra="allow"):
    title: str
    status: int
    code: str
    detail: str


def problem(
    status: int, code: str, detail: str, headers: Mapping[str, str] | None = None, **members: Any
) -> Response:
    body = Problem(
        title=HTTPStatus(status).phrase, status=status, code=code, detail=as_text(detail), **members
    )
    return Response(body.model_dump_json(), status, headers, MEDIA_TYPE)


def as_refusal(error: Exception) -> RefusedError:
    """What a client may be told of any error, in whichever protocol."""
    if isinstance(error, RefusedError):
        return error
    if isinstance(error, StoreUnavailableError):
        logger.warning("%s", error.message)  # it names Redis's address, so it stays here
        detail = "Redis is unavailable. Try again; a submission with the same Idempotency-Key."
        return RefusedError(503, error.code, detail, retry_after=1)
    if isinstance(error, RequestValidationError):
        errors = [{**item, "loc": item["loc"][1:]} for item in error.errors()]
        return RefusedError(422, "invalid_request", " ".join(explain_all(errors, None)))
    logger.error("A request failed.", exc_info=error)
    return RefusedError(500, "internal", _UNEXPECTED)


def headers_of(refusal: RefusedError) -> dict[str, str]:
    headers = {"retry-after": str(refusal.retry_after)} if refusal.retry_after else {}
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        headers["www-authenticate"] = "Bearer"
    return headers


def install(api: FastAPI) -> None:
    @api.exception_handler(RefusedError)
    @api.exception_handler(StoreUnavailableError)
    @api.exception_handler(RequestValidationError)
    async def refused(_: Request, cause: Exception) -> Response:
        error = as_refusal(cause)
        return problem(error.status, error.code, error.message, headers_of(error), **error.members)

    @api.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).name.lower()
        # OpenAI's clients show only this member, and many try the Responses API first.
        for_openai = {"error": {"message": _OF_OPENAI, "code": code}}
        members = for_openai if request.url.path.startswith("/v1/") else {}
        return problem(error.status_code, code, error.detail, error.headers, **members)

    @api.exception_handler(Exception)
    async def unexpected(_: Request, error: Exception) -> Response:
        return problem(500, "internal", _UNEXPECTED)
