import asyncio
from datetime import timedelta

import pytest

from stepfleet import ConfigError
from stepfleet.engine.branches import gather
from stepfleet.engine.context import Context
from stepfleet.engine.execution import Execution, RunInfo
from stepfleet.engine.log import MemoryLog
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.runs import RetryRequest, RunRequest
from stepfleet.store import artifacts, checks, leases, retention, retries, runs, submissions
from stepfleet.store.entries import Commit, End, History, Park, event_line

ACME = Principal("acme", "a")


async def accept(store, caller=ACME, priority="interactive"):
    request = RunRequest(agent="x", input="hi", priority=priority)
    return await submissions.accept(store, caller, request, submissions.Pin(), None)


async def claimed(store):
    await accept(store)
    return (await leases.claim(store, "w", 1, 1))[0]


def one_event(transition=None):
    return Commit(events=[event_line("test", "", {})], transition=transition)


async def test_a_repeated_commit_is_written_once(store):
    claim = await claimed(store)
    for _ in range(2):
        assert await leases.commit(store, claim, 1, 0, one_event()) == (True, [])
    assert await runs.count_events(store, "acme", claim.run_id) == 2


async def test_a_retry_keeps_the_artifacts_of_the_run_that_it_repeats(store):
    claim = await claimed(store)
    kept = ("keep_artifact", "art_1", '{"media_type":"text/plain","length":2,"is_text":true}', "hi")
    await leases.commit(store, claim, 1, 0, Commit(effects=[kept], transition=End("cancelled")))
    ended = await runs.get(store, ACME, claim.run_id)
    await retries.accept(store, ACME, ended, RetryRequest(), retries.Carried(b"", {}, [], {}))
    await retention.erase_runs_older_than(store, timedelta(0))
    assert await (await artifacts.find(store, ACME, "art_1")).window(0, 2) == "hi"

    [retry] = await leases.claim(store, "w", 1, 1)
    await leases.commit(store, retry, 1, 0, one_event(End("succeeded")))
    await retention.erase_runs_older_than(store, timedelta(0))
    with pytest.raises(RefusedError):
        await artifacts.find(store, ACME, "art_1")
    assert not await store.execute("EXISTS", store.key("acme", "artifact-bytes"))


async def test_only_the_approvals_of_abandoned_branches_are_closed(store):
    async def fail():
        raise ValueError("no")

    log = MemoryLog("run_1")
    execution = Execution(RunInfo("run_1", "x", ACME), Runtime(), log, History())
    sent, write = [], log.write
    log.write = lambda commit, seen: sent.extend(commit.effects) or write(commit, seen)
    await execution.drive(gather(Context(execution).child("in"), [fail, fail]))

    paths = ["in/a/call-0", "inner/call-0"]
    asks = [
        ("request_approval", f"a{n}", "9000", "t", p, '{"a":1}', "{}") for n, p in enumerate(paths)
    ]
    await leases.commit(store, await claimed(store), 1, 0, Commit(effects=[*asks, *sent]))
    assert await store.execute("ZRANGE", store.key("acme", "approvals:status:pending"), 0, -1) == [
        b"a1"
    ]


async def test_an_old_fence_can_neither_write_nor_renew(store):
    await checks.require_fit(store)
    store.settings.lease_seconds = 0.001
    old = await claimed(store)
    while not await leases.sweep(store):
        await asyncio.sleep(0.001)
    [new] = await leases.claim(store, "w", 1, 1)
    assert await leases.commit(store, old, 1, 0, one_event(End("succeeded"))) == (False, [])
    assert await leases.renew(store, [old, new]) == [None, 0]
    assert await runs.count_events(store, "acme", old.run_id) == 1


async def test_a_run_with_an_unseen_signal_does_not_park(store):
    claim = await claimed(store)
    await runs.signal(store, "acme", claim.run_id, "answer", 1)
    parking = Commit(transition=Park([], None, signals_seen=0))
    assert await leases.commit(store, claim, 1, 0, parking) == (True, [["answer", 1]])


async def test_tenants_take_turns_and_batch_runs_go_last(store):
    batch = await accept(store, priority="batch")
    for _ in range(20):
        await accept(store)
    other = await accept(store, Principal("other", "b"))
    order = [claim.run_id for claim in await leases.claim(store, "w", 99, 99)]
    assert order.index(other.id) <= 2
    assert order[-1] == batch.id


async def test_an_ended_run_leaves_nothing_but_its_record(store, redis_server):
    claim = await claimed(store)
    await runs.signal(store, "acme", claim.run_id, "answer")
    await leases.commit(store, claim, 1, 0, one_event(End("succeeded")))
    assert not await runs.signal(store, "acme", claim.run_id, "late")
    keys = {key for key in redis_server.client.scan_iter() if ":acme:runs" not in key}
    keys.discard("stepfleet:t:acme:rate")  # it expires by itself within milliseconds
    assert keys == {claim.key, f"{claim.key}:log", "stepfleet:finished"}


@pytest.mark.parametrize(
    ("name", "value", "relaxed_accepts"),
    [
        ("maxmemory-policy", "allkeys-lru", False),
        ("appendfsync", "everysec", True),
        ("appendonly", "no", True),
    ],
)
async def test_a_redis_that_may_lose_work_is_refused(
    store, redis_server, name, value, relaxed_accepts
):
    redis_server.client.config_set(name, value)
    with pytest.raises(ConfigError, match=name):
        await checks.require_fit(store)
    store.settings.redis_durability = "relaxed"
    if relaxed_accepts:
        await checks.require_fit(store)
    else:
        with pytest.raises(ConfigError, match=name):
            await checks.require_fit(store)


async def test_a_redis_that_hides_its_settings_is_refused(store, redis_server):
    redis_server.client.execute_command("ACL SETUSER default -config")
    with pytest.raises(ConfigError, match="does not show"):
        await checks.require_fit(store)


async def test_a_newer_store_format_is_refused(store, redis_server):
    redis_server.client.hset("stepfleet:server", "format", 99)
    with pytest.raises(ConfigError, match="format 99"):
        await checks.require_fit(store)
