"""A run's answer as a completion, whole or in chunks."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from stepfleet.codec import decode, text_of
from stepfleet.identity import Principal
from stepfleet.runs import Run
from stepfleet.store import runs
from stepfleet_gateway import sse
from stepfleet_gateway.answers import NoAnswerError, follow_until_answered, until_answered
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.live_text import LiveText, Piece
from stepfleet_gateway.openai.errors import error_body
from stepfleet_gateway.problems import as_refusal


def completion(run: Run) -> dict[str, Any]:
    message = {"role": "assistant", "content": text_of(run.output), "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
    return _head(run, "chat.completion") | {"choices": [choice], "usage": _usage(run)}


async def chunks(
    gateway: Gateway, caller: Principal, run: Run, *, with_usage: bool
) -> AsyncIterator[bytes]:
    head = _head(run, "chat.completion.chunk") | ({"usage": None} if with_usage else {})

    def chunk(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return sse.frame(head | {"choices": [choice]})

    yield chunk({"role": "assistant", "content": ""})
    try:
        gap = ""
        async with aclosing(_pieces(gateway, caller, run)) as pieces:
            async for piece in pieces:
                if piece is None:
                    yield sse.HEARTBEAT
                elif piece.text:
                    yield chunk({"content": piece.text if piece.continues else gap + piece.text})
                    gap = "\n\n"
        yield chunk({}, "stop")
        if with_usage:
            usage = _usage(await runs.get(gateway.store, caller, run.id))
            yield sse.frame(head | {"choices": [], "usage": usage})
    except Exception as error:
        yield sse.frame(error_body(as_refusal(error)))
    yield b"data: [DONE]\n\n"


async def _pieces(gateway: Gateway, caller: Principal, run: Run) -> AsyncGenerator[Piece | None]:
    """None is a heartbeat."""
    text, live = LiveText(), not await _may_replace_its_text(gateway, caller, run)
    async with aclosing(follow_until_answered(gateway, caller, run)) as batches:
        async for events in batches:
            if not events:
                yield None
            for piece in text.take(events) if live else ():
                yield piece
    run = await until_answered(gateway, caller, run)
    if rest := text.up_to(text_of(run.output)):
        yield rest
    elif not _means_the_same(text.sent, run.output):
        reason = f"The text so far was replaced, and is not the answer. Read /runs/{run.id}."
        raise NoAnswerError(409, "answer_replaced", reason, run)


async def _may_replace_its_text(gateway: Gateway, caller: Principal, run: Run) -> bool:
    """Chunks cannot be taken back, so such an agent's answer is sent when it is final."""
    manifest = (await gateway.project.catalog.resolve(caller.tenant, run.agent)).manifest
    spec = manifest.spec if manifest else None
    return bool(spec and (spec.output_schema or spec.model.confidence_escalation.enabled))


def _means_the_same(sent: str, output: Any) -> bool:
    with suppress(ValueError):
        return bool(decode(sent) == output)
    return False


def _head(run: Run, kind: str) -> dict[str, Any]:
    created = int(run.created_at.timestamp())
    return {"id": f"chatcmpl-{run.id}", "object": kind, "created": created, "model": run.agent}


def _usage(run: Run) -> dict[str, Any]:
    usage = run.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
    }
