"""One runner out of several."""

from collections.abc import Iterable
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.runners import options
from stepfleet.runners.callbacks import Function, Part, as_runner, callback, request_of
from stepfleet.runners.composition import announced, specs_of
from stepfleet.runners.runner import Runner

OTHERWISE = "otherwise"


class Conditional(Runner):
    """The first case whose predicate is true gets the input. Later predicates are not asked."""

    def __init__(
        self, cases: Iterable[tuple[str, Function, Part]], *, otherwise: Part | None = None
    ) -> None:
        self.predicates: dict[str, Function] = {}
        self.routes: dict[str, Runner] = {}
        for case in cases if isinstance(cases, Iterable) else ():
            if not (isinstance(case, tuple | list) and len(case) == 3):
                raise ValueError(f"cases must each be (id, predicate, runner), not {case!r}")
            id, predicate, part = case
            if options.step_id("cases", id) in (*self.routes, OTHERWISE):
                raise ValueError(f"cases: the id {id!r} is taken")
            options.function(f"cases: the predicate of {id!r}", predicate)
            self.predicates[id] = predicate
            self.routes[id] = as_runner(f"cases: the runner of {id!r}", part)
        if not self.routes:
            raise ValueError("cases must hold at least one (id, predicate, runner)")
        if otherwise is not None:
            self.routes[OTHERWISE] = as_runner("otherwise", otherwise)

    def describe(self) -> dict[str, Any]:
        return {"flow": "choice", "children": specs_of(self.routes)}

    async def execute(self, ctx: Context, input: Any) -> Any:
        with announced(ctx, "Conditional"):
            route = await self._choose(ctx, request_of(input))
            if route not in self.routes:
                reason = "No case matched. Give the Conditional an `otherwise`."
                raise RunError("no_route", reason, path=ctx.path)
            ctx.emit("composition.route_decided", route=route)
            return await self.routes[route].call(ctx.child(route), input)

    async def _choose(self, ctx: Context, request: Any) -> str:
        for id, predicate in self.predicates.items():
            if await callback(ctx.child(f"if:{id}"), predicate, request, check=bool):
                return id
        return OTHERWISE
