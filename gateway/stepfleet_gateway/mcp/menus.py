"""What an endpoint offers one caller, and the run that each of its tools stands for."""

from dataclasses import dataclass
from typing import Any

from mcp import types
from pydantic import Field

from stepfleet.errors import RefusedError, suggest
from stepfleet.identity import Principal
from stepfleet.manifests.resolver import Resolved
from stepfleet.messages import ToolSpec
from stepfleet.runners.exposing import exposed_in, tool_request
from stepfleet.runs import RunRequest, ThreadId
from stepfleet.tools.arguments import schema_of, validated
from stepfleet.validation import Strict
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.runnable import runnable_agents

PAGE_SIZE = 100
MAX_KEPT = 256


class UnknownToolError(Exception):
    pass


class _Question(Strict):
    message: str = Field(min_length=1)
    """What to ask the agent, or to have it do."""
    thread_id: ThreadId | None = None
    """A name of your choice for the conversation. Give it again to go on with it."""


_QUESTION = schema_of(_Question)


@dataclass(frozen=True)
class Agents:
    gateway: Gateway
    caller: Principal

    async def page(self, after: str) -> types.ListToolsResult:
        agents, more = await runnable_agents(self.gateway, self.caller, after, PAGE_SIZE)
        tools = []
        for name, resolved in agents.items():
            about = resolved.manifest and resolved.manifest.metadata.description
            description = about or f"Ask the agent {name}."
            tools.append(types.Tool(name=name, description=description, input_schema=_QUESTION))
        return types.ListToolsResult(tools=tools, next_cursor=more)

    def request(self, name: str, arguments: dict[str, Any]) -> RunRequest:
        if not 0 < len(name) <= 128:
            raise UnknownToolError("A tool's name has 1 to 128 characters.")
        asked = validated(_Question, arguments)
        return RunRequest(agent=name, input=asked.message, thread_id=asked.thread_id)


@dataclass(frozen=True)
class Exposed:
    gateway: Gateway
    caller: Principal
    agent: str
    tools: dict[str, ToolSpec]

    @classmethod
    async def of(cls, gateway: Gateway, caller: Principal, agent: str) -> Exposed:
        catalog = gateway.project.catalog
        (await catalog.latest_pin(caller.tenant, agent)).inbound.check(caller)
        resolved = await catalog.resolve(caller.tenant, agent)
        if not (resolved.manifest and resolved.manifest.spec.mcp.expose):
            reason = f"The agent {agent} exposes no tools. List some in its spec.mcp.expose."
            raise RefusedError(404, "nothing_exposed", reason)
        return cls(gateway, caller, agent, await _tools(gateway, caller.tenant, agent, resolved))

    async def page(self, after: str) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_as_mcp(tool) for tool in self.tools.values()])

    def request(self, name: str, arguments: dict[str, Any]) -> RunRequest:
        if name not in self.tools:
            raise UnknownToolError(f"There is no tool {name[:128]!r}. {suggest(name, self.tools)}")
        return tool_request(self.agent, name, arguments)


Menu = Agents | Exposed


async def _tools(
    gateway: Gateway, tenant: str, agent: str, resolved: Resolved
) -> dict[str, ToolSpec]:
    kept: dict[object, dict[str, ToolSpec]] = gateway.project.runtime.shared(Exposed, dict)
    key = tenant, agent, resolved.pin.definition
    if key not in kept:
        runner = await gateway.project.catalog.build(*key)
        if len(kept) >= MAX_KEPT:
            del kept[next(iter(kept))]
        kept[key] = exposed_in(runner.get_spec())
    return kept[key]


def _as_mcp(tool: ToolSpec) -> types.Tool:
    schema = {**tool.parameters, "type": "object"}  # MCP wants it said
    return types.Tool(name=tool.name, description=tool.description, input_schema=schema)
