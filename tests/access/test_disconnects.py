"""The gateway runs in this process, so that the test can see who is waiting."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
import uvicorn

from stepfleet.project import open_project
from stepfleet.runs import RunRequest
from stepfleet.store import api_keys, runs
from stepfleet_gateway import disconnects
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.main import create_api
from tests.apps.basic import app
from tests.support.redis_server import free_port

BODIES = {
    "POST /runs?wait=600": {"agent": "helper", "input": "hi"},
    "POST /chat": {"manifest": "helper", "messages": [{"role": "user", "content": "hi"}]},
    "GET /runs/{id}?wait=600": {},
}


@asynccontextmanager
async def serving(gateway, port):
    server = uvicorn.Server(uvicorn.Config(create_api(gateway), port=port, log_config=None))
    task = asyncio.create_task(server.serve())
    await soon(lambda: server.started)
    yield
    server.should_exit = True
    await task


async def soon(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("line", BODIES)
async def test_a_wait_ends_when_its_client_leaves_and_the_run_stays(line, store, monkeypatch):
    monkeypatch.setattr(disconnects, "UNWATCHED_SECONDS", 0.01)
    port, key = free_port(), await api_keys.create(store, "acme", ["*"])
    caller, body = await api_keys.authenticate(store, key), json.dumps(BODIES[line])
    async with (
        open_project(store.settings, app) as project,
        Gateway(project) as gateway,
        serving(gateway, port),
    ):
        run = await gateway.submit(
            caller, RunRequest(agent="helper", input="hi"), idempotency_key=None
        )
        _, client = await asyncio.open_connection("127.0.0.1", port)
        head = f"host: x\r\nauthorization: Bearer {key}\r\ncontent-length: {len(body)}"
        client.write(f"{line.format(id=run.id)} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        await soon(lambda: gateway.watch._waiting)
        await asyncio.sleep(0.1)
        assert gateway.watch._waiting, "a client that stays must be waited for"
        client.close()
        await soon(lambda: not gateway.watch._waiting)
    found, _ = await runs.search(store, caller, runs.RunFilter(), None, 10)
    assert {each.status for each in found} == {"queued"}
