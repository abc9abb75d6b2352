"""Tells the app's Python files from the scripts beside them. In doubt, a file is the app's."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def module_name(path: Path) -> str:
    return path.parent.name if path.stem == "__init__" else path.stem


def names_in_use(sources: Iterable[Path], commands: Iterable[str]) -> set[str]:
    """The modules that this process has loaded, and those that they or `commands` may load later.

    `commands` are the words of command lines, such as those of stdio MCP servers.
    """
    files = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    loaded = {Path(file).resolve() for file in files if isinstance(file, str)}
    names = {part for word in commands for part in Path(word).name.split(".")}
    unread = set(sources)
    while found := {p for p in unread if module_name(p) in names or p.resolve() in loaded}:
        unread -= found
        for path in found:
            names.update([module_name(path)], _named_in(path))
    return names


def _named_in(path: Path) -> Iterator[str]:
    with suppress(OSError, SyntaxError, ValueError):  # whoever imports it will say so
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                    yield from name.split(".")
                case ast.Constant(value=str(text)) if text.endswith(".py"):
                    yield Path(text).stem
