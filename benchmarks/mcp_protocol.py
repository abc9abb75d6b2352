"""`/mcp` beside `/runs` on the `throughput` workload, and the connections that MCP calls open."""

import time
from statistics import median

import aiohttp
import uvloop
from aiohttp import web

from benchmarks import servers
from benchmarks.driver import cpu_seconds, drive
from benchmarks.workloads import PROMPT, WORKLOADS

ROUNDS = 5
WORKLOAD = WORKLOADS["throughput"]
NEW, OLD = "2026-07-28", "2025-11-25"
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": NEW,
    "io.modelcontextprotocol/clientCapabilities": {},
}
PORT = servers.free_port()
APP = f"""
from stepfleet import Agent, App, McpServer, mock, tool_call

async def respond(request):
    last = request.messages[-1]
    return last.content if len(request.messages) > 10 else tool_call("s__ping")

app = App()
server = McpServer("s", "http://127.0.0.1:{PORT}/mcp", required=True)
app.add("pings", Agent(model=mock(respond=respond), mcp_servers=[server]))
"""


def ways(http):
    """Plain requests, so that no client library takes CPU from the fleet."""

    async def runs(agent):
        async with http.post("/runs?wait=300", json={"agent": agent, "input": PROMPT}) as response:
            return (await response.json())["output"]

    def mcp(revision, **envelope):
        async def run(agent):
            params = {"name": agent, "arguments": {"message": PROMPT}, **envelope}
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            headers = {"mcp-protocol-version": revision, "mcp-method": "tools/call"}
            async with http.post("/mcp", json=body, headers=headers | {"mcp-name": agent}) as got:
                return (await got.json())["result"]["content"][0]["text"]

        return run

    return {"`/runs`": runs, f"`/mcp`, {NEW}": mcp(NEW, _meta=ENVELOPE), f"`/mcp`, {OLD}": mcp(OLD)}


async def inbound(http, pids):
    rounds, steps = {name: [] for name in ways(http)}, WORKLOAD.runs * WORKLOAD.steps
    for _ in range(1 + ROUNDS):  # the first warms up
        for name, run in ways(http).items():
            cpu, began = sum(cpu_seconds(pids).values()), time.perf_counter()
            await drive(run, WORKLOAD)
            rate = steps / (time.perf_counter() - began)
            rounds[name].append((rate, (sum(cpu_seconds(pids).values()) - cpu) * 1000 / steps))
    print("| Way in | Steps/s | Lowest to highest | CPU ms a step |\n|---|---|---|---|")
    for name, (_, *found) in rounds.items():
        rates, used = zip(*found, strict=True)
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"| {name} | {median(rates):,.0f} | {spread} | {median(used):.2f} |")


async def outbound(http):
    """Runs of five calls each, to a server that notes who connects."""
    ports, methods = set(), []

    async def answer(request):
        ports.add(request.transport.get_extra_info("peername")[1])
        message = await request.json()
        methods.append(message["method"])
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        result |= {"supportedVersions": [NEW], "capabilities": {"tools": {}}}
        result |= {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]}
        result |= {"content": [{"type": "text", "text": "pong"}]}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", PORT).start()
    seconds = []
    for _ in range(101):
        began = time.perf_counter()
        assert await ways(http)["`/runs`"]("pings") == "pong"
        seconds.append(time.perf_counter() - began)
    await runner.cleanup()
    calls, lists = methods.count("tools/call"), methods.count("tools/list")
    print(f"\n{calls} calls in 101 runs: {len(ports)} connection(s), {lists} listing(s).")
    print(f"First run {seconds[0] * 1000:.0f} ms, median {median(seconds) * 1000:.1f} ms.")


async def main(setup):
    headers = {
        "authorization": f"Bearer {setup['key']}",
        "accept": "application/json, text/event-stream",
    }
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(setup["url"], headers=headers, connector=connector) as http:
        await inbound(http, setup["pids"])
        await outbound(http)


if __name__ == "__main__":
    agent = servers.manifest(WORKLOAD.model, WORKLOAD.model)
    with servers.model_server() as url, servers.fleet(url, [agent], files={"app.py": APP}) as setup:
        uvloop.run(main(setup))
