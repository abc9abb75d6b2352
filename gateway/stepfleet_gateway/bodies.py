"""Reads request bodies: only for known callers, within limits, and as strict JSON."""

from math import inf
from typing import Any

from fastapi import Request
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from stepfleet.errors import RefusedError
from stepfleet.validation import explain_all
from stepfleet_gateway import anonymous
from stepfleet_gateway.gateway import Gateway

MAX_DEPTH = 64
MAX_VALUES = 100_000

BODY_MODELS: set[type[BaseModel]] = set()
"""Those that the OpenAPI document must define."""


async def read_json(request: Request, *, required: bool = True) -> Any:
    """FastAPI would read a body of any size before it looks at the credential."""
    body = await read_bytes(request) or (b"" if required else b"{}")
    refuse_many_values(body)
    try:
        value = from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise RefusedError(400, "invalid_json", f"The body is not JSON: {error}.") from None
    refuse_unfit_values(value)
    return value


async def read_body[M: BaseModel](request: Request, model: type[M], *, required: bool = True) -> M:
    value = await read_json(request, required=required)
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problems = " ".join(explain_all(error.errors(include_url=False), model))
        raise RefusedError(422, "invalid_request", problems) from None


async def read_bytes(request: Request) -> bytes:
    gateway = Gateway.of(request)
    settings, share = gateway.settings, request.state.share
    limit = settings.max_body_bytes
    if settings.anonymous and anonymous.is_caller_of(request):
        limit = min(limit, settings.anonymous.max_body_bytes)
    body = bytearray()
    too_large = int(request.headers.get("content-length", 0)) > limit
    try:
        if not too_large:
            async for chunk in request.stream():
                body += chunk
                if too_large := len(body) > limit:
                    break
                if chunk:
                    gateway.open_bodies.take(share, len(chunk))
    except ClientDisconnect:
        raise RefusedError(400, "invalid_json", "The body was cut short.") from None
    if too_large:
        raise RefusedError(
            413, "body_too_large", f"The body is over {limit} bytes (max_body_bytes)."
        )
    return bytes(body)


def documented_body(model: type[BaseModel], *, required: bool = True) -> dict[str, Any]:
    """`openapi_extra` for a route that calls `read_body`."""
    BODY_MODELS.add(model)
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": required, "content": content}}


def refuse_many_values(body: bytes) -> None:
    """Counts before parsing, since `[],` takes 3 bytes here and 64 as an object."""
    if len(body) <= MAX_VALUES:
        return
    # A value has at most four quotes, with its key. Every second piece is outside the strings.
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MAX_VALUES)
    if sum(map(b"".join(pieces[::2]).count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise RefusedError(413, "body_too_large", f"The body has over {MAX_VALUES} JSON values.")


def refuse_unfit_values(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        children = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if inf in children or -inf in children:  # as 1e999 is read. It would come back as null.
            raise RefusedError(422, "invalid_request", "The body has a number that is too large.")
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return
    raise RefusedError(422, "invalid_request", f"The body is nested over {MAX_DEPTH} levels deep.")
