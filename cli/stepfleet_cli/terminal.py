"""Output that is safe to show."""

import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Annotated

from cyclopts import Parameter

Flag = Annotated[bool, Parameter(negative=())]
JsonFlag = Annotated[bool, Parameter(negative=(), help="Print JSON.")]

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text from a model or a tool must not move the cursor or retitle the window."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def print_json(value: object, indent: int | None = None) -> None:
    """What `printable` would spell out is escaped as JSON does it."""
    from pydantic_core import to_json

    text = to_json(value, indent=indent, inf_nan_mode="null").decode()
    print(_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text), flush=True)


def one_line(text: str, width: int = 100) -> str:
    line = printable(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def fault_in_app(error: Exception) -> str:
    """The traceback from the app's first line on."""
    import traceback

    told = traceback.TracebackException.from_exception(error)
    modules = (n for n, frame in enumerate(told.stack) if frame.name == "<module>")
    del told.stack[: next(modules, None)]
    return "".join(told.format()).strip()


def duration(elapsed: timedelta) -> str:
    seconds = max(elapsed.total_seconds(), 0)
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.1f} s"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading == "id")  # ids get copied
    for row in rows:
        table.add_row(*(Text(one_line(str(cell))) for cell in row))
    console = Console()
    console.print(table) if console.is_terminal else Console(width=10_000).print(table)
