import asyncio
import base64
import json
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from stepfleet.engine.runtime import Runtime
from stepfleet.governance import live_bundle
from stepfleet.governance.bundle import MAX_BYTES, BundleError, public_key_of, sign, verify
from stepfleet.governance.live_bundle import NO_RULES, current_bundle
from stepfleet.settings import Settings
from stepfleet.store import audit, policy_bundle
from stepfleet.store.connection import Store
from stepfleet_cron.duties import new_policy_bundle
from tests.access.bundles import KEY, POLICY, PUBLIC_KEY, signed, unsigned
from tests.support.documents import DocumentServer


def test_another_program_can_sign_a_bundle_and_save_it_in_any_layout():
    canonical = '{"approvals":[{"id":"a","tools":["x*"]}],"issuer":"é","policies":[],"version":3}'
    signature = base64.b64encode(KEY.sign(canonical.encode())).decode()
    fields = {"signature": signature, **dict(reversed(json.loads(canonical).items()))}
    saved = json.dumps(fields, indent=4).replace("\n", "\r\n").encode("utf-8-sig")
    assert verify(saved, PUBLIC_KEY).approvals[0].tools == ["x*"]


@given(st.integers(0, len(signed()) - 1), st.integers(0, 255))
def test_no_change_of_one_byte_gives_other_rules(position, byte):
    document = bytearray(signed())
    document[position] = byte
    try:
        taken = verify(bytes(document), PUBLIC_KEY)
    except BundleError:
        return
    assert taken == verify(signed(), PUBLIC_KEY)


@pytest.mark.parametrize(
    ("document", "told"),
    [
        (unsigned(1.1), "a dotted one in quotes"),
        (unsigned(True), "whole number"),
        (unsigned(polices=[]), "Did you mean 'policies'"),
        (unsigned(policies=[POLICY, POLICY]), "same id"),
        (unsigned(approvals=[{"id": "a", "when": "amount >"}]), "not a CEL expression"),
        ('{"version": 1, "version": 2}', "same key twice"),
        ("[" * 100_000, "not JSON"),
        (" " * (MAX_BYTES + 1), "over"),
    ],
    ids=range(8),
)
def test_a_wrong_bundle_is_not_signed(document, told):
    with pytest.raises(BundleError, match=told):
        sign(document.encode(), KEY)


@pytest.fixture(params=["file", "url"])
async def cron(request, redis_server, tmp_path, monkeypatch):
    monkeypatch.setattr(live_bundle, "TRUST_SECONDS", 0.001)
    path = tmp_path / "bundle.json"
    with DocumentServer(tmp_path) as server:
        source = str(path) if request.param == "file" else f"{server.url}/bundle.json?key=hunter2"
        configured = {"source": source, "public_key": PUBLIC_KEY}
        settings = Settings(redis_url=redis_server.url, policy_bundle=configured)
        async with Store(settings) as store, Runtime(settings, store) as runtime:

            async def refresh(document):
                """The version that a worker then uses."""
                path.write_bytes(document) if document else path.unlink(missing_ok=True)
                await new_policy_bundle.load(store, runtime)
                await asyncio.sleep(0.002)
                return (bundle := await current_bundle(runtime)) and bundle.version

            yield SimpleNamespace(store=store, refresh=refresh)


async def test_only_a_newer_well_signed_bundle_replaces_the_last_good_one(cron, caplog):
    assert await cron.refresh(None) is None
    assert await cron.refresh(signed("1.9")) == "1.9"
    assert await cron.refresh(signed("1.10")) == "1.10"
    refused = [
        ("bad_signature", signed(2).replace(b"refund", b"other")),
        ("unsigned", unsigned(2).encode()),
        ("bad_signature", signed(2, Ed25519PrivateKey.generate())),
        ("not_newer", signed("1.9")),
        ("not_newer", signed("1.10.0", policies=[])),
        ("malformed", b"<html>"),
        ("unreachable", None),
    ]
    for fault, document in refused:
        caplog.clear()
        assert [await cron.refresh(document) for _ in range(2)] == ["1.10", "1.10"]
        assert f"refused ({fault})" in caplog.text
        assert "hunter2" not in caplog.text
    status = await policy_bundle.status(cron.store)
    counts = {"unreachable": 3, "bad_signature": 4, "unsigned": 2, "not_newer": 4, "malformed": 2}
    assert (status.refusals, bool(status.problem)) == (counts, True)

    assert await cron.refresh(signed("1.10")) == "1.10"
    assert (await policy_bundle.status(cron.store)).problem is None
    rows, _ = await audit.search(cron.store, "acme", audit.AuditFilter(), None, 50)
    told = [(row.event_type, row.data.get("fault") or row.data["version"]) for row in rows]
    assert told[::-1] == [
        ("bundle_rejected", "unreachable"),
        ("bundle_loaded", "1.9"),
        ("bundle_loaded", "1.10"),
        *[("bundle_rejected", fault) for fault, _ in refused],
    ]


async def test_a_worker_with_an_outdated_key_makes_tools_wait(cron, caplog):
    assert await cron.refresh(signed(1)) == "1"
    newer = {"source": "absent.json", "public_key": public_key_of(Ed25519PrivateKey.generate())}
    settings = Settings(redis_url=cron.store.settings.redis_url, policy_bundle=newer)
    async with Store(settings) as store, Runtime(settings, store) as runtime:
        await new_policy_bundle.load(store, runtime)
    assert await current_bundle(Runtime(cron.store.settings, cron.store)) is None
    assert "another public_key" in caplog.text


async def test_a_tenants_audit_pages_hold_the_fleets_rows_in_order(store):
    owners = ["acme", "_fleet", "_fleet", "_fleet", "acme", "other", "acme", "acme", "_fleet"]
    for number, owner in enumerate(owners):
        await audit.add(store, owner, "test", {"number": number})
    for limit in range(1, 10):
        seen, cursor = [], None
        while not seen or cursor:
            rows, cursor = await audit.search(store, "acme", audit.AuditFilter(), cursor, limit)
            assert len(rows) <= limit
            seen += [row.data["number"] for row in rows]
        assert seen == [8, 7, 6, 4, 3, 2, 1, 0]


async def test_with_no_bundle_configured_there_are_no_rules_to_wait_for(store):
    assert await current_bundle(Runtime(store.settings, store)) is NO_RULES
    assert await current_bundle(Runtime()) is NO_RULES
