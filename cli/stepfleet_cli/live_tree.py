"""Shows a run as it goes: a tree on a terminal, plain lines elsewhere."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from stepfleet.events import Event
from stepfleet_cli.steps import Step, Steps
from stepfleet_cli.terminal import duration, one_line

FRAME_SECONDS = 0.1
MOST_LINES_AT_THE_END = 200

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SETTLED = ("done", "replaced", None)
_MARKS = {
    "waiting": ("◷", "yellow"),
    "done": ("✓", "green"),
    "failed": ("✗", "red"),
    "replaced": ("↻", "dim"),
    "stopped": ("■", "dim"),
}

Row = tuple[str, str, Step]
"""The guides, the name to show, and the step."""


@asynccontextmanager
async def showing() -> AsyncIterator[Callable[[Event], None]]:
    """Gives the function to call with each event."""
    steps, console = Steps(), Console(stderr=True)
    if not (sys.stderr.isatty() and console.is_interactive):

        def log(event: Event) -> None:
            if line := steps.take(event):
                print(line, file=sys.stderr)

        yield log
        return

    def take(event: Event) -> None:
        line = steps.take(event)
        if line and event.type.startswith("governance."):
            console.print(Text(line.strip(), "yellow"))

    async def redraw() -> None:
        while True:
            live.update(draw(steps.root, console.height - 1, console.width), refresh=True)
            await asyncio.sleep(FRAME_SECONDS)

    live = Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()
    )
    drawing = asyncio.create_task(redraw())
    try:
        with live:
            yield take
    finally:
        drawing.cancel()
        console.print(draw(steps.root, MOST_LINES_AT_THE_END, console.width))


def draw(root: Step, height: int, width: int) -> Group:
    if not root.name:
        return Group()
    rows = list(_rows(root, ""))
    lines = [_line(("", root.name, root), width)]
    if len(rows) >= height:
        # What is unfinished or failed comes first, then what is newest.
        ranked = sorted(range(len(rows)), key=lambda n: (rows[n][2].state in _SETTLED, -n))
        kept = sorted(ranked[: max(height - 2, 0)])
        lines.append(Text(f"┊  {len(rows) - len(kept)} more steps", "dim"))
        rows = [rows[n] for n in kept]
    return Group(*lines, *(_line(row, width) for row in rows))


def _rows(parent: Step, guides: str) -> Iterator[Row]:
    for number, step in enumerate(parent.children.values(), 1):
        name, last = step.name, number == len(parent.children)
        while not step.title and not step.detail and len(step.children) == 1:
            [step] = step.children.values()
            name += f"/{step.name}"
        yield guides + ("└─ " if last else "├─ "), name, step
        yield from _rows(step, guides + ("   " if last else "│  "))


def _line(row: Row, width: int) -> Text:
    guides, name, step = row
    line = Text(no_wrap=True, overflow="ellipsis")
    line.append(guides, "dim")
    if step.state == "running":
        line.append(_SPINNER[int(time.monotonic() / FRAME_SECONDS) % len(_SPINNER)] + " ", "cyan")
    elif step.state:
        mark, style = _MARKS[step.state]
        line.append(f"{mark} ", style)
    line.append(one_line(name), "bold" if step.children else "")
    if step.title:
        line.append(f"  {one_line(step.title, max(width // 2, 20))}", "cyan")
    if step.branches:
        line.append(f"  {step.branches_ended['done']:,} of {step.branches:,} done")
        if failed := step.branches_ended["failed"]:
            line.append(f", {failed:,} failed", "red")
    if step.started:
        line.append(f"  {duration((step.ended or datetime.now(UTC)) - step.started)}", "dim")
    detail, room = one_line(step.detail, 1000), width - line.cell_len - 3
    if step.state == "waiting" and len(detail) > room:  # it may be a command to copy
        indent = guides.replace("├─", "│ ").replace("└─", "  ")
        return line.append(f"\n{indent}  ", "dim").append(detail, "yellow")
    if step.state == "running" and 0 < room < len(detail):
        detail = "…" + detail[-room:]
    styles = {"failed": "red", "waiting": "yellow"}
    return line.append(f"  {detail}" if detail else "", styles.get(step.state or "", "dim"))
