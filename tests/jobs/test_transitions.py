"""Whatever befalls a job, and in whatever order, it ends once."""

import asyncio
import random
import signal
from contextlib import suppress

import pytest

from stepfleet.codec import encode
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.runs import RunRequest
from stepfleet.store import audit, checks, jobs, leases, runs, submissions
from stepfleet.store.entries import Commit, End

ACME = Principal("acme", "a")


async def dispatch(store, job_id, *, idempotent=False, wait=True):
    """The claim on a run that has just committed a job."""
    await submissions.accept(
        store, ACME, RunRequest(agent="x", input="hi"), submissions.Pin(), None
    )
    [held] = await leases.claim(store, "w", 1, 1)
    about = {"binding": "b", "tool": "t", "tool_call_id": "c", "arguments": {}}
    message = encode({**about, "job_id": job_id, "run_id": held.run_id}).decode()
    fields = ["message", message, "binding", "b", "tool", "t", "path", "p", "delivery", "broker"]
    fields += ["idempotent", str(int(idempotent)), "wait", str(int(wait))]
    commit = Commit(effects=[("dispatch_job", job_id, "600000", *fields)])
    for _ in range(2):
        await leases.commit(store, held, 1, 0, commit)
    return held


async def status(store, job_id):
    return (await jobs.get(store, "acme", job_id))[0].status


async def live_through(store, seed):
    rng, job_id = random.Random(seed), f"job_{seed}"
    idempotent = rng.random() < 0.5
    held = await dispatch(store, job_id, idempotent=idempotent)
    granted, accepted = set(), set()

    async def claim(name):
        granted.add((name, await jobs.claim(store, "acme", job_id, jobs.Lease(name, 0, None))))

    async def finish(name):
        await jobs.finish(store, "acme", job_id, jobs.JobResult(content=name), name)
        accepted.add(name)

    async def pass_deadline(_):
        key = store.key("acme", "job", job_id)
        await store.execute("HSET", key, "deadline", 1)
        await store.execute("ZADD", "stepfleet:jobs:deadlines", "XX", 1, key)

    async def end_run(_):
        await leases.commit(store, held, 2, 0, Commit(transition=End("cancelled")))

    moves = [
        *[claim, lambda _: jobs.take_back_lapsed(store)] * 4,
        lambda name: jobs.renew(store, "acme", job_id, name),
        lambda _: jobs.expire_overdue(store),
        lambda _: jobs.resend_lost(store, "b", queue_is_empty=True),
        pass_deadline,
        finish,
    ]
    for move in [*rng.choices(moves, k=rng.randrange(25)), end_run]:
        with suppress(RefusedError):
            await move(rng.choice("ab"))

    job, _ = await jobs.get(store, "acme", job_id)
    assert len(granted) == job.attempts <= (jobs.MAX_ATTEMPTS if idempotent else 1)
    assert accepted == ({job.result.content} if job.status == "succeeded" else set())
    unknown = bool(granted and not accepted and not idempotent)
    assert (job.result.error == "outcome_unknown") == unknown
    rows, _ = await audit.search(store, "acme", audit.AuditFilter(run_id=held.run_id), None, 9)
    ending = "queue_complete" if accepted else "queue_expired"
    assert [row.event_type for row in rows] == [ending, "queue_dispatch"]
    return job.status


async def test_a_job_ends_once_and_an_unsafe_one_is_claimed_at_most_once(store):
    await checks.require_fit(store)
    endings = {await live_through(store, seed) for seed in range(120)}
    assert endings == {"succeeded", "expired", "lost", "cancelled"}
    assert await store.execute("KEYS", "*:jobs:*") == [b"stepfleet:jobs:bindings"]


async def test_a_job_that_keeps_losing_its_consumer_is_given_up(store):
    await checks.require_fit(store)
    await dispatch(store, "job_1", idempotent=True)
    for attempt in range(jobs.MAX_ATTEMPTS):
        assert await jobs.claim_next(store, "acme", "b", jobs.Lease(str(attempt), 0, None))
        await jobs.take_back_lapsed(store)
    job, _ = await jobs.get(store, "acme", "job_1")
    assert (job.status, job.result.error) == ("lost", "transport_unavailable")


async def test_no_job_starts_once_its_runs_cancel_is_stored(store):
    held = await dispatch(store, "job_1")
    await runs.cancel(store, "acme", held.run_id)
    with pytest.raises(RefusedError, match="its run ended"):
        await jobs.claim(store, "acme", "job_1", jobs.Lease("c", 60, None))


@pytest.mark.parametrize(("ending", "left"), [("failed", "queued"), ("cancelled", "cancelled")])
async def test_only_a_cancel_closes_a_job_that_nothing_waits_for(store, ending, left):
    held = await dispatch(store, "job_1", wait=False)
    await leases.commit(store, held, 2, 0, Commit(transition=End(ending)))
    assert await status(store, "job_1") == left


async def test_in_a_busy_queue_only_an_overtaken_message_is_sent_again(store, monkeypatch):
    monkeypatch.setattr(jobs, "RESEND_GRACE_MS", 1)
    for job_id in ("job_1", "job_2", "job_3"):
        await dispatch(store, job_id)
        await asyncio.sleep(0.005)
    sent = []
    store.on_hint["job"] = sent.append
    await jobs.resend_lost(store, "b", queue_is_empty=False)
    assert sent == []
    await jobs.claim(store, "acme", "job_2", jobs.Lease("c", 60, None))
    await jobs.resend_lost(store, "b", queue_is_empty=False)
    assert len(sent) == 1 and "job_1" in sent[0]


async def test_a_sweep_does_no_more_for_many_waiting_jobs_than_for_one(store, redis_server):
    async def commands_in_a_sweep():
        redis_server.client.config_resetstat()
        await jobs.expire_overdue(store)
        await jobs.take_back_lapsed(store)
        await jobs.resend_lost(store, "b", queue_is_empty=False)
        return {
            name: row["calls"] for name, row in redis_server.client.info("commandstats").items()
        }

    store.settings.lease_seconds = 600  # a gap of half a lease between sweeps costs a write
    await dispatch(store, "job_0")
    for_one = await commands_in_a_sweep()
    for number in range(1, 200):
        await dispatch(store, f"job_{number}")
    assert await commands_in_a_sweep() == for_one


async def test_a_claim_whose_answer_is_lost_costs_the_job_neither_attempts_nor_lease(store):
    await checks.require_fit(store)
    await dispatch(store, "job_1", idempotent=True)
    for _ in range(jobs.MAX_ATTEMPTS + 1):
        assert await jobs.claim(store, "acme", "job_1", jobs.Lease("a", 0, None)) == 1
        await jobs.take_back_lapsed(store)
    for seconds in (0, 60):
        assert await jobs.claim(store, "acme", "job_1", jobs.Lease("b", seconds, None)) == 2
    await jobs.take_back_lapsed(store)
    assert await status(store, "job_1") == "running"


async def test_a_lease_that_nobody_could_renew_does_not_lapse_at_once(store, redis_server):
    await checks.require_fit(store)
    store.settings.lease_seconds = 4
    await dispatch(store, "job_1")
    await jobs.take_back_lapsed(store)
    await jobs.claim(store, "acme", "job_1", jobs.Lease("c", 2, None))
    redis_server.process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(2.5)
    redis_server.process.send_signal(signal.SIGCONT)

    await jobs.take_back_lapsed(store)
    assert await status(store, "job_1") == "running"
    while await status(store, "job_1") == "running":
        await asyncio.sleep(0.1)
        await jobs.take_back_lapsed(store)
    assert await status(store, "job_1") == "lost"


async def test_a_gateway_that_looks_seldom_does_not_put_a_lapse_off_for_ever(store):
    await checks.require_fit(store)
    store.settings.lease_seconds = 1
    await dispatch(store, "job_1")
    await jobs.claim(store, "acme", "job_1", jobs.Lease("c", 1, None))
    for pause in (0, 2.1, 2.1):
        await asyncio.sleep(pause)
        await jobs.take_back_lapsed(store)
    assert await status(store, "job_1") == "lost"
