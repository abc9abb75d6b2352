import asyncio
import json
import logging
from contextlib import aclosing
from functools import partial

import pytest

from stepfleet import (
    Agent,
    Conditional,
    LLMCall,
    Loop,
    Parallel,
    RunFailedError,
    Sequence,
    calculator,
    mock,
    tool_call,
)
from tests.apps.patterns import EXAMPLES
from tests.support.crashing import CrashingLog


def flow():
    both = Parallel({"a": LLMCall(model=mock()), "b": str.upper}, merge=len)
    return Sequence({"pick": Conditional([("any", bool, both)]), "again": Loop(str, times=1)})


async def test_run_sync_works_where_a_loop_is_already_running():
    assert flow().run_sync("x").output == "2"


async def test_the_events_of_a_composition():
    events = [event async for event in flow().stream("x")]
    assert [event.id for event in events] == list(range(1, len(events) + 1))
    told = [(e.type[12:], e.path) for e in events if e.type.startswith("composition.")]
    assert told == [
        ("enter", ""),
        ("enter", "pick"),
        ("route_decided", "pick"),
        ("enter", "pick/any"),
        ("fork_start", "pick/any"),
        *sorted([("branch_complete", f"pick/any/{id}") for id in "ab"], key=told.index),
        ("merge_end", "pick/any"),
        ("exit", "pick/any"),
        ("exit", "pick"),
        ("enter", "again"),
        ("iteration_start", "again/iteration-1"),
        ("iteration_exit", "again/iteration-1"),
        ("exit", "again"),
        ("exit", ""),
    ]


async def test_a_stream_raises_a_failure_after_its_last_event():
    types = []
    with pytest.raises(RunFailedError, match="invalid literal"):
        async for event in Sequence({"a": int}).stream("x"):
            types.append(event.type)
    assert types[-1] == "run.failed"


async def test_closing_a_stream_stops_the_run():
    stopped = asyncio.Event()

    async def endless(text):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with aclosing(Sequence({"a": endless}).stream("x")) as events:
        await anext(events)
    await asyncio.wait_for(stopped.wait(), 30)


async def test_listeners_match_exactly_by_domain_or_all_and_can_be_removed():
    runner, exact, domain, everything = flow(), [], [], []

    class Recorder:
        async def on_event(self, event):
            everything.append(event)

    runner.on("run.succeeded", exact.append)
    unsubscribe = runner.on("run.*", domain.append)
    detach = runner.attach(Recorder())
    runner.on("*", lambda event: 1 / 0)
    streamed = [event async for event in runner.stream("x")]
    assert (everything, exact) == (streamed, streamed[-1:])
    assert [event.type for event in domain] == ["run.queued", "run.started", "run.succeeded"]
    runner.off("run.succeeded", exact.append)
    unsubscribe()
    detach()
    await runner.run("x")
    assert (len(exact), len(domain), everything) == (1, 3, streamed)
    with pytest.raises(ValueError, match="type"):
        runner.on("*.exit", print)


async def test_a_replay_tells_a_listener_nothing_twice():
    runner, heard, log = flow(), [], CrashingLog()
    runner.on("*", heard.append)
    await log.crash_at_every_commit(partial(runner.call, input="x"))
    assert heard == log.events
    told = [(e.type, e.path) for e in heard if e.type.startswith("composition.")]
    assert len(told) == len(set(told)) == 15


async def test_the_stock_listeners(caplog):
    model = mock(replies=[tool_call("calculator", expression="1"), "One."])
    agent, costs, lines = Agent(model=model, tools=[calculator]), [], []
    agent.enable.logging()
    agent.enable.cost(costs.append)
    agent.enable.status(lines.append)
    with caplog.at_level(logging.INFO):
        result = await agent.run("x")
    assert costs == [result.usage]
    assert lines[1:] == [
        "Calling calculator (turn-1/call-0)",
        "Asking scripted (turn-2/model)",
        "Done",
    ]
    assert f"{result.run_id} stream.tool_end turn-1/call-0" in caplog.messages


def test_a_spec_is_a_tree_and_a_diagram():
    spec = flow().get_spec()
    both = spec["children"][0]["children"][0]
    assert [(c["id"], c["type"]) for c in both["children"]] == [("a", "LLMCall"), ("b", "function")]
    lines = [line.strip() for line in spec.to_mermaid().splitlines()]
    assert lines[:3] == ["flowchart TD", 'n0["Sequence"]', 'n1["pick: Conditional"]']
    assert {"n1 -.-> n2", "n2 --> n3", "n2 --> n4", "n5 --> n6", "n9 -. again .-> n8"} <= set(lines)


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_pattern_has_a_spec(name):
    spec = EXAMPLES[name][0].get_spec()
    assert json.loads(json.dumps(spec)) == spec
    assert f'n0["{spec["type"]}"]' in spec.to_mermaid()
