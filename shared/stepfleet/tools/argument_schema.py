"""The arguments of a tool that has a JSON Schema in place of a signature."""

from typing import Any

from stepfleet.errors import ConfigError, ToolError
from stepfleet.json_schema import JsonSchema


class ArgumentSchema:
    def __init__(self, schema: dict[str, Any] | None) -> None:
        self.schema = schema or {"type": "object"}
        try:
            self._compiled = JsonSchema(self.schema)
        except ValueError as error:
            raise ConfigError(str(error)) from None

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if problems := self._compiled.problems(arguments, "arguments"):
            raise ToolError(problems, "invalid_arguments")
        return arguments
