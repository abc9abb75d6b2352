"""What a webhook adds: from a run's ending in Redis to its arrival at a receiver on loopback."""

import asyncio
import statistics
import time
from contextlib import asynccontextmanager
from datetime import datetime

import aiohttp
from aiohttp import web

from benchmarks import servers
from stepfleet import verify_webhook

RUNS = 200
HANGING = 500
APP = """
from stepfleet import Agent, App, mock

app = App()
app.add("instant", Agent(model=mock(respond=lambda request: "done")))
"""
FILES = {"app.py": APP, "stepfleet.toml": '[outbound]\nallow_hosts = ["127.0.0.1"]\n'}


@asynccontextmanager
async def receiver(handler):
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    await runner.cleanup()


async def measure(http):
    secret = (await (await http.get("/webhooks/secret")).json())["secret"]
    delays = asyncio.Queue()

    async def answer(request):
        run = verify_webhook(await request.read(), request.headers, secret)["data"]
        assert run["output"] == "done", run
        delays.put_nowait(time.time() - datetime.fromisoformat(run["ended_at"]).timestamp())
        return web.Response()

    async def submit(url):
        body = {"agent": "instant", "input": "go", "webhook": {"url": url}}
        await (await http.post("/runs?wait=30", json=body)).read()

    async def report(name, url):
        found = []
        for _ in range(RUNS):
            await submit(url)
            found.append(1000 * await asyncio.wait_for(delays.get(), 30))
            await asyncio.sleep(0.01)
        cuts = statistics.quantiles(found, n=100)
        print(f"| {name} | {cuts[49]:.1f} ms | {cuts[98]:.1f} ms |")

    async with receiver(answer) as healthy, receiver(lambda _: asyncio.Future()) as hanging:
        print("| Fleet | Median | 99th percentile |\n|---|---|---|")
        await report("Idle", healthy)
        for _ in range(HANGING):
            await submit(hanging)
        await report(f"{HANGING} deliveries pending at another receiver, which hangs", healthy)


async def main(setup):
    headers = {"authorization": f"Bearer {setup['key']}"}
    async with aiohttp.ClientSession(setup["url"], headers=headers, raise_for_status=True) as http:
        await measure(http)


if __name__ == "__main__":
    with servers.fleet("http://127.0.0.1/unused", files=FILES) as setup:
        asyncio.run(main(setup))
