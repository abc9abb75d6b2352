"""Checks of a runner's options. Each error names the option."""

import math
import re
from typing import Any

from stepfleet.models.model import Model

_ID = re.compile(r"[\w.-]{1,128}")


def whole_number(option: str, value: Any, at_least: int = 1) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < at_least:
        raise ValueError(f"{option} must be a whole number, at least {at_least}, not {value!r}")
    return value


def number(option: str, value: Any) -> float:
    if not isinstance(value, int | float) or isinstance(value, bool) or not 0 <= value < math.inf:
        raise ValueError(f"{option} must be a number, at least 0, not {value!r}")
    return value


def one_of(option: str, value: Any, *allowed: str) -> None:
    if value not in allowed:
        raise ValueError(f"{option} must be {' or '.join(map(repr, allowed))}, not {value!r}")


def function(option: str, value: Any) -> None:
    if not callable(value):
        raise ValueError(f"{option} must be a function, not {type(value).__name__}")


def text(option: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{option} must be some text, not {value!r}")
    return value


def model(option: str, value: Any) -> Model | str:
    if not (isinstance(value, Model) or (isinstance(value, str) and value)):
        raise ValueError(f"{option} must be a model or its name, not {value!r}")
    return value


def step_id(option: str, value: Any) -> str:
    """An id becomes part of a path."""
    if not isinstance(value, str) or not _ID.fullmatch(value):
        raise ValueError(f"{option}: id {value!r} must be 1-128 letters, digits, '.', '_' or '-'")
    return value
