"""Following one run, and printing how it ended."""

import asyncio
import sys
from collections.abc import Awaitable, Callable

from stepfleet.client import Client
from stepfleet.codec import text_of
from stepfleet.errors import StepfleetError
from stepfleet.runs import Run
from stepfleet.usage import Usage
from stepfleet_cli import project
from stepfleet_cli.live_tree import showing
from stepfleet_cli.terminal import print_json, printable


def start_and_follow(
    start: Callable[[Client], Awaitable[Run]], *, detach: bool, json: bool
) -> None:
    async def work(client: Client) -> Run:
        started = await start(client)
        return started if detach else await follow(client, started.id)

    run = project.with_client(work)
    if not detach:
        print_ending(run, json=json)
    elif json:
        print_json(run)
    else:
        print(run.id)


async def follow(client: Client, run_id: str) -> Run:
    way_back = f"  stepfleet runs watch {run_id}\n  stepfleet runs cancel {run_id}"
    try:
        async with showing() as show:
            async for event in client.stream(run_id):
                show(event)
    except asyncio.CancelledError:
        print(f"Detached. The run goes on.\n{way_back}", file=sys.stderr)
        raise
    except StepfleetError as error:
        if error.code in ("gateway_unreachable", "connection_lost"):
            error.args = (f"{error.message} To go on: stepfleet runs watch {run_id}",)
        raise
    return await client.get(run_id)


def print_ending(run: Run, *, json: bool) -> None:
    if sys.stderr.isatty():
        print(f"{spent(run.usage)}\n", file=sys.stderr)
    if json:
        print_json(run)
    elif run.output is not None:
        print(printable(output_text(run)))
    require_success(run)


def doubts(run: Run) -> list[str]:
    calls = run.unknown_outcomes
    return [f"{call.tool} at {call.path} may or may not have had its effect." for call in calls]


def require_success(run: Run) -> None:
    for doubt in doubts(run):
        print(printable(doubt), file=sys.stderr)
    if run.status != "succeeded":
        reason = f": [{run.error.code}] {run.error.message}" if run.error else "."
        ending = "was cancelled" if run.status == "cancelled" else run.status
        sys.exit(printable(f"The run {ending}{reason}"))


def output_text(run: Run) -> str:
    return "" if run.output is None else text_of(run.output)


def spent(usage: Usage) -> str:
    counts = {
        "model call": usage.model_calls,
        "tool call": usage.tool_calls,
        "token": usage.input_tokens + usage.output_tokens,
    }
    parts = [f"{count:,} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items()]
    return ", ".join(filter(None, [*parts, cost(usage)]))


def cost(usage: Usage) -> str:
    return "" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
