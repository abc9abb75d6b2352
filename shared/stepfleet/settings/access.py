"""Settings for who may call, how often, and under whose rules."""

import base64
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from stepfleet.identity import OWN_ISSUERS, TENANT_PATTERN
from stepfleet.settings.types import Seconds, url_with
from stepfleet.validation import Strict

Tenant = Annotated[str, Field(pattern=f"^{TENANT_PATTERN.pattern}$")]
PerMinute = Annotated[int, Field(ge=1, le=10_000_000)]
Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]


def _public_key(text: str) -> str:
    try:
        if len(base64.b64decode(text.strip(), validate=True)) == 32:
            return text.strip()
    except ValueError:
        pass
    raise ValueError("must be the base64 of a raw Ed25519 key, as `stepfleet bundle keygen` prints")


class PolicyBundleSettings(Strict):
    source: str = Field(min_length=1, repr=False)
    """A file, or an http or https URL."""
    public_key: Annotated[str, AfterValidator(_public_key)]
    """The base64 of the raw Ed25519 key that bundles must be signed for."""
    refresh_seconds: Seconds = 60
    """How often cron reads the source."""


class JwtIssuer(Strict):
    issuer: str = Field(pattern=r"^\S+$", max_length=512)
    """A token's `iss`, exactly."""
    audience: str = Field(min_length=1)
    """What a token's `aud` must hold."""
    jwks_url: Annotated[str, url_with("http", "https", trim=False)]
    """Where its public keys are."""
    algorithms: list[Algorithm] = Field(["RS256"], min_length=1)
    """The only ones that are taken."""
    tenants: list[Tenant | Literal["*"]] = Field(min_length=1)
    """Those that its tokens may reach. `*` is all."""
    tenant_claim: str | None = None
    """The claim that names one of `tenants`. Not needed if there is only one."""
    scopes_claim: str = "scope"
    """The claim that holds the scopes, as a list or with spaces between."""
    allowed_scopes: list[str] | None = None
    """Other scopes in a token are dropped. By default all count, except `*`."""
    granted_scopes: list[str] = []
    """What every token gets besides its own."""
    refresh_seconds: Seconds = 300
    """How long the keys are kept, and so how long a withdrawn one may still work."""

    @field_validator("issuer")
    @classmethod
    def _is_not_ours(cls, issuer: str) -> str:
        if issuer in OWN_ISSUERS:
            raise ValueError(f"{issuer!r} is Stepfleet's own name for one kind of caller")
        return issuer

    @model_validator(mode="after")
    def _names_the_tenant(self) -> Self:
        if not self.tenant_claim and (len(self.tenants) > 1 or self.tenants == ["*"]):
            raise ValueError("with more than one tenant, set tenant_claim")
        return self


def _issuers_differ(issuers: dict[str, JwtIssuer]) -> dict[str, JwtIssuer]:
    if len({each.issuer for each in issuers.values()}) < len(issuers):
        raise ValueError("two entries have the same issuer. Join them, with tenant_claim")
    return issuers


JwtIssuers = Annotated[dict[str, JwtIssuer], AfterValidator(_issuers_differ)]


class AnonymousSettings(Strict):
    tenant: Tenant
    """Where the runs of callers with no credential go."""
    runs_per_minute: PerMinute = 60
    """For all of them together, on the whole fleet."""
    max_body_bytes: int = Field(128 << 10, ge=1024)
    token_seconds: float = Field(86_400, gt=0, le=366 * 86_400)
    """How long the token for a run or thread works."""


class TenantOverride(Strict):
    runs_per_minute: PerMinute | None = None
    max_live_runs: int | None = Field(None, ge=1)
    max_artifact_bytes: int | None = Field(None, ge=1)


class TenantLimits(Strict):
    runs_per_minute: PerMinute = 300_000
    """For each tenant, on the whole fleet. A minute's worth may come at once."""
    max_live_runs: int = Field(100_000, ge=1)
    """How many runs of one tenant may be queued, running or waiting."""
    max_artifact_bytes: int = Field(1 << 30, ge=1)
    """A tenant whose artifacts take this much starts no more runs. Those under way finish."""
    tenants: dict[Tenant, TenantOverride] = {}
    """Other figures for some tenants."""
