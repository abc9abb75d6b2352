"""Catches what pydantic's lax mode turns into a value that was not meant.

Strict mode would also refuse "5" for a number, which small models often send.
"""

import re
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, datetime, time
from math import isfinite
from typing import Any

from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError

from stepfleet.validation import field_name

NOT_A_TIME = "must be in ISO 8601, such as 2027-01-31T09:00:00Z"


def is_bare_number(sent: Any) -> bool:
    """Pydantic takes one for seconds since 1970, even 20270131."""
    return bool(re.fullmatch(r"[-+0-9.][0-9.]*([eE][-+]?[0-9]+)?", str(sent)))


def check_conversion(sent: Any, read: Any, place: tuple[str | int, ...] = ()) -> None:
    """`read` is what validation made of the JSON value `sent`."""
    reason = None
    if isinstance(read, RootModel):
        check_conversion(sent, read.root, place)
    elif isinstance(read, float) and not isfinite(read):
        reason = "must be a finite number"
    elif type(sent) is bool and type(read) in (int, float):
        reason = "must be a number, not true or false"
    elif type(read) in (datetime, date, time) and _was_read_as_seconds(sent, read):
        reason = NOT_A_TIME
    elif isinstance(sent, dict):
        members = _members(read)
        for name, each in sent.items():
            check_conversion(each, members.get(name), (*place, name))
    elif isinstance(sent, list) and isinstance(read, list | tuple | set | frozenset):
        for index, pair in enumerate(zip(sent, read, strict=False)):
            check_conversion(*pair, place=(*place, index))
    if reason:
        raise ValueError(f"{field_name(place) or 'It'}: {reason}.")


def _was_read_as_seconds(sent: Any, read: Any) -> bool:
    with suppress(ValidationError):  # a user's own validator may have read it another way
        return is_bare_number(sent) and TypeAdapter(type(read)).validate_python(sent) == read
    return False


def _members(read: Any) -> dict[str, Any]:
    """By their names in JSON. A dump would run the user's serializers, and fail on some sets."""
    if isinstance(read, BaseModel):
        members = dict(read)
        for name, field in type(read).model_fields.items():
            for alias in getattr(
                field.validation_alias, "choices", [field.validation_alias or name]
            ):
                members[str(alias)] = getattr(read, name)
        return members
    if is_dataclass(read):
        return {name: getattr(read, name, None) for name in read.__dataclass_fields__}
    return {str(key): each for key, each in read.items()} if isinstance(read, dict) else {}
