"""What a pattern is built from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepfleet.errors import ConfigError, suggest
from stepfleet.manifests.blocks.prompt import join_prompts
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import at
from stepfleet.manifests.schema import Manifest, Spec
from stepfleet.models.resolve import check_model_name
from stepfleet.runners.agent import Agent
from stepfleet.runners.callbacks import Function
from stepfleet.runners.llm_call import LLMCall
from stepfleet.runners.runner import Runner
from stepfleet.runners.turns import TurnHook
from stepfleet.tools.mcp.discovery import Servers
from stepfleet.tools.tool import Tool


@dataclass(frozen=True)
class PatternParts:
    manifest: Manifest
    deps: BuildDeps
    model: Mapping[str, Any]
    """`spec.model`, as keyword arguments of `Agent` and `LLMCall`."""
    system: str
    """The prompt, with the skills unless the model can switch them."""
    tools: Sequence[Tool]
    mcp_servers: Servers
    hooks: Sequence[TurnHook]
    sub_agents: Mapping[str, Runner]
    descriptions: Mapping[str, str]
    """Of the sub-agents."""
    options: Any = None
    """`spec.pattern_options`, as the model that the pattern was registered with."""

    @property
    def spec(self) -> Spec:
        return self.manifest.spec

    def agent(self, prompt: str = "", *, hooks: Iterable[TurnHook] = (), **changes: Any) -> Agent:
        """The manifest's ReAct agent. `prompt` follows the manifest's own."""
        usual = {
            **self.model,
            "system": join_prompts(self.system, prompt),
            "tools": self.tools,
            "mcp_servers": self.mcp_servers,
            "hooks": [*hooks, *self.hooks],
            "react_mode": self.spec.react_mode,
            "max_iterations": self.spec.recursion_limit,
            "output": self.spec.output_schema,
        }
        return Agent(**usual | changes)

    def llm_call(self, prompt: str = "", **changes: Any) -> LLMCall:
        """One call to the manifest's model. `prompt` follows the manifest's own."""
        return LLMCall(**{**self.model, "system": join_prompts(self.system, prompt), **changes})

    def other_model(self, block: str, field: str) -> dict[str, Any]:
        """As `changes`: the model that a field of `spec` names, or nothing if it names none."""
        name = getattr(getattr(self.spec, block), field)
        if name is None:
            return {}
        with at(block, field):
            check_model_name(name, self.deps.runtime)
        return {"model": name}

    def callback(self, block: str, field: str) -> Function:
        """The app's function that a field of `spec` names."""
        name, known = getattr(getattr(self.spec, block), field), self.deps.app.callbacks
        with at(block, field):
            if name not in known:
                fix = f"Mark a function with @app.callback. {suggest(name, known)}"
                raise ConfigError(f"unknown callback {name!r}. {fix}")
        return known[name]
