"""What a job adds to a run, and what parked runs cost the fleet."""

import asyncio
import statistics
import time

import aiohttp
import psutil

from benchmarks import servers
from stepfleet.engine.runtime import Runtime
from stepfleet.job_queues import job_queue
from stepfleet.settings import Settings
from stepfleet.store import jobs
from stepfleet.store.connection import Store
from stepfleet_cron.duties import lapsed_runs, orphaned_jobs

RUNS = 40
PARKED = (10, 10_000)
APP = """
import asyncio
from stepfleet import Agent, App, mock, tool_call

app = App()

async def work(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "done"

@app.consumer("served")
async def serve(job):
    return await work(**job.arguments)

for name, tool in {
    "local": app.tool(work),
    "job": app.queue_tool("served"),
    "parked": app.queue_tool("unserved"),
}.items():
    def respond(request, tool=tool):
        last = request.messages[-1]
        if last.role == "tool":
            return last.content
        return tool_call(tool.name, seconds=float(last.content))

    app.add(name, Agent(model=mock(respond=respond), tools=[tool]))
"""
FILES = {"app.py": APP, "stepfleet.toml": '[queues]\nunserved = "broker"\n'}


async def milliseconds(work):
    start = time.perf_counter()
    await work
    return 1000 * (time.perf_counter() - start)


async def added_by_a_job(http, seconds):
    async def run(agent):
        response = await http.post("/runs?wait=30", json={"agent": agent, "input": str(seconds)})
        assert (await response.json())["output"] == "done"

    await run("job")
    added = [await milliseconds(run("job")) - await milliseconds(run("local")) for _ in range(RUNS)]
    return statistics.median(added)


async def park(http, store, total):
    async def count(status):
        return await store.execute("ZCARD", store.key("dev", "runs", "status", status))

    async def lane(missing):
        for _ in missing:
            await (await http.post("/runs", json={"agent": "parked", "input": "0"})).read()

    missing = iter(range(await count("waiting"), total))
    await asyncio.gather(*(lane(missing) for _ in range(50)))
    while await count("waiting") < total:
        await asyncio.sleep(0.1)
    # What the burst leaves behind must not be timed as the sweep.
    while await store.execute("LLEN", job_queue(store.settings, "unserved").name) < total:
        await asyncio.sleep(0.5)
    while b"aof_rewrite_in_progress:1" in await store.execute("INFO", "persistence"):
        await asyncio.sleep(0.5)
    return await count("running")


async def sweep(store, runtime):
    await orphaned_jobs.expire_or_resend(store, runtime)
    await jobs.take_back_lapsed(store)
    await lapsed_runs.requeue(store, runtime)


async def main(setup):
    headers = {"authorization": f"Bearer {setup['key']}"}
    settings = Settings(redis_url=setup["redis_url"])
    async with (
        aiohttp.ClientSession(setup["url"], headers=headers, raise_for_status=True) as http,
        Store(settings) as store,
        Runtime(settings, store) as runtime,
    ):
        print("| Parked runs | Slots held | Worker's memory | Sweep | Quick job | Job that parks |")
        print("|---|---|---|---|---|---|")
        for total in PARKED:
            held = await park(http, store, total)
            megabytes = psutil.Process(setup["pids"]["worker"]).memory_info().rss / 1e6
            swept = statistics.median(
                [await milliseconds(sweep(store, runtime)) for _ in range(2000)]
            )
            quick, parks = await added_by_a_job(http, 0), await added_by_a_job(http, 0.1)
            figures = f"{megabytes:.0f} MB | {swept:.2f} ms | +{quick:.1f} ms | +{parks:.1f} ms"
            print(f"| {total:,} | {held} | {figures} |")


if __name__ == "__main__":
    with servers.fleet("http://127.0.0.1/unused", files=FILES) as setup:
        asyncio.run(main(setup))
