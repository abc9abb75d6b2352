"""Puts a manifest's `policies`, `limits`, `guardrails` and `approvals` on its runner."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from stepfleet.errors import ConfigError, suggest
from stepfleet.governance.controls import Controls
from stepfleet.governance.estimates import require_prices
from stepfleet.governance.guardrails import Guardrails
from stepfleet.governance.rules import matches
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import Problems
from stepfleet.manifests.schema import Spec
from stepfleet.memory.embedders import embedder_name
from stepfleet.models.resolve import check_model_name
from stepfleet.runners.discovering import Discovering
from stepfleet.runners.governed import Governed, nodes_of
from stepfleet.runners.runner import Runner
from stepfleet.tools.mcp.discovery import Servers
from stepfleet.tools.names import covers, valid_name
from stepfleet.tools.tool import Tool


def govern(runner: Runner, spec: Spec, own_tools: Iterable[Tool], deps: BuildDeps) -> Runner:
    if not (spec.policies or spec.approvals or spec.limits.stated() or spec.guardrails.is_on):
        return runner
    problems, own_model = Problems(), spec.model.id or deps.runtime.settings.default_model
    governed = Governed(
        runner,
        policies=spec.policies,
        limits=spec.limits,
        guardrails=_with_judge_models(spec.guardrails, own_model, deps, problems),
        approvals=spec.approvals,
    )
    nodes = list(nodes_of(runner.get_spec()))
    nodes += [node["taken_away"] for node in nodes if "taken_away" in node]
    servers = [server for node in nodes for server in node.get("mcp_servers", ())]
    own = {tool.name: tool for tool in own_tools}
    tools = {*own, *(name for node in nodes for name in node.get("tools", ()))}
    for location, pattern in governed.controls.tool_patterns():
        if not (matches([pattern], tools) or any(_may_offer(each, pattern) for each in servers)):
            reason = f"{pattern!r} matches no tool of this agent or its sub-agents."
            problems.add(f"{reason} {suggest(pattern, tools)}", *location)
    for index, entry in enumerate(spec.guardrails.allow):
        pattern, _, argument = entry.rpartition(".")
        if not any(_may_offer(each, pattern) for each in servers):
            with problems.at("guardrails", "allow", index):
                _check_argument(argument, [own.get(n) for n in tools if matches([pattern], [n])])
    if spec.limits.max_cost_usd:
        with problems.at("limits", "max_cost_usd"):
            spares = [*spec.model.fallbacks, spec.model.confidence_escalation.escalate_to]
            embedders = [embedder_name(name, deps.runtime) for name in _embedding_models(spec)]
            require_prices([*governed.model_names, *filter(None, spares), *embedders], deps.runtime)
    problems.check()
    return governed


def discovering(runner: Runner, servers: Servers, spec: Spec) -> Runner:
    if not servers:
        return runner
    rules = Controls(policies=spec.policies, guardrails=spec.guardrails, approvals=spec.approvals)
    return Discovering(runner, servers, (pattern for _, pattern in rules.tool_patterns()))


def _may_offer(server: Mapping[str, Any], pattern: str) -> bool:
    """Whether `pattern` may cover a tool of a server in a spec, as far as a build can tell."""
    prefix = f"{server['name']}__"
    if server["tools"] is not None:
        return any(covers(pattern, valid_name(prefix + name)) for name in server["tools"])
    return pattern.startswith(prefix) or covers(pattern, prefix)


def _check_argument(argument: str, tools: list[Tool | None]) -> None:
    """None is a sub-agent's tool, of which only the name is known here."""
    schemas = [tool.spec.parameters if tool else {} for tool in tools]
    if schemas and all("properties" in s and not s.get("additionalProperties") for s in schemas):
        known = {name for schema in schemas for name in schema["properties"]}
        if argument not in known:
            raise ConfigError(f"unknown argument {argument!r}. {suggest(argument, known)}")


def _embedding_models(spec: Spec) -> Iterator[str | None]:
    if spec.memory.store != "none" or spec.session.strategy.startswith("semantic"):
        yield None
    if spec.procedural_memory.enabled:
        yield spec.procedural_memory.embedding_model
    if spec.tools_retrieval.enabled:
        yield spec.tools_retrieval.model


def _with_judge_models(
    guardrails: Guardrails, own_model: str | None, deps: BuildDeps, problems: Problems
) -> Guardrails:
    judges = []
    for index, judge in enumerate(guardrails.judges):
        with problems.at("guardrails", "judges", index, "model"):
            if not isinstance(name := judge.model or own_model, str):
                raise ConfigError("name a model here, or set default_model.")
            check_model_name(name, deps.runtime)
        judges.append(judge.model_copy(update={"model": name}))
    return guardrails.model_copy(update={"judges": judges})
