"""LangChain's `create_agent` on LangGraph, checkpointed to Postgres before each next step."""

import uuid
from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from openai import DefaultAioHttpClient
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.workloads import PROMPT, WARM_UP, calculator


@asynccontextmanager
async def serve(setup, workload):
    connect = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(setup["url"], min_size=20, kwargs=connect, open=False) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        server = {
            "base_url": setup["model_url"],
            "api_key": "unused",
            "http_async_client": DefaultAioHttpClient(),
        }
        agents = {
            model: create_agent(ChatOpenAI(model=model, **server), [calculator], checkpointer=saver)
            for model in (WARM_UP.model, workload.model)
        }

        async def run(model):
            config = {"configurable": {"thread_id": uuid.uuid4().hex}}
            start = {"messages": [("user", PROMPT)]}
            state = await agents[model].ainvoke(start, config, durability="sync")
            return state["messages"][-1].content

        yield run
