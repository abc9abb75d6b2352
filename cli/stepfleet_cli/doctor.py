"""`stepfleet doctor`."""

import sys
from dataclasses import dataclass
from typing import Literal

from stepfleet_cli.terminal import JsonFlag, print_json, printable

_COLORS = {"ok": "green", "warn": "yellow", "fail": "red"}


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""


def doctor(*, tenant: str = "dev", json: JsonFlag = False) -> None:
    """Check the settings, Redis, the services, providers and MCP servers, and say what to fix.

    It calls no model and no tool. It exits with 1 if a check fails.

    Args:
        tenant: Whose agents to check.
    """
    import asyncio

    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from stepfleet_cli.doctor_fleet import examine

    findings = asyncio.run(examine(tenant))
    if json:
        print_json(findings)
    else:
        table = Table.grid(padding=(0, 2))
        for wraps in (False, False, True):
            table.add_column(no_wrap=not wraps, overflow="fold")
        for found in findings:
            status = Text(found.status, _COLORS[found.status])
            table.add_row(status, Text(printable(found.check)), Text(printable(found.detail)))
            if found.fix:
                table.add_row("", "", Text(printable(f"Fix: {found.fix}"), "bold"))
        with (console := Console(width=None if sys.stdout.isatty() else 10_000)).capture() as shown:
            console.print(table)
        print("\n".join(line.rstrip() for line in shown.get().splitlines()))
    sys.exit(int(any(found.status == "fail" for found in findings)))
