"""The gateway runs in this process, so that a test can act at the worst moment."""

import asyncio

import anyio
from mcp.types import CallToolRequestParams

from stepfleet.engine.cancelling import end_without_running
from stepfleet.identity import Principal
from stepfleet.project import open_project
from stepfleet.runs import RunRequest
from stepfleet.store import leases, runs, submissions
from stepfleet_gateway import gateway as module
from stepfleet_gateway.mcp import calls
from stepfleet_gateway.mcp.menus import Agents
from tests.apps.basic import app

CALLER = Principal("acme", "a", ("*",))


async def test_a_cancel_waits_for_the_worker_that_claims_the_run_meanwhile(store, monkeypatch):
    endings, end_if_unheld = [], module.end_if_unheld

    async def work(claim):
        await asyncio.sleep(0.05)
        await end_without_running(store, claim, "cancelled")

    async def lose_the_race(*arguments):
        for claim in await leases.claim(store, "worker", 1, 0):
            endings.append(asyncio.create_task(work(claim)))
        await end_if_unheld(*arguments)

    monkeypatch.setattr(module, "end_if_unheld", lose_the_race)
    monkeypatch.setattr(module, "WORKERS_TURN_SECONDS", 30)
    async with open_project(store.settings, app) as project, module.Gateway(project) as gateway:
        request = RunRequest(agent="helper", input="hi")
        run = await gateway.submit(CALLER, request, idempotency_key=None)
        assert (await gateway.cancel(CALLER, run.id)).status == "cancelled"
    assert len(await asyncio.gather(*endings)) == 1


async def test_an_mcp_call_that_is_cancelled_as_its_run_is_stored_cancels_it(store, monkeypatch):
    accept, request = submissions.accept, anyio.CancelScope()

    async def leave_before_the_answer(*arguments, **options):
        run = await accept(*arguments, **options)
        request.cancel()
        await asyncio.sleep(0.01)
        return run

    monkeypatch.setattr(submissions, "accept", leave_before_the_answer)
    params = CallToolRequestParams(name="helper", arguments={"message": "hi"})
    async with open_project(store.settings, app) as project, module.Gateway(project) as gateway:
        with request:
            await calls.call(Agents(gateway, CALLER), params, "2026-07-28")
    [run], _ = await runs.search(store, CALLER, runs.RunFilter(), None, 10)
    assert run.status == "cancelled"
