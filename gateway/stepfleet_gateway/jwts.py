"""Callers that bring a JWT from an issuer that the operator has named."""

from typing import TYPE_CHECKING, Any

import jwt

from stepfleet.engine.runtime import Runtime
from stepfleet.errors import RefusedError, as_text
from stepfleet.identity import TENANT_PATTERN, Principal
from stepfleet.settings.access import JwtIssuer

if TYPE_CHECKING:
    from stepfleet_gateway.key_sets import KeySet

MAX_TOKEN_CHARS = 16_384
MAX_SUBJECT_CHARS = 512
CLOCK_SKEW_SECONDS = 30


class Jwts:
    def __init__(self, runtime: Runtime) -> None:
        issuers = runtime.settings.jwt.values()
        self._issuers = {each.issuer: (each, _key_set(each, runtime)) for each in issuers}

    async def identify(self, token: str) -> Principal:
        """Only `iss`, `alg` and `kid` are used unverified, to choose among the operator's keys."""
        if len(token) > MAX_TOKEN_CHARS:
            raise _refused(f"it has over {MAX_TOKEN_CHARS} characters")
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
        except jwt.PyJWTError, RecursionError:
            raise _refused("it is malformed") from None
        name, header = unverified["payload"].get("iss"), unverified["header"]
        if not isinstance(name, str) or name not in self._issuers:
            raise _refused("its issuer is not in the settings")
        issuer, key_set = self._issuers[name]
        if header.get("alg") not in issuer.algorithms:
            raise _refused(f"its algorithm must be {' or '.join(issuer.algorithms)}")
        for key in await key_set.matching(header["alg"], header.get("kid")):
            if claims := _verified_claims(token, key, issuer):
                return Principal(
                    _tenant(claims, issuer), _subject(claims), _scopes(claims, issuer), name
                )
        raise _refused("none of its issuer's keys signed it")


def _key_set(issuer: JwtIssuer, runtime: Runtime) -> KeySet:
    from stepfleet_gateway.key_sets import KeySet  # with an HTTP stack, which takes 10 MB

    return KeySet(issuer, runtime)


def _verified_claims(token: str, key: jwt.PyJWK, issuer: JwtIssuer) -> dict[str, Any] | None:
    try:
        return jwt.decode(
            token,
            key,
            algorithms=issuer.algorithms,
            audience=issuer.audience,
            issuer=issuer.issuer,
            leeway=CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "sub"], "enforce_minimum_key_length": True},
        )
    except jwt.InvalidSignatureError:
        return None
    except jwt.PyJWTError as error:
        raise _refused(str(error).rstrip(".")) from None
    except TypeError, OverflowError:
        raise _refused("one of its times is no number") from None


def _tenant(claims: dict[str, Any], issuer: JwtIssuer) -> str:
    tenant = claims.get(issuer.tenant_claim) if issuer.tenant_claim else issuer.tenants[0]
    is_a_name = isinstance(tenant, str) and TENANT_PATTERN.fullmatch(tenant)
    if not (is_a_name and (tenant in issuer.tenants or "*" in issuer.tenants)):
        raise _refused(f"its claim {issuer.tenant_claim} must name one of its issuer's tenants")
    return str(tenant)


def _subject(claims: dict[str, Any]) -> str:
    subject: str = claims["sub"]
    if not 0 < len(subject) <= MAX_SUBJECT_CHARS or as_text(subject) != subject:
        raise _refused(f"its subject must be text of 1 to {MAX_SUBJECT_CHARS} characters")
    return subject


def _scopes(claims: dict[str, Any], issuer: JwtIssuer) -> tuple[str, ...]:
    claimed = claims.get(issuer.scopes_claim, [])
    names = claimed.split() if isinstance(claimed, str) else claimed
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise _refused(f"its claim {issuer.scopes_claim} must be text or a list of text")
    allowed = issuer.allowed_scopes
    # Elsewhere `*` may mean little, and here it would mean everything.
    kept = [name for name in names if (name != "*" if allowed is None else name in allowed)]
    return tuple(dict.fromkeys([*map(as_text, kept), *issuer.granted_scopes]))


def _refused(reason: str) -> RefusedError:
    return RefusedError(401, "unauthenticated", f"This JWT is refused: {reason}.")
