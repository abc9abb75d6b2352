"""The floor: the same loop with nothing stored, served or streamed."""

from contextlib import asynccontextmanager

import aiohttp
from pydantic_core import from_json, to_json

from benchmarks.workloads import PROMPT, calculator


@asynccontextmanager
async def serve(setup, workload):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:

        async def run(model):
            messages = [{"role": "user", "content": PROMPT}]
            while True:
                body = to_json({"model": model, "messages": messages})
                async with http.post(f"{setup['model_url']}/chat/completions", data=body) as answer:
                    reply = from_json(await answer.read())["choices"][0]["message"]
                messages.append(reply)
                if not reply.get("tool_calls"):
                    return reply["content"]
                for call in reply["tool_calls"]:
                    result = await calculator(**from_json(call["function"]["arguments"]))
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

        yield run
