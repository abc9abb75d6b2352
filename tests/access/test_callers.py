"""Each kind of caller, on a fleet."""

import httpx
import pytest

from stepfleet_gateway.anonymous import TOKEN_HEADER
from tests.access.issuer import Issuer, token
from tests.support.fleet import Fleet, manifest
from tests.support.model_server import call, script, turn
from tests.support.redis_server import free_port
from tests.support.waiting import until

RUNS = "runs:write runs:read"
OPEN = {"inbound": {"allow_anonymous": True}}


def agent(name, sub_agents=(), **inbound):
    tree = {"pattern": "parallel", "sub_agents": sub_agents} if sub_agents else {}
    return manifest(name, auth={"inbound": inbound}, **tree)


MANIFESTS = [
    agent("closed"),
    agent("open", allow_anonymous=True),
    manifest("forgetful", memory={"checkpointer": "none"}, auth=OPEN),
    agent("payroll", required_scopes=["hr", "finance"]),
    agent("staff", schemes=["jwt"]),
    agent("middle", ["closed", "payroll"]),
    agent("over-payroll", ["middle", "open"], allow_anonymous=True),
    agent("over-staff", ["staff", "open"], allow_anonymous=True),
    agent("over-closed", ["closed", "helper"], allow_anonymous=True),
    manifest("broken", tools=["nowhere"], auth=OPEN),
    manifest("cashier", tools=["pay"], auth=OPEN),
]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("issuer")) as issuer:
        options = {
            "manifests": MANIFESTS,
            "jwt": {"login": issuer.settings},
            "anonymous": {"tenant": "public", "max_body_bytes": 4096},
            "tenant_limits": {
                "tenants": {"slow": {"runs_per_minute": 1}, "small": {"max_live_runs": 1}}
            },
        }
        with Fleet(tmp_path_factory.mktemp("fleet"), **options) as fleet:
            yield fleet.start()


@pytest.fixture(scope="module")
def send(fleet):
    with httpx.Client(base_url=fleet.url, timeout=60) as client:

        def send(credential, request, body=None, key=None):
            headers = {"authorization": f"Bearer {credential}"} if credential else {}
            headers |= {"idempotency-key": key} if key else {}
            return client.request(*request.split(), json=body, headers=headers)

        yield send


def ask(agent, input="hi", **fields):
    return {"agent": agent, "input": input, **fields}


def chat(agent, text="hi", **fields):
    return {"manifest": agent, "messages": [{"role": "user", "content": text}], **fields}


def refusal(response):
    return response.status_code, response.json().get("code")


def test_a_jwts_runs_belong_to_its_issuer_and_subject(fleet, send):
    run = send(token(scope=RUNS), "POST /runs?wait=60", ask("staff")).json()
    assert run["status"] == "succeeded"
    read = f"GET /runs/{run['id']}"
    assert send(token(scope="runs:read"), read).json()["output"] == run["output"]
    assert send(token(), read).status_code == 403
    for stranger in (token(scope=RUNS, sub="eve"), fleet.new_key("acme", RUNS.split(), "ada")):
        assert send(stranger, read).status_code == 404


@pytest.mark.parametrize(
    ("route", "body"), [("/runs", ask), ("/chat", chat), ("/chat/stream", chat)]
)
def test_inbound_rules_hold_on_every_protocol_and_through_sub_agents(fleet, send, route, body):
    callers = (
        None,
        fleet.new_key(scopes=["runs:write", "hr"]),
        token(scope="runs:write hr finance"),
        token(scope="runs:write hr finance", exp=1),
    )
    expected = {
        "open": [200, 200, 200, 401],
        "closed": [401, 200, 200, 401],
        "helper": [401, 200, 200, 401],
        "payroll": [401, 403, 200, 401],
        "staff": [401, 403, 200, 401],
        "over-payroll": [401, 403, 200, 401],
        "over-staff": [401, 403, 200, 401],
        "over-closed": [200, 200, 200, 401],
        "broken": [401, 422, 422, 401],
        "nobody": [401, 404, 404, 401],
    }
    request = f"POST {route}?wait=60"
    assert expected == {
        name: [send(caller, request, body(name)).status_code for caller in callers]
        for name in expected
    }


def test_a_retry_meets_the_rules_of_then_and_of_now(fleet, send):
    def publish(*scopes):
        body = {"manifest": agent("retried", required_scopes=scopes)}
        send(fleet.key, "POST /manifests/retried", body).raise_for_status()

    publish("hr")
    held = ask("retried", script(turn("late", hold="never")))
    run = send(token(scope=f"{RUNS} hr"), "POST /runs", held).json()
    publish("finance")
    send(fleet.key, f"POST /runs/{run['id']}/cancel?wait=60")
    retry = f"POST /runs/{run['id']}/retry"
    for scope in ("hr", "finance"):
        assert refusal(send(token(scope=f"{RUNS} {scope}"), retry)) == (403, "missing_scope")
    assert send(token(scope=f"{RUNS} hr finance"), retry).status_code == 202


def test_a_change_of_inbound_rules_holds_for_the_next_request(fleet, send):
    key = fleet.new_key(scopes=["runs:write"])
    for scopes, status in [([], 202), (["hr"], 403), ([], 202)]:
        published = {"manifest": agent("changing", required_scopes=scopes)}
        send(fleet.key, "POST /manifests/changing", published).raise_for_status()
        assert send(key, "POST /runs", ask("changing")).status_code == status


def test_an_anonymous_caller_gets_a_token_for_that_one_run(fleet, send):
    text = script(call("pay", tag="anonymous"), "{results}")
    mine, other = (send(None, "POST /runs", ask("cashier", text), key="same") for _ in range(2))
    own, run_id = mine.headers[TOKEN_HEADER], mine.json()["id"]
    assert send(own, f"GET /runs/{run_id}?wait=60").json()["output"] == "paid anonymous"
    assert fleet.ledger(run_id=run_id)[0]["tenant"] == "public"
    assert send(own, f"GET /runs/{run_id}/events").json()["items"][-1]["type"] == "run.succeeded"
    assert send(own, f"POST /runs/{run_id}/cancel").status_code == 200

    assert send(None, f"GET /runs/{run_id}").status_code == 401
    assert send(other.headers[TOKEN_HEADER], f"GET /runs/{run_id}").status_code == 404
    start, subject, expiry, mac = own.split("_")
    assert send(f"{start}_{subject}_{expiry}0_{mac}", f"GET /runs/{run_id}").status_code == 401
    assert send(own, "GET /runs").status_code == 403
    assert refusal(send(own, "POST /runs", ask("open"))) == (403, "not_for_anonymous")


def test_an_anonymous_caller_goes_on_with_its_own_thread_and_names_no_other(send):
    first = send(None, "POST /chat", chat("open", "one"))
    own, thread_id = first.headers[TOKEN_HEADER], first.json()["thread_id"]
    assert send(own, "POST /chat", chat("open", "two", thread_id=thread_id)).status_code == 200
    assert send(own, f"GET /threads/{thread_id}").json()["message_count"] == 4

    stranger = send(None, "POST /chat/stream", chat("open")).headers[TOKEN_HEADER]
    for caller, agent, thread, status in [
        (None, "open", thread_id, 403),
        (None, "open", "my-own-name", 403),
        (own, "open", "my-own-name", 404),
        (own, "forgetful", thread_id, 404),
        (own, "closed", thread_id, 401),
        (stranger, "open", thread_id, 404),
    ]:
        assert send(caller, "POST /chat", chat(agent, thread_id=thread)).status_code == status
    assert send(own, f"DELETE /threads/{thread_id}").status_code == 204


def test_an_anonymous_caller_gets_no_webhook_large_body_or_names_of_agents(send):
    hooked = ask("open", webhook={"url": "https://127.0.0.1/"})
    assert refusal(send(None, "POST /runs", hooked)) == (403, "not_for_anonymous")
    assert send(None, "POST /runs", ask("open", "x" * 5000)).status_code == 413
    answers = [send(None, "POST /runs", ask(name)) for name in ("payrol", "payroll", "broken")]
    assert len({answer.text for answer in answers}) == 1


def test_a_token_ends_and_anonymous_calls_need_the_operators_consent(fleet, send):
    def gateway(**settings):
        port = free_port()
        service = fleet.spawn("gateway", "--port", str(port), **settings)
        return service, f"http://127.0.0.1:{port}/runs"

    closed, closed_url = gateway(anonymous="")
    brief, brief_url = gateway(anonymous={"tenant": "public", "token_seconds": 1})
    brief.wait_until_ready()
    accepted = send(None, f"POST {brief_url}", ask("open"))
    read = f"GET /runs/{accepted.json()['id']}"
    until(lambda: send(accepted.headers[TOKEN_HEADER], read).status_code == 401)

    closed.wait_until_ready()
    assert send(None, f"POST {closed_url}", ask("open")).status_code == 401
    accepted = send(None, "POST /runs", ask("open"))
    read = f"GET {closed_url}/{accepted.json()['id']}"
    assert send(accepted.headers[TOKEN_HEADER], read).status_code == 401
    for service in (closed, brief):
        service.kill()


def test_a_parked_run_counts_against_the_cap_until_it_ends(fleet, send):
    key = fleet.new_key("small")
    run_id = send(key, "POST /runs", ask("waits")).json()["id"]
    until(lambda: send(key, f"GET /runs/{run_id}").json()["status"] == "waiting")
    refused = send(key, "POST /chat", chat("open"))
    assert (*refusal(refused), refused.headers["retry-after"]) == (429, "too_many_live_runs", "5")

    send(key, f"POST /runs/{run_id}/cancel?wait=60")
    assert send(key, "POST /runs", ask("waits")).status_code == 202
    assert refusal(send(key, f"POST /runs/{run_id}/retry")) == (429, "too_many_live_runs")


def test_a_repeated_key_gives_its_run_whatever_refuses_new_ones(fleet, send):
    key, redis = fleet.new_key("slow"), fleet.redis.client
    send(key, "POST /manifests/brief", {"manifest": agent("brief")}).raise_for_status()
    run_id = send(key, "POST /runs?wait=60", ask("brief"), key="once").json()["id"]

    def check_while(code):
        until(lambda: refusal(send(key, "POST /runs", ask("brief"), key="new"))[1] == code)
        assert send(key, "POST /runs", ask("brief"), key="once").json()["id"] == run_id
        assert send(key, "POST /runs", ask("brief", "other"), key="once").status_code == 409

    check_while("rate_limited")
    send(key, "DELETE /manifests/brief").raise_for_status()
    check_while("unknown_agent")
    redis.config_set("maxmemory", 1)
    try:
        check_while("store_full")
    finally:
        redis.config_set("maxmemory", 0)
        until(lambda: send(fleet.key, "POST /runs", ask("open")).status_code == 202)
