"""The path of a call whose answer comes later."""

import pytest

from stepfleet import Tool, ToolCall, calculator
from stepfleet.messages import ToolSpec
from stepfleet.store.entries import Park
from stepfleet.tools.calls import call_tool
from stepfleet.tools.deferred import DeferredExecutor
from tests.support.crashing import CrashingLog


class Peer(DeferredExecutor):
    transport = "a2a"

    def __init__(self):
        self.sent = 0

    def validate(self, arguments):
        return arguments

    async def dispatch(self, ctx, tool, call_id, arguments):
        self.sent += 1
        return "task-1"

    async def wait(self, ctx, ticket):
        return await ctx.wait(ticket, type="peer")

    async def execute(self, ctx, outcome):
        return outcome.upper()


def calling(*tools, name="ask", arguments="{}"):
    async def main(ctx):
        call = ToolCall(name, arguments, "c")
        return (await call_tool(ctx.child("call"), {t.name: t for t in tools}, call)).content

    return main


def asking(peer, **options):
    return calling(Tool(ToolSpec("ask", "", {}), peer, **options))


async def test_a_call_parks_and_is_dispatched_and_counted_once():
    log, peer = CrashingLog(), Peer()
    assert isinstance(await log.attempt(asking(peer)), Park)
    log.signal("task-1", "yes")
    assert (await log.crash_at_every_commit(asking(peer))).output == "YES"
    assert (peer.sent, log.execution.journal.usage.tool_calls) == (1, 1)


@pytest.mark.parametrize(("idempotent", "sent"), [(False, 1), (True, 2)])
async def test_a_crash_inside_a_dispatch_repeats_it_only_if_that_is_safe(idempotent, sent):
    log, peer = CrashingLog(), Peer()
    log.signal("task-1", "yes")
    await log.attempt(asking(peer, idempotent=idempotent), crash_after=0 if idempotent else 1)
    output = (await log.attempt(asking(peer, idempotent=idempotent))).output
    assert (peer.sent, log.execution.journal.usage.tool_calls) == (sent, 1)
    assert output.startswith("YES" if idempotent else "[outcome_unknown]")
    assert log.execution.journal.unknown_outcomes == ({} if idempotent else {"call": "ask"})


async def test_a_dispatched_call_whose_tool_is_gone_has_an_unknown_outcome():
    log = CrashingLog()
    await log.attempt(asking(Peer()))
    assert (await log.attempt(calling())).output.startswith("[outcome_unknown]")


async def test_an_idempotent_local_call_is_one_commit():
    log = CrashingLog()
    await log.attempt(calling(calculator, name="calculator", arguments='{"expression": "1"}'))
    assert log.commits == 2  # the other is the run's ending
