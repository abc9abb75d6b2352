"""Times the library in a script, and `map_reduce` on the fleet at three widths."""

import asyncio
import statistics
import subprocess
import sys
import time
from pathlib import Path

import httpx

from benchmarks import servers
from stepfleet import LLMCall, Loop, mock
from stepfleet.hinting import open_store
from stepfleet.settings import Settings
from stepfleet.store import runs

STEPS = 5_000
WIDTHS = (10, 1_000, 10_000)
UNUSED_KEY = "sending a signal needs no secret, but a store wants one"

APP = """
from stepfleet import App, Governed, Limits, Recipe, Sequence, map_reduce

async def pause(ctx, output):
    await ctx.wait("go on")
    return output

job = map_reduce(
    model="bench/steps1-delay0",
    map_prompt="Read this.",
    split=lambda width: [f"Shard {n}. " + "word " * 100 for n in range(int(width))],
    reduce=lambda results: sum(answer == "RESULT 0" for answer in results.values()),
)
app = App()
roomy = Limits(max_input_tokens=100_000_000, max_output_tokens=10_000_000)
app.add("job", Governed(Sequence({"job": job, "pause": Recipe(pause)}), limits=roomy))
"""


def import_seconds():
    code = "import time; t = time.perf_counter(); import stepfleet; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def ms_a_step(body):
    loop, start = Loop(body, times=STEPS), time.perf_counter()
    assert loop.run_sync("same").output == "same"
    return (time.perf_counter() - start) / STEPS * 1000


async def unchanged(text):
    return text


async def run_and_resume(fleet, width):
    """Seconds until every shard is reduced; and from waking the parked run until it has ended."""
    headers = {"authorization": f"Bearer {fleet['key']}"}
    async with (
        httpx.AsyncClient(base_url=fleet["url"], headers=headers, timeout=300) as http,
        open_store(Settings(redis_url=fleet["redis_url"], secret_key=UNUSED_KEY)) as (store, _),
    ):
        run = (await http.post("/runs", json={"agent": "job", "input": str(width)})).json()
        while (run := (await http.get(f"/runs/{run['id']}")).json())["status"] != "waiting":
            assert not run["ended_at"], run
            await asyncio.sleep(0.05)
        count = await runs.count_events(store, "dev", run["id"])
        [first, *_] = (await runs.events_after(store, "dev", run["id"], 0)).events
        [reduced, _] = (await runs.events_after(store, "dev", run["id"], count - 2)).events
        start = time.perf_counter()
        await runs.signal(store, "dev", run["id"], "go on")
        ended = (await http.get(f"/runs/{run['id']}?wait=300")).json()
        assert ended["output"] == ended["usage"]["model_calls"] == width, ended
        return (reduced.time - first.time).total_seconds(), time.perf_counter() - start


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def on_the_fleet(model_url, width):
    with servers.fleet(model_url, files={"app.py": APP}) as fleet:
        worker = fleet["pids"]["worker"]
        asyncio.run(run_and_resume(fleet, 10))
        memory, stored = peak_megabytes(worker), int(subprocess.check_output(fleet["size_command"]))
        running, resuming = asyncio.run(run_and_resume(fleet, width))
        memory = peak_megabytes(worker) - memory
        stored = (int(subprocess.check_output(fleet["size_command"])) - stored) / 2**20
    return f"| {width:,} | {running:.3f} s | {resuming:.3f} s | {memory:.1f} MB | {stored:.2f} MB |"


def main():
    print(f"import stepfleet: {statistics.median(import_seconds() for _ in range(5)):.2f} s")
    bodies = {"async callback": unchanged, "sync callback": str, "LLMCall": LLMCall(model=mock())}
    for name, body in bodies.items():
        print(f"{name}: {statistics.median(ms_a_step(body) for _ in range(3)):.3f} ms a step")
    print("\n| Shards | Run | Resume | Worker's peak memory | Redis |\n|---|---|---|---|---|")
    with servers.model_server() as model_url:
        for width in WIDTHS:
            print(on_the_fleet(model_url, width))


if __name__ == "__main__":
    main()
