"""Deleting the runs that ended long ago."""

from datetime import timedelta

from stepfleet.store.connection import Store

_DELETIONS_A_CALL = 200
_MOST_RUNS = 20_000
"""Then cron's other duties get their turn."""


async def erase_runs_older_than(store: Store, age: timedelta) -> None:
    age_ms = age // timedelta(milliseconds=1)
    left = _MOST_RUNS
    while left > 0 and (erased := await store.call("erase_old_runs", age_ms, _DELETIONS_A_CALL)):
        left -= erased
