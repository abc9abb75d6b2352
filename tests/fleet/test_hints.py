"""A worker in this process, with no Celery and no sweep to help it."""

import asyncio

from stepfleet.broker import RUNS_A_HINT
from stepfleet.identity import Principal
from stepfleet.project import open_project
from stepfleet.runs import RunRequest
from stepfleet.store import leases, runs, submissions
from stepfleet_workers.worker import Worker
from tests.apps.basic import app

CALLER = Principal("acme", "a", ("*",))


def count(store, status):
    return runs.count(store, CALLER, runs.RunFilter(status=status))


async def test_one_full_hint_is_enough_for_a_whole_burst(store, monkeypatch):
    monkeypatch.setattr(leases, "sweep", lambda _: asyncio.sleep(0, 0))
    request, pin = RunRequest(agent="sleeps", input="0"), submissions.Pin()
    async with open_project(store.settings, app) as project:
        for _ in range(3 * RUNS_A_HINT):
            await submissions.accept(store, CALLER, request, pin, None)
        await (worker := Worker(project)).start()
        await worker.take_hint(RUNS_A_HINT)
        async with asyncio.timeout(30):
            while await count(store, "queued") or await count(store, "running"):
                await asyncio.sleep(0.01)
        await worker.drain()
    assert await count(store, "succeeded") == 3 * RUNS_A_HINT
