"""The agents that a caller may run, for every protocol's list."""

from contextlib import suppress

from stepfleet.errors import ConfigError
from stepfleet.identity import Principal
from stepfleet.manifests.resolver import Resolved
from stepfleet_gateway.gateway import Gateway


async def runnable_agents(
    gateway: Gateway, caller: Principal, after: str = "", limit: int | None = None
) -> tuple[dict[str, Resolved], str | None]:
    """A page by name, and the next one's `after`. Broken and forbidden agents make it short."""
    catalog = gateway.project.catalog
    resolver = await catalog.resolver(caller.tenant)
    names = sorted(name for name in resolver.names if name > after)
    page, found = names[:limit], {}
    for name in page:
        with suppress(ConfigError):
            agent = await catalog.resolve_with(resolver, caller.tenant, name)
            if agent.pin.inbound.admits(caller):
                found[name] = agent
    return found, page[-1] if len(page) < len(names) else None
