"""JSON-RPC around the methods.

The SDK's own dispatcher reads a body of any size, and answers 200 where a client must see 401, 429
or 503.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

from a2a.utils import errors
from fastapi import Request, Response
from pydantic import ValidationError

from stepfleet.a2a.tasks import Json
from stepfleet.codec import encode_strict
from stepfleet.errors import RefusedError, as_text
from stepfleet.identity import Principal
from stepfleet.validation import explain_all
from stepfleet_gateway import sse
from stepfleet_gateway.a2a.call import Call
from stepfleet_gateway.a2a.messages import Updates
from stepfleet_gateway.a2a.methods import EXTENDED_CARD, LEGACY_METHODS, METHODS, RENAMED
from stepfleet_gateway.a2a.params import parse
from stepfleet_gateway.bodies import read_json
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.problems import as_refusal, headers_of

MAX_REASON_CHARS = 2000
MAX_ID_CHARS = 256
"""Each frame of a stream repeats the id."""

_ERROR_OF_CODE: dict[str, type[errors.A2AError]] = {
    "run_not_found": errors.TaskNotFoundError,
    "thread_not_found": errors.InvalidParamsError,
    "invalid_json": errors.JSONParseError,
}
Shape = Callable[[Any], Any]


async def answer(request: Request, caller: Principal, agent: str) -> Response:
    id = None
    try:
        body = await read_json(request)
        id = _id_of(body)
        result, shape = await _dispatch(request, caller, agent, body)
    except Exception as error:
        status, headers, failure = _failure(error)
        reply = _reply(id, error=failure)
    else:
        if isinstance(result, AsyncGenerator):
            return sse.response(_frames(id, result, shape))
        status, headers, reply = 200, {}, _reply(id, result=shape(result))
    return Response(encode_strict(reply), status, headers, "application/json")


def _id_of(body: Any) -> str | int:
    match body:
        case {"jsonrpc": "2.0", "method": str(), "id": str() | int() as id} if type(id) is not bool:
            if len(str(id)) > MAX_ID_CHARS:
                raise errors.InvalidRequestError(f"An id has at most {MAX_ID_CHARS} characters.")
            return id
    raise errors.InvalidRequestError('Send one object, with "jsonrpc": "2.0", an id and a method.')


async def _dispatch(
    request: Request, caller: Principal, agent: str, body: Json
) -> tuple[Any, Shape]:
    name, sent = body["method"], body.get("params", {})
    old = LEGACY_METHODS.get(name)
    if name in EXTENDED_CARD:
        raise errors.UnsupportedOperationError("There is no extended card.")
    if not (method := METHODS.get(old.name if old else name)):
        hint = f"It is now {RENAMED[name]}." if name in RENAMED else ""
        raise errors.MethodNotFoundError(f"There is no method {name[:100]!r}. {hint}".strip())
    needed = "0.3" if old else "1.0"
    if (request.headers.get("a2a-version") or "0.3").split(".")[:2] != needed.split("."):
        raise errors.VersionNotSupportedError(f"{name} needs the header A2A-Version: {needed}.")
    params = parse(body, method, old)
    call = Call(request, Gateway.of(request), caller, agent, old is not None, sent)
    return await method.answer(call, params), old.downgrade if old else lambda result: result


async def _frames(id: Any, updates: Updates, shape: Shape) -> AsyncIterator[bytes]:
    try:
        async with aclosing(updates):
            async for each in updates:
                yield sse.frame(_reply(id, result=shape(each))) if each else sse.HEARTBEAT
    except Exception as error:
        yield sse.frame(_reply(id, error=_failure(error)[2]))


def _failure(error: Exception) -> tuple[int, dict[str, str], Json]:
    """What HTTP itself has a status for keeps it."""
    status, headers = 200, {}
    if isinstance(error, ValidationError):
        reason = " ".join(explain_all(error.errors(), None)).replace("thread_id", "contextId")
        error = errors.InvalidParamsError(reason)
    if not isinstance(error, errors.A2AError):
        refusal = as_refusal(error)
        if not (kind := _kind_of(refusal)):
            status, headers = refusal.status, headers_of(refusal)
            kind = errors.InternalError if status >= 500 else errors.InvalidRequestError
        error = kind(f"[{refusal.code}] {refusal.message}".replace("Idempotency-Key", "messageId"))
    code = errors.JSON_RPC_ERROR_CODE_MAP[type(error)]
    return status, headers, {"code": code, "message": as_text(error.message[:MAX_REASON_CHARS])}


def _kind_of(refusal: RefusedError) -> type[errors.A2AError] | None:
    invalid = errors.InvalidParamsError if refusal.status in (400, 409, 422) else None
    return _ERROR_OF_CODE.get(refusal.code, invalid)


def _reply(id: Any, **outcome: Any) -> Json:
    return {"jsonrpc": "2.0", "id": id, **outcome}
