import pytest
from aiohttp import web

from tests.support.fleet import Fleet, manifest
from tests.support.services import SERVICE_TOKEN, site

LARGE = {"id": "large", "tools": ["pay"], "when": "amount > 50", "required_scopes": ["finance"]}
HUGE = {"id": "huge", "tools": ["pay"], "when": "amount > 1000", "required_scopes": ["board"]}
PAYERS = {"id": "payers", "tools": ["pa*"], "required_scopes": ["pay"]}
JUDGES = [{"name": "sense", "criteria": "It makes sense.", "model": "judge"}]
QUEUES = [
    {"name": "job", "queue_binding": "jobs"},
    {"name": "later", "queue_binding": "jobs", "wait": False},
]
ALL_TARGETS = ["input", "output", "user_input", "final_response"]


def agents():
    pii = {"providers": ["pii"]}
    return [
        manifest(
            "helper",
            tools=["look", "pay"],
            policies=[PAYERS],
            approvals=[LARGE, HUGE],
            guardrails=pii,
        ),
        manifest("hasty", tools=["pay"], approvals=[{"id": "a", "ttl_seconds": 0.3}]),
        manifest("top", pattern="groupchat", max_turns=1, sub_agents=["middle"], approvals=[LARGE]),
        manifest("middle", pattern="groupchat", max_turns=1, sub_agents=["payer"]),
        manifest("payer", tools=["pay"], model={"id": "payer"}),
        manifest("guarded", tools=["look"], guardrails={**pii, "targets": ALL_TARGETS}),
        manifest("discreet", guardrails={**pii, "targets": ["final_response"]}),
        manifest("strict", guardrails={**pii, "targets": ["user_input"], "block_on_match": True}),
        manifest("judged", queues=QUEUES, guardrails={**pii, "judges": JUDGES}),
        manifest("published", model={"id": "indiscreet"}, a2a={"publish": True}),
    ]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    async def answer(request):
        return web.json_response({"content": "write to ann@example.com"})

    folder = tmp_path_factory.mktemp("fleet")
    with site(answer) as far, Fleet(folder, "governed", agents(), sweep_seconds=0.2) as fleet:
        own = {"token_env": "PEER_KEY", "hosts": [f"127.0.0.1:{fleet.port}"], "tenants": ["acme"]}
        (folder / ".env").write_text(f"PEER_KEY={fleet.key}")
        fleet.far = far
        fleet.settings |= {
            "service_token": SERVICE_TOKEN,
            "bindings": {"far": {"url": far}},
            "credentials": {"own": own},
            "outbound": {"allow_hosts": ["127.0.0.1"]},
            "limit_ceilings": {"max_tool_calls": 210},
        }
        fleet.spawn("consumer")
        yield fleet.start(cron=True)
