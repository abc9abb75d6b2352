"""Has a model combine more results than fit in one request."""

from itertools import count
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.messages import Message
from stepfleet.patterns.brief import after, labelled
from stepfleet.runners.parallel import Failure, fan_out
from stepfleet.runners.runner import Runner


async def reduce_by_levels(
    ctx: Context,
    reducer: Runner,
    results: dict[str, Any],
    earlier: list[Message],
    most_chars: int,
    concurrency: int | None,
) -> Any:
    """Neighbours are combined, and their outputs in turn, until one request holds them all."""
    failures = [result for result in results.values() if isinstance(result, Failure)]
    if not results:
        raise RunError("empty_input", "split made no shard with anything in it.", path=ctx.path)
    if len(failures) == len(results):
        raise RunError(**failures[0].error)
    for level in count(1):
        groups = _groups([labelled([result]) for result in results.items()], most_chars)
        if len(groups) == 1:
            break
        work = {f"group-{index}": (reducer, text) for index, text in enumerate(groups)}
        results = await fan_out(ctx.child(f"level-{level}"), work, concurrency)
    return await reducer.call(ctx.child("final"), after(earlier, groups[0]))


def _groups(texts: list[str], most_chars: int) -> list[str]:
    """Nothing is cut. A group takes two texts however long, so that every level is smaller."""
    groups: list[list[str]] = [[]]
    size = 0
    for text in texts:
        if len(groups[-1]) >= 2 and size + len(text) > most_chars:
            groups.append([])
            size = 0
        groups[-1].append(text)
        size += len(text) + 2
    return ["\n\n".join(group) for group in groups]
