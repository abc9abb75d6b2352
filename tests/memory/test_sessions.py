"""The strategies and compaction, on conversations that are given as input."""

import random
from dataclasses import replace

import pytest

from stepfleet import (
    Agent,
    Governed,
    LLMCall,
    Message,
    ModelError,
    Reply,
    RunFailedError,
    Sequence,
    ToolCall,
    mock,
    tool,
    tool_call,
    with_session,
)
from stepfleet.engine.runtime import Runtime
from stepfleet.models.summaries import INSTRUCTIONS
from stepfleet.runners.runner import run_in_process
from tests.support.crashing import CrashingLog
from tests.support.model_server import refusal_of

QUESTION = Message("user", "word3 word17")


def conversation(seed, length=24):
    chance, messages = random.Random(seed), []

    def say(role, **fields):
        pinned = chance.random() < 0.08
        messages.append(Message(role, f"word{len(messages)}", pinned=pinned, **fields))

    while len(messages) < length:
        say("user")
        for _ in range(chance.randrange(3)):
            calls = [ToolCall("f", id=f"c{len(messages)}-{n}") for n in range(chance.randint(1, 4))]
            say("assistant", tool_calls=tuple(calls))
            for call in calls:
                say("tool", tool_call_id=call.id)
        say("assistant")
    return messages


def chat(count):
    return [Message(("user", "assistant")[n % 2], f"word{n}") for n in range(count)]


def provider_refusal(messages):
    def on_the_wire(message):
        calls = [{"id": call.id, "function": {"name": call.name}} for call in message.tool_calls]
        return message.to_json() | {"tool_calls": calls}

    return refusal_of({"messages": [on_the_wire(message) for message in messages]})


def said(request):
    return [message.content.removeprefix("word") for message in request.messages]


@pytest.mark.parametrize("name", ["windowed", "summarizing", "semantic"])
async def test_at_every_size_calls_stay_paired_and_pinned_messages_stay(name, make_settings):
    async with Runtime(make_settings()) as runtime:
        for seed in range(6):
            earlier = conversation(seed)
            for size in range(1, len(earlier) + 2):
                model = mock(reply="ok")
                agent = with_session(Agent(model=model), f"{name}:{size}")
                await run_in_process(agent, [*earlier, QUESTION], runtime)
                *sent, last = model.requests[-1].messages
                assert provider_refusal([*sent, last]) is None, (seed, size)
                assert (sent[-1], last) == (earlier[-1], QUESTION)
                kept = [m for m in sent if not m.content.startswith("[summary]")]
                assert kept == [m for m in earlier if m in kept or m.pinned]


async def test_a_window_is_the_last_messages_and_a_compositions_first_part_gets_it():
    model = mock(reply="ok")
    pipeline = Sequence({"only": LLMCall(model=model)})
    await with_session(pipeline, "windowed:3").run([*chat(10), Message("user", "?")])
    assert said(model.requests[0]) == ["7", "8", "9", "?"]


async def test_a_summary_is_metered_unstreamed_and_never_has_the_system_role():
    model = mock(replies=[Reply("the notes", input_tokens=70), Reply('{"a": 1}', input_tokens=5)])
    agent = with_session(Agent(model=model, output={"type": "object"}), "summarizing:2")
    events = [event async for event in agent.stream([*chat(6), Message("user", "?")])]
    summarising, answering = model.requests
    assert summarising.output_schema is None
    assert "word3" in summarising.messages[0].content
    assert "word4" not in summarising.messages[0].content
    assert said(answering)[1:] == ["4", "5", "?"]
    assert answering.messages[0].role == "user"
    assert answering.messages[0].content.endswith("the notes")
    assert events[-1].data["usage"]["input_tokens"] == 75
    assert [e.data["text"] for e in events if e.type == "stream.token"] == ['{"a": 1}']


async def test_a_summary_leaves_out_the_reasoning():
    model = mock(replies=["<think>a guess</think>the notes", "done"])
    await with_session(Agent(model=model), "summarizing:2").run([*chat(6), QUESTION])
    assert model.requests[-1].messages[0].content.endswith(":\nthe notes")


async def test_a_summary_spends_the_runs_budget():
    model = mock(reply=Reply("the notes", input_tokens=70))
    agent = with_session(Agent(model=model), "summarizing:1")
    with pytest.raises(RunFailedError) as failed:
        await Governed(agent, limits={"max_input_tokens": 50}).run([*chat(6), QUESTION])
    assert failed.value.code == "limit_exceeded"
    assert [request.system for request in model.requests] == [INSTRUCTIONS]


async def test_a_missing_summary_fails_the_run_and_does_not_drop_messages():
    agent = with_session(Agent(model=mock(reply=" ")), "summarizing:1")
    with pytest.raises(RunFailedError, match="no summary"):
        await agent.run([*chat(6), QUESTION])


@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        ("windowd:5", "Did you mean 'windowed:N'"),
        ("windowed", "as in windowed:20"),
        ("semantic:0", "from 1 to"),
        ("summarizing:-1", "from 1 to"),
        ("windowed:" + "9" * 5000, "from 1 to"),
    ],
    ids=range(5),
)
def test_a_wrong_strategy_is_refused_with_the_fix(strategy, words):
    with pytest.raises(ValueError, match=words):
        with_session(Agent(model=mock()), strategy)


def small_model(limit, answer=lambda request: "done"):
    def respond(request):
        assert provider_refusal(request.messages) is None
        if sum(len(message.content) for message in request.messages) > limit:
            return ModelError("too long", "context_overflow")
        return "the notes" if request.system == INSTRUCTIONS else answer(request)

    return mock(respond=respond)


@pytest.mark.parametrize("seed", range(8))
async def test_an_overflow_is_compacted_with_calls_paired_and_pinned_messages_kept(seed):
    earlier = [
        replace(message, content=message.content + " ." * 100) for message in conversation(seed, 80)
    ]
    model = small_model(14_000)
    assert (await Agent(model=model).run([*earlier, QUESTION])).output == "done"
    sent = model.requests[-1].messages
    assert sent[-1] == QUESTION
    assert [m for m in sent if m.pinned] == [m for m in earlier if m.pinned]
    summarised = "".join(r.messages[0].content for r in model.requests if r.system == INSTRUCTIONS)
    assert all(m in sent or m.content in summarised for m in earlier)


async def test_a_result_that_overflows_is_summarised_once_across_crashes_and_later_turns():
    def read(size: int) -> str:
        return "x" * size

    def answer(request):
        last = request.messages[-1].content
        return "done" if last == "x" else tool_call("read", size=30_000 if last == "go" else 1)

    model, log = small_model(20_000, answer), CrashingLog()
    agent = Agent(model=model, tools=[tool(read, idempotent=True)])
    end = await log.crash_at_every_commit(lambda ctx: agent.call(ctx, "go"))
    assert end.output == "done"
    assert [m.content[:9] for m in model.requests[-1].messages] == ["go", "[summary]", "", "x"]
    ends = [event.path for event in log.events if event.type == "stream.llm_end"]
    assert ends == [
        "turn-1/model",
        "turn-2/compacted/part-1/model",
        "turn-2/compacted/part-2/model",
        "turn-2/compacted/model",
        "turn-3/model",
    ]


@pytest.mark.parametrize(("earlier", "calls"), [([], 1), (chat(4), 3)])
async def test_what_compaction_cannot_shorten_fails_by_name(earlier, calls):
    model = small_model(5000)
    with pytest.raises(RunFailedError) as failed:
        await Agent(model=model).run([*earlier, Message("user", "x" * 6000)])
    assert failed.value.code == "context_overflow"
    assert len(model.requests) == calls
