"""For each format: the fleet's CPU for a step and for a token, and its delay to the first token."""

import asyncio
import json
import signal
import statistics
import sys
import time

import aiohttp
import psutil

from benchmarks import servers
from benchmarks.formats_server import TOKEN
from tests.support.provider_formats import FORMATS

STEPS, TOKENS, AT_ONCE, SAMPLES = 50, 400, 20, 40
SCRIPTS = (f"steps{STEPS}", f"tokens{TOKENS}", "tokens1")
QUESTION = {"role": "user", "content": "Go on."}
EARLIER = [
    {"role": ("user", "assistant")[n % 2], "content": f"{n:03} " + "text " * 199}
    for n in range(400)
]
HISTORIES = {"short": [QUESTION], "100,000 tokens": [*EARLIER, QUESTION]}
JSON = {"content-type": "application/json"}


def project(url):
    providers, manifests = "", []
    for kind in FORMATS:
        for script in SCRIPTS:
            name = f"{kind}-{script}"
            providers += f'[providers.{name}]\nkind = "{kind}"\nbase_url = "{url}/{script}/v1"\n'
            providers += 'price_list = "openai"\n'
            manifests.append(servers.manifest(name, "", recursion_limit=STEPS))
            manifests[-1]["spec"]["model"]["id"] = f"{name}/gpt-6-luna"
    return servers.fleet(url, manifests, files={"stepfleet.toml": providers})


class Client:
    def __init__(self, http, fleet):
        self.http = http
        self.services = [psutil.Process(pid) for pid in fleet["pids"].values()]

    def cpu(self):
        return sum(sum(service.cpu_times()[:2]) for service in self.services)

    async def cpu_of_runs(self, agent, history, tokens):
        body = json.dumps({"agent": agent, "input": history})

        async def run():
            async with self.http.post("/runs?wait=120", data=body, headers=JSON) as response:
                ended = await response.json()
            assert ended["output"] == TOKEN * tokens and ended["usage"]["cost_usd"], ended

        before = self.cpu()
        await asyncio.gather(*(run() for _ in range(AT_ONCE)))
        return (self.cpu() - before) / AT_ONCE

    async def first_token(self, agent, history):
        body = json.dumps({"agent": agent, "input": history}).encode()
        started = time.perf_counter()
        async with self.http.post("/runs", data=body, headers=JSON) as response:
            events = f"/runs/{(await response.json())['id']}/events"
        async with self.http.get(events, headers={"accept": "text/event-stream"}) as response:
            return await until_a_token(response) - started


async def first_token_direct(http, url, history):
    body, started = json.dumps(history).encode(), time.perf_counter()
    async with http.post(url, data=body) as response:
        return await until_a_token(response) - started


async def until_a_token(response):
    seen = [time.perf_counter() async for line in response.content if TOKEN.encode() in line]
    return seen[0]


async def measure(url, fleet):
    print("| Format | History | CPU ms a step | CPU µs a token | Added to the first token, ms |")
    print("|---|---|---|---|---|")
    key = {"authorization": f"Bearer {fleet['key']}"}
    async with (
        aiohttp.ClientSession(fleet["url"], headers=key) as http,
        aiohttp.ClientSession(url) as direct,
    ):
        client = Client(http, fleet)
        for kind, format in FORMATS.items():
            steps, long, short = (f"{kind}-{script}" for script in SCRIPTS)
            for agent in (steps, short):  # warms up
                await client.cpu_of_runs(agent, [QUESTION], 1)
            for label, history in HISTORIES.items():
                step = await client.cpu_of_runs(steps, history, 1) / STEPS
                many = await client.cpu_of_runs(long, history, TOKENS)
                token = (many - await client.cpu_of_runs(short, history, 1)) / (TOKENS - 1)
                added = [
                    await client.first_token(short, history)
                    - await first_token_direct(direct, f"/tokens1{format.path}", history)
                    for _ in range(SAMPLES)
                ]
                figures = (
                    f"{step * 1e3:.2f} | {token * 1e6:.0f} | {statistics.median(added) * 1e3:.1f}"
                )
                print(f"| `{kind}` | {label} | {figures} |", flush=True)


def main():
    port = servers.free_port()
    command = [sys.executable, "-m", "benchmarks.formats_server", str(port)]
    url = f"http://127.0.0.1:{port}"
    with (
        servers.running(command, lambda: servers.is_listening(port), signal.SIGKILL),
        project(url) as fleet,
    ):
        asyncio.run(measure(url, fleet))


if __name__ == "__main__":
    main()
