"""Which agents are served over A2A."""

from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.inbound import needs_credential
from stepfleet.manifests.schema import Manifest
from stepfleet_gateway.anonymous import Newcomer
from stepfleet_gateway.gateway import Gateway

DEFAULT = "default"
_NO_TENANT = "_none"
"""No tenant can have this name, so it has only the operator's agents."""


async def find(gateway: Gateway, tenant: str | None, name: str | None) -> Manifest:
    """With no tenant, among the operator's agents. With no name, the default or only one."""
    resolver = await gateway.project.catalog.resolver(tenant or _NO_TENANT)
    found: dict[str, Manifest] = {}
    for each in [name] if name else resolver.names:
        draft = await resolver.draft(each)
        if draft and not draft.problems and draft.manifest.spec.a2a.publish:
            found[each] = draft.manifest
    if len(found) == 1 or DEFAULT in found:
        return found.get(DEFAULT) or found.popitem()[1]
    if found:
        reason = f"Use /a2a/<agent>, with one of: {', '.join(sorted(found)[:20])}."
        raise RefusedError(404, "unknown_agent", reason)
    raise _unpublished()


async def require(gateway: Gateway, caller: Principal, name: str) -> None:
    catalog = gateway.project.catalog
    try:
        await catalog.latest_pin(caller.tenant, name)
        manifest = (await catalog.resolve(caller.tenant, name)).manifest
    except RefusedError:
        if not caller.is_anonymous:
            raise
        manifest = None
    if not (manifest and manifest.spec.a2a.publish):
        raise needs_credential() if isinstance(caller, Newcomer) else _unpublished()


def _unpublished() -> RefusedError:
    reason = "No such agent is published. Its manifest needs `a2a: {publish: true}`."
    return RefusedError(404, "unknown_agent", reason)
