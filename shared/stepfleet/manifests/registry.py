"""The patterns that `spec.pattern` can name. An app adds its own with `register_pattern`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from stepfleet.runners import options as checks
from stepfleet.runners.runner import Runner
from stepfleet.tools.tool import Tool

if TYPE_CHECKING:
    from stepfleet.manifests.parts import PatternParts

Kind = Literal["single-agent", "multi-agent"]
type Build = Callable[[PatternParts], Runner]

PROMPTED = frozenset({"model", "system_prompt", "skills"})
REACT = PROMPTED | {"tools", "artifacts", "recursion_limit", "react_mode", "output_schema"}
REACT |= {"procedural_memory", "tools_retrieval", "mcp_servers", "mcp"}


@dataclass(frozen=True)
class Pattern:
    name: str
    build: Build
    kind: Kind
    reads: frozenset[str]
    """Fields of `spec`. Those that only other patterns read are refused, having no effect here."""
    options: type[BaseModel] | None = None
    tools: tuple[Tool, ...] = ()
    lends_model: bool = False
    """It asks no model itself. Its `model` is optional, and serves sub-agents that name none."""

    @property
    def takes_tools(self) -> bool:
        return self.kind == "single-agent" and "tools" in self.reads


_registered: dict[str, Pattern] = {}


def register_pattern(
    name: str,
    build: Build,
    kind: Kind = "single-agent",
    *,
    reads: Iterable[str] | None = None,
    options: type[BaseModel] | None = None,
    tools: Iterable[Tool] = (),
) -> None:
    """Lets manifests name a pattern. `build` makes its runner from a manifest's `PatternParts`.

    Args:
        name: For `spec.pattern`.
        build: Runs on gateways too, to validate. It may raise `ValueError`.
        kind: A multi-agent pattern needs `sub_agents` and refuses tools.
        reads: The fields of `spec` that it uses, if not the usual ones of its kind.
        options: Validates `spec.pattern_options`.
        tools: Its own, which it gets after the manifest's.
    """
    checks.step_id("name", name)
    checks.function("build", build)
    checks.one_of("kind", kind, "single-agent", "multi-agent")
    if name in patterns():
        raise ValueError(f"there is already a pattern named {name!r}")
    usual = (REACT if kind == "single-agent" else PROMPTED) | {"max_turns"}
    fields = usual if reads is None else frozenset(reads)
    _registered[name] = Pattern(name, build, kind, fields, options, tuple(tools))


def patterns() -> Mapping[str, Pattern]:
    from stepfleet.manifests.recipes import BUILT_IN  # importing the library stays quick

    return BUILT_IN | _registered
