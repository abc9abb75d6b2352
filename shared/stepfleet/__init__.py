"""Stepfleet: a runtime for LLM agents that must not lose work."""

from importlib import import_module
from typing import TYPE_CHECKING

from stepfleet.app import App
from stepfleet.engine.branches import gather
from stepfleet.engine.context import Context
from stepfleet.errors import ConfigError, RefusedError, RunError, StepfleetError, ToolError
from stepfleet.events import Event
from stepfleet.governance.guardrails import Guardrails
from stepfleet.governance.judges import Judge
from stepfleet.governance.rules import ApprovalRule, Policy
from stepfleet.jobs import Job
from stepfleet.limits import Limits
from stepfleet.manifests.registry import register_pattern
from stepfleet.memory.long_term import memory_tools
from stepfleet.memory.procedures import procedure_tool, with_procedures
from stepfleet.memory.retrieval import ToolRetrieval
from stepfleet.memory.sessions import with_session
from stepfleet.messages import Message, ToolCall, image
from stepfleet.models.breaker import with_circuit_breaker
from stepfleet.models.failures import ModelError
from stepfleet.models.mock import mock, tool_call
from stepfleet.models.model import DirectModel, Model, ModelRequest, Reply
from stepfleet.models.wrappers import with_escalation, with_fallback, with_options, with_retry
from stepfleet.patterns.debate import debate
from stepfleet.patterns.map_reduce import map_reduce
from stepfleet.patterns.reflection import reflection
from stepfleet.patterns.self_consistency import self_consistency
from stepfleet.patterns.swarm import swarm
from stepfleet.patterns.tot import tot
from stepfleet.runners.agent import Agent
from stepfleet.runners.callbacks import callback
from stepfleet.runners.composition import Recipe
from stepfleet.runners.conditional import Conditional
from stepfleet.runners.governed import Governed
from stepfleet.runners.llm_call import LLMCall
from stepfleet.runners.loop import Loop
from stepfleet.runners.parallel import Failure, Parallel, fan_out
from stepfleet.runners.runner import RunFailedError, Runner, RunResult
from stepfleet.runners.sequence import Sequence
from stepfleet.runners.turns import Turn
from stepfleet.runs import Run
from stepfleet.tools.calculator import calculator
from stepfleet.tools.function import tool
from stepfleet.tools.mcp.server import McpServer
from stepfleet.tools.peers.executor import peer
from stepfleet.tools.tool import Tool, ToolContext
from stepfleet.usage import Usage
from stepfleet.webhooks.signatures import WebhookError, verify_webhook

if TYPE_CHECKING:
    from stepfleet.client import Client
    from stepfleet.client.sync import SyncClient
else:

    def __getattr__(name: str) -> object:
        """The clients load the HTTP stack, so they are imported when first used."""
        module = {"Client": "client", "SyncClient": "client.sync"}.get(name)
        if module is None:
            raise AttributeError(f"module 'stepfleet' has no attribute {name!r}")
        return getattr(import_module(f"stepfleet.{module}"), name)


__all__ = [
    "Agent",
    "App",
    "ApprovalRule",
    "Client",
    "Conditional",
    "ConfigError",
    "Context",
    "DirectModel",
    "Event",
    "Failure",
    "Governed",
    "Guardrails",
    "Job",
    "Judge",
    "LLMCall",
    "Limits",
    "Loop",
    "McpServer",
    "Message",
    "Model",
    "ModelError",
    "ModelRequest",
    "Parallel",
    "Policy",
    "Recipe",
    "RefusedError",
    "Reply",
    "Run",
    "RunError",
    "RunFailedError",
    "RunResult",
    "Runner",
    "Sequence",
    "StepfleetError",
    "SyncClient",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolRetrieval",
    "Turn",
    "Usage",
    "WebhookError",
    "calculator",
    "callback",
    "debate",
    "fan_out",
    "gather",
    "image",
    "map_reduce",
    "memory_tools",
    "mock",
    "peer",
    "procedure_tool",
    "reflection",
    "register_pattern",
    "self_consistency",
    "swarm",
    "tool",
    "tool_call",
    "tot",
    "verify_webhook",
    "with_circuit_breaker",
    "with_escalation",
    "with_fallback",
    "with_options",
    "with_procedures",
    "with_retry",
    "with_session",
]
