"""A tool's arguments, described by a pydantic model."""

from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from stepfleet.codec import encode
from stepfleet.errors import ToolError
from stepfleet.validation import explain_all


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    return {name: value for name, value in schema.items() if name not in ("title", "description")}


def validated[M: BaseModel](model: type[M], arguments: dict[str, Any]) -> M:
    try:
        return model.model_validate_json(encode(arguments))
    except ValidationError as error:
        problems = " ".join(explain_all(error.errors(), model))
        raise ToolError(problems, "invalid_arguments") from None


class _WithoutTitles(GenerateJsonSchema):
    """Titles only repeat the names, and are paid for on every model call."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
