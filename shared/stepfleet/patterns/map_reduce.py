"""Split, work on each shard, combine: `Sequence(split, Parallel(mapper * shards), reduce)`.

After MapReduce (Dean and Ghemawat 2004). A mapper sees its shard alone, so a fact that spans two
shards is missed. A model reducer may drop or invent things; a function cannot.
"""

import inspect
from annotationlib import Format
from collections.abc import Iterable, Mapping
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.models.model import Model
from stepfleet.patterns.levels import reduce_by_levels
from stepfleet.runners import options
from stepfleet.runners.callbacks import (
    Function,
    Part,
    as_runner,
    callback,
    request_of,
    split_conversation,
)
from stepfleet.runners.composition import Recipe, announced, specs_of
from stepfleet.runners.llm_call import LLMCall, ModelRunner
from stepfleet.runners.parallel import OnError, check_fan_out, fan_out
from stepfleet.runners.runner import Runner


def map_reduce(
    *,
    split: Function,
    reduce: Part | str,
    model: Model | str | None = None,
    map_prompt: str | None = None,
    mapper: Part | None = None,
    shard_count: int | None = None,
    concurrency: int | None = 32,
    on_error: OnError = "fail",
    reduce_chars: int = 100_000,
) -> Runner:
    """`reduce` is a function of `{"shard-0": output, ...}`, a runner, or a prompt for `model`.

    A model reducer is sent about `reduce_chars` at a time.
    """

    def ask(option: str, prompt: Any) -> Runner:
        return LLMCall(model=options.model("model", model), system=options.text(option, prompt))

    if (map_prompt is None) == (mapper is None):
        raise ValueError("give either map_prompt or mapper")
    worker = ask("map_prompt", map_prompt) if mapper is None else as_runner("mapper", mapper)
    reducer = ask("reduce", reduce) if isinstance(reduce, str) else as_runner("reduce", reduce)
    splitter = as_runner("split", split)
    count = _count_argument(split, shard_count)
    check_fan_out(concurrency, on_error)
    options.whole_number("reduce_chars", reduce_chars)

    def as_shards(made: Any) -> list[Any]:
        if isinstance(made, str | bytes | Mapping | set) or not isinstance(made, Iterable):
            raise RunError("invalid_result", f"split returned {type(made).__name__}, not a list.")
        shards = list(made)
        if shard_count and (found := sum(map(_has_content, shards))) > shard_count:
            reason = f"split made {found} shards, but shard_count is {shard_count}."
            raise RunError("too_many_shards", f"{reason} Raise it, or leave it out.")
        return shards

    async def run(ctx: Context, input: Any) -> Any:
        with announced(ctx, "map_reduce"):
            request = request_of(input)
            shards = await callback(ctx.child("split"), split, request, *count, check=as_shards)
            work = {f"shard-{n}": (worker, s) for n, s in enumerate(shards) if _has_content(s)}
            output = await fan_out(ctx, work, concurrency, on_error)
            if isinstance(reducer, ModelRunner):
                earlier, _ = split_conversation(await ctx.conversation.with_history(ctx, input))
                output = await reduce_by_levels(
                    ctx.child("reduce"), reducer, output, earlier, reduce_chars, concurrency
                )
            else:
                output = await reducer.call(ctx.child("reduce"), output)
            ctx.emit("composition.merge_end")
            return output

    parts = specs_of({"split": splitter, "shard-n": worker, "reduce": reducer})
    limits = {"shard_count": shard_count, "concurrency": concurrency, "on_error": on_error}
    return Recipe(run, type="map_reduce", flow="sequence", **limits, children=parts)


def _count_argument(split: Function, shard_count: int | None) -> list[int]:
    """`split` is also given `shard_count` if it requires a second argument."""
    options.function("split", split)
    if shard_count is not None:
        options.whole_number("shard_count", shard_count, at_least=2)
    try:
        inspect.signature(split, annotation_format=Format.FORWARDREF).bind("")
    except ValueError:  # a built-in with no signature
        pass
    except TypeError:
        if shard_count is None:
            raise ValueError("split must take one argument, or two with shard_count") from None
        return [shard_count]
    return []


def _has_content(shard: Any) -> bool:
    return (shard.strip() if isinstance(shard, str) else shard) not in (None, "", [], {})
