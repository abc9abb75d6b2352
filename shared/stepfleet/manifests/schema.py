"""The fields of a manifest. To add a block, write it under `blocks/` and name it in `Spec`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from stepfleet.app import AGENT_NAME
from stepfleet.governance.guardrails import Guardrails
from stepfleet.governance.rules import ApprovalRules, OwnPolicies
from stepfleet.limits import Limits
from stepfleet.manifests.blocks import patterns
from stepfleet.manifests.blocks.a2a import A2A, Peer
from stepfleet.manifests.blocks.artifacts import Artifacts
from stepfleet.manifests.blocks.auth import Auth
from stepfleet.manifests.blocks.base import Block, ToolSource
from stepfleet.manifests.blocks.execution import ExecutionBlock
from stepfleet.manifests.blocks.mcp import McpBlock, McpServerBlock
from stepfleet.manifests.blocks.memory import Memory, ProceduralMemory, Session, ToolsRetrieval
from stepfleet.manifests.blocks.model import ModelBlock, OutputSchema
from stepfleet.manifests.blocks.observability import Observability
from stepfleet.manifests.blocks.prompt import SystemPrompt
from stepfleet.manifests.blocks.queues import QueueTool
from stepfleet.manifests.blocks.remote import BrowserTool, ContainerTool, SandboxTool
from stepfleet.manifests.blocks.skills import SkillRef
from stepfleet.manifests.problems import Location


class Metadata(Block):
    name: str = Field(pattern=AGENT_NAME)
    version: str | None = None
    """Shown on each run as `agent_version`. By default, the published number or a digest."""
    description: str = ""
    """Shown in the list of agents, and to a router that may choose this one."""
    tags: list[str] = []
    """Shown in the list of agents."""


class Spec(Block):
    pattern: str = "react"
    """How the agent works."""
    model: ModelBlock = ModelBlock()
    system_prompt: SystemPrompt = SystemPrompt()
    skills: list[SkillRef] = []
    """Instructions and tools from `skills/`."""
    tools: list[str] = []
    """The app's tools, `calculator`, `list_skills`, `activate_skill` and `deactivate_skill`."""
    mcp_servers: list[McpServerBlock] = []
    """Servers whose tools the agent gets."""
    peers: list[Peer] = []
    """Other agents, as tools."""
    queues: list[QueueTool] = []
    """Tools whose calls become jobs for consumers."""
    containers: list[ContainerTool] = []
    """Tools that a container gateway runs."""
    sandboxes: list[SandboxTool] = []
    """Tools that run commands and keep files in a sandbox."""
    browser_tools: list[BrowserTool] = []
    """Tools that open web pages."""
    artifacts: Artifacts = Artifacts()
    """Keeps large results out of the prompt."""
    auth: Auth = Auth()
    """Which credentials the agent uses."""
    mcp: McpBlock = McpBlock()
    """What the gateway serves of this agent over MCP."""
    a2a: A2A = A2A()
    """Offers the agent to other agents."""
    output_schema: OutputSchema | None = None
    """The JSON Schema that the final answer must match."""
    recursion_limit: int = Field(10, ge=1, le=1000)
    """The most model turns that a run may take."""
    react_mode: Literal["dynamic", "classic"] = "dynamic"
    """`classic` fixes the prompt and the tools on the first turn."""
    memory: Memory = Memory()
    session: Session = Session()
    procedural_memory: ProceduralMemory = ProceduralMemory()
    tools_retrieval: ToolsRetrieval = ToolsRetrieval()
    execution: ExecutionBlock = ExecutionBlock()
    observability: Observability = Observability()

    policies: OwnPolicies = []
    """Which scopes a caller needs for which tools. Like the next three, they bind sub-agents."""
    limits: Limits = Limits()
    """What a run may spend."""
    guardrails: Guardrails = Guardrails()
    """Checks on personal data, and judges of tools' results."""
    approvals: ApprovalRules = []
    """Which calls wait for a person."""

    sub_agents: list[Annotated[str, Field(pattern=AGENT_NAME)]] = []
    """For a multi-agent pattern: other manifests, or the app's runners."""
    aggregator_prompt: str = ""
    """For `parallel`: how to combine the answers."""
    max_turns: int = Field(4, ge=1, le=1000)
    """For `groupchat`: how many times an agent speaks, in all."""
    reflect: patterns.Reflect = patterns.Reflect()
    plan_execute: patterns.PlanExecute = patterns.PlanExecute()
    reflection: patterns.Reflection | None = None
    tot: patterns.Tot | None = None
    map_reduce: patterns.MapReduce | None = None
    self_consistency: patterns.SelfConsistency | None = None
    debate: patterns.Debate | None = None
    swarm: patterns.Swarm | None = None
    pattern_options: dict[str, Any] = {}
    """For a pattern that the app has registered."""

    def tool_sources(self) -> Iterator[tuple[Location, ToolSource]]:
        """In the order of the fields above."""
        for field, value in self:
            for index, item in enumerate(value if isinstance(value, list) else ()):
                if isinstance(item, ToolSource):
                    yield (field, index), item


class Manifest(Block):
    api_version: Literal["orchestrator/v1"] = Field(alias="apiVersion")
    kind: Literal["Agent"]
    metadata: Metadata
    spec: Spec = Spec()
