"""One call to a model."""

from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.models.model import Model, ModelRequest
from stepfleet.models.output import with_output
from stepfleet.runners import options
from stepfleet.runners.dialogue import Dialogue
from stepfleet.runners.runner import Runner
from stepfleet.runners.turns import System, Turn, check_system, system_prompt


class ModelRunner(Runner):
    """The options that `LLMCall` and `Agent` share."""

    def __init__(
        self,
        *,
        model: Model | str,
        system: System = "",
        temperature: float | None = None,
        max_tokens: int | None = None,
        output: Any = None,
    ) -> None:
        options.model("model", model)
        check_system(system)
        if temperature is not None:
            options.number("temperature", temperature)
        if max_tokens is not None:
            options.whole_number("max_tokens", max_tokens)
        self.model = model if output is None else with_output(model, output)
        self.plain_model = model
        """Without the output type, for summaries."""
        self.system = system
        self.temperature = temperature
        self.max_tokens = max_tokens

    def describe(self) -> dict[str, Any]:
        return {
            "model": self.model if isinstance(self.model, str) else self.model.name,
            "system": self.system if isinstance(self.system, str) else None,
            "temperature": self.temperature,
            "max_tokens": self.max_tokens,
        }

    def request(self, turn: Turn) -> ModelRequest:
        specs = [offered.spec for offered in turn.tools.values()]
        return ModelRequest(turn.messages, turn.system, specs, self.temperature, self.max_tokens)


class LLMCall(ModelRunner):
    async def execute(self, ctx: Context, input: Any) -> Any:
        turn = Turn(1, await ctx.conversation.messages_for(ctx, input), "", {})
        turn.system = await system_prompt(ctx, self.system, turn)
        reply = await Dialogue(ctx, self.model, self.plain_model).ask(ctx, self.request(turn))
        if reply.tool_calls and not (reply.text or reply.parsed):
            reason = "The model answered with a tool call alone, and this step offers no tools."
            raise RunError("invalid_output", reason, path=ctx.path)
        return reply.output
