"""Stepfleet alone: very many runs at once, many token streams, and more workers."""

import argparse
import asyncio
import json
import statistics
import threading
import time

import aiohttp
import uvloop

from benchmarks import servers
from benchmarks.driver import drive, sample_memory
from benchmarks.peers.stepfleet import serve
from benchmarks.workloads import PROMPT, WARM_UP, Workload

CROWD = Workload(steps=2, delay_ms=20_000, runs=10_000, at_once=50)
STREAMS, TOKENS, TOKENS_A_SECOND = 200, 200, 25
SLOTS = 50


def fleet_for(model_url, model, workers=1, **settings):
    manifests = [servers.manifest(name, name) for name in (WARM_UP.model, model)]
    env = "".join(f"STEPFLEET_{name.upper()}={value}\n" for name, value in settings.items())
    return servers.fleet(model_url, manifests, workers=workers, files={".env": env})


def session(setup):
    headers = {"authorization": f"Bearer {setup['key']}"}
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(
        setup["url"], headers=headers, connector=connector, raise_for_status=True
    )


async def warm_up(setup):
    async with serve(setup, WARM_UP) as run:
        await drive(run, WARM_UP)


async def submit(http, agent):
    async with http.post("/runs", json={"agent": agent, "input": PROMPT}) as response:
        return (await response.json())["id"]


async def in_lanes(work, items):
    pending = iter(items)

    async def lane():
        return [await work(item) for item in pending]

    return [each for done in await asyncio.gather(*(lane() for _ in range(50))) for each in done]


async def crowd(model_url):
    with fleet_for(model_url, CROWD.model, worker_slots=CROWD.runs) as setup:
        await warm_up(setup)
        memory = []
        threading.Thread(target=sample_memory, args=(setup["pids"], memory), daemon=True).start()
        while not memory:
            await asyncio.sleep(0.05)
        async with session(setup) as http:

            async def ended(run_id):
                async with http.get(f"/runs/{run_id}?wait=120") as response:
                    return await response.json()

            began = time.perf_counter()
            ids = await in_lanes(lambda _: submit(http, CROWD.model), range(CROWD.runs))
            runs = await in_lanes(ended, ids)
            wall = time.perf_counter() - began
    assert max(run["started_at"] for run in runs) < min(run["ended_at"] for run in runs)
    correct = sum(run["output"] == CROWD.answer for run in runs)
    each = (max(memory) - memory[0]) / CROWD.runs / 1000
    return f"{correct:,} correct in {wall:.0f} s (ideal 40); {each:.0f} kB a run"


async def streams(model_url):
    model = f"clock{TOKENS}-every{1000 // TOKENS_A_SECOND}"
    with fleet_for(model_url, model) as setup:
        await warm_up(setup)
        async with session(setup) as http:

            async def follow():
                path, ids, late = f"/runs/{await submit(http, model)}/events", [], []
                async with http.get(path, headers={"accept": "text/event-stream"}) as response:
                    async for line in response.content:
                        if line.startswith(b"data: "):
                            event, now = json.loads(line[6:]), time.time()
                            ids.append(event["id"])
                            if event["type"] == "stream.token":
                                late += [now - float(at) for at in event["data"]["text"].split()]
                assert ids == list(range(1, len(ids) + 1))
                assert len(late) == TOKENS
                return late

            delays = await asyncio.gather(*(follow() for _ in range(STREAMS)))
    cuts = statistics.quantiles([delay * 1000 for each in delays for delay in each], n=100)
    return f"no gap; {cuts[49]:.0f} ms added at the median, {cuts[98]:.0f} ms at p99"


async def workers(model_url):
    rates = {}
    for count in (1, 2, 4):
        # Twice the slots are asked for, so that every slot always has a run waiting.
        load = Workload(steps=5, delay_ms=1000, runs=2 * SLOTS * count, at_once=2 * SLOTS * count)
        with fleet_for(model_url, load.model, workers=count, worker_slots=SLOTS) as setup:
            await warm_up(setup)
            async with serve(setup, load) as run:
                began = time.perf_counter()
                await drive(run, load)
                rates[count] = load.runs * load.steps / (time.perf_counter() - began)
    shown = (
        f"{rate:.0f} steps/s ({rate / rates[1] / n:.0%} of linear)" for n, rate in rates.items()
    )
    return ", ".join(shown)


CASES = {
    "crowd": ("10,000 runs at once, two model calls of 20 s each", crowd),
    "streams": (f"{STREAMS} token streams, {TOKENS_A_SECOND} tokens/s each", streams),
    "workers": (f"1, 2 and 4 workers of {SLOTS} slots, 1 s a model call", workers),
}


def main(cases=CASES):
    print("| Load | Result |\n|---|---|")
    for title, measure in map(CASES.get, cases):
        with servers.model_server() as model_url:
            print(f"| {title} | {uvloop.run(measure(model_url))} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    main(parser.parse_args().cases)
