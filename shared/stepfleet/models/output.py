"""Structured output: an answer is validated, and a wrong one goes back to the model."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json

from stepfleet.codec import encode_strict
from stepfleet.conversions import check_conversion
from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.json_schema import JsonSchema
from stepfleet.messages import Message, without_reasoning
from stepfleet.models.model import Model, ModelRequest, Reply
from stepfleet.models.tokens import withdraw
from stepfleet.models.wrappers import Wrapper, after
from stepfleet.validation import explain_all

MAX_REPAIRS = 2

_FENCE = re.compile(r"^```(?:json)?[ \t\r]*$", re.MULTILINE | re.IGNORECASE)


class OutputType:
    """A pydantic type or a JSON Schema. A wrong one is a `ValueError`."""

    def __init__(self, output: Any) -> None:
        self._validate: Callable[[str], Any]
        if isinstance(output, dict):
            self.schema, self._validate = output, _schema_validator(output)
        else:
            self.schema, self._validate = _type_validator(output)
        self.instruction = (
            "Give your final answer as JSON alone, with no other text. "
            f"It must match this JSON Schema:\n{encode_strict(self.schema).decode()}"
        )

    def check(self, text: str) -> dict[str, Any]:
        """`{"value": ...}`, or `{"problem": ...}` in words for the model."""
        text = without_reasoning(text)
        if len(parts := _FENCE.split(text)) == 3:
            text = parts[1]
        try:
            return {"value": self._validate(text)}
        except ValidationError as error:
            return {"problem": " ".join(explain_all(error.errors(), None))}
        except ValueError as error:
            return {"problem": str(error)}


def _type_validator(output: Any) -> tuple[dict[str, Any], Callable[[str], Any]]:
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(output)
        schema = adapter.json_schema()
    except PydanticUserError:
        raise ValueError("output must be a pydantic type, or a JSON Schema as a dict") from None

    def validate(text: str) -> Any:
        value = adapter.validate_json(text)
        check_conversion(from_json(text), value)
        return adapter.dump_python(value, mode="json", by_alias=True)

    return schema, validate


def _schema_validator(schema: dict[str, Any]) -> Callable[[str], Any]:
    compiled = JsonSchema(schema)

    def validate(text: str) -> Any:
        try:
            value = from_json(text, allow_inf_nan=False)
        except ValueError as error:
            raise ValueError(f"It is not JSON: {error}.") from None
        if problems := compiled.problems(value, "The answer"):
            raise ValueError(problems)
        check_conversion(value, value)
        return value

    return validate


class _Structured(Wrapper):
    def __init__(self, model: Model | str, output: OutputType) -> None:
        super().__init__(model)
        self._output = output

    async def generate(self, ctx: Context, request: ModelRequest) -> Reply:
        system = "\n\n".join(filter(None, (request.system, self._output.instruction)))
        request, place = replace(request, system=system, output_schema=self._output.schema), ctx
        for repairs in count():
            reply = await super().generate(place, request)
            if (reply.tool_calls and request.tools) or reply.stop_reason != "end":
                return reply
            # A step, since a user's validator may answer otherwise on a replay.
            check = partial(ctx.invoke, self._output.check, reply.text)
            checked = await after(place, reply.path, "output").step("output", check)
            if "value" in checked:
                return replace(reply, parsed=(checked["value"],))
            problem = checked["problem"]
            if repairs == MAX_REPAIRS:
                ctx.keep_partial(reply.text)
                message = f"The answer did not fit its schema after {repairs} repairs. {problem}"
                raise RunError("invalid_output", message, path=ctx.path)
            place = after(place, reply.path, "repair")
            if place.emit("model.repair", problem=problem):
                withdraw(ctx, reply.path)
            again = Message("user", f"That answer is not valid. {problem} Send the JSON again.")
            wrong = replace(reply.message, tool_calls=())
            request = replace(request, messages=[*request.messages, wrong, again])
        raise AssertionError("the repairs are bounded")


def with_output(model: Model | str, output: Any) -> Model:
    """A model whose final replies have the validated value as their `output`."""
    return _Structured(model, OutputType(output))
