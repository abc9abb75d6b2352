"""The dependency that guards a route."""

from typing import Annotated, Literal

from fastapi import Depends, Request
from fastapi.openapi.models import HTTPBearer
from fastapi.security.base import SecurityBase

from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.inbound import needs_credential
from stepfleet_gateway import anonymous
from stepfleet_gateway.gateway import Gateway


class Needs(SecurityBase):
    """Gives the caller, if its credential is good and has the scope, where one is named.

    Anonymous callers have no scopes. `or_anonymous` lets in those who bring the token of a run or
    thread, or any. It is for routes about one object, which check its owner, and for submitting.

    A route that `may_wait` counts towards the gateway's open requests. The others are never
    refused for that, so that a tenant can still end the runs for which its requests wait.
    """

    model = HTTPBearer(description="An API key, from `stepfleet keys create`, or a JWT.")
    scheme_name = "bearer"

    def __init__(
        self,
        scope: str | None,
        or_anonymous: Literal["with_token", "any"] | None = None,
        *,
        may_wait: bool = False,
    ) -> None:
        self.scope = scope
        self.or_anonymous = or_anonymous
        self.may_wait = may_wait

    async def __call__(self, request: Request) -> Principal:
        if self.or_anonymous == "any" and "authorization" not in request.headers:
            caller = anonymous.welcome(Gateway.of(request).store, request)
        else:
            caller = await authenticate(request)
        # Callers with no credential must not use up the share of the tenant that hosts them.
        request.state.share = "anonymous callers" if caller.is_anonymous else caller.tenant
        if self.may_wait:
            Gateway.of(request).open_requests.take(request.state.share)
        if self.or_anonymous and caller.is_anonymous:
            return caller
        if self.scope is None and caller.is_anonymous:
            raise RefusedError(403, "missing_scope", "This needs an API key or a JWT.")
        return caller if self.scope is None else require(caller, self.scope)


async def authenticate(request: Request) -> Principal:
    scheme, _, credential = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise needs_credential()
    caller = await Gateway.of(request).credentials.identify(credential.strip())
    if caller is None:
        reason = "This credential is unknown, expired or revoked."
        raise RefusedError(401, "unauthenticated", reason)
    return caller


def require(caller: Principal, scope: str) -> Principal:
    if not caller.has(scope):
        raise RefusedError(403, "missing_scope", f"This needs a credential with the scope {scope}.")
    return caller


RunReader = Annotated[Principal, Depends(Needs("runs:read"))]
RunWriter = Annotated[Principal, Depends(Needs("runs:write", may_wait=True))]
OneRunReader = Annotated[
    Principal, Depends(Needs("runs:read", or_anonymous="with_token", may_wait=True))
]
OneRunWriter = Annotated[Principal, Depends(Needs("runs:write", or_anonymous="with_token"))]
Submitter = Annotated[Principal, Depends(Needs("runs:write", or_anonymous="any", may_wait=True))]
"""For a route that does nothing but through `Gateway.submit`."""
