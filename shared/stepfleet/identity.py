"""Who is calling."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from stepfleet.errors import ConfigError

# A tenant's name is part of its Redis keys and of paths, so it holds no separator.
TENANT_PATTERN = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9._-]{0,63}")

Scheme = Literal["api_key", "jwt", "anonymous"]
SCHEMES: frozenset[Scheme] = frozenset(get_args(Scheme))

ANONYMOUS = "anonymous"
OWN_ISSUERS = ("key", ANONYMOUS, "token", "process")
"""Any other issuer is a JWT's."""


@dataclass(frozen=True, slots=True)
class Principal:
    tenant: str
    subject: str
    scopes: tuple[str, ...] = ()
    issuer: str = "key"

    def __post_init__(self) -> None:
        if not TENANT_PATTERN.fullmatch(self.tenant):
            raise ConfigError(
                f"tenant {self.tenant!r} must be 1-64 letters, digits, '.', '_' or '-', "
                "and start with a letter or digit."
            )

    @property
    def owner(self) -> str:
        """Names the caller within the tenant, whichever credential it uses."""
        return f"{self.issuer} {self.subject}"

    @property
    def is_anonymous(self) -> bool:
        return self.issuer == ANONYMOUS

    @property
    def scheme(self) -> Scheme:
        return "api_key" if self.issuer == "key" else "anonymous" if self.is_anonymous else "jwt"

    def has(self, scope: str) -> bool:
        return scope in self.scopes or "*" in self.scopes

    @property
    def only_owner(self) -> str | None:
        """Whose runs, threads and artifacts it reaches. None is everyone's in the tenant."""
        return None if self.has("runs:any") else self.owner

    def reaches(self, owner: str) -> bool:
        return self.only_owner in (None, owner)


LOCAL = Principal("local", "local", ("*",), issuer="process")
"""The caller of a run in a script."""
