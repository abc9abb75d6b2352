"""Paging through ids, which sort by time, in the sorted sets that index them."""

from collections.abc import Mapping

from stepfleet.store.connection import Store


def chosen(every: str, facets: Mapping[str, str | None]) -> list[str]:
    """The index of each facet that has a value or, if none has, `every`."""
    given = [f"{every}:{name}:{value}" for name, value in facets.items() if value is not None]
    return given or [every]


async def search(
    store: Store,
    indexes: list[str],
    cursor: str | None,
    limit: int,
    *,
    since: str | None = None,
    before: str | None = None,
) -> tuple[list[str], str | None]:
    """Ids that are in every index, newest first, and the next cursor.

    A page may be short; the list ends when no cursor comes back.
    """
    upper = min(filter(None, (cursor, before)), default=None)
    bounds = (f"({upper}" if upper else "+", f"[{since}" if since else "-")
    ids, following = await store.call("search", *bounds, limit, *indexes)
    return [id.decode() for id in ids], following.decode() if following else None
