"""Checks values against a JSON Schema that a user wrote."""

from itertools import islice
from typing import Any

from stepfleet.validation import MAX_PROBLEMS, field_name


class JsonSchema:
    """A wrong schema is a `ValueError`."""

    def __init__(self, schema: dict[str, Any]) -> None:
        import jsonschema_rs  # slow to load

        try:
            # Otherwise it would fetch a $ref from any host or file.
            self._validator = jsonschema_rs.validator_for(schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"not a valid JSON Schema: {str(error).splitlines()[0]}") from None

    def problems(self, value: Any, whole: str) -> str:
        """Empty if the value fits. `whole` names the value itself."""
        return " ".join(
            f"{field_name(error.instance_path) or whole}: {error.message[-300:]}."
            for error in islice(self._validator.iter_errors(value), MAX_PROBLEMS)
        )
