"""However a run ends, at whichever commit, each strict provider accepts its thread's next turn."""

import asyncio
import uuid
from itertools import chain, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepfleet import Agent, App, ToolContext, tool, with_options
from stepfleet.codec import encode
from stepfleet.engine.cancelling import end_if_unheld
from stepfleet.engine.context import Context
from stepfleet.engine.execution import Execution, RunInfo
from stepfleet.engine.runtime import Runtime
from stepfleet.engine.thread_log import ThreadLog
from stepfleet.errors import RunError
from stepfleet.identity import Principal
from stepfleet.runs import RunRequest
from stepfleet.settings import Settings
from stepfleet.store import checks, jobs, leases, runs, submissions, threads
from stepfleet.store.connection import Store
from tests.support.fleet import SECRET_KEY
from tests.support.model_server import API_KEY, call
from tests.support.provider_formats import Says
from tests.support.provider_server import KINDS, ProviderServer
from tests.support.redis_server import RedisServer

CALLER = Principal("acme", "a")


@tool(idempotent=True)
async def quick(ctx: ToolContext) -> str:
    return ctx.idempotency_key


@tool
async def unsafe() -> str:
    await asyncio.sleep(0.003)
    return "done"


@tool(fatal=True)
async def fatal() -> str:
    raise ValueError("broken")


@tool(timeout=0.005)
async def expires() -> str:
    await asyncio.Event().wait()


unserved = App().queue_tool("unserved", deadline=0.001)
TOOLS = [quick, unsafe, fatal, expires, unserved]
NAMES = [*(each.name for each in TOOLS), "quick", "unsafe", "no.such tool"]

calls = st.lists(st.sampled_from(NAMES).map(call), min_size=1, max_size=3)
texts, thoughts = st.sampled_from(["", " ", "Some words."]), st.sampled_from(["", "Hmm."])
turns = st.builds(Says, texts, calls, thoughts)
last_turn = st.builds(
    Says, texts, st.just(()), thoughts, st.sampled_from(["end", "max_tokens", "drop"])
) | st.builds(Says, texts, calls, thoughts, st.just("max_tokens"))
mishap = st.tuples(
    st.sampled_from(
        ["crash", "crash, then cancel", "crash, then cancel unheld", "cancel", "limit"]
    ),
    st.integers(0, 5),
)
stories = st.tuples(
    st.lists(turns, max_size=3), last_turn, st.lists(mishap, max_size=2), st.integers(0, 2)
)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    redis, model = RedisServer(tmp_path_factory.mktemp("redis")), ProviderServer()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_KEY", API_KEY)
        yield redis, model
    redis.kill()
    model.stop()


class EventfulLog(ThreadLog):
    """Something befalls the run just before one of its commits."""

    mishap, commits_left = None, -1

    async def write(self, commit, signals_seen):
        self.commits_left -= 1
        if self.commits_left == -1:
            if self.mishap.startswith("crash"):
                return False, []
            if self.mishap == "cancel":
                await runs.cancel(self._store, CALLER.tenant, self._claim.run_id)
            else:
                self.execution.fail(RunError("limit_exceeded", "The budget is spent."))
        return await super().write(commit, signals_seen)


async def work(runtime, agent, mishap, commits):
    store = runtime.store
    [claim] = await leases.claim(store, "w", 1, 1)
    history = await leases.read_history(store, claim)
    log = await EventfulLog.open(store, claim)
    log.mishap, log.commits_left = mishap, commits
    log.execution = Execution(RunInfo(claim.run_id, "a", CALLER), runtime, log, history)
    log.execution.conversation = log.conversation
    ctx = Context(log.execution)

    async def main():
        return await agent.call(ctx, await ctx.conversation.begin(ctx))

    await log.execution.drive(main())


async def finish_job(store):
    result = {"job_id": "job_1", "tool": "crawl", "content": uuid.uuid4().hex, "is_error": False}
    await store.execute("RPUSH", store.key("acme", "thread-inbox", "t"), encode(result))
    return result["content"]


async def live_through(runtime, model, question, mishaps):
    agent = Agent(model=with_options(model, thinking_budget=1024), tools=TOOLS, max_iterations=3)
    store = runtime.store
    request = RunRequest(agent="a", input=question, thread_id="t")
    run = await submissions.accept(store, CALLER, request, submissions.Pin(), None)
    for mishap, commits in chain(mishaps, repeat(("none", -1), 10)):
        await work(runtime, agent, mishap, commits)
        if (await runs.get(store, CALLER, run.id)).ended:
            break
        while not await leases.sweep(store):
            await jobs.expire_overdue(store)
        if "cancel" in mishap:
            await runs.cancel(store, CALLER.tenant, run.id)
        if "unheld" in mishap:
            await end_if_unheld(store, runs.run_key(store, CALLER.tenant, run.id))
            break
    run = await runs.get(store, CALLER, run.id)
    assert run.ended and "Refused" not in str(run.error)
    return run, (await runs.events_after(store, CALLER.tenant, run.id, 0)).events


@settings(max_examples=80)
@given(stories=st.lists(stories, min_size=1, max_size=2), kinds=st.permutations(KINDS))
def test_the_next_turn_is_accepted(servers, stories, kinds):
    """The model that lived through the stories is asked first, and then the other two."""
    redis, server = servers
    config = Settings(
        redis_url=redis.url,
        secret_key=SECRET_KEY,
        key_prefix=uuid.uuid4().hex,
        lease_seconds=0.001,
        providers={kind: server.provider(kind, max_attempts=1) for kind in KINDS},
    )

    async def check():
        async with Store(config) as store, Runtime(config, store) as runtime:
            await checks.require_fit(store)
            questions, results, delivered = [], {}, []
            for turns, last, mishaps, job_count in stories:
                for _ in range(job_count):
                    delivered.append(await finish_job(store))
                questions.append(uuid.uuid4().hex)
                model = server.model(kinds[0], *turns, last, id="m")
                _, events = await live_through(runtime, model, questions[-1], mishaps)
                ends = [event.data for event in events if event.type == "stream.tool_end"]
                results |= {data["call_id"]: data["content"] for data in ends}
            sent = []
            for kind in kinds:
                questions.append(f"And now, {kind}?")
                model = server.model(kind, "Fine.", id="m")
                run, _ = await live_through(runtime, model, questions[-1], [])
                assert run.output == "Fine.", run.error
                sent.append(str(server.requests(model)))

            messages = (await threads.get(store, CALLER, "t", 0, 1000)).messages
            asked = [m.content for m in messages if m.role == "user"]
            labelled = [text for text in asked if text.startswith("[job result]")]
            assert [text.rpartition("\n")[2] for text in labelled] == delivered
            assert [text for text in asked if text not in labelled] == questions
            answered = [m.tool_call_id for m in messages if m.role == "tool"]
            assert answered == [each.id for m in messages for each in m.tool_calls]
            assert len(set(answered)) == len(answered)
            assert results.items() <= {m.tool_call_id: m.content for m in messages}.items()
            assert all(request.count(id) == 2 for request in sent for id in answered)

    asyncio.run(check())
