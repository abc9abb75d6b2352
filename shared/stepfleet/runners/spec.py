"""A runner's shape, as JSON and as a diagram."""

from collections.abc import Iterator
from itertools import count, pairwise
from typing import Any


class Spec(dict[str, Any]):
    """A JSON tree. A node has a `type`, its options and perhaps `children`, each with an `id`."""

    def to_mermaid(self) -> str:
        lines = ["flowchart TD"]
        _draw(self, (f"n{number}" for number in count()), lines)
        return "\n".join(lines)


def _draw(spec: dict[str, Any], names: Iterator[str], lines: list[str]) -> tuple[str, str]:
    """Returns the nodes by which the flow enters and leaves."""
    first = next(names)
    label = ": ".join(spec[key] for key in ("id", "type") if key in spec)
    lines.append(f'  {first}["{label}"]')
    children = [_draw(child, names, lines) for child in spec.get("children", ())]
    if not children:
        return first, first
    if spec.get("flow") in ("fork", "choice"):
        last, arrow = next(names), "-->" if spec["flow"] == "fork" else "-.->"
        lines.append(f"  {last}((join))")
        for entry, exit in children:
            lines += [f"  {first} {arrow} {entry}", f"  {exit} --> {last}"]
        if "merge" not in spec:
            return first, last
        entry, exit = _draw(spec["merge"], names, lines)
        lines.append(f"  {last} --> {entry}")
        return first, exit
    for (_, exit), (entry, _) in pairwise([(first, first), *children]):
        lines.append(f"  {exit} --> {entry}")
    if spec.get("flow") == "loop":
        lines.append(f"  {children[-1][1]} -. again .-> {first}")
    return first, children[-1][1]
