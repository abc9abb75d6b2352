import asyncio
from datetime import timedelta

import pytest

from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.runs import RunRequest
from stepfleet.store import leases, retention, runs, submissions, threads
from stepfleet.store.entries import Commit, End
from stepfleet_cron.duties import duties

CALLER = Principal("acme", "a")
PIN = submissions.Pin("1", b"a definition")


async def accept(store, key=None, make_thread=False, **fields):
    request = RunRequest(agent="x", input="hi", **fields)
    return await submissions.accept(store, CALLER, request, PIN, key, make_thread=make_thread)


async def finish_next(store):
    [claim] = await leases.claim(store, "w", 1, 1)
    said = [("say", '{"role":"user","content":"hi"}', "pinned")] if claim.turn else []
    await leases.commit(store, claim, 1, 0, Commit(effects=said, transition=End("succeeded")))


async def keys(store):
    """But for the tenant's rate, which expires by itself within milliseconds."""
    return {key.decode() for key in await store.execute("KEYS", "*")} - {"stepfleet:t:acme:rate"}


async def test_an_expired_run_leaves_no_key_behind(store):
    await accept(store, key="once")
    await accept(store, make_thread=True)
    for _ in range(2):
        await finish_next(store)
    [duty] = [duty for duty in duties(store.settings) if duty.name == "old_runs"]
    before = await keys(store)
    await duty.perform(store, None)
    assert await keys(store) == before

    store.settings.run_retention_days = 1e-9
    await asyncio.gather(duty.perform(store, None), duty.perform(store, None))
    assert await keys(store) == set()


async def test_what_a_live_run_needs_and_a_named_thread_stay(store):
    old = await accept(store, thread_id="named")
    made = await accept(store, make_thread=True)
    for _ in range(2):
        await finish_next(store)
    await accept(store, thread_id=made.thread_id)
    await retention.erase_runs_older_than(store, timedelta(0))

    with pytest.raises(RefusedError, match="no run"):
        await runs.get(store, CALLER, old.id)
    for thread_id in ("named", made.thread_id):
        assert (await threads.get(store, CALLER, thread_id, 0, 10)).message_count == 1
    [live] = await leases.claim(store, "w", 1, 1)
    assert await leases.read_definition(store, live) == PIN.definition


async def test_erasing_a_thread_of_many_runs_leaves_no_key_behind(store):
    for _ in range(230):
        await accept(store, thread_id="long")
        await finish_next(store)
    await threads.erase(store, CALLER, "long")
    assert await keys(store) == set()
