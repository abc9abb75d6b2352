"""Walks the OpenAPI document: no route serves a caller that it is not for."""

import importlib
import pkgutil
from functools import cache

import httpx
import pytest

from stepfleet.scopes import BUILT_IN
from stepfleet_gateway import routes as route_modules
from stepfleet_gateway.main import create_api
from tests.access.bundles import ASK_BEFORE_PAYING, PUBLIC_KEY, signed
from tests.access.routes import (
    CONSUME,
    JOB_TOKEN_ONLY,
    MANIFESTS,
    OPERATOR_ONLY,
    PUBLIC,
    ROUTES,
    Objects,
)
from tests.support.embeddings_server import MINILM
from tests.support.fleet import Fleet
from tests.support.receiver import ALLOW_LOOPBACK, Receiver

DOCUMENTED = [
    f"{method.upper()} {path}"
    for path, operations in create_api(None).openapi()["paths"].items()
    for method in operations
]
EVERY_SCOPE = frozenset({*BUILT_IN, CONSUME})
OWNER = "ada"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    options = {
        "manifests": MANIFESTS,
        "queues": {"render": "http"},
        "embedding_model": MINILM,
        "outbound": ALLOW_LOOPBACK,
        "anonymous": {"tenant": "acme"},
        "operator_tenant": "operations",
        "policy_bundle": {"source": "bundle.json", "public_key": PUBLIC_KEY},
    }
    with Fleet(tmp_path_factory.mktemp("fleet"), **options) as fleet:
        fleet.new_key = cache(fleet.new_key)
        fleet.http.headers["authorization"] = f"Bearer {fleet.new_key(subject=OWNER)}"
        (fleet.folder / "bundle.json").write_bytes(signed(approvals=ASK_BEFORE_PAYING))
        yield fleet.start(cron=True)


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def send(fleet):
    with httpx.Client(base_url=fleet.url, timeout=60) as client:

        def send(request, credential, body=None, **headers):
            headers |= {"authorization": f"Bearer {credential}"} if credential else {}
            return client.request(*request.split(" "), json=body, headers=headers)

        yield send


@pytest.fixture(scope="module")
def anonymous_token(send):
    return send("POST /runs", None, {"agent": "open", "input": "hi"}).headers["x-run-token"]


def test_the_table_has_every_route_and_no_other():
    listed = {*ROUTES, *PUBLIC, *JOB_TOKEN_ONLY, *OPERATOR_ONLY}
    assert set(DOCUMENTED) == listed, "Make tests/access/routes.py agree with the gateway."
    for module in pkgutil.iter_modules(route_modules.__path__, f"{route_modules.__name__}."):
        for route in importlib.import_module(module.name).router.routes:
            only_refuses = route.path == "/v1/{rest:path}"
            assert route.include_in_schema or only_refuses, f"{route.path} hides from the document"


@pytest.mark.parametrize(
    "name", sorted(set(DOCUMENTED) - PUBLIC - JOB_TOKEN_ONLY - set(OPERATOR_ONLY))
)
def test_a_route_serves_only_its_own_callers(name, fleet, receiver, send, anonymous_token):
    assert name in ROUTES, "Say in tests/access/routes.py what guards this route."
    route, objects = ROUTES[name], Objects(fleet, receiver)
    request, scopes = name.format_map(objects) + route.query, frozenset(route.scopes.split())

    def status(credential):
        return send(request, credential, route.body).status_code

    owners_key = fleet.new_key("acme", scopes, OWNER)
    assert [status(bad) for bad in (None, "nonsense", owners_key[:-1])] == [401] * 3
    assert status(anonymous_token) in (403, 404)
    for scope in scopes:
        assert status(fleet.new_key("acme", EVERY_SCOPE - {scope}, OWNER)) == 403

    strangers = [fleet.new_key(f"other-{DOCUMENTED.index(name)}", ("*",), OWNER)]
    if route.belongs_to == "owner":
        strangers.append(fleet.new_key("acme", EVERY_SCOPE - {"runs:any"}, "colleague"))
    if route.creates:
        before = fleet.http.get(request.split()[1]).json()
        assert [status(key) for key in strangers] == [201] * len(strangers)
        assert fleet.http.get(request.split()[1]).json() == before
    elif "{" in name:
        assert [status(key) for key in strangers] == [404] * len(strangers)
    elif name.startswith("GET"):
        objects.make_one_of_each()
        assert (owners := items_in(send(request, owners_key)))
        for key in strangers:
            assert not owners & items_in(send(request, key))

    # Or the refusals above might have had any cause. 409 is about the object's state.
    assert status(owners_key) in (200, 201, 202, 204, 409)


def items_in(response):
    """What a caller is shown, but for what all tenants share: the operator's agents and bundle."""
    shown = response.raise_for_status().json()
    items = [i for i in shown.get("items", [shown]) if i.get("event_type") != "bundle_loaded"]
    return {str(each.get("id", each)) for each in items if each.get("source") in (None, "tenant")}


@pytest.mark.parametrize("name", ["POST /runs", "POST /chat", "POST /chat/stream"])
def test_a_body_cannot_name_another_owners_thread(name, fleet, receiver, send):
    body = {**ROUTES[name].body, "thread_id": Objects(fleet, receiver).thread_id}
    colleague = fleet.new_key("acme", EVERY_SCOPE - {"runs:any"}, "colleague")
    assert send(name, colleague, body).status_code == 404


@pytest.mark.parametrize("name", sorted(JOB_TOKEN_ONLY))
def test_a_callback_takes_no_credential_but_its_jobs_token(name, fleet, receiver, send):
    objects = Objects(fleet, receiver)
    request = name.format_map(objects)
    assert [send(request, key, {}).status_code for key in (None, fleet.key)] == [401, 401]

    assert objects.job_id
    job = fleet.http.post("/jobs/claim", json={"binding": "render"}).json()
    event = {"kind": "tool_result", "tool_call_id": job["tool_call_id"], "name": "render"}
    body, token = (
        {"events": [{**event, "content": ""}]},
        {"x-consumer-token": job["callback_token"]},
    )
    assert send(request, None, body, **token).status_code == 403
    assert send(f"POST {job['callback_url']}", None, body, **token).status_code == 200


@pytest.mark.parametrize(("name", "scope"), OPERATOR_ONLY.items())
def test_a_route_about_every_tenant_is_for_the_operator(name, scope, fleet, send, anonymous_token):
    refused = [fleet.key, anonymous_token, fleet.new_key("operations", EVERY_SCOPE - {scope})]
    assert [send(name, bad).status_code for bad in (None, "nonsense")] == [401, 401]
    assert [send(name, key).status_code for key in refused] == [403] * 3
    assert send(name, fleet.new_key("operations", (scope,))).status_code == 200


@pytest.mark.parametrize("name", sorted(PUBLIC))
def test_a_public_route_needs_no_credential(name, send):
    assert send(name.format(name="default"), None).status_code == 200
