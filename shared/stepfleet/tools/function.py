"""`@tool`: a typed Python function as a tool."""

import inspect
import typing
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Annotated, Any, TypedDict, Unpack, overload

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from stepfleet.engine.context import Context
from stepfleet.messages import ToolSpec
from stepfleet.tools.arguments import schema_of, validated
from stepfleet.tools.tool import Tool, ToolContext, Transport

Function = Callable[..., Any]


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    timeout: float
    idempotent: bool
    fatal: bool


@overload
def tool(function: Function, /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Function], Tool]: ...
def tool(
    function: Function | None = None, /, **options: Unpack[ToolOptions]
) -> Tool | Callable[[Function], Tool]:
    """The signature gives the schema and the docstring the description."""
    if function is None:
        return partial(tool, **options)
    executor = FunctionExecutor(function)
    rest: dict[str, Any] = dict(options)
    name = rest.pop("name", None) or function.__name__
    description = rest.pop("description", executor.description)
    return Tool(ToolSpec(name, description, executor.schema), executor, function=function, **rest)


class FunctionExecutor:
    transport: Transport = "local"
    context_type: type = ToolContext
    """A parameter of this type is hidden from the model, and gets `context_for`."""

    def __init__(self, function: Function) -> None:
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        descriptions = {parameter.arg_name: parameter.description for parameter in doc.params}
        self.description = (doc.description or "").strip()
        self._function = function
        self._context_parameter: str | None = None
        self._parameter_of: dict[str, str] = {}
        hints = _resolve_type_hints(function)
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ValueError(
                    f"tool {function.__name__!r} needs named parameters, not {parameter}"
                )
            if hints.get(name) is self.context_type:
                self._context_parameter = name
                continue
            # Under an alias, a parameter may be called `json` or `schema` like pydantic's methods.
            field = f"p{len(fields)}"
            self._parameter_of[field] = name
            described: dict[str, Any] = {"description": d} if (d := descriptions.get(name)) else {}
            annotation = Annotated[hints.get(name, Any), Field(alias=name, **described)]  # type: ignore[valid-type]
            fields[field] = (
                annotation,
                ... if parameter.default is parameter.empty else parameter.default,
            )
        try:
            self._model: type[BaseModel] = create_model(
                "Arguments", __config__=ConfigDict(extra="forbid"), **fields
            )
            self.schema = schema_of(self._model)
        except PydanticUserError as error:
            reason = error.message.partition(". ")[0]
            raise ValueError(
                f"tool {function.__name__!r} takes a non-JSON type: {reason}"
            ) from None

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        values = validated(self._model, arguments).__dict__
        return {name: values[field] for field, name in self._parameter_of.items()}

    async def execute(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        if self._context_parameter:
            arguments = {**arguments, self._context_parameter: self.context_for(ctx)}
        return await ctx.invoke(self._function, **arguments)

    def context_for(self, ctx: Context) -> Any:
        # A change by one call would be gone after a resume, so no other call sees it.
        sent = deepcopy(ctx.execution.caller_context)
        run, thread_id = ctx.run, ctx.conversation.thread_id
        return ToolContext(ctx.idempotency_key, run.id, run.principal, thread_id, sent)


def _resolve_type_hints(function: Function) -> dict[str, Any]:
    """Evaluates the annotations of `function`, which Python defers until they are read."""
    try:
        return typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise ValueError(
            f"tool {function.__name__!r} has an annotation with the undefined name {error.name!r}. "
            "Define or import it above the tool, and not under TYPE_CHECKING."
        ) from None
