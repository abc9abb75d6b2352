"""Workers' indexes over one Redis, and the endpoint that embeds for them."""

import asyncio
import random

import pytest

from stepfleet import (
    Agent,
    ConfigError,
    Governed,
    Limits,
    Reply,
    RunError,
    ToolRetrieval,
    memory_tools,
    mock,
    tool,
    tool_call,
)
from stepfleet.engine.context import Context
from stepfleet.engine.execution import Execution, RunInfo
from stepfleet.engine.log import MemoryLog
from stepfleet.engine.runtime import Runtime
from stepfleet.identity import LOCAL, Principal
from stepfleet.memory import index, long_term, search, shelves
from stepfleet.memory.embedders import embedder_name
from stepfleet.memory.vectors import VectorCache
from stepfleet.runners.runner import run_in_process
from stepfleet.store import memories
from stepfleet.store.entries import History
from tests.support.crashing import CrashingLog
from tests.support.memories import fill
from tests.support.model_server import API_KEY

ANN = Principal("acme", "ann")


@pytest.fixture
def shelf(store):
    return memories.Shelf(store, ANN, "memory", "helper")


def context(runtime, caller=ANN):
    return Context(Execution(RunInfo("r", "test", caller), runtime, MemoryLog("r"), History()))


async def recall(runtime, shelf, query, count=1, model=None):
    found = await shelves.recall(context(runtime), shelf, query, count, model)
    return [item["text"] for item in found]


async def test_two_workers_agree_with_the_store_through_any_writes_and_erasures(
    shelf, make_settings, embeddings, monkeypatch
):
    monkeypatch.setattr(index, "SLOTS_A_BLOCK", 4)
    monkeypatch.setattr(index, "BLOCKS_A_SCAN", 2)
    chance, kept = random.Random(1), {}
    async with Runtime(make_settings()) as one, Runtime(make_settings()) as other:
        for number in range(150):
            move = chance.random()
            if move < 0.65 or not kept:
                kept |= await fill(shelf, [f"note a{number} b{number}"])
            elif move < 0.98:
                gone = kept.pop(chance.choice(list(kept)))
                await memories.erase(shelf.store, ANN, id=gone)
            else:
                await memories.erase(shelf.store, ANN)
                kept = {}
            worker, wanted = chance.choice([one, other]), chance.choice([*kept] or ["none"])
            found = await recall(worker, shelf, wanted, 5)
            assert len(found) == min(len(kept), 5)
            assert set(found) <= set(kept)
            assert found[:1] == [wanted][: len(kept)]
    await memories.erase(shelf.store, ANN)
    assert await shelf.store.execute("KEYS", "*memory*") == []


async def test_a_text_is_embedded_once_for_the_fleet_and_again_for_another_model(
    shelf, make_settings, embeddings
):
    await fill(shelf, ["red apple", "blue sky"])
    async with Runtime(make_settings()) as one, Runtime(make_settings()) as other:
        await asyncio.gather(*[recall(one, shelf, "sky") for _ in range(10)])
        assert await recall(other, shelf, "apple") == ["red apple"]
        assert sorted(embeddings.texts) == ["apple", "blue sky", "red apple", "sky"]
        assert await recall(one, shelf, "sky", model="words/b") == ["blue sky"]
        assert embeddings.texts.count("blue sky") == 2


async def test_a_shelf_larger_than_the_cache_is_searched_within_its_bound(shelf, make_settings):
    await fill(shelf, [f"note a{number} b{number} c{number}" for number in range(1500)])
    async with Runtime(make_settings(embedding_cache_megabytes=1)) as runtime:
        for text in ("note a7 b7 c7", "note a1499 b1499 c1499"):
            assert await recall(runtime, shelf, text) == [text]
            assert 0 < VectorCache.of(runtime).currsize <= 1 << 20


async def test_a_search_waits_out_a_redis_restart(shelf, make_settings, redis_server):
    await fill(shelf, ["red apple", "blue sky"])
    redis_server.kill()
    async with Runtime(make_settings()) as runtime:
        searching = asyncio.create_task(recall(runtime, shelf, "sky"))
        assert not (await asyncio.wait([searching], timeout=0.1))[0]
        await asyncio.to_thread(redis_server.start)
        assert await searching == ["blue sky"]


async def test_a_full_memory_says_so(store, make_settings, monkeypatch):
    monkeypatch.setattr(long_term, "MAX_MEMORIES", 1)
    await fill(memories.Shelf(store, LOCAL, "memory", "helper"), ["tea"])
    model = mock(replies=[tool_call("memory_remember", text="jazz"), "done"])
    async with Runtime(make_settings(), store) as runtime:
        await run_in_process(Agent(model=model, tools=memory_tools()), "go", runtime, name="helper")
    assert model.requests[-1].messages[-1].content.startswith("[resource_limit] The memory is full")


async def test_the_oldest_procedures_give_way(shelf, make_settings):
    await fill(shelf, ["one", "two", "two", "three", "four"], keep_latest=2)
    async with Runtime(make_settings()) as runtime:
        assert sorted(await recall(runtime, shelf, "one", 9)) == ["four", "three"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ((401, {"error": {"message": f"Bad key {API_KEY}"}}), r"\[secret\]. Check WORDS_KEY"),
        ((200, {"data": []}), "lacks an embedding"),
        ((200, {"data": [{"index": 0, "embedding": "AAAA"}]}), "no usable vectors"),
    ],
)
async def test_a_passing_fault_is_retried_and_a_lasting_one_is_named(
    fault, words, make_settings, embeddings
):
    embeddings.faults += [(503, {}), fault]
    async with Runtime(make_settings()) as runtime:
        with pytest.raises(RunError, match=words):
            await search.rankings(context(runtime), None, ["a"], ["b"])
        assert await search.rankings(context(runtime), None, ["b", " "], ["a" * 9000, "", "b"]) == [
            [2, 0]
        ]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (None, "Set embedding_model"),
        ("small", "write provider/model"),
        ("wordz/a", "Did you mean 'words'"),
        ("anthropic/a", "has no embeddings"),
        ("fastembed/some/model", r"\[models\] must list it"),
    ],
)
def test_a_wrong_embedding_model_is_refused_with_the_fix(name, words, make_settings):
    with pytest.raises(ConfigError, match=words):
        embedder_name(name, Runtime(make_settings(embedding_model=None)))


def tools_named(*names):
    return [tool(lambda: "42", name=name, description=f"About {name}.") for name in names]


async def test_retrieval_embeds_tools_once_and_keeps_the_requests_tools_on_offer(
    make_settings, embeddings
):
    model = mock(respond=lambda r: "done" if len(r.messages) > 6 else tool_call("clock"))
    tools = tools_named("mail", "clock", "rain", "stocks", "maps")
    agent = Agent(model=model, tools=tools, hooks=[ToolRetrieval(1, always=["clock"])])
    async with Runtime(make_settings()) as runtime:
        await asyncio.gather(*[run_in_process(agent, "any rain?", runtime) for _ in range(3)])
    assert {tuple(spec.name for spec in r.tools) for r in model.requests} == {("clock", "rain")}
    assert embeddings.texts.count("mail: About mail.") == 1


async def test_a_resumed_run_is_offered_the_tools_that_were_recorded(make_settings, embeddings):
    def crash_the_first_time(request):
        if len(model.requests) == 1:
            log.commits_left = 0
        return "done"

    model, log = mock(respond=crash_the_first_time), CrashingLog()
    agent = Agent(model=model, tools=tools_named("mail", "rain"), hooks=[ToolRetrieval(1)])
    for _ in range(2):
        log.commits_left = None
        async with Runtime(make_settings()) as runtime:
            execution = Execution(RunInfo("run_test", "test", ANN), runtime, log, log.history)
            end = await execution.drive(agent.call(Context(execution), "any rain?"))
        embeddings.faults.append((400, {}))
    assert end.output == "done"
    assert [[spec.name for spec in sent.tools] for sent in model.requests] == [["rain"]] * 2


async def test_embeddings_count_in_the_cost_and_against_its_cap(make_settings):
    model = mock(reply=Reply("done", cost_usd=0.5))
    agent = Agent(model=model, tools=tools_named("mail", "rain"), hooks=[ToolRetrieval(1)])
    dollar_a_word = {"words/a": {"input": 1_000_000, "output": 0}}
    async with Runtime(make_settings(prices=dollar_a_word)) as runtime:
        usage = (await run_in_process(agent, "any rain?", runtime)).usage
        assert (usage.embedding_tokens, usage.input_tokens, usage.cost_usd) == (8, 0, 8.5)
        capped = Governed(agent, limits=Limits(max_cost_usd=2))
        with pytest.raises(RunError, match="max_cost_usd is 2: 3 is spent"):
            await run_in_process(capped, "any mail today?", runtime)


async def test_what_a_search_costs_does_not_show_what_others_have_asked(make_settings):
    spent = []
    async with Runtime(make_settings()) as runtime:
        for caller in (ANN, ANN, Principal("acme", "bob"), Principal("globex", "ann")):
            ctx = context(runtime, caller)
            await search.rankings(ctx, None, ["my secret"], ["tool"])
            spent.append(ctx.usage.embedding_tokens)
    assert spent == [3, 0, 2, 3]
