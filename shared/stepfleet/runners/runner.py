"""What every runner is: an async function over a context, which can also run by itself."""

import asyncio
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from pydantic import ValidationError

from stepfleet.engine.context import Context
from stepfleet.engine.conversation import as_input
from stepfleet.engine.execution import Execution, RunInfo
from stepfleet.engine.listeners import Subscriptions
from stepfleet.engine.log import MemoryLog
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import RunError
from stepfleet.events import Event, Listener, Unsubscribe, probably_meant
from stepfleet.identity import LOCAL
from stepfleet.ids import new_id
from stepfleet.models.sent import SentRequests
from stepfleet.runners import options
from stepfleet.runners.spec import Spec
from stepfleet.runners.stock_listeners import StockListeners
from stepfleet.runs import InputMessage
from stepfleet.store.entries import End, History
from stepfleet.usage import Usage


@dataclass(frozen=True, slots=True)
class RunResult:
    output: Any
    usage: Usage
    run_id: str
    _history: History = field(default_factory=History, repr=False, compare=False)

    def requests(self) -> SentRequests:
        """What each model call was sent, by its path."""
        return SentRequests(self._history)


class RunFailedError(RunError):
    """A run in a script failed. `result` has what it had so far."""

    def __init__(self, error: dict[str, Any], result: RunResult) -> None:
        super().__init__(**error)
        self.result = result


class Recorder(Protocol):
    def on_event(self, event: Event) -> Any: ...


class Runner(ABC):
    @abstractmethod
    async def execute(self, ctx: Context, input: Any) -> Any:
        """Every effect goes through `ctx`, as a step. That alone makes a runner durable."""

    async def call(self, ctx: Context, input: Any) -> Any:
        """Runs as a part of the run that `ctx` belongs to."""
        if self._subscriptions:
            ctx.execution.listeners.add(ctx.path, self._subscriptions)
        return await self.execute(ctx, input)

    async def run(self, input: Any, *, context: dict[str, Any] | None = None) -> RunResult:
        """Runs here and now, with the log in memory and no server. `context` is for tools."""
        async with Runtime() as runtime:
            return await run_in_process(self, input, runtime, context=context)

    def run_sync(self, input: Any, *, context: dict[str, Any] | None = None) -> RunResult:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # a notebook has a loop already, and a thread can have only one
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(
                    copy_context().run, asyncio.run, self.run(input, context=context)
                ).result()
        return asyncio.run(self.run(input, context=context))

    async def stream(
        self, input: Any, *, context: dict[str, Any] | None = None
    ) -> AsyncGenerator[Event]:
        """Runs here and yields the events. A failure is raised after its `run.failed`.

        Closing the stream early stops the run.
        """
        events: asyncio.Queue[Event] = asyncio.Queue()
        async with Runtime() as runtime:
            run = asyncio.create_task(
                run_in_process(self, input, runtime, context=context, on_event=events.put_nowait)
            )
            run.add_done_callback(lambda _: events.shutdown())
            try:
                with suppress(asyncio.QueueShutDown):
                    while True:
                        yield await events.get()
                await run
            finally:
                run.cancel()
                await asyncio.gather(run, return_exceptions=True)

    def describe(self) -> dict[str, Any]:
        """The options and `children` that `get_spec` shows."""
        return {}

    def get_spec(self) -> Spec:
        return Spec({"type": type(self).__name__, **self.describe()})

    def on(self, type: str, listener: Listener) -> Unsubscribe:
        """Calls `listener` with this runner's events, in whichever process runs it.

        `type` is exact, `domain.*` or `*`.
        """
        if not (isinstance(type, str) and re.fullmatch(r"\*|[\w.-]+(\.\*)?", type)):
            raise ValueError(f"type must be an event's type, 'domain.*' or '*', not {type!r}")
        if meant := probably_meant(type):
            warnings.warn(f"No built-in event is {type!r}. Did you mean {meant!r}?", stacklevel=2)
        options.function("listener", listener)
        if (type, listener) not in self._subscriptions:
            self._subscriptions.append((type, listener))
        return lambda: self.off(type, listener)

    def off(self, type: str, listener: Listener) -> None:
        if (type, listener) in self._subscriptions:
            self._subscriptions.remove((type, listener))

    def attach(self, recorder: Recorder | Listener) -> Unsubscribe:
        """Gives every event to `recorder.on_event`, or to `recorder` if it is a function."""
        listener: Any = getattr(recorder, "on_event", recorder)
        options.function("recorder.on_event", listener)
        return self.on("*", listener)

    @property
    def enable(self) -> StockListeners:
        """`enable.logging()`, `enable.cost()` and `enable.status()`."""
        return StockListeners(self.on)

    @cached_property
    def _subscriptions(self) -> Subscriptions:
        return []


def require_runner(runner: object) -> None:
    if not isinstance(runner, Runner):
        raise ValueError(f"runner must be a Runner such as Agent, not {type(runner).__name__}")


async def run_in_process(
    runner: Runner,
    input: Any,
    runtime: Runtime,
    *,
    name: str = "",
    context: dict[str, Any] | None = None,
    on_event: Callable[[Event], None] | None = None,
) -> RunResult:
    run = RunInfo(new_id("run"), name or type(runner).__name__, LOCAL)
    log = MemoryLog(run.id, on_event)
    execution = Execution(run, runtime, log, History())
    execution.caller_context = context or {}
    execution.journal.add_event("run.queued", "", {"agent": run.agent})
    end = await execution.drive(runner.call(Context(execution), _as_submitted(input)))
    end = end or End("failed", error={"code": "internal", "message": "The log refused a commit."})
    result = RunResult(end.output, execution.journal.usage, run.id, log.history)
    if end.error:
        raise RunFailedError(end.error, result) from execution.failure
    return result


def _as_submitted(input: Any) -> Any:
    """Messages written as dicts are a conversation, as on the fleet. Other lists are data."""
    if isinstance(input, list) and input and all(isinstance(item, dict) for item in input):
        with suppress(ValidationError):
            messages = map(InputMessage.model_validate, input)
            return as_input([message.model_dump(exclude_defaults=True) for message in messages])
    return input
