"""DBOS at its best: a hand-written loop on aiohttp, through its queue, with short polls."""

from contextlib import asynccontextmanager

import aiohttp
import orjson
from dbos import DBOS

from benchmarks.workloads import PROMPT, calculator

PARAMETERS = {"type": "object", "properties": {"expression": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "calculator", "parameters": PARAMETERS}}]


@asynccontextmanager
async def serve(setup, workload):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        calculate = DBOS.step()(calculator)

        @DBOS.step()
        async def ask(model, messages):
            body = orjson.dumps({"model": model, "messages": messages, "tools": TOOLS})
            async with http.post(f"{setup['model_url']}/chat/completions", data=body) as response:
                return orjson.loads(await response.read())["choices"][0]["message"]

        @DBOS.workflow()
        async def react(model):
            messages = [{"role": "user", "content": PROMPT}]
            while True:
                messages.append(reply := await ask(model, messages))
                if not reply.get("tool_calls"):
                    return reply["content"]
                for call in reply["tool_calls"]:
                    result = await calculate(**orjson.loads(call["function"]["arguments"]))
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

        config = {
            "name": "benchmark",
            "application_version": "1",
            "system_database_url": setup["url"],
            "sys_db_pool_size": 20,
            "max_executor_threads": 8,
            "db_engine_kwargs": {"pool_pre_ping": False},
            "enable_otlp": False,
            "log_level": "WARNING",
        }
        DBOS(config=config)
        DBOS.launch()
        await DBOS.register_queue_async("runs", polling_interval_sec=0.1)
        poll_seconds = 0.005 if workload.at_once == 1 else 0.1

        async def run(model):
            handle = await DBOS.enqueue_workflow_async("runs", react, model)
            DBOS.wake_queue("runs")
            return await handle.get_result(polling_interval_sec=poll_seconds)

        yield run
