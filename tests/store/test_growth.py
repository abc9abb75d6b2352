"""Work in the store must follow the job in hand, and not the size of the run."""

import random
from datetime import timedelta

import pytest

from stepfleet.identity import Principal
from stepfleet.runs import RunRequest
from stepfleet.store import approvals, leases, retention, runs, submissions
from stepfleet.store.entries import Commit, End, event_line

ACME = Principal("acme", "a")


async def run_with(store, *commits):
    await submissions.accept(
        store, ACME, RunRequest(agent="x", input="hi"), submissions.Pin(), None
    )
    [claim] = await leases.claim(store, "w", 1, 1)
    for number, commit in enumerate(commits, 1):
        await leases.commit(store, claim, number, 0, commit)
    return claim


async def growth(store, counter, work):
    async def read():
        stats = (await store.execute("INFO", "stats")).decode().split()
        return next(int(line.partition(":")[2]) for line in stats if line.startswith(counter))

    before = await read()
    await work
    return await read() - before


def approval(id, path):
    return "request_approval", id, "90000", "t", path, '{"a":1}', "{}"


def job(id, path):
    fields = {"message": '{"a":1}', "binding": "b", "tool": "t", "path": path, "wait": "1"}
    return "dispatch_job", id, "90000", *(part for pair in fields.items() for part in pair)


@pytest.mark.parametrize(("make", "kind"), [(approval, "approvals"), (job, "jobs")])
async def test_stopping_a_branch_does_not_visit_the_others(store, make, kind):
    commands = []
    for width in (2, 200):
        waits = [make(f"{width}-{n}", f"é-{n}/ü") for n in range(width)]
        claim = await run_with(store, Commit(effects=waits))
        stop = leases.commit(store, claim, 2, 0, Commit(effects=[(f"abandon_{kind}", "é-1")]))
        commands.append(await growth(store, "total_commands_processed", stop))
        assert await store.execute("ZCARD", f"{claim.key}:open:{kind}") == width - 1
    assert commands[1] <= commands[0]


async def test_a_decision_does_not_rewrite_those_before_it(store):
    claim = await run_with(store, Commit(effects=[approval(f"a{n}", "p") for n in range(100)]))
    written, denial = [], approvals.Decision(status="denied")
    for n in range(100):
        await approvals.decide(store, ACME, f"a{n}", denial)
        written.append(len(b"".join(await store.execute("HVALS", claim.key))))
    assert written[-1] < written[0] + 10
    shown = (await runs.get(store, ACME, claim.run_id)).approvals
    assert [each.id for each in shown] == [f"a{n}" for n in range(100)]


@pytest.mark.parametrize("make", [approval, job])
async def test_retention_lets_redis_serve_others_between_wide_runs(store, make):
    for run in range(3):
        waits = [make(f"{run}-{n}", "p") for n in range(200)]
        await run_with(store, Commit(effects=waits, transition=End("cancelled")))
    assert await store.call("erase_old_runs", 0, 200) == 1
    await retention.erase_runs_older_than(store, timedelta(0))
    assert await store.execute("KEYS", store.key("acme", "run*")) == []


async def test_a_page_of_runs_ends_before_its_outputs_are_too_large(store):
    for megabytes in (0, 1, 3, 5, 0, 2, 0):
        await run_with(store, Commit(transition=End("succeeded", "x" * (megabytes << 20))))
    pages, cursor = [], None
    while cursor or not pages:
        found, cursor = await runs.search(store, ACME, runs.RunFilter(), cursor, 50)
        pages.append([len(run.output) >> 20 for run in found])
    assert pages == [[0, 2, 0], [5], [3], [1, 0]]


def commits_of(sizes):
    numbers = iter(range(2, 10**6))  # the first event is run.queued
    return [
        Commit([event_line("test", "", {"n": next(numbers)}) for _ in range(size)], [b"{}"])
        for size in sizes
    ]


async def test_a_small_page_of_events_reads_little_of_the_log(store):
    claim = await run_with(store, *commits_of([50] * 100))
    page = runs.events_after(store, "acme", claim.run_id, 100, 10)
    assert await growth(store, "total_net_output_bytes", page) < 10_000


@pytest.mark.parametrize("most", [1, 7, 450, 1000])
async def test_pages_have_each_event_once_however_the_commits_fall(store, most):
    chance = random.Random(most)
    sizes = [*chance.choices([0, 1, 2, 30], k=20), *[1] * 210, *[0] * 210, 40, 0]
    claim, found = await run_with(store, *commits_of(sizes)), []
    while True:
        page = await runs.events_after(store, "acme", claim.run_id, len(found) + 1, most)
        assert len(page.events) <= most
        found += [(event.id, event.data["n"]) for event in page.events]
        if page.caught_up:
            break
    assert found == [(n, n) for n in range(2, sum(sizes) + 2)]
