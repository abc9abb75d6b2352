"""The agents that a caller can run."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel

from stepfleet.manifests.resolver import Resolved
from stepfleet_gateway.auth import RunWriter
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.pages import Limit, Page
from stepfleet_gateway.routes.requests import PromptReader
from stepfleet_gateway.runnable import runnable_agents

router = APIRouter(tags=["agents"])


class AgentSummary(BaseModel):
    name: str
    source: str
    """`tenant`, `tenant_override`, `override`, `bundled`, or `app` for a runner in Python."""
    version: str | None = None
    pattern: str | None = None
    description: str = ""
    tags: list[str] = []


@router.get("/agents")
async def list_agents(
    request: Request, caller: RunWriter, cursor: str | None = None, limit: Limit = 50
) -> Page[AgentSummary]:
    """By name. Broken agents, and those closed to the caller, are left out: a page may be short."""
    agents, following = await runnable_agents(Gateway.of(request), caller, cursor or "", limit)
    return Page(items=[_summary(*each) for each in agents.items()], next=following)


@router.get("/agents/{name}/spec")
async def get_agent_spec(request: Request, caller: PromptReader, name: str) -> dict[str, Any]:
    """The agent's shape, as `Runner.get_spec` gives it. It holds the prompts."""
    catalog = Gateway.of(request).project.catalog
    catalog.forget(caller.tenant, name)  # a version may have been published at another gateway
    pin = await catalog.pin(caller.tenant, name)
    return (await catalog.build(caller.tenant, name, pin.definition)).get_spec()


def _summary(name: str, agent: Resolved) -> AgentSummary:
    summary = AgentSummary(name=name, source=agent.source, version=agent.pin.version)
    if manifest := agent.manifest:
        summary.pattern = manifest.spec.pattern
        summary.description, summary.tags = manifest.metadata.description, manifest.metadata.tags
    return summary
