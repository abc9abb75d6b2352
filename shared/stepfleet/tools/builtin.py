"""Tools of our own, which work on the run itself."""

from stepfleet.engine.context import Context
from stepfleet.messages import ToolSpec
from stepfleet.tools.function import Function, FunctionExecutor
from stepfleet.tools.tool import Tool


def builtin_tool(function: Function, description: str = "") -> Tool:
    """Like `@tool(idempotent=True)`, for a function that takes the engine's `Context`."""
    executor = _BuiltinExecutor(function)
    spec = ToolSpec(function.__name__, description or executor.description, executor.schema)
    return Tool(spec, executor, idempotent=True)


class _BuiltinExecutor(FunctionExecutor):
    context_type = Context

    def context_for(self, ctx: Context) -> Context:
        return ctx
