"""The console's requests with 100,000 runs stored, and its page for a run of 10,000 shards."""

import asyncio
import shutil
import statistics
import time

import aiohttp
import httpx
from playwright.sync_api import expect, sync_playwright

from benchmarks import servers
from stepfleet_consumers.browser.chromium import PROGRAMS

RUNS = 100_000
SHARDS = 10_000
REPEATS = 50
APP = """
from stepfleet import Agent, App, LLMCall, map_reduce, mock

app = App()
model = mock(reply="An answer of some length. " * 20)
app.add("common", Agent(model=model))
app.add("broken", Agent(model=mock(reply=RuntimeError("down"))))
split = lambda count: [f"part {n}" for n in range(int(count))]
app.add("shards", map_reduce(split=split, mapper=LLMCall(model=model), reduce=len))
"""


async def fill(setup):
    numbers = iter(range(RUNS))
    headers = {"authorization": f"Bearer {setup['key']}"}
    async with aiohttp.ClientSession(setup["url"], headers=headers, raise_for_status=True) as http:

        async def submit():
            for number in numbers:
                body = {"agent": "common" if number % 10 else "broken", "input": f"Go {number}"}
                await (await http.post("/runs?wait=60", json=body)).read()

        await asyncio.gather(*(submit() for _ in range(200)))


def time_requests(http):
    assert sum(http.get("/fleet").json()["tenant"]["runs"].values()) == RUNS
    run_id = http.get("/runs?agent=common").json()["items"][0]["id"]
    requests = {
        "The newest 50 runs": "/runs",
        "By agent and status": "/runs?agent=broken&status=failed",
        "By two large filters that share no run": "/runs?agent=common&status=failed",
        "A run": f"/runs/{run_id}",
        "Its events": f"/runs/{run_id}/events",
        "What its model was sent": f"/runs/{run_id}/requests/turn-1/model",
        "Pending approvals": "/approvals?status=pending",
        "Agents": "/agents",
        "Fleet health": "/fleet",
    }
    print("| Request | Median | Slowest |\n|---|---|---|")
    for name, path in requests.items():
        found = [http.get(path).raise_for_status().elapsed for _ in range(REPEATS)]
        times = [1000 * each.total_seconds() for each in found]
        print(f"| {name} | {statistics.median(times):.1f} ms | {max(times):.1f} ms |")


def time_shards(http, setup):
    run = http.post("/runs?wait=120", json={"agent": "shards", "input": str(SHARDS)}).json()
    assert run["output"] == SHARDS, run
    with sync_playwright() as playwright:
        program = next(filter(None, map(shutil.which, PROGRAMS)))
        page = playwright.chromium.launch(executable_path=program).new_page()
        page.goto(f"{setup['url']}/console/#key={setup['key']}")
        page.wait_for_selector("tbody tr")

        def report(name, action, outcome):
            began = time.perf_counter()
            action()
            while not outcome.count():
                time.sleep(0.01)
            print(f"{name}: {time.perf_counter() - began:.2f} s")

        whole = page.get_by_text(f"{SHARDS:,} rows")
        report(f"Opening {SHARDS:,} shards", page.locator("tbody tr a").first.click, whole)
        last = page.locator(f'[title="shard-{SHARDS - 1}"]')
        report("Finding one", lambda: page.get_by_label("Find a step").fill(str(SHARDS - 1)), last)
        last.click()
        sent = page.get_by_text(f"part {SHARDS - 1}")
        report("Its request", page.get_by_text("What the model was sent").click, sent)
        expect(page.get_by_role("alert")).to_have_count(0)


def measure(setup):
    headers = {"authorization": f"Bearer {setup['key']}"}
    with httpx.Client(base_url=setup["url"], headers=headers, timeout=150) as http:
        time_requests(http)
        time_shards(http, setup)


if __name__ == "__main__":
    with servers.fleet("http://127.0.0.1/unused", files={"app.py": APP}) as setup:
        asyncio.run(fill(setup))
        measure(setup)
