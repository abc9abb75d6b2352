"""A run on a thread, as one request and its answer."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, Self

from fastapi import APIRouter, Header, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, model_validator

from stepfleet.codec import text_of
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.runs import InputMessage, OnBusy, Run, RunRequest, ThreadId, check_messages
from stepfleet.store.threads import StoredThread
from stepfleet.threads import ThreadMessage
from stepfleet.validation import Strict
from stepfleet_gateway import sse
from stepfleet_gateway.answers import follow_until_answered, until_answered
from stepfleet_gateway.auth import Submitter
from stepfleet_gateway.bodies import documented_body, read_body
from stepfleet_gateway.disconnects import while_connected
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.problems import as_refusal

router = APIRouter(tags=["chat"])

IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]


class ChatRequest(Strict):
    manifest: str = Field(min_length=1, max_length=128)
    """The agent's name."""
    messages: list[InputMessage] = Field(min_length=1)
    thread_id: ThreadId | None = None
    """Without one, the server makes a thread that starts with all of `messages`."""
    on_busy: OnBusy = "enqueue"
    context: dict[str, Any] = Field({}, repr=False)
    metadata: dict[str, Any] = {}

    @model_validator(mode="after")
    def _messages_can_be_answered(self) -> Self:
        check_messages(self.messages, "messages", on_thread=self.thread_id is not None)
        return self


class ChatAnswer(BaseModel):
    messages: list[ThreadMessage]
    """What this run added to the thread, from the question to the answer."""
    final: ThreadMessage
    thread_id: str | None
    """Null for an agent that keeps no thread. `messages` is then the answer alone."""
    run_id: str


@router.post("/chat", openapi_extra=documented_body(ChatRequest))
async def chat(
    request: Request, caller: Submitter, idempotency_key: IdempotencyKey = None
) -> ChatAnswer:
    """If the run fails or stays parked, the problem has `run_id` and `thread_id`."""
    run = await _submit(request, caller, idempotency_key)
    return await while_connected(request, _answer(Gateway.of(request), caller, run))


@router.post(
    "/chat/stream",
    response_class=StreamingResponse,
    responses=sse.RESPONSES,
    openapi_extra=documented_body(ChatRequest),
)
async def stream_chat(
    request: Request, caller: Submitter, idempotency_key: IdempotencyKey = None
) -> StreamingResponse:
    """The run's events, then `chat.answer` with what `/chat` would give, or `chat.error`."""
    run = await _submit(request, caller, idempotency_key)
    headers = {"x-run-id": run.id, "x-thread-id": run.thread_id or ""}
    return sse.response(_frames(Gateway.of(request), caller, run), headers)


async def _submit(request: Request, caller: Principal, idempotency_key: str | None) -> Run:
    fields = dict(await read_body(request, ChatRequest))
    wanted = RunRequest(agent=fields.pop("manifest"), input=fields.pop("messages"), **fields)
    return await Gateway.of(request).submit(
        caller, wanted, idempotency_key=idempotency_key, make_thread=True
    )


async def _answer(gateway: Gateway, caller: Principal, run: Run) -> ChatAnswer:
    run = await until_answered(gateway, caller, run)
    if (thread_id := run.thread_id) is None:
        final = ThreadMessage(role="assistant", content=text_of(run.output))
        return ChatAnswer(messages=[final], final=final, thread_id=None, run_id=run.id)
    messages = await StoredThread(gateway.store, caller.tenant, thread_id).said_by(run.id)
    if not messages:
        raise RefusedError(404, "thread_not_found", "The thread was erased meanwhile.")
    return ChatAnswer(messages=messages, final=messages[-1], thread_id=thread_id, run_id=run.id)


async def _frames(gateway: Gateway, caller: Principal, run: Run) -> AsyncIterator[bytes]:
    try:
        async with aclosing(follow_until_answered(gateway, caller, run)) as batches:
            async for events in batches:
                yield sse.event_frames(events)
        type, data = "chat.answer", (await _answer(gateway, caller, run)).model_dump()
    except Exception as error:
        type, refusal = "chat.error", as_refusal(error)
        data = {"code": refusal.code, "detail": refusal.message}
        data |= {"run_id": run.id, "thread_id": run.thread_id}
    yield sse.frame({"type": type, "run_id": run.id, "data": data})
