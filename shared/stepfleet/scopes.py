"""The scopes that Stepfleet itself checks. Policies and manifests may name any others."""

from difflib import get_close_matches

from stepfleet.errors import ConfigError

BUILT_IN = (
    "runs:write",
    "runs:read",
    "runs:any",
    "approvals:read",
    "approvals:decide",
    "approvals:own",
    "manifests:read",
    "manifests:write",
    "audit:read",
    "metrics:read",
    "admin",
)
CONSUME = "jobs:consume"


def refuse_misspelt(scope: str) -> None:
    """A key with such a scope would be made, and then be refused everywhere."""
    start, _, binding = scope.rpartition(":")
    if "*" in scope and scope != "*":
        raise ConfigError(f"scope {scope!r}: `*` stands only alone. Name each scope.")
    if scope in BUILT_IN or (start == CONSUME and binding):
        return
    if _nearest(start, CONSUME) or _nearest(scope, CONSUME):
        raise ConfigError(f"scope {scope!r} is unknown. Did you mean '{CONSUME}:<binding>'?")
    for meant in _nearest(scope, *BUILT_IN):
        raise ConfigError(f"scope {scope!r} is unknown. Did you mean {meant!r}?")


def _nearest(text: str, *names: str) -> list[str]:
    # Close enough for one slip, and not for `refunds:write` or `rules:read`.
    return get_close_matches(text.lower(), names, n=1, cutoff=0.875)
