"""Who may run an agent."""

from collections.abc import Iterable
from dataclasses import dataclass

from stepfleet.errors import RefusedError
from stepfleet.identity import SCHEMES, Principal, Scheme


def needs_credential() -> RefusedError:
    """An anonymous caller gets the same for an agent that is closed to it and for none."""
    return RefusedError(401, "unauthenticated", "Send `Authorization: Bearer <API key or JWT>`.")


@dataclass(frozen=True, slots=True)
class Inbound:
    schemes: frozenset[Scheme] = SCHEMES - {"anonymous"}
    required_scopes: frozenset[str] = frozenset()

    def with_sub_agents(self, sub_agents: Iterable[Inbound]) -> Inbound:
        """A caller must not reach through a parent what it could not call itself."""
        parts = [self, *sub_agents]
        return Inbound(
            frozenset.intersection(*(part.schemes for part in parts)),
            frozenset.union(*(part.required_scopes for part in parts)),
        )

    def admits(self, caller: Principal) -> bool:
        return caller.scheme in self.schemes and all(map(caller.has, self.required_scopes))

    def check(self, caller: Principal) -> None:
        if self.admits(caller):
            return
        if caller.is_anonymous:
            raise needs_credential()
        if missing := [scope for scope in self.required_scopes if not caller.has(scope)]:
            reason = f"This agent needs a credential with the scopes {', '.join(sorted(missing))}."
            raise RefusedError(403, "missing_scope", reason)
        reason = f"This agent, or a sub-agent of it, does not take the scheme {caller.scheme}."
        raise RefusedError(403, "wrong_scheme", reason)
