from dataclasses import replace
from functools import partial

import pytest

from stepfleet import Agent, Reply, mock, tool, tool_call
from stepfleet.runners.turns import TurnHook
from tests.support.crashing import CrashingLog


@tool(idempotent=True)
async def verify() -> str:
    return "verified"


@tool(idempotent=True)
async def erase() -> str:
    return "erased"


def unlocking(turn):
    return [verify, erase] if any(m.content == "verified" for m in turn.messages) else [verify]


def scripted():
    turns = [tool_call("erase"), tool_call("verify"), tool_call("erase"), "done"]
    return mock(respond=lambda request: turns[len(request.messages) // 2])


def results(model):
    return [m.content[:19] for m in model.requests[-1].messages if m.role == "tool"]


class LastOnly(TurnHook):
    name = "window"
    changes_preamble = False

    async def prepare(self, ctx, turn):
        return replace(turn, messages=turn.messages[:1] + turn.messages[1:][-2:])


@pytest.mark.parametrize(
    ("mode", "prompts", "offered", "last_result"),
    [
        ("dynamic", ["1:1", "2:3", "3:5", "4:7"], [1, 1, 2, 2], "erased"),
        ("classic", ["1:1"] * 4, [1] * 4, "[invalid_arguments]"),
    ],
)
async def test_dynamic_chooses_each_turn_and_classic_once(mode, prompts, offered, last_result):
    model = scripted()
    await Agent(
        model=model,
        system=lambda turn: f"{turn.iteration}:{len(turn.messages)}",
        tool_provider=unlocking,
        react_mode=mode,
    ).run("go")
    assert [request.system for request in model.requests] == prompts
    assert [len(request.tools) for request in model.requests] == offered
    assert results(model) == ["[invalid_arguments]", "verified", last_result]


async def test_a_tool_that_the_provider_leaves_out_cannot_be_called():
    model = scripted()
    await Agent(model=model, tools=[verify, erase], tool_provider=lambda t: ["verify"]).run("go")
    assert results(model) == ["[invalid_arguments]", "verified", "[invalid_arguments]"]


@pytest.mark.parametrize("tools", [[], [verify, erase]])
async def test_provided_tools_survive_a_crash_at_every_commit(tools):
    model, log = scripted(), CrashingLog()
    agent = Agent(model=model, tools=tools, tool_provider=unlocking)
    end = await log.crash_at_every_commit(partial(agent.call, input="go"))
    assert (end.output, results(model)) == ("done", ["[invalid_arguments]", "verified", "erased"])


async def test_a_hook_chooses_the_messages_and_classic_refuses_one_that_changes_the_prompt():
    model, hook = mock(replies=[tool_call("verify")] * 3 + ["done"]), LastOnly()
    await Agent(model=model, tools=[verify], hooks=[hook], react_mode="classic").run("go")
    assert [len(request.messages) for request in model.requests] == [1, 3, 3, 3]
    hook.changes_preamble = True
    with pytest.raises(ValueError, match=r"react_mode 'classic'.*window"):
        Agent(model=model, hooks=[hook], react_mode="classic")


async def test_a_plain_agent_commits_once_a_step_and_once_to_end():
    log = CrashingLog()
    agent = Agent(model=mock(replies=[tool_call("verify")] * 3 + [Reply()]), tools=[verify])
    await log.attempt(partial(agent.call, input="go"))
    assert log.commits == 4 + 3 + 1
