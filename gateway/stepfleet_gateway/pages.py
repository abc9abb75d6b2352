"""The shape of every list."""

from typing import Annotated

from fastapi import Depends, Query, Request
from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator

from stepfleet.conversions import NOT_A_TIME, is_bare_number
from stepfleet.errors import RefusedError, suggest
from stepfleet.ids import is_id

Limit = Annotated[int, Query(ge=1, le=1000)]


def _an_id(cursor: str | None) -> str | None:
    if cursor and not is_id(cursor):
        raise ValueError("must be the `next` of an earlier page")
    return cursor


IdCursor = Annotated[str | None, AfterValidator(_an_id)]


def _a_time(text: str | None) -> str | None:
    if is_bare_number(text):
        raise ValueError(NOT_A_TIME)
    return text


TimeFilter = Annotated[AwareDatetime | None, BeforeValidator(_a_time)]


class Page[T](BaseModel):
    items: list[T]
    next: str | None
    """The cursor for the following page, or null at the end."""


async def _refuse_unknown_filters(request: Request) -> None:
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name not in known:
            reason = f"{name[:100]}: unknown parameter. {suggest(name, known)}"
            raise RefusedError(422, "invalid_request", reason)


FILTERED = [Depends(_refuse_unknown_filters)]
"""A route's `dependencies`. A misspelt filter would otherwise pass for one that matches all."""
