import ast
import asyncio
import inspect
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta

import pytest

from stepfleet import Client, RefusedError, StepfleetError, SyncClient
from tests.support.docs import blocks
from tests.support.model_server import call, script, turn
from tests.support.redis_server import free_port


class Flaky:
    """Stands before the gateway, and gives each connection the next fault.

    A number cuts the answer after that many bytes. Bytes are an answer in the gateway's place.
    """

    def __init__(self, fleet, faults):
        self.fleet, self.faults, self.connections = fleet, list(faults), 0

    async def __aenter__(self):
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.server.close()

    async def serve(self, reader, writer):
        self.connections += 1
        fault = self.faults.pop(0) if self.faults else 1 << 30
        if isinstance(fault, bytes):
            await reader.read(1 << 16)
            writer.write(fault + b"\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            writer.close()
            return
        answers, requests = await asyncio.open_connection("127.0.0.1", self.fleet.port)

        async def forward():
            while chunk := await reader.read(1 << 16):
                requests.write(chunk)
            requests.close()

        forwarding = asyncio.create_task(forward())
        with suppress(OSError, asyncio.CancelledError):
            while fault >= 0 and (chunk := await answers.read(1 << 16)):
                writer.write(chunk[:fault])
                fault -= len(chunk)
        forwarding.cancel()
        requests.close()
        writer.close()


@pytest.fixture
async def client(fleet):
    async with Client(fleet.url, fleet.key) as client:
        yield client


async def test_a_submit_makes_one_run_across_lost_answers_and_refusals(fleet, client):
    thread = uuid.uuid4().hex
    faults = [0, b"HTTP/1.1 503 Busy", 200, b"HTTP/1.1 429 Slow\r\nretry-after: 1"]
    began = time.monotonic()
    async with Flaky(fleet, faults) as flaky, Client(flaky.url, fleet.key) as through:
        run = await through.run("helper", "once", thread_id=thread)
    assert (run.status, flaky.faults) == ("succeeded", [])
    assert time.monotonic() - began > 1
    assert [found.id async for found in client.runs(thread_id=thread)] == [run.id]


async def test_a_stream_gives_every_event_once_wherever_it_is_cut(fleet, client):
    run = await client.run("helper", script(call("lookup", tag="a"), "It is found."))
    faults = [300, 700, b"HTTP/1.1 502 Gone", b"HTTP/1.1 200 OK", 501, 900]
    async with Flaky(fleet, faults) as flaky, Client(flaky.url, fleet.key) as through:
        ids = [event.id async for event in through.stream(run.id)]
    assert (ids, flaky.faults) == ([event["id"] for event in fleet.events(run.id)], [])
    assert [event async for event in client.stream(run.id, after=ids[-1])] == []


async def test_a_request_that_is_not_safe_to_repeat_is_sent_once(fleet):
    faults = [b"HTTP/1.1 429 Slow", 0]
    async with Flaky(fleet, faults) as flaky, Client(flaky.url, fleet.key) as through:
        with pytest.raises(StepfleetError, match="may have arrived"):
            await through.request("POST", "/webhooks/secret/rotate")
    assert flaky.connections == 2


async def test_failures_have_codes_and_fixes(fleet, client):
    async with Client(f"http://127.0.0.1:{free_port()}", "key", retry_seconds=0.3) as absent:
        with pytest.raises(StepfleetError, match="Start `stepfleet dev`") as error:
            await absent.submit("helper", "hi")
    assert error.value.code == "gateway_unreachable"
    async with Client(fleet.url, "wrong") as stranger:
        with pytest.raises(RefusedError) as error:
            await stranger.submit("helper", "hi")
    assert error.value.status == 401
    with pytest.raises(StepfleetError, match="cannot be sent as JSON"):
        await client.submit("helper", "caf\udce9")
    with pytest.raises(RefusedError, match="is not an id"):
        await client.get("..")


async def test_a_wait_times_out_and_a_cancelled_run_is_retried(fleet, client):
    hold = uuid.uuid4().hex
    run = await client.submit("helper", script(turn("late", hold=hold)))
    with pytest.raises(TimeoutError, match=run.id):
        await client.wait(run.id, timeout=0.05)
    await client.cancel(run.id)
    assert (await client.wait(run.id)).status == "cancelled"
    fleet.model.release(hold)
    again = await client.wait((await client.retry(run.id)).id)
    assert (again.retry_of, again.output) == (run.id, "late")


async def test_a_retry_raises_a_limit(client):
    calls = [call("send", tag=tag, lost_until="") for tag in "abc"]
    run = await client.run("sender", script(*calls, "done"))
    assert run.error.code == "limit_exceeded"
    with pytest.raises(RefusedError, match="not true or false"):
        await client.retry(run.id, limits={"max_tool_calls": True})
    again = await client.retry(run.id, limits={"max_tool_calls": 3})
    assert (await client.wait(again.id)).output == "done"


async def test_an_approval_is_found_and_decided(client):
    run = await client.submit("payer", script(call("pay", tag="a"), "{results}"))
    async for event in client.stream(run.id):
        if event.type == "approval.requested":
            [pending] = [approval async for approval in client.approvals(run_id=run.id)]
            with pytest.raises(StepfleetError, match="NaN or an infinity"):
                await client.decide(pending.id, "approved", edited_args={"tag": float("inf")})
            await client.decide(pending.id, "approved", edited_args={"tag": "b"})
    assert "paid b" in (await client.get(run.id)).output


def test_threads_share_a_sync_client_and_lists_cross_pages(fleet, monkeypatch):
    monkeypatch.setattr("stepfleet.client.PAGE_SIZE", 2)
    thread = uuid.uuid4().hex
    with SyncClient(fleet.url, fleet.key) as client, ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda text: client.run("helper", text, thread_id=thread), "abcde"))
        assert {run.id for run in client.runs(thread_id=thread)} == {run.id for run in runs}
        assert len(list(client.runs(thread_id=thread, limit=3))) == 3
        assert not list(client.runs(created_after=datetime.now() + timedelta(minutes=1)))
        assert next(client.stream(runs[0].id)).type == "run.queued"
        assert len(client.thread(thread).messages) == 10
        client.delete_thread(thread)
        with pytest.raises(RefusedError):
            client.thread(thread)
    with pytest.raises(RuntimeError, match="closed"):
        client.get(runs[0].id)


def test_both_clients_have_the_same_methods():
    def public(kind):
        return {name for name in vars(kind) if not name.startswith("_")}

    assert public(Client) ^ public(SyncClient) == {"aclose", "close"}


def test_the_client_does_not_load_redis():
    code = "import stepfleet.client, sys; assert 'redis' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_importing_the_package_loads_no_client():
    code = "import stepfleet, sys; assert not {'aiohttp', 'stepfleet.client'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_the_manuals_examples_run(typed, capsys):
    for example in blocks("docs/client.md", "python fleet"):
        result = eval(compile(example, "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {})
        if inspect.isawaitable(result):
            await result
    printed = capsys.readouterr().out
    assert "A-1001?succeeded" in printed
    assert "17 * 24\n" in printed
