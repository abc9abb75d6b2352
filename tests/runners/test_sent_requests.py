import random
from dataclasses import replace
from functools import partial

import pytest

from stepfleet import Agent, LLMCall, Message, Reply, map_reduce, mock, tool, tool_call
from stepfleet.codec import decode
from stepfleet.models.sent import SentRequests
from stepfleet.runners.turns import TurnHook
from tests.support.crashing import CrashingLog


@tool(idempotent=True)
async def read(page: int) -> str:
    return f"Page {page}. " + "Words. " * 300


def reading(pages):
    async def respond(request):
        page = int(request.system.split()[0])
        return (
            Reply("Reading on. " * 20, (tool_call("read", page=page),)) if page < pages else "End"
        )

    return mock(respond=respond)


def plain(request):
    return replace(request, messages=list(request.messages), tools=list(request.tools))


class Shuffle(TurnHook):
    name = "shuffle"

    def __init__(self, seed):
        self.seed = seed

    async def prepare(self, ctx, turn):
        rng = random.Random(f"{self.seed}/{turn.iteration}")
        kept = [message for message in turn.messages if rng.random() < 0.8]
        kept.insert(rng.randint(0, len(kept)), Message("user", "Summary. " * rng.choice([1, 50])))
        return replace(turn, messages=kept) if rng.random() < 0.7 else turn


@pytest.mark.parametrize("seed", range(8))
async def test_every_request_can_be_shown_as_it_was_sent_across_crashes(seed):
    model, log = reading(6), CrashingLog()
    agent = Agent(
        model=model,
        system=lambda turn: f"{turn.iteration} " + "Be careful. " * 30,
        tools=[read],
        hooks=[Shuffle(seed)],
        temperature=0.5,
    )
    await log.crash_at_every_commit(partial(agent.call, input="go"))
    sent = {f"turn-{request.system[0]}/model": plain(request) for request in model.requests}
    assert dict(SentRequests(log.history)) == sent


async def test_a_turn_keeps_the_prompt_that_it_had_when_the_prompt_is_edited():
    log = CrashingLog()
    for system, crash_after in [("old", 2), ("new", None)]:
        model = mock(respond=lambda r: "End" if r.messages[1:] else tool_call("read", page=1))
        agent = Agent(model=model, system=system, tools=[read])
        await log.attempt(partial(agent.call, input="go"), crash_after)
    assert [request.system for request in SentRequests(log.history).values()] == ["old", "new"]


async def test_a_repair_is_shown_with_what_was_added_to_it():
    model = mock(replies=["many", "3"])
    result = await LLMCall(model=model, output=int).run("How many?")
    assert list(result.requests().values()) == list(map(plain, model.requests))


async def test_no_message_is_stored_again():
    log = CrashingLog()
    agent = Agent(
        model=reading(50), system=lambda turn: str(turn.iteration), tools=[read], max_iterations=50
    )
    await log.attempt(partial(agent.call, input="go"))
    assert len(SentRequests(log.history)["turn-50/model"].messages) == 99
    assert b"".join(log.history.events + log.history.steps).count(b"Page 1. ") == 1
    notes = [len(line) for line in log.history.steps if b'"note"' in line]
    assert max(notes[1:]) < 500


async def test_one_shards_request_is_shown_without_decoding_the_others(monkeypatch):
    parts = [f'{number},"kind":' + "x" * 100 for number in range(200)]
    wide = map_reduce(split=lambda _: parts, model=mock(), map_prompt="Read. " * 30, reduce=len)
    result, decoded = await wide.run("go"), []
    monkeypatch.setattr(
        "stepfleet.engine.records.decode", lambda line: decoded.append(line) or decode(line)
    )
    sent = result.requests()["shard-199/model"]
    assert (sent.system, sent.messages[-1].content) == ("Read. " * 30, parts[199])
    assert len(decoded) < 20
