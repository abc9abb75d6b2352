"""`stepfleet approvals`."""

import json as jsonlib
import sys
from typing import Any, Literal
from urllib.parse import quote

from cyclopts import App

from stepfleet_cli import project
from stepfleet_cli.terminal import JsonFlag, print_json, print_table

cli = App(name="approvals", help="List the calls that wait for a person, and decide them.")


@cli.default
@cli.command(name="list")
def list_approvals(
    *,
    status: Literal["pending", "approved", "denied", "expired", "cancelled", "all"] = "pending",
    run: str | None = None,
    limit: int = 50,
    json: JsonFlag = False,
) -> None:
    """List approvals, newest first. Long arguments are cut short; `show` has them whole.

    Args:
        status: Only those with this status.
        run: Only those of the run with this id.
        limit: The most to list.
    """
    query = {"status": None if status == "all" else status, "run_id": run}
    found = project.items("/approvals", query, limit)
    if json:
        print_json(found)
    elif found:
        print_table(("id", "run", "tool", "arguments", "status", "expires"), map(_row, found))
    else:
        print("No approvals." if status == "all" else f"No {status} approvals.", file=sys.stderr)


@cli.command
def show(approval_id: str, /) -> None:
    """Print one approval as JSON."""
    print_json(project.request("GET", _address(approval_id)), indent=2)


@cli.command
def approve(approval_id: str, /, *, note: str | None = None, args: str | None = None) -> None:
    """Let the call run.

    Args:
        approval_id: An id that `approvals list` shows.
        note: Kept with the decision.
        args: A JSON object: all the arguments to use in place of the model's.
    """
    try:
        edited = None if args is None else jsonlib.loads(args)
    except ValueError as error:
        sys.exit(f"error: --args is not JSON: {error}")
    if args is not None and not isinstance(edited, dict):
        sys.exit("error: --args must be a JSON object.")
    _decide(approval_id, status="approved", note=note, edited_args=edited)


@cli.command
def deny(approval_id: str, /, *, note: str | None = None) -> None:
    """Refuse the call. The run goes on, and the model is told.

    Args:
        approval_id: An id that `approvals list` shows.
        note: The reason, for the model.
    """
    _decide(approval_id, status="denied", note=note)


def _decide(approval_id: str, **body: Any) -> None:
    decided = project.request("POST", f"{_address(approval_id)}/decide", body)
    print(f"{decided['tool']} in {decided['run_id']} is {decided['status']}.", file=sys.stderr)


def _address(approval_id: str) -> str:
    return f"/approvals/{quote(approval_id, '')}"


def _row(approval: dict[str, Any]) -> list[object]:
    shown = {**approval, "arguments": jsonlib.dumps(approval["arguments"], ensure_ascii=False)}
    return [shown[name] for name in ("id", "run_id", "tool", "arguments", "status", "expires_at")]
