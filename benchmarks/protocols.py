"""The OpenAI API and A2A beside `/runs`, on the `throughput` workload."""

import statistics
import time
import uuid

import aiohttp
import uvloop

from benchmarks import servers
from benchmarks.driver import drive
from benchmarks.workloads import PROMPT, WORKLOADS

ROUNDS = 5
WORKLOAD = WORKLOADS["throughput"]


def ways(http):
    """Plain requests, so that no client library takes CPU from the fleet."""

    async def post(path, body, headers=None):
        async with http.post(path, json=body, headers=headers) as response:
            return await response.json()

    async def runs(agent):
        return (await post("/runs?wait=300", {"agent": agent, "input": PROMPT}))["output"]

    async def completions(agent):
        body = {"model": agent, "messages": [{"role": "user", "content": PROMPT}]}
        answer = await post("/v1/chat/completions", body, {"x-stainless-retry-count": "0"})
        return answer["choices"][0]["message"]["content"]

    def a2a(version, method, role):
        async def run(agent):
            message = {"messageId": uuid.uuid4().hex, "role": role, "parts": [{"text": PROMPT}]}
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}
            result = (await post(f"/a2a/{agent}", body, {"a2a-version": version}))["result"]
            return result.get("task", result)["artifacts"][0]["parts"][0]["text"]

        return run

    return {
        "`/runs`": runs,
        "`/v1/chat/completions`": completions,
        "A2A 1.0": a2a("1.0", "SendMessage", "ROLE_USER"),
        "A2A 0.3": a2a("0.3", "message/send", "user"),
    }


async def main(setup):
    headers = {"authorization": f"Bearer {setup['key']}"}
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(setup["url"], headers=headers, connector=connector) as http:
        rates = {name: [] for name in ways(http)}
        for _ in range(1 + ROUNDS):  # the first warms up
            for name, run in ways(http).items():
                began = time.perf_counter()
                await drive(run, WORKLOAD)
                rates[name].append(WORKLOAD.runs * WORKLOAD.steps / (time.perf_counter() - began))
    medians = {name: statistics.median(found[1:]) for name, found in rates.items()}
    print("| Way in | Steps/s | Of `/runs` |\n|---|---|---|")
    for name, rate in medians.items():
        print(f"| {name} | {rate:,.0f} | {rate / medians['`/runs`']:.0%} |")


if __name__ == "__main__":
    agent = servers.manifest(WORKLOAD.model, WORKLOAD.model, a2a={"publish": True})
    with servers.model_server() as url, servers.fleet(url, [agent]) as setup:
        uvloop.run(main(setup))
