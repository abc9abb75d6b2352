"""`stepfleet runs`."""

import re
import sys
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter, validators

from stepfleet_cli import project
from stepfleet_cli.terminal import (
    Flag,
    JsonFlag,
    duration,
    one_line,
    print_json,
    print_table,
    printable,
)

if TYPE_CHECKING:
    from stepfleet.client import Client
    from stepfleet.runs import ClosedApproval, Run

cli = App(name="runs", help="List, watch, cancel and retry runs.")

Status = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled"]

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@cli.default
@cli.command(name="list")
def list_runs(
    *,
    agent: str | None = None,
    status: Status | None = None,
    thread: str | None = None,
    since: str | None = None,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 20,
    json: JsonFlag = False,
) -> None:
    """List runs, newest first.

    Args:
        agent: Only this agent's.
        status: Only those with this status.
        thread: Only this thread's.
        since: Only those made since then: 30m, 2h, 7d, or an ISO date or time.
        limit: The most to list.
    """

    after = _moment(since) if since else None

    async def read(client: Client) -> list[Run]:
        runs = client.runs(
            agent=agent, status=status, thread_id=thread, created_after=after, limit=limit
        )
        return [run async for run in runs]

    found = project.with_client(read)
    if json:
        print_json(found)
    elif found:
        print_table(("id", "agent", "status", "age", "took", "cost"), map(_row, found))
    else:
        print("No runs.", file=sys.stderr)


@cli.command
def show(run_id: str, /, *, json: JsonFlag = False) -> None:
    """Print a run as it is now: what it waits for, what it has spent, and its error or output."""
    from stepfleet.codec import encode_strict
    from stepfleet_cli.following import output_text, spent

    run = project.with_client(lambda client: client.get(run_id))
    if json:
        return print_json(run)
    facts = [
        ("id", run.id),
        ("agent", f"{run.agent}, version {run.agent_version}" if run.agent_version else run.agent),
        ("status", run.status),
        ("thread", run.thread_id),
        ("retry of", run.retry_of),
        ("created", f"{run.created_at.astimezone():%Y-%m-%d %H:%M:%S %Z}"),
        ("took", _took(run)),
        ("spent", spent(run.usage)),
        *(("waits for", " ".join(f"{k}={v}" for k, v in w.items())) for w in run.waiting_on),
        *(("approval", _decision(approval)) for approval in run.approvals),
        *(("unknown", f"{call.tool} at {call.path}") for call in run.unknown_outcomes),
        ("metadata", run.metadata and encode_strict(run.metadata).decode()),
        ("error", run.error and f"[{run.error.code}] {run.error.message}"),
        ("failed at", run.error and run.error.path),
        ("output", output_text(run)),
    ]
    for name, value in facts:
        if value:
            print(f"{name:10} {one_line(str(value), 1000)}")
    return None


@cli.command
def watch(run_id: str, /, *, json: JsonFlag = False) -> None:
    """Follow a run from its first step to its end. With `--json`, print one event a line."""
    from stepfleet_cli.following import follow, print_ending

    async def print_events(client: Client) -> bool:
        async for event in client.stream(run_id):
            print_json(event)
        return event.type == "run.succeeded"

    if json:
        sys.exit(0 if project.with_client(print_events) else 1)
    print_ending(project.with_client(lambda client: follow(client, run_id)), json=False)


@cli.command
def output(run_id: str, /, *, wait: Flag = False, json: JsonFlag = False) -> None:
    """Print a run's answer alone. Exits with 1 unless the run has succeeded.

    Args:
        run_id: The run.
        wait: Wait for it to end.
    """
    from stepfleet_cli.following import output_text, require_success

    run = project.with_client(lambda client: (client.wait if wait else client.get)(run_id))
    if not run.ended:
        sys.exit(f"The run is still {run.status}. Add --wait.")
    if json:
        print_json(run.output)
    elif run.output is not None:
        print(printable(output_text(run)))
    require_success(run)


@cli.command
def cancel(run_id: str, /, *more: str, json: JsonFlag = False) -> None:
    """Cancel runs. Tools that have started may finish; nothing new starts.

    Args:
        run_id: The run.
        more: Further runs.
    """
    from stepfleet.errors import RefusedError

    async def cancel_each(client: Client) -> bool:
        missed = False
        for each in (run_id, *more):
            try:
                run = await client.cancel(each)
            except RefusedError as error:
                if error.status != 404:
                    raise
                print(f"error: {printable(error.message)}", file=sys.stderr)
                missed = True
                continue
            state = "is cancelled" if run.status == "cancelled" else f"had already {run.status}"
            if json:
                print_json(run)
            else:
                print(f"{run.id} {state if run.ended else 'is stopping'}.")
        return missed

    sys.exit(int(project.with_client(cancel_each)))


@cli.command
def retry(
    run_id: str,
    /,
    *,
    redo: Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)] = (),
    detach: Flag = False,
    json: JsonFlag = False,
) -> None:
    """Start a run that reuses this one's successes and redoes its failures, and follow it.

    Args:
        run_id: A run that has ended.
        redo: The path of a call with an unknown outcome, to make again. May be repeated.
        detach: Print the new run's id, and do not wait.
    """
    from stepfleet_cli.following import start_and_follow

    start_and_follow(lambda client: client.retry(run_id, redo=redo), detach=detach, json=json)


def _moment(text: str) -> datetime:
    if span := re.fullmatch(r"(\d{1,4}) ?([smhd])", text.lower()):
        return datetime.now(UTC) - timedelta(seconds=int(span[1]) * _SECONDS_IN[span[2]])
    try:
        return datetime.fromisoformat(text).astimezone()
    except ValueError, OverflowError:
        sys.exit("error: --since takes 30m, 2h, 7d, or a time such as 2027-01-31T09:00.")


def _decision(approval: ClosedApproval) -> str:
    outcome = f"{approval.tool}: {approval.status}"
    return f"{outcome} by {approval.approver}" if approval.approver else outcome


def _took(run: Run) -> str:
    return duration(run.ended_at - run.created_at) if run.ended_at else ""


def _row(run: Run) -> list[str]:
    from stepfleet_cli.following import cost

    age = duration(datetime.now(UTC) - run.created_at)
    return [run.id, run.agent, run.status, age, _took(run), cost(run.usage)]
