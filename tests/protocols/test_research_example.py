import asyncio
import re
import shutil
import signal
import sys
import tomllib
from pathlib import Path

import httpx2
import openai
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.collector import Collector, assert_one_tree
from tests.support.fleet import ROOT
from tests.support.published import a2a_client, message
from tests.support.waiting import until

EXAMPLE = ROOT / "examples/research"


async def ask_over_each_protocol(url, key, topic):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key) as client:
        messages = [{"role": "user", "content": topic}]
        completion = await client.chat.completions.create(model="research", messages=messages)
    client = await a2a_client(f"{url}/a2a/research", key, streaming=False)
    [response] = [each async for each in client.send_message(message(topic))]
    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {key}"}, timeout=60) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client,
    ):
        result = await client.call_tool("research", {"message": topic})
    return (
        completion.choices[0].message.content,
        response.task.artifacts[0].parts[0].text,
        result.content[0].text,
    )


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


def test_a_crawl_outlasts_ctrl_c_and_three_protocols_get_the_same_agent(
    collector, make_fleet, monkeypatch
):
    monkeypatch.setenv("CRAWL_SECONDS", "0")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    settings = tomllib.loads((EXAMPLE / "stepfleet.toml").read_text())
    fleet = make_fleet(mcp_commands=settings["mcp_commands"], parked_wait_seconds=60)
    fleet.settings["app"] = "examples.research.app"
    fleet.settings["telemetry"] = {"otlp_endpoint": collector.url}
    shutil.copy(EXAMPLE / "agents/research.yaml", fleet.folder / "agents")
    fleet.start()

    following = fleet.spawn("run", "research", "tides")
    [run] = until(lambda: fleet.http.get("/runs?status=waiting").json()["items"], what="the crawl")
    until(lambda: "crawl" in following.log, what="the command to show the crawl")
    following.send(signal.SIGINT)
    following.process.wait(30)
    assert fleet.get(run["id"])["status"] == "waiting"

    fleet.spawn("consumer")
    report = r"Report of \d{4}-\d\d-\d\d: "
    assert re.fullmatch(report + "Notes on tides.", fleet.result(run["id"])["output"])
    assert fleet.http.get("/audit?event_type=model_switch").json()["items"]
    assert_one_tree(spans := collector.trace_of(run["id"], "process"))
    assert {span.service for span in spans} == {"gateway", "worker", "consumer"}

    for scopes, ending in ((["research"], "Notes on kelp."), ([], r"\[policy denied\]")):
        key = fleet.new_key(scopes=["runs:write", *scopes])
        for answer in asyncio.run(ask_over_each_protocol(fleet.url, key, "kelp")):
            assert re.match(report + ending, answer)
