"""`stepfleet webhooks`."""

import sys
from typing import Any, Literal
from urllib.parse import quote

from cyclopts import App

from stepfleet_cli import project
from stepfleet_cli.terminal import JsonFlag, print_json, print_table

cli = App(name="webhooks", help="Read and rotate the signing secret; list and resend deliveries.")


@cli.command
def secret() -> None:
    """Print the secret with which your receivers verify requests."""
    print(project.request("GET", "/webhooks/secret")["secret"])


@cli.command
def rotate(*, grace_seconds: int = 86_400) -> None:
    """Make a new secret and print it.

    Args:
        grace_seconds: How long earlier secrets sign too. Give 0 if one has leaked.
    """
    rotated = project.request("POST", f"/webhooks/secret/rotate?grace_seconds={grace_seconds}")
    print(rotated["secret"])


@cli.command(name="list")
def list_deliveries(
    *,
    run: str | None = None,
    status: Literal["pending", "delivered", "dead"] | None = None,
    limit: int = 50,
    json: JsonFlag = False,
) -> None:
    """List deliveries, newest first. `--json` has every attempt.

    Args:
        run: Only those of the run with this id.
        status: Only those with this status.
        limit: The most to list.
    """

    found = project.items("/webhooks/deliveries", {"run_id": run, "status": status}, limit)
    if json:
        print_json(found)
    else:
        print_table(("id", "type", "run", "url", "status", "attempts", "last"), map(_row, found))


@cli.command
def redeliver(delivery_id: str, /, *more: str) -> None:
    """Send deliveries again, each under its own webhook-id.

    Args:
        delivery_id: An id that `webhooks list` shows.
        more: Further ids.
    """
    for each in (delivery_id, *more):
        queued = project.request("POST", f"/webhooks/deliveries/{quote(each, '')}/redeliver")
        print(f"Queued {queued['id']}.", file=sys.stderr)


def _row(delivery: dict[str, Any]) -> list[object]:
    attempts = delivery["attempts"]
    last = (attempts[-1]["status_code"] or attempts[-1]["error"]) if attempts else ""
    shown = (delivery[name] for name in ("id", "type", "run_id", "url", "status"))
    return [*shown, len(attempts), last]
