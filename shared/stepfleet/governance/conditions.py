"""Conditions over a tool's arguments, in the Common Expression Language."""

import re
from functools import lru_cache
from typing import Any

MAX_CONDITION_CHARS = 500
MAX_LOOPS = 2
"""Each further loop multiplies the time, which a worker would spend on its event loop."""

_LOOP = re.compile(r"\b(all|exists|exists_one|existsOne|map|filter)\s*(\(|//)")


@lru_cache(1024)
def compile_condition(source: str) -> Any:
    import cel  # slow to load, and most processes never need it

    if len(_LOOP.findall(source)) > MAX_LOOPS:
        raise ValueError(f"a condition may use all, exists, map and filter {MAX_LOOPS} times")
    try:
        return cel.compile(source)
    except ValueError as error:
        reason = str(error).partition("ERROR: ")[2].partition("\n")[0]
        raise ValueError(f"this is not a CEL expression ({reason})") from None


def may_hold(source: str, arguments: dict[str, Any]) -> bool:
    """False only if the condition is plainly false. Each argument is `name` and `args.name`."""
    # `args` comes last, or a model could hide the real arguments behind one of that name.
    names = {name: value for name, value in arguments.items() if name.isidentifier()}
    try:
        return compile_condition(source).execute({**names, "args": arguments}) is not False
    except Exception:
        return True
