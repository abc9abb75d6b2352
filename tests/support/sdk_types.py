"""Holds JSON to an SDK's `TypedDict`s. Pydantic would pass over their `Iterable`s unread."""

import types
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict


@cache
def _fields(shape):
    return get_type_hints(shape, include_extras=True)


def conform(value, shape, at="body"):
    origin, arguments = get_origin(shape), get_args(shape)
    if hasattr(shape, "__value__"):
        conform(value, shape.__value__, at)
    elif origin in (Required, Annotated):
        conform(value, arguments[0], at)
    elif origin in (Union, types.UnionType):
        reasons = []
        for option in arguments:
            try:
                return conform(value, option, at)
            except AssertionError as error:
                reasons.append(str(error))
        raise AssertionError(max(reasons, key=lambda reason: reason.partition(" ")[0].count(".")))
    elif origin is Literal:
        assert value in arguments, f"{at} is none of {arguments}"
    elif is_typeddict(shape):
        assert isinstance(value, dict), f"{at} is no object"
        fields = _fields(shape)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        assert required <= set(value), f"{at} lacks {required - set(value)}"
        assert set(value) <= set(fields), f"{at} has unknown {set(value) - set(fields)}"
        for name, item in value.items():
            conform(item, fields[name], f"{at}.{name}")
    elif origin and issubclass(origin, Mapping):
        assert isinstance(value, dict), f"{at} is no object"
    elif origin and issubclass(origin, Iterable):
        assert isinstance(value, list), f"{at} is no list"
        for index, item in enumerate(value):
            conform(item, arguments[0], f"{at}.{index}")
    elif shape not in (Any, object):
        assert isinstance(value, (int, float) if shape is float else shape), f"{at} is no {shape}"
    return None
