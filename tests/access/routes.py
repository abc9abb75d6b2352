"""What guards each route. A new route needs a line in `ROUTES` or `PUBLIC`, and a new kind of
path parameter needs a property of `Objects`."""

import re
from dataclasses import dataclass
from functools import cached_property

from tests.support.fleet import manifest
from tests.support.jobs import job_ids
from tests.support.model_server import call, script
from tests.support.waiting import until

PUBLIC = {
    "GET /health",
    "GET /ready",
    "GET /.well-known/agent-card.json",
    "GET /a2a/.well-known/agent-card.json",
    "GET /a2a/{name}/.well-known/agent-card.json",
}

OPERATOR_ONLY = {"GET /metrics": "metrics:read"}

JOB_TOKEN_ONLY = {"POST /internal/sessions/{thread_id}/events"}


@dataclass
class Route:
    scopes: str
    """With spaces between. The route needs every one."""
    body: dict | None = None
    """One that is valid."""
    belongs_to: str = "owner"
    """Or `tenant`: whom the object that the request names belongs to."""
    query: str = ""
    creates: bool = False
    """The path names an object to make, so a stranger gets one of its own and no 404."""


CHAT = {"manifest": "helper", "messages": [{"role": "user", "content": "hi"}]}
CONSUME = "jobs:consume:render"
PROMPTS = "runs:read manifests:read"
WRITE = "manifests:write"
READ_MANIFESTS = Route("manifests:read", belongs_to="tenant")
PUBLISHED = manifest(
    "published", tools=["calculator"], mcp={"expose": ["calculator"]}, a2a={"publish": True}
)
LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
MESSAGE = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "hi"}]}
SEND = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": MESSAGE}}
A2A = Route("runs:write", SEND, "tenant")

ROUTES = {
    "POST /runs": Route("runs:write", {"agent": "helper", "input": "hi"}),
    "GET /runs": Route("runs:read"),
    "GET /runs/{run_id}": Route("runs:read"),
    "GET /runs/{run_id}/events": Route("runs:read"),
    "GET /runs/{run_id}/input": Route("runs:read"),
    "GET /runs/{run_id}/requests": Route(PROMPTS),
    "GET /runs/{run_id}/requests/{path}": Route(PROMPTS),
    "POST /runs/{run_id}/cancel": Route("runs:write"),
    "POST /runs/{run_id}/retry": Route("runs:write"),
    "GET /threads/{thread_id}": Route("runs:read"),
    "DELETE /threads/{thread_id}": Route("runs:write"),
    "POST /chat": Route("runs:write", CHAT),
    "POST /chat/stream": Route("runs:write", CHAT),
    "GET /jobs/{job_id}": Route("runs:read"),
    "POST /jobs/claim": Route(CONSUME, {"binding": "render"}, "tenant"),
    "POST /jobs/{job_id}/claim": Route(CONSUME, {}, "tenant"),
    "POST /jobs/{job_id}/renew": Route(CONSUME, {"claim": "some-claim"}, "tenant"),
    "POST /jobs/{job_id}/finish": Route(CONSUME, {"content": "done"}, "tenant"),
    "GET /artifacts/{ref}": Route("runs:read"),
    "GET /audit": Route("audit:read", belongs_to="tenant"),
    "GET /webhooks/secret": Route("admin", belongs_to="tenant"),
    "POST /webhooks/secret/rotate": Route("admin", belongs_to="tenant"),
    "GET /webhooks/deliveries": Route("runs:read"),
    "GET /webhooks/deliveries/{delivery_id}": Route("runs:read"),
    "POST /webhooks/deliveries/{delivery_id}/redeliver": Route("runs:write"),
    "GET /approvals": Route("approvals:read", belongs_to="tenant"),
    "GET /approvals/{approval_id}": Route("approvals:read", belongs_to="tenant"),
    "POST /approvals/{approval_id}/decide": Route(
        "approvals:decide", {"status": "denied"}, "tenant"
    ),
    "GET /memories": Route("runs:read"),
    "DELETE /memories": Route("runs:write", query="?all=true"),
    "DELETE /memories/{memory_id}": Route("runs:write"),
    "POST /mcp": Route("runs:write", LIST_TOOLS),
    "POST /mcp/{agent}": Route("runs:write", LIST_TOOLS, "tenant"),
    "GET /v1/models": Route("runs:write", belongs_to="tenant"),
    "GET /v1/models/{name}": Route("runs:write", belongs_to="tenant"),
    "POST /v1/chat/completions": Route(
        "runs:write", {"model": "helper", "messages": CHAT["messages"]}
    ),
    "POST /a2a": A2A,
    "POST /a2a/": A2A,
    "POST /a2a/{name}": A2A,
    "POST /a2a/{name}/": A2A,
    "GET /agents": Route("runs:write", belongs_to="tenant"),
    "GET /agents/{name}/spec": READ_MANIFESTS,
    "GET /fleet": Route("runs:read runs:any", belongs_to="tenant"),
    "GET /whoami": Route("", belongs_to="tenant"),
    "GET /manifests": READ_MANIFESTS,
    "POST /manifests/{name}": Route(WRITE, {"manifest": PUBLISHED}, "tenant", creates=True),
    "GET /manifests/{name}": READ_MANIFESTS,
    "DELETE /manifests/{name}": Route(WRITE, belongs_to="tenant"),
    "GET /manifests/{name}/versions": READ_MANIFESTS,
    "GET /manifests/{name}/versions/{version}": READ_MANIFESTS,
    "POST /manifests/{name}/activate": Route(WRITE, {"version": 1}, "tenant"),
    "GET /manifests/{name}/skills": READ_MANIFESTS,
    "PUT /manifests/{name}/skills": Route(WRITE, {"skills": []}, "tenant"),
    "GET /soul": READ_MANIFESTS,
    "PUT /soul": Route(WRITE, {"soul": "Be kind."}, "tenant"),
}

MANIFESTS = [
    manifest("keeper", memory={"store": "redis"}),
    manifest("default", a2a={"publish": True}),
    manifest("open", auth={"inbound": {"allow_anonymous": True}}),
    manifest(
        "walked",
        tools=["lookup", "pay"],
        queues=[{"name": "render", "queue_binding": "render"}],
        artifacts={"enabled": True, "threshold_chars": 50},
    ),
]


class Objects:
    """One owner's things, each made when a route first names it."""

    def __init__(self, fleet, receiver):
        self.fleet = fleet
        self.receiver = receiver

    def __getitem__(self, name):
        return getattr(self, name)

    def make_one_of_each(self):
        self.fleet.http.put("/soul", json={"soul": "Be brief."}).raise_for_status()
        return self.delivery_id, self.job_id, self.name, self.approval_id, self.memory_id

    path = "turn-1/model"

    @property
    def name(self):
        return self._published["name"]

    agent = name

    @property
    def version(self):
        return self._published["version"]

    @cached_property
    def _published(self):
        answer = self.fleet.http.post("/manifests/published", json={"manifest": PUBLISHED})
        return answer.raise_for_status().json()

    @cached_property
    def run_id(self):
        text = script(call("lookup", tag="long" * 50), "{results}")
        webhook = {"url": self.receiver.url}
        return self.fleet.run(text, "walked", thread_id=f"t{text[-12:-2]}", webhook=webhook)["id"]

    @property
    def thread_id(self):
        return self.fleet.get(self.run_id)["thread_id"]

    @property
    def ref(self):
        return re.search(r"art_\w+", self.fleet.get(self.run_id)["output"])[0]

    @property
    def delivery_id(self):
        path = f"/webhooks/deliveries?run_id={self.run_id}"
        return until(lambda: self.fleet.http.get(path).json()["items"])[0]["id"]

    @cached_property
    def job_id(self):
        return job_ids(self.fleet, self.fleet.submit(script(call("render"), "done"), "walked"))[0]

    @cached_property
    def approval_id(self):
        path = f"/approvals?run_id={self.fleet.submit(script(call('pay', tag='x'), ''), 'walked')}"
        return until(lambda: self.fleet.http.get(path).json()["items"])[0]["id"]

    @cached_property
    def memory_id(self):
        self.fleet.run(script(call("memory_remember", text="Likes tea."), "kept"), "keeper")
        return self.fleet.http.get("/memories").json()["items"][0]["id"]
