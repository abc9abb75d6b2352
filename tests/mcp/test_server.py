"""`/mcp`, driven by the stock client."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND, PARSE_ERROR

from tests.mcp.conftest import publish, stored_by
from tests.support.docs import blocks
from tests.support.fleet import ROOT
from tests.support.model_server import call, script, turn
from tests.support.waiting import until
from tests.test_docs import RUN_WITH_AWAIT

ERAS = pytest.mark.parametrize("mode", ["auto", "legacy"])
RUN_ID = "stepfleet/run-id"
KEY = "stepfleet/idempotency-key"
ACCEPT = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@asynccontextmanager
async def connect(fleet, path="/mcp", *, mode="auto", tenant="acme", scopes=None):
    key = await asyncio.to_thread(fleet.new_key, tenant, scopes) if scopes else fleet.key
    headers = {"authorization": f"Bearer {key}"}
    async with httpx2.AsyncClient(headers=headers, timeout=90, verify=False) as http:
        streams = streamable_http_client(fleet.url + path, http_client=http)
        async with Client(streams, mode=mode) as client:
            yield client


@pytest.fixture(scope="module")
def cashier(fleet):
    publish(
        fleet.http,
        "cashier",
        tools=["lookup", "pay", "token_length", "calculator"],
        mcp={"expose": ["lookup", "pay", "token_length"]},
        guardrails={"providers": ["pii"]},
        policies=[{"id": "clerks", "tools": ["lookup"], "required_scopes": ["clerk"]}],
        approvals=[{"id": "large", "tools": ["pay"], "when": "tag.startsWith('large')"}],
    )


def said(result):
    return result.content[0].text


def approve(fleet, run_id):
    [approval] = fleet.http.get(f"/approvals?run_id={run_id}").json()["items"]
    fleet.http.post(f"/approvals/{approval['id']}/decide", json={"status": "approved"})
    fleet.result(run_id)


@ERAS
async def test_an_agent_is_a_tool_whose_calls_are_runs(fleet, mode):
    async with connect(fleet, mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["described"].description == "Answers in JSON."
        for message in ("one", "two"):
            result = await client.call_tool("helper", {"message": message, "thread_id": mode})
        structured = await client.call_tool("described", {"message": script('{"n": 1}')})
    assert (said(result), result.is_error) == ("echo: two", False)
    assert fleet.get(result.meta[RUN_ID])["output"] == "echo: two"
    assert len(fleet.model.requests_for("two")[-1]["messages"]) == 3
    assert structured.structured_content == {"n": 1}


async def test_a_caller_sees_and_calls_only_what_it_may(fleet):
    async with connect(fleet, scopes=["runs:write"]) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        refused = await client.call_tool("staff", {"message": "hi"})
        others = await asyncio.to_thread(fleet.run, "private")
        unread = await client.call_tool("stepfleet_wait", {"run_id": others["id"]})
    assert "helper" in names and not {"staff", "stepfleet_wait"} & names
    assert said(refused).startswith("[missing_scope]") and refused.is_error
    assert said(unread).startswith("[missing_scope]")
    async with connect(fleet, scopes=["runs:write", "runs:read"]) as client:
        unread = await client.call_tool("stepfleet_wait", {"run_id": others["id"]})
    assert said(unread).startswith("[run_not_found]")


async def test_many_agents_are_listed_in_pages(fleet):
    published = {f"many-{number}" for number in range(101)}
    with fleet.client(await asyncio.to_thread(fleet.new_key, "many")) as owner:
        for name in published:
            publish(owner, name)
    async with connect(fleet, tenant="many", scopes=["*"]) as client:
        first = await client.list_tools()
        second = await client.list_tools(cursor=first.next_cursor)
    names = [tool.name for tool in (*first.tools, *second.tools)]
    assert published <= set(names) and len(set(names)) == len(names) and not second.next_cursor


@ERAS
async def test_wrong_calls_get_mcps_own_errors(fleet, mode):
    async with connect(fleet, mode=mode) as client:
        with pytest.raises(MCPError, match="Did you mean 'helper'") as unknown:
            await client.call_tool("helpr", {"message": "hi"})
        invalid = await client.call_tool("helper", {"mesage": "hi"})
        failed = await client.call_tool("typo", {"message": "hi"})
    assert unknown.value.code == INVALID_PARAMS
    assert invalid.is_error and said(invalid).startswith("[invalid_arguments]")
    assert failed.is_error and fleet.get(failed.meta[RUN_ID])["status"] == "failed"


def test_wrong_requests_are_refused(fleet):
    def post(path="/mcp", headers=ACCEPT, **body):
        return fleet.http.post(path, headers=headers, **body)

    assert post(content="{").json()["error"]["code"] == PARSE_ERROR
    assert post(json=LIST | {"method": "prompts/list"}).json()["error"]["code"] == METHOD_NOT_FOUND
    assert post(json=LIST, headers=ACCEPT | {"origin": "https://other.example"}).status_code == 403
    assert post(json=LIST, headers=ACCEPT | {"origin": fleet.url}).status_code == 200
    assert "[nothing_exposed]" in post("/mcp/helper", json=LIST).json()["error"]["message"]
    assert fleet.http.get("/mcp").status_code == 405


async def test_a_repeated_key_gives_the_same_run(fleet):
    asked = {"message": script(call("pay", tag="once"), "done")}
    async with connect(fleet) as client:
        results = [await client.call_tool("helper", asked, meta={KEY: "k"}) for _ in range(2)]
    assert results[0].meta[RUN_ID] == results[1].meta[RUN_ID]
    assert len(fleet.ledger(tag="once")) == 1


async def test_a_retrys_call_takes_the_place_of_a_failed_run_only(fleet, cashier):
    async with connect(fleet, "/mcp/cashier") as client:

        async def run_id(redo):
            meta = {KEY: "redone", "stepfleet/redo-if-failed": redo}
            return (await client.call_tool("pay", {"tag": "large redo"}, meta=meta)).meta[RUN_ID]

        first = await run_id(False)
        assert await run_id(True) == first  # it still waits for its approval
        fleet.http.post(f"/runs/{first}/cancel")
        await asyncio.to_thread(fleet.wait_for_status, first, "cancelled")
        assert await run_id(False) == first != await run_id(True) == await run_id(True)


async def test_cancelling_a_call_cancels_its_run(fleet):
    asked = {"message": script(turn("late", hold="mcp")), "thread_id": "left"}
    async with connect(fleet) as client:
        calling = asyncio.create_task(client.call_tool("helper", asked))
        await asyncio.to_thread(until, lambda: fleet.model.holding["mcp"])
        calling.cancel()
        [run] = fleet.http.get("/runs?thread_id=left").json()["items"]
        await asyncio.to_thread(fleet.wait_for_status, run["id"], "cancelled")


@pytest.mark.parametrize(("path", "tool"), [("/mcp", "cashier"), ("/mcp/cashier", "pay")])
async def test_an_approval_holds(fleet, cashier, path, tool):
    payment = {"tag": f"large {tool}"}
    asked = payment if tool == "pay" else {"message": script(call("pay", **payment), "{results}")}
    async with connect(fleet, path) as client:
        waiting = await client.call_tool(tool, asked)
        run_id = waiting.meta[RUN_ID]
        assert waiting.is_error and said(waiting).startswith("[run_waiting]")
        assert run_id in said(waiting) and not fleet.ledger(**payment)
        approve(fleet, run_id)
        answer = await client.call_tool("stepfleet_wait", {"run_id": run_id})
    assert said(answer) == f"paid large {tool}" and len(fleet.ledger(**payment)) == 1


async def test_exposed_tools_run_on_a_worker_under_the_agents_policies(fleet, cashier):
    model_calls = len(fleet.model.requests)
    async with connect(fleet, "/mcp/cashier", scopes=["runs:write"]) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        paid = await client.call_tool("pay", {"tag": "small"})
        invalid = await client.call_tool("pay", {"tag": []})
        denied = await client.call_tool("lookup", {"tag": "denied"})
        with pytest.raises(MCPError, match="There is no tool 'calculator'"):
            await client.call_tool("calculator", {"expression": "1"})
    assert list(tools) == ["lookup", "pay", "token_length"]
    assert tools["pay"].input_schema["required"] == ["tag"]
    assert said(paid) == "paid small"
    assert fleet.ledger(tag="small")[0]["run_id"] == paid.meta[RUN_ID]
    assert invalid.is_error and said(invalid).startswith("[invalid_arguments]")
    assert denied.is_error and said(denied).startswith("[policy denied]")
    assert not fleet.ledger(tag="denied") and len(fleet.model.requests) == model_calls


def test_an_exposed_tool_goes_when_a_new_version_drops_it(fleet):
    with fleet.client(fleet.new_key("changing")) as owner:
        for expose, status in ((["calculator"], 200), ([], 404)):
            publish(owner, "sums", tools=["calculator"], mcp={"expose": expose})
            assert owner.post("/mcp/sums", json=LIST, headers=ACCEPT).status_code == status


async def test_a_calls_context_reaches_the_tool_and_is_stored_sealed(fleet, cashier):
    meta = {"stepfleet/context": {"token": "context-MARKER"}}
    async with connect(fleet, "/mcp/cashier") as client:
        result = await client.call_tool("token_length", {}, meta=meta)
    assert said(result) == "14"
    assert b"context-MARKER" not in stored_by(fleet)


def test_agents_that_call_each_other_stop_at_the_hop_limit(fleet):
    output = fleet.run("go", "circle")["output"]
    assert output.startswith("<" * 6 + "[provider_error] [limit_exceeded] max_peer_hops")


def test_the_manuals_client_runs(fleet):
    [example] = blocks(ROOT / "docs/mcp.md", "python fleet")
    command = [sys.executable, "-c", RUN_WITH_AWAIT]
    printed = subprocess.check_output(command, input=example, env=fleet.environment(), text=True)
    assert printed == "echo: Hello\n"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_stock_client_shows_why_it_was_refused(fleet, mode):
    async with httpx2.AsyncClient(headers={"authorization": "Bearer wrong"}) as http:
        client = Client(streamable_http_client(f"{fleet.url}/mcp", http_client=http), mode=mode)
        refusal = pytest.RaisesExc(MCPError, match="credential is unknown")
        with pytest.RaisesGroup(refusal, flatten_subgroups=True, allow_unwrapped=True):
            await client.__aenter__()
