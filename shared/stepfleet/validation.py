"""Checks input from outside, and words pydantic's errors to name the field and the fix."""

import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from stepfleet.errors import suggest

MAX_PROBLEMS = 20


class Strict(BaseModel):
    """Input from outside: an unknown field is a mistake, not something to skip."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


def field_name(location: Sequence[str | int]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in location)
    return "".join(parts).removeprefix(".")


def explain(error: Mapping[str, Any], model: type[BaseModel] | None) -> str:
    """One problem. The value is left out, since it may be a secret."""
    location, reason = error["loc"], reason_for(error, model)
    return f"{field_name(location)}: {reason}" if location else reason


def reason_for(error: Mapping[str, Any], model: type[BaseModel] | None) -> str:
    if error["type"] == "extra_forbidden":
        *parents, name = error["loc"]
        siblings = fields_at(model, parents)
        return f"unknown field. {suggest(str(name), siblings)}" if siblings else "unknown field."
    if error["type"] == "missing":
        return "this field is required."
    return str(error["msg"]).removeprefix("Value error, ").rstrip(".") + "."


def explain_all(errors: Iterable[Mapping[str, Any]], model: type[BaseModel] | None) -> list[str]:
    return [explain(error, model) for error, _ in zip(errors, range(MAX_PROBLEMS), strict=False)]


def fields_at(model: type[BaseModel] | None, location: Sequence[str | int]) -> list[str]:
    for part in location:
        if model and isinstance(part, str) and part in model.model_fields:
            model = model_in(model.model_fields[part].annotation)
    return [field.alias or name for name, field in model.model_fields.items()] if model else []


def model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(model_in, typing.get_args(annotation))), None)
