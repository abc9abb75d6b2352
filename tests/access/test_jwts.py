import asyncio
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import ValidationError

from stepfleet.engine.runtime import Runtime
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.settings import Settings
from stepfleet_gateway import key_sets
from stepfleet_gateway.jwts import Jwts
from tests.access.issuer import KEYS, NAME, Issuer, token


@pytest.fixture
def issuer(tmp_path):
    with Issuer(tmp_path) as issuer:
        yield issuer


@pytest.fixture
async def trusting(issuer):
    """Gives a function from a token to its caller, or to the status of its refusal."""
    async with AsyncExitStack() as stack:

        def trusting(**changes):
            runtime = Runtime(Settings(jwt={"login": issuer.settings | changes}))
            stack.push_async_exit(runtime)
            jwts = Jwts(runtime)

            async def identify(token):
                try:
                    return await jwts.identify(token)
                except RefusedError as refusal:
                    return refusal.status

            return identify

        yield trusting


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(key_sets, "time", clock)
    return clock


@pytest.mark.parametrize("algorithm", KEYS)
async def test_a_token_names_the_caller_and_its_scopes(trusting, algorithm):
    identify = trusting(algorithms=list(KEYS))
    ada = Principal("acme", "ada", ("runs:read", "refunds"), NAME)
    assert await identify(token(algorithm, scope="runs:read * refunds", tenant="other")) == ada
    assert (
        await identify(token(algorithm, kid=None, scope=ada.scopes, aud=["x", "stepfleet"])) == ada
    )


async def test_a_token_that_is_wrong_in_any_way_is_401(trusting):
    identify = trusting()
    head, _, signature = token().split(".")
    wrong = {
        "expired": token(exp=time.time() - 60),
        "for ever": token(exp=None),
        "no time": token(exp=[]),
        "endless time": token(exp=float("inf")),
        "not yet": token(nbf=time.time() + 600),
        "another audience": token(aud="other"),
        "no audience": token(aud=None),
        "another issuer": token(iss=NAME.rstrip("/")),
        "issuers": token(iss=[NAME]),
        "no subject": token(sub=None),
        "empty subject": token(sub=""),
        "a number for a subject": token(sub=7),
        "half a character": token(sub="\ud800"),
        "odd scopes": token(scope={"admin": True}),
        "an algorithm that is not pinned": token("PS256"),
        "a shared secret": token("HS256", key="s" * 32, kid="RS256"),
        "no signature": token("none", kid="RS256"),
        "another key": token(key=rsa.generate_private_key(65537, 2048)),
        "another type of key": token(kid="ES256"),
        "changed": f"{head}.{token(sub='eve').split('.')[1]}.{signature}",
        "huge": token(padding="x" * 20_000),
        "nonsense": "é.b.c",
    }
    assert {why: await identify(each) for why, each in wrong.items()} == dict.fromkeys(wrong, 401)


async def test_the_operator_decides_which_tenants_and_scopes_an_issuer_gives(trusting):
    scopes = {"scopes_claim": "scp", "allowed_scopes": ["refunds"], "granted_scopes": ["runs:read"]}
    identify = trusting(tenants=["acme", "beta"], tenant_claim="org", **scopes)
    caller = await identify(token(org="beta", scp=["admin", "refunds"], scope="runs:any"))
    assert (caller.tenant, caller.scopes) == ("beta", ("refunds", "runs:read"))
    assert [await identify(token(org=org)) for org in ("other", None, ["acme"])] == [401] * 3

    identify = trusting(tenants=["*"], tenant_claim="org")
    assert (await identify(token(org="new"))).tenant == "new"
    assert [await identify(token(org=org)) for org in ("*", "a:b", "_fleet")] == [401] * 3


async def test_keys_rotate_and_unknown_ids_cost_one_fetch_a_pause(trusting, issuer, clock):
    identify = trusting(algorithms=["RS256", "ES256"], refresh_seconds=100)
    issuer.publish("RS256")
    old, new = token(), token("ES256")
    assert 401 not in await asyncio.gather(*(identify(old) for _ in range(20)))
    assert {await identify(token("ES256", kid=str(n))) for n in range(20)} == {401}
    assert len(issuer.requests) == 1

    issuer.publish("RS256", "ES256")
    clock.now += key_sets.PAUSE_SECONDS
    assert (await identify(new)).subject == "ada"
    issuer.publish("ES256")
    assert (await identify(old)).subject == "ada"
    clock.now += 101
    assert await identify(old) == 401
    assert len(issuer.requests) == 3


async def test_known_keys_outlast_an_outage_but_not_for_ever(trusting, issuer, clock, caplog):
    identify = trusting()
    issuer.file.write_text("<html>")
    assert await identify(token()) == 503
    assert "not a JWKS" in caplog.text
    issuer.publish("RS256")
    clock.now += key_sets.PAUSE_SECONDS
    assert (await identify(token())).subject == "ada"

    issuer.file.unlink()
    clock.now += 301
    assert (await identify(token())).subject == "ada"
    clock.now += key_sets.OUTAGE_SECONDS
    assert await identify(token()) == 503


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"algorithms": ["HS256"]}, "RS256"),
        ({"tenants": ["a", "b"]}, "set tenant_claim"),
        ({"tenants": ["*"]}, "set tenant_claim"),
        ({"issuer": "key"}, "own name"),
        ({}, "same issuer"),
    ],
)
def test_unsafe_settings_are_refused(issuer, changes, told):
    with pytest.raises(ValidationError, match=told):
        Settings(jwt={"one": issuer.settings, "two": issuer.settings | changes})
