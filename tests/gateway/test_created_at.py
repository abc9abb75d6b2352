import itertools
import time

from stepfleet.identity import Principal
from stepfleet.runs import RunRequest
from stepfleet.store import runs, submissions

CALLER = Principal("acme", "ada")


async def test_filters_agree_with_the_time_shown_when_the_clock_ticks_meanwhile(store, monkeypatch):
    monkeypatch.setattr(time, "time_ns", itertools.count(time.time_ns(), 1_000_000).__next__)
    request = RunRequest(agent="helper", input="hi")
    run = await submissions.accept(store, CALLER, request, submissions.Pin(), None)

    async def found(**times):
        return (await runs.search(store, CALLER, runs.RunFilter(**times), None, 10))[0]

    assert await found(created_after=run.created_at) == [run]
    assert await found(created_before=run.created_at) == []
