import asyncio

import pytest

from stepfleet import Agent, App, Reply, RunFailedError, calculator, mock, tool_call


def test_an_agent_runs_in_a_script_with_no_server():
    model = mock(replies=[tool_call("calculator", expression="17 * 24"), "It is 408."])
    result = Agent(model=model, system="Be brief.", tools=[calculator]).run_sync("17 times 24?")
    assert result.output == "It is 408."
    assert (result.usage.model_calls, result.usage.tool_calls) == (2, 1)
    last = model.requests[-1]
    assert last.system == "Be brief."
    assert [(m.role, m.content) for m in last.messages][::2] == [
        ("user", "17 times 24?"),
        ("tool", "408"),
    ]
    assert last.messages[2].tool_call_id == last.messages[1].tool_calls[0].id


@pytest.mark.parametrize(("parallel", "finished"), [(True, [0, 0.2]), (False, [0.2, 0])])
async def test_results_keep_the_order_of_the_calls(parallel, finished):
    order = []

    async def nap(seconds: float):
        await asyncio.sleep(seconds)
        order.append(seconds)
        return seconds

    model = mock(replies=[[tool_call("nap", seconds=s) for s in (0.2, 0)], "done"])
    await Agent(model=model, tools=[nap], parallel_tools=parallel).run("go")
    assert order == finished
    assert [m.content for m in model.requests[-1].messages[2:]] == ["0.2", "0.0"]


async def test_running_out_of_turns_is_a_failure_with_what_it_had():
    model = mock(reply=Reply("Working.", (tool_call("calculator", expression="1"),)))
    with pytest.raises(RunFailedError) as failed:
        await Agent(model=model, tools=[calculator], max_iterations=3).run("go")
    result = failed.value.result
    assert (failed.value.code, result.output) == ("limit_exceeded", "Working.")
    assert (result.usage.model_calls, result.usage.tool_calls) == (3, 2)


async def test_a_mock_echoes_responds_or_runs_out():
    assert (await Agent(model=mock()).run("hello")).output == "hello"
    shouting = mock(respond=lambda request: request.messages[0].content.upper())
    assert (await Agent(model=shouting).run("hello")).output == "HELLO"
    with pytest.raises(RunFailedError, match="No reply is left"):
        await Agent(model=mock(replies=[])).run("hello")


def test_an_app_refuses_a_second_use_of_a_name():
    app = App()
    app.add("a", Agent(model=mock()))
    with pytest.raises(ValueError, match="already has a runner named 'a'"):
        app.add("a", Agent(model=mock()))
