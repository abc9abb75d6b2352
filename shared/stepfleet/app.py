"""A project's Python side: the tools, runners and models that the fleet may use."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack, cast, overload

from stepfleet.jobs import (
    BINDING_NAME,
    DEFAULT_DEADLINE_SECONDS,
    MAX_DEADLINE_SECONDS,
    Consumer,
    Job,
)
from stepfleet.messages import ToolSpec
from stepfleet.models.model import Model
from stepfleet.runners.runner import Runner, require_runner
from stepfleet.tools.argument_schema import ArgumentSchema
from stepfleet.tools.function import Function, ToolOptions, tool
from stepfleet.tools.queue import QueueExecutor
from stepfleet.tools.tool import Tool

AGENT_NAME = r"^[a-zA-Z0-9._-]{1,128}$"


class App:
    def __init__(self) -> None:
        self.tools: dict[str, Tool] = {}
        self.runners: dict[str, Runner] = {}
        self.consumers: dict[str, Consumer] = {}
        self.callbacks: dict[str, Function] = {}
        self.models: dict[str, Model] = {}

    @overload
    def tool(self, function: Function, /, **options: Unpack[ToolOptions]) -> Tool: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[Function], Tool]: ...
    def tool(
        self, function: Function | None = None, /, **options: Unpack[ToolOptions]
    ) -> Tool | Callable[[Function], Tool]:
        """Like `@tool`, and manifests can then name the tool. Also takes a finished tool."""
        if function is None:
            return partial(self.tool, **options)
        if isinstance(function, Tool) and options:
            raise ValueError(f"{function.name!r} is already a tool; give its options to @tool")
        made = function if isinstance(function, Tool) else tool(function, **options)
        return _register(self.tools, "tool", made.name, made)

    def queue_tool(
        self,
        name: str,
        *,
        binding: str | None = None,
        description: str = "",
        args_schema: dict[str, Any] | None = None,
        deadline: float = DEFAULT_DEADLINE_SECONDS,
        wait: bool = True,
        idempotent: bool = False,
        fatal: bool = False,
    ) -> Tool:
        """A tool whose calls become jobs for the consumer of `binding`, by default `name`."""
        if not 0 < deadline <= MAX_DEADLINE_SECONDS:
            raise ValueError(f"deadline must be above 0 and at most {MAX_DEADLINE_SECONDS} seconds")
        arguments = ArgumentSchema(args_schema)
        executor = QueueExecutor(binding or name, self.consumers, arguments, wait)
        spec = ToolSpec(name, description, arguments.schema)
        return self.tool(Tool(spec, executor, deadline, idempotent=idempotent, fatal=fatal))

    def consumer[Handler: Callable[[Job], Any]](
        self, binding: str, *, concurrency: int = 8, idempotent: bool | None = None
    ) -> Callable[[Handler], Handler]:
        """Has `stepfleet consumer` serve a binding's jobs with a function, sync or async.

        `idempotent` says whether a job may run again after a crash; by default its tool decides.
        """
        if not (isinstance(binding, str) and re.fullmatch(BINDING_NAME, binding)):
            raise ValueError(
                'a consumer needs a binding, as in @app.consumer("crawl"): '
                "1-64 of a-z, A-Z, 0-9, '.', '_' and '-'"
            )
        if concurrency < 1:
            raise ValueError(f"concurrency of consumer {binding!r} must be at least 1")

        def register(handler: Handler) -> Handler:
            consumer = Consumer(binding, handler, concurrency, idempotent)
            _register(self.consumers, "consumer", binding, consumer)
            return handler

        return register

    def add(self, name: str, runner: Runner) -> Runner:
        """Serves a runner on the fleet under `name`."""
        if not re.fullmatch(AGENT_NAME, name):
            raise ValueError(f"name {name!r} must be 1-128 of a-z, A-Z, 0-9, '.', '_' and '-'")
        require_runner(runner)
        return _register(self.runners, "runner", name, runner)

    def callback[Callback: Function](self, function: Callback) -> Callback:
        """Lets a manifest name this function where its pattern takes one, such as `tot.score`."""
        _register(self.callbacks, "callback", function.__name__, cast(Function, function))
        return function

    def model(self, name: str, model: Model) -> Model:
        """Lets manifests and `default_model` name a model object."""
        return _register(self.models, "model", name, model)


def _register[T](table: dict[str, T], kind: str, name: str, item: T) -> T:
    if name in table:
        raise ValueError(f"this app already has a {kind} named {name!r}")
    table[name] = item
    return item
