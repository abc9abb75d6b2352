import asyncio

import pytest

from stepfleet import (
    Agent,
    Conditional,
    LLMCall,
    Loop,
    Message,
    Parallel,
    Recipe,
    RunFailedError,
    Sequence,
    mock,
)


def test_a_sequence_feeds_each_output_to_the_next_step():
    async def exclaim(text):
        return f"{text}!"

    model = mock()
    call = LLMCall(model=model, system="Be brief.", temperature=0.2, max_tokens=9)
    flow = Sequence({"shout": str.upper, "ask": call, "exclaim": exclaim})
    assert flow.run_sync("hi").output == "HI!"
    [request] = model.requests
    assert (request.system, request.temperature, request.max_tokens) == ("Be brief.", 0.2, 9)


@pytest.mark.parametrize(
    ("runner", "path"),
    [
        (Sequence({"a": Sequence({"b": int})}), "a/b"),
        (Parallel({"a": str, "b": int}), "b"),
        (Parallel({"a": str, "b": str}, merge=int), "merge"),
        (Conditional([("a", int, str)]), "if:a"),
        (Loop(str, until=int), "until-1"),
        (LLMCall(model=mock(), system=int), "system"),
        (Agent(model=mock(), system=lambda turn: None), "turn-1/system"),
        (Agent(model=mock(), tool_provider=lambda turn: ["missing"]), "turn-1/tools"),
        (Sequence({"a": lambda text: object()}), "a"),
    ],
)
async def test_a_callback_that_raises_fails_its_step_by_path(runner, path):
    with pytest.raises(RunFailedError) as failed:
        await runner.run("not a number")
    assert failed.value.path == path


@pytest.mark.parametrize(("concurrency", "most"), [(None, 5), (2, 2)])
async def test_concurrency_bounds_the_branches_in_flight(concurrency, most):
    running = []

    async def branch(text):
        running.append(text)
        seen = len(running)
        await asyncio.sleep(0.01)
        running.pop()
        return seen

    flow = Parallel(dict.fromkeys("abcde", branch), concurrency=concurrency)
    assert max((await flow.run("")).output.values()) == most


async def test_a_merge_may_be_a_runner_and_sees_collected_failures():
    flow = Parallel({"a": str.upper, "b": int}, merge=LLMCall(model=mock()), on_error="collect")
    assert (await flow.run("x")).output.startswith('{"a":"X","b":{"error":{"code":"internal"')


async def test_collect_does_not_swallow_the_end_of_the_run():
    async def stop(ctx, input):
        ctx.fail_run("budget_exceeded", "Spent.")

    with pytest.raises(RunFailedError, match="Spent"):
        await Parallel({"a": str, "b": Recipe(stop)}, on_error="collect").run("x")


async def test_a_branch_cannot_change_its_siblings_input():
    flow = Parallel({"a": list.pop, "b": list.pop}, concurrency=1)
    assert (await flow.run([1, 2])).output == {"a": 2, "b": 2}


async def test_a_script_may_pass_any_object_to_a_function():
    class Opaque:
        size = 3

    assert (await Sequence({"a": lambda given: given.size}).run(Opaque())).output == 3


async def test_the_first_true_case_wins():
    cases = [("digits", str.isdigit, int), ("short", lambda text: 1 / len(text), str.upper)]
    flow = Conditional(cases, otherwise=str.lower)
    assert [(await flow.run(text)).output for text in ("12", "ab")] == [12, "AB"]
    assert (await Conditional(cases[:1], otherwise=len).run("ab")).output == 2
    with pytest.raises(RunFailedError, match="No case matched"):
        await Conditional(cases[:1]).run("ab")


@pytest.mark.parametrize(
    ("options", "reason", "output"),
    [
        ({}, "times", 10),
        ({"times": 3, "max_seconds": 600}, "times", 3),
        ({"times": 4, "until": lambda n: n == 4}, "until", 4),
        ({"max_seconds": 0}, "max_seconds", 1),
    ],
)
async def test_a_loop_says_why_it_stopped(options, reason, output):
    *_, left, ended = [event async for event in Loop(lambda n: n + 1, **options).stream(0)]
    assert (left.type, left.data["reason"]) == ("composition.exit", reason)
    assert ended.data["output"] == left.data["iterations"] == output


async def test_functions_get_the_request_and_runners_the_whole_conversation():
    talk = [Message("user", "I am Ada."), Message("assistant", "Hello."), Message("user", "Who?")]
    model = mock()
    both = Parallel({"function": str.upper, "runner": LLMCall(model=model)})
    result = await Conditional([("asks", lambda text: text.endswith("?"), both)]).run(talk)
    assert result.output == {"function": "WHO?", "runner": "Who?"}
    assert list(model.requests[0].messages) == talk


async def test_what_a_runner_provides_is_inherited_at_any_depth():
    async def read(ctx, input):
        return ctx.inherited.get("policy")

    async def govern(ctx, input):
        return await Loop(Recipe(read), times=1).call(ctx.providing("policy", "strict"), input)

    flow = Parallel({"inside": Recipe(govern), "outside": Recipe(read)})
    assert (await flow.run("")).output == {"inside": "strict", "outside": None}


@pytest.mark.parametrize(
    ("option", "build"),
    [
        ("steps", lambda: Sequence({})),
        ("steps", lambda: Sequence([len])),
        ("steps", lambda: Sequence({"a/b": len})),
        ("steps", lambda: Sequence({"a": Agent})),
        ("branches", lambda: Parallel({"a": len})),
        ("branches", lambda: Parallel({"a": len, "merge": len}, merge=len)),
        ("merge", lambda: Parallel({"a": len, "b": len}, merge="join")),
        ("concurrency", lambda: Parallel({"a": len, "b": len}, concurrency=0)),
        ("on_error", lambda: Parallel({"a": len, "b": len}, on_error="skip")),
        ("cases", lambda: Conditional([])),
        ("cases", lambda: Conditional([("a", len)])),
        ("cases", lambda: Conditional([("a", len, len), ("a", len, len)])),
        ("otherwise", lambda: Conditional([("a", len, len)], otherwise=1)),
        ("body", lambda: Loop(None)),
        ("times", lambda: Loop(len, times=0)),
        ("until", lambda: Loop(len, until=True)),
        ("max_seconds", lambda: Loop(len, max_seconds=float("nan"))),
        ("model", lambda: LLMCall(model=None)),
        ("system", lambda: LLMCall(model="a/b", system=1)),
        ("max_tokens", lambda: LLMCall(model="a/b", max_tokens=0)),
        ("react_mode", lambda: Agent(model="a/b", react_mode="static")),
        ("tool_provider", lambda: Agent(model="a/b", tool_provider=[])),
        ("tools", lambda: Agent(model="a/b", tools=["search"])),
        ("max_iterations", lambda: Agent(model="a/b", max_iterations=0)),
    ],
)
def test_a_wrong_option_is_named_at_construction(option, build):
    with pytest.raises(ValueError, match=option):
        build()
