"""From a request's JSON to the SDK's types."""

from typing import Any

from a2a.utils.errors import InvalidParamsError
from google.protobuf.descriptor import Descriptor
from google.protobuf.json_format import ParseDict, ParseError
from pydantic import ValidationError

from stepfleet.a2a.tasks import Json
from stepfleet_gateway.a2a.methods import LegacyMethod, Method

_FREE_FORM = ("data", "metadata")
_NOT_OBJECTS = ("Value", "Timestamp")


def parse(body: Json, method: Method, old: LegacyMethod | None) -> Any:
    body = _hollowed(body)
    if not isinstance(sent := body.get("params", {}), dict):
        raise InvalidParamsError("params must be an object.")
    try:
        if old:
            return old.upgrade(old.request.model_validate(body))
        _check(sent, method.params.DESCRIPTOR, "params")
        return ParseDict(sent, method.params(), ignore_unknown_fields=True)
    except ValidationError:
        raise
    except (ParseError, ValueError, TypeError, LookupError, OverflowError) as error:
        raise InvalidParamsError(str(error)) from None


def _hollowed(value: Any) -> Any:
    """Empties what protobuf may find too deep or too large. `Call.sent` has it whole."""
    if isinstance(value, list):
        return [_hollowed(each) for each in value]
    if isinstance(value, dict):
        return {
            name: type(each)() if name in _FREE_FORM else _hollowed(each)
            for name, each in value.items()
        }
    return value


def _check(sent: Any, kind: Descriptor, place: str) -> None:
    """While it skips unknown fields, protobuf also skips a misspelt enum, or text for an object."""
    if not isinstance(sent, dict):
        raise InvalidParamsError(f"{place} must be an object.")
    for field in kind.fields:
        if (value := sent.get(field.json_name, sent.get(field.name))) is None:
            continue
        here, enum, inner = f"{place}.{field.json_name}", field.enum_type, field.message_type
        if enum:
            names = [each.name for each in enum.values]
            if value not in names and not (type(value) is int and value in enum.values_by_number):
                raise InvalidParamsError(f"{here} must be one of: {', '.join(names[1:])}.")
        elif inner and inner.name not in _NOT_OBJECTS:
            if field.default_value != []:  # `is_repeated` is newer than the SDK's oldest protobuf
                _check(value, inner, here)
            elif isinstance(value, list):
                for index, each in enumerate(value):
                    _check(each, inner, f"{here}[{index}]")
