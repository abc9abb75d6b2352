"""Stepfleet as a user meets it: HTTP to the gateway, with a key."""

from contextlib import asynccontextmanager

import aiohttp

from benchmarks.workloads import PROMPT


@asynccontextmanager
async def serve(setup, workload):
    headers = {"authorization": f"Bearer {setup['key']}"}
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(setup["url"], headers=headers, connector=connector) as http:

        async def run(model):
            body = {"agent": model, "input": PROMPT}
            async with http.post("/runs?wait=300", json=body) as response:
                ended = await response.json()
            return ended["output"] if ended["status"] == "succeeded" else ended

        yield run
