"""A typed client for the gateway."""

import math
import time
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Any, Literal, Self, TypedDict, Unpack
from urllib.parse import quote, urlencode

import httpx
from pydantic import TypeAdapter

from stepfleet.approvals import Approval
from stepfleet.client.http import Attempts, Connection
from stepfleet.codec import decode, encode, encode_strict
from stepfleet.errors import ConfigError, RefusedError, StepfleetError
from stepfleet.events import LAST_EVENTS, Event
from stepfleet.runs import ApprovalStatus, InputMessage, OnBusy, Priority, Run, Status
from stepfleet.settings import load_settings
from stepfleet.sse import SseParser
from stepfleet.threads import Thread

POLL_SECONDS = 25
"""How long one request waits. Proxies often close a silent connection after 30 s."""
PAGE_SIZE = 200

Input = str | Sequence[InputMessage | Mapping[str, Any]] | None

_EVENT = TypeAdapter(Event)


class RunOptions(TypedDict, total=False):
    """The other fields of `POST /runs`."""

    thread_id: str | None
    on_busy: OnBusy
    context: Mapping[str, Any]
    metadata: Mapping[str, Any]
    priority: Priority
    webhook: Mapping[str, Any] | None


class Client:
    """What is left out comes from the settings: `STEPFLEET_URL` and `STEPFLEET_API_KEY`.

    After a 429, 502, 503, 504 or a dropped connection, a request that is safe to repeat is sent
    again for up to `retry_seconds`.
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, retry_seconds: float = 60
    ) -> None:
        if url is None or api_key is None:
            settings = load_settings()
            url = url or settings.url
            if api_key is None and settings.api_key:
                api_key = settings.api_key.get_secret_value()
        if not (api_key := (api_key or "").strip()):
            raise ConfigError("No API key. Start `stepfleet dev` here, or set STEPFLEET_API_KEY.")
        if not (api_key.isascii() and api_key.isprintable()):
            raise ConfigError("The API key has a character that no key has.")
        if not url.lower().startswith(("http://", "https://")):
            raise ConfigError("The gateway's URL must start with http:// or https://.")
        self._connection = Connection(url, api_key, retry_seconds)

    async def submit(
        self,
        agent: str,
        input: Input,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Makes one run, however often the request has to be sent."""
        key = idempotency_key or uuid.uuid4().hex
        if not (key.isascii() and key.isprintable()):
            raise StepfleetError("invalid_request", "idempotency_key must be printable ASCII.")
        body = {"agent": agent, "input": input, **options}
        return await self._run_from("POST", "/runs", body, {"idempotency-key": key})

    async def run(
        self,
        agent: str,
        input: Input,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Submits a run and returns it once it has ended, with whatever status."""
        run = await self.submit(agent, input, idempotency_key=idempotency_key, **options)
        return run if run.ended else await self.wait(run.id)

    async def get(self, run_id: str) -> Run:
        return await self._run_from("GET", _path("runs", run_id))

    async def wait(self, run_id: str, timeout: float | None = None) -> Run:
        """The run once it has ended. After `timeout` seconds, raises `TimeoutError`."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            seconds = max(0, min(POLL_SECONDS, deadline - time.monotonic()))
            run = await self._run_from("GET", f"{_path('runs', run_id)}?wait={seconds:.3f}")
            if run.ended:
                return run
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{run_id} is still {run.status}. It goes on.")

    async def stream(self, run_id: str, after: int = 0) -> AsyncGenerator[Event]:
        """Every event once, to the last, across dropped connections and restarts."""
        async with aclosing(self._event_batches(run_id, after)) as batches:
            async for batch in batches:
                for event in batch:
                    yield event

    async def _event_batches(self, run_id: str, after: int) -> AsyncGenerator[list[Event]]:
        path, attempts = f"{_path('runs', run_id)}/events", Attempts(self._connection)
        while True:
            headers = {"accept": "text/event-stream", "last-event-id": str(after)}
            parser, heard = SseParser(), False
            try:
                async with aclosing(self._connection.chunks("GET", path, headers)) as chunks:
                    async for chunk in chunks:
                        attempts, heard = Attempts(self._connection), True
                        if events := list(map(_EVENT.validate_json, parser.feed(chunk))):
                            after, last_type = events[-1].id, events[-1].type
                            yield events
                            if last_type in LAST_EVENTS:
                                return
                if not heard and await self._has_no_events_after(path, after):
                    return
                raise httpx.ReadError("the stream closed early")
            except (httpx.HTTPError, RefusedError) as failure:
                await attempts.pause_or_raise(failure, repeatable=True)

    async def runs(
        self,
        *,
        agent: str | None = None,
        status: Status | None = None,
        thread_id: str | None = None,
        created_after: datetime | None = None,
        created_before: datetime | None = None,
        limit: int | None = None,
    ) -> AsyncGenerator[Run]:
        """Newest first, a page at a time. A time with no zone is local."""
        query = {
            "agent": agent,
            "status": status,
            "thread_id": thread_id,
            "created_after": created_after and created_after.astimezone().isoformat(),
            "created_before": created_before and created_before.astimezone().isoformat(),
        }
        async for item in self.items("/runs", query, limit):
            yield Run.model_validate(item)

    async def cancel(self, run_id: str) -> Run:
        """Nothing new starts afterwards. The run may still be stopping."""
        return await self._run_from("POST", f"{_path('runs', run_id)}/cancel")

    async def retry(
        self, run_id: str, *, redo: Sequence[str] = (), limits: Mapping[str, Any] | None = None
    ) -> Run:
        """The run's one retry. `redo` has the paths of the unknown outcomes to call again."""
        body = {"redo": redo, "limits": limits}
        return await self._run_from("POST", f"{_path('runs', run_id)}/retry", body)

    async def approvals(
        self, *, status: ApprovalStatus | None = "pending", run_id: str | None = None
    ) -> AsyncGenerator[Approval]:
        async for item in self.items("/approvals", {"status": status, "run_id": run_id}):
            yield Approval.model_validate(item)

    async def decide(
        self,
        approval_id: str,
        status: Literal["approved", "denied"],
        *,
        note: str | None = None,
        edited_args: Mapping[str, Any] | None = None,
    ) -> Approval:
        body = {"status": status, "note": note, "edited_args": edited_args}
        path = f"{_path('approvals', approval_id)}/decide"
        return Approval.model_validate(await self.request("POST", path, body))

    async def thread(self, thread_id: str) -> Thread:
        """With all of its messages."""
        path = _path("threads", thread_id)
        thread = Thread.model_validate(await self.request("GET", path))
        while thread.next:
            page = Thread.model_validate(await self.request("GET", f"{path}?cursor={thread.next}"))
            thread.messages += page.messages
            thread.next = page.next
        return thread

    async def delete_thread(self, thread_id: str) -> None:
        """Erases it with its runs."""
        await self.request("DELETE", _path("threads", thread_id))

    async def request(self, method: str, path: str, body: Any = None) -> Any:
        """Any other route, with JSON both ways. Only a GET counts as safe to repeat."""
        repeatable = method.upper() == "GET"
        answer = await self._connection.read(method, path, {}, _json(body), repeatable=repeatable)
        return decode(answer) if answer else None

    async def items(
        self, path: str, query: Mapping[str, Any] | None = None, limit: int | None = None
    ) -> AsyncGenerator[Any]:
        """The items of any other list, across its pages."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        left = math.inf if limit is None else limit
        while left > 0:
            given["limit"] = min(left, PAGE_SIZE)
            page = await self.request("GET", f"{path}?{urlencode(given)}")
            for item in page["items"]:
                yield item
            if not page["next"]:
                return
            given["cursor"], left = page["next"], left - len(page["items"])

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _has_no_events_after(self, path: str, after: int) -> bool:
        page = await self.request("GET", f"{path}?after={after}&limit=1")
        return not (page["items"] or page["next"])

    async def _run_from(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Run:
        """Every route that answers with a run is safe to repeat."""
        read = self._connection.read(method, path, headers or {}, _json(body), repeatable=True)
        return Run.model_validate_json(await read)


def _path(kind: str, id: str) -> str:
    if not id.strip(".") or "/" in id:  # it would name another route
        raise RefusedError(404, "not_found", f"{id!r} is not an id.")
    return f"/{kind}/{quote(id, '')}"


def _json(body: Any) -> bytes:
    if body is None:
        return b""
    try:
        if (encoded := encode(body)) != encode_strict(body):
            raise ValueError("it has NaN or an infinity.")
        return encoded
    except ValueError as error:
        raise StepfleetError("invalid_request", f"This cannot be sent as JSON: {error}") from None
