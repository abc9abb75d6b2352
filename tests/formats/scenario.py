"""Drives a fleet until its store holds every kind of data, and then kills its worker."""

import json

import httpx

from stepfleet.governance.bundle import sign
from tests.access.issuer import token
from tests.formats.app import RESUMED_GATE
from tests.formats.environment import BUNDLE_KEY, EXTERNAL_URL, PNG_URL, TRACE_ID
from tests.support.approvals import decide, pending
from tests.support.fleet import manifest
from tests.support.jobs import job_ids
from tests.support.model_server import call, script, turn
from tests.support.provider_formats import Says
from tests.support.provider_server import Fails
from tests.support.waiting import until

TIMER_SECONDS = 20
SKILL = "---\ndescription: Paying money back.\n---\nAsk for the order number.\n"
PARTICIPANT = {"id": "participant"}
MANIFEST_PATTERNS = {
    "router": {"sub_agents": ["writer"]},
    "groupchat": {"sub_agents": ["writer"], "max_turns": 2},
    "deep": {},
    "reflect": {},
    "plan_execute": {},
}
PAYMENT_APPROVAL = {"id": "payments", "tools": ["pay_invoice"]}
MANIFESTS = [
    manifest(
        "helper",
        tools=[
            "get_order",
            "pay_invoice",
            "charge_card",
            "refund_order",
            "check_stock",
            "read_context",
            "export_rows",
        ],
        queues=[
            {"name": "job", "queue_binding": "jobs"},
            {"name": "background_job", "queue_binding": "jobs", "wait": False},
            {"name": "render", "queue_binding": "render"},
            {"name": "short_render", "queue_binding": "render", "deadline_ms": 100},
        ],
        containers=[
            {"name": "pdf", "gateway_url": f"{EXTERNAL_URL}/container", "image": "pdf"}
            | {"auth": "oauth"}
        ],
        approvals=[PAYMENT_APPROVAL],
        artifacts={"enabled": True, "threshold_chars": 1000},
        a2a={"publish": True},
    ),
    manifest(
        "expiring", tools=["pay_invoice"], approvals=[PAYMENT_APPROVAL | {"ttl_seconds": 0.1}]
    ),
    manifest("limited", tools=["get_order"], limits={"max_tool_calls": 1}),
    manifest(
        "budgeted",
        tools=["get_order", "pay_invoice"],
        approvals=[PAYMENT_APPROVAL],
        limits={"max_cost_usd": 0.05},
    ),
    manifest(
        "structured",
        model={"id": "structured"},
        output_schema={"type": "object", "properties": {"total": {"type": "number"}}},
    ),
    manifest("compacting", model={"id": "small_context"}),
    manifest(
        "escalating",
        model={"confidence_escalation": {"enabled": True, "escalate_to": "summarizer"}},
        mcp_servers=[{"name": "missing", "url": f"{EXTERNAL_URL}/mcp"}],
    ),
    manifest("public", auth={"inbound": {"allow_anonymous": True}}),
    manifest("remembering", memory={"store": "redis"}, procedural_memory={"enabled": True}),
    manifest("semantic", session={"strategy": "semantic:1"}),
    manifest("summarizing", model={"id": "summarizer"}, session={"strategy": "summarizing:1"}),
    manifest("claude", model={"id": "anthropic-format/thinker"}),
    manifest("gpt", model={"id": "responses-format/reasoner"}),
    manifest("coder", sandboxes=[{"name": "exec", "binding": "sandbox"}]),
    manifest("delegator", peers=[{"name": "desk", "url": f"{EXTERNAL_URL}/peer"}]),
    manifest(
        "governed",
        model={"id": "unavailable", "fallbacks": ["test/scripted"]},
        tools=["get_order", "pay_invoice", "deactivate_skill"],
        skills=[{"name": "refunds"}],
        mcp_servers=[{"name": "time", "transport": "stdio", "required": True}],
        policies=[{"id": "staff", "tools": ["get_order"], "required_scopes": ["staff"]}],
        approvals=[PAYMENT_APPROVAL],
        guardrails={
            "providers": ["pii"],
            "judges": [
                {"name": "relevance", "criteria": "It is relevant.", "model": "judge"}
                | {"target_tools": ["get_order"]}
            ],
        },
        execution={"mode": "transient"},
    ),
    manifest("writer", model=PARTICIPANT),
    manifest(
        "payer",
        model=PARTICIPANT,
        system_prompt={"inline": "Pay."},
        tools=["pay_invoice"],
        approvals=[PAYMENT_APPROVAL],
    ),
    *(
        manifest(name, pattern=name, model=PARTICIPANT, **fields)
        for name, fields in MANIFEST_PATTERNS.items()
    ),
    manifest(
        "all_patterns",
        pattern="parallel",
        model=PARTICIPANT,
        sub_agents=[*MANIFEST_PATTERNS, "python_patterns", "structured", "payer"],
    ),
]


def build_webhook(status):
    """A webhook that the receiver answers with `status` while the fixture is recorded."""
    return {"url": f"{EXTERNAL_URL}/hooks/{status}?secret=query", "token": "webhook-token"}


class Scenario:
    def __init__(self, environment):
        self.environment = environment
        self.fleet = environment.fleet
        self.runs = {}
        """Run ids by name."""
        self.credentials = {}
        """The secrets that clients hold, by name."""

    def populate_store(self):
        self.write_project()
        self.fleet.start(cron=True)
        consumer = self.fleet.spawn("consumer").wait_until_ready()
        self.create_keys()
        self.load_bundles()
        self.recover_from_crash()
        self.publish_manifests()
        self.finish_runs()
        self.close_approvals()
        self.close_jobs()
        self.fill_threads()
        self.store_memories_and_files()
        consumer.terminate()
        self.park_runs()
        self.interrupt_runs()

    def submit_run(self, name, *calls, agent="helper", **fields):
        """Submits a run that makes `calls` in order, and answers with their results."""
        self.runs[name] = self.fleet.submit(script(*calls, "{results}"), agent, **fields)
        return self.runs[name]

    def finish_run(self, name, *calls, **fields):
        return self.fleet.result(self.submit_run(name, *calls, **fields))

    def park_run(self, name, *calls, **fields):
        self.submit_run(name, call("get_order", tag=name), *calls, **fields)
        return self.fleet.wait_for_status(self.runs[name], "waiting")["id"]

    def post_json(self, path, body=None, client=None, **options):
        return (client or self.fleet.http).post(path, json=body, **options).raise_for_status()

    def run_as(self, client, name, agent, input, **options):
        response = self.post_json(
            "/runs?wait=60", {"agent": agent, "input": input}, client, **options
        )
        self.runs[name] = response.json()["id"]
        return response

    def write_project(self):
        directory = self.fleet.folder
        for document in MANIFESTS:
            path = directory / f"agents/{document['metadata']['name']}.json"
            path.write_text(json.dumps(document))
        (directory / "skills/refunds").mkdir(parents=True)
        (directory / "skills/refunds/SKILL.md").write_text(SKILL)
        self.write_bundle(1, policies=[])

    def write_bundle(self, version, **rules):
        document = json.dumps({"version": version, "issuer": "security team", **rules})
        (draft := self.fleet.folder / "bundle.new").write_bytes(sign(document.encode(), BUNDLE_KEY))
        draft.replace(self.fleet.folder / "bundle.json")

    def wait_for_audit_rows(self, event_type, count=1):
        path = f"/audit?event_type={event_type}"
        until(lambda: len(self.fleet.http.get(path).json()["items"]) >= count, what=event_type)

    def create_keys(self):
        fleet = self.fleet
        self.credentials = {
            "owner": fleet.new_key(subject="owner"),
            "restricted": fleet.new_key(scopes=["runs:read", "runs:write"], subject="restricted"),
            "revoked": fleet.new_key(subject="former"),
            "other_tenant": fleet.new_key("globex", subject="owner"),
        }
        fleet.http = fleet.client(self.credentials["owner"])

    def load_bundles(self):
        self.wait_for_audit_rows("bundle_loaded")
        self.fleet.command("bundle", "lift", policy_bundle="")
        self.wait_for_audit_rows("bundle_lifted")
        self.write_bundle(
            2, policies=[{"id": "no", "tools": ["refund_order"], "required_scopes": ["x"]}]
        )
        self.wait_for_audit_rows("bundle_loaded", 2)
        # The file stays at version 1, so only the store has version 2.
        self.write_bundle(1, policies=[])
        self.wait_for_audit_rows("bundle_rejected")

    def recover_from_crash(self):
        """Kills the worker in `charge_card`, and parks the run with that outcome unknown."""
        first_charge = call("charge_card", tag="recovered", block=True)
        calls = (
            first_charge,
            call("pay_invoice", tag="recovered"),
            call("charge_card", tag="recovered"),
        )
        run_id = self.submit_run("recovered", *calls, thread_id="recovered")
        until(lambda: self.fleet.ledger(tag="recovered"), what="the charge to start")
        self.fleet.workers[0].kill()
        self.fleet.workers = [self.fleet.add_worker()]
        self.fleet.wait_for_status(run_id, "waiting")

    def publish_manifests(self):
        for prompt in ("Version one.", "Version two.", "Version three."):
            spec = {
                "system_prompt": {"inline": prompt, "soul": True},
                "tools": ["get_order", "pay_invoice"],
            }
            spec |= {"approvals": [PAYMENT_APPROVAL], "skills": [{"name": "refunds"}]}
            body = {"manifest": manifest("published", **spec), "comment": prompt}
            self.post_json("/manifests/published", body)
        self.post_json("/manifests/inactive?activate=false", {"manifest": manifest("inactive")})
        self.post_json("/manifests/deleted", {"manifest": manifest("deleted")})
        http = self.fleet.http
        http.delete("/manifests/deleted").raise_for_status()
        http.put("/manifests/published/skills", json={"skills": []}).raise_for_status()
        http.put("/soul", json={"soul": "Réponds poliment."}).raise_for_status()
        self.park_run(
            "on_old_manifest", call("pay_invoice", tag="on_old_manifest"), agent="published"
        )
        self.post_json("/manifests/published/activate", {"version": 2})
        self.post_json("/webhooks/secret/rotate", {})

    def finish_runs(self):
        fleet, look = self.fleet, call("get_order", tag="ended")
        self.finish_run("succeeded", look, metadata={"order": "A-1001"}, webhook=build_webhook(204))
        self.finish_run("over_limit", look, look, agent="limited", webhook=build_webhook(410))
        self.finish_run(
            "unknown_outcome", call("charge_card", tag="unknown_outcome", disconnect=True)
        )
        for name in ("failed", "retried", "being_retried"):
            calls = [call(tool, tag=name) for tool in ("charge_card", "export_rows", "check_stock")]
            self.finish_run(name, *calls)
        self.runs["failed_branch"] = fleet.run("hello", "failing_branches")["id"]
        for agent in ("structured", "escalating"):
            self.runs[agent] = fleet.run("hello", agent)["id"]
        self.runs["retry"] = self.post_json(f"/runs/{self.runs['retried']}/retry?wait=60").json()[
            "id"
        ]

        self.run_as(fleet.http, "idempotent", "helper", "once", headers={"idempotency-key": "k1"})
        for name in ("restricted", "revoked", "other_tenant"):
            client = fleet.client(self.credentials[name])
            self.run_as(client, name, "helper", script(call("refund_order", tag=name), "{results}"))
        revocation = fleet.command("keys", "revoke", self.credentials["revoked"][3:15])
        assert revocation.returncode == 0, revocation.stderr
        with httpx.Client(base_url=fleet.url, timeout=90) as anonymous_client:
            self.run_as(anonymous_client, "anonymous", "public", "hello")
        completion = {"model": "helper", "messages": [{"role": "user", "content": "hello"}]}
        headers = {"x-stainless-retry-count": "0"}
        response = self.post_json("/v1/chat/completions", completion, headers=headers)
        self.runs["completion"] = response.headers["x-run-id"]

    def close_approvals(self):
        decisions = {
            "approved": {"status": "approved", "edited_args": {"tag": "edited"}},
            "denied": {"status": "denied", "note": "Too much."},
        }
        for name, decision in decisions.items():
            [approval] = pending(self.fleet, self.submit_run(name, call("pay_invoice", tag=name)))
            decide(self.fleet.http, approval, **decision).raise_for_status()
            self.fleet.result(self.runs[name])
        self.finish_run("approval_expired", call("pay_invoice", tag="expired"), agent="expiring")
        run_id = self.park_run(
            "cancelled", call("pay_invoice", tag="cancelled"), thread_id="cancelled"
        )
        self.post_json(f"/runs/{run_id}/cancel?wait=60")

    def close_jobs(self):
        self.finish_run("succeeded_job", call("job", tag="succeeded_job"))
        self.finish_run("failed_job", call("job", tag="failed_job"))
        self.finish_run("expired_job", call("short_render"))
        run_id = self.submit_run("lost_job", call("render"))
        self.post_json("/jobs/claim?wait=30", {"binding": "render", "lease_seconds": 0.1})
        self.fleet.result(run_id)
        for name in ("read_inbox", "inbox"):  # the second run takes the first one's result
            self.finish_run(name, call("background_job", tag=name), thread_id="inbox")
            until(lambda: self.fleet.http.get("/threads/inbox").json()["inbox_count"], what=name)

    def fill_threads(self):
        pinned = {"role": "user", "content": "Call me 名前.", "pinned": True, "images": [PNG_URL]}
        inputs = [[pinned], "The cat is black.", "The car is red.", "What colour is the cat?"]
        for agent in ("semantic", "summarizing"):
            for index, input in enumerate(inputs):
                self.runs[f"{agent}_{index}"] = self.fleet.run(input, agent, thread_id=agent)["id"]
        for index in range(4):
            run = self.fleet.run(f"Part {index}. " * 40, "compacting", thread_id="compacting")
            self.runs[f"compacting_{index}"] = run["id"]
        for agent, model_id in (("claude", "thinker"), ("gpt", "reasoner")):
            self.environment.providers.model("", Says("Hi.", thinking="Private."), id=model_id)
            self.runs[agent] = self.fleet.run("Hello.", agent, thread_id=agent)["id"]
        chat = {"manifest": "helper", "messages": [{"role": "user", "content": "hello"}]}
        self.runs["chat"] = self.post_json("/chat", chat).json()["run_id"]

    def store_memories_and_files(self):
        facts = ("The cat is black.", "The car is red.")
        calls = [call("memory_remember", text=text, kind="fact") for text in facts]
        self.finish_run("memories", calls, call("memory_recall", query="cat"), agent="remembering")
        jwt_client = self.fleet.client(token(sub="user-1", scope="runs:read runs:write"))
        remember = call("memory_remember", text="The door is green.", kind="fact")
        self.run_as(jwt_client, "jwt", "remembering", script(remember, "{results}"))

        self.finish_run(
            "artifacts", call("export_rows", tag="x"), call("pdf"), thread_id="artifacts"
        )
        sandbox = self.environment.start_sandbox()
        write = call("exec", command="echo saved > notes.txt")
        self.finish_run("workspace", write, agent="coder", thread_id="workspace")
        sandbox.terminate()

    def park_runs(self):
        fleet = self.fleet
        read_context = call("read_context", tag="on_job")
        self.park_run("on_job", call("job", tag="on_job"), read_context, context={"user": "sealed"})
        job_ids(fleet, self.park_run("on_claimed_job", call("render")))
        claim = self.post_json("/jobs/claim?wait=30", {"binding": "render"}).json()
        self.credentials |= {"job_id": claim["job_id"], "job_token": claim["callback_token"]}
        self.finish_run(
            "open_background_job", call("background_job", tag="open"), thread_id="later"
        )

        calls = (call("pay_invoice", tag="budgeted"), call("get_order", tag="over_budget"))
        self.park_run("budgeted", *calls, agent="budgeted")
        self.finish_run("threaded", call("get_order", tag="threaded"), thread_id="talk")
        pay = call("pay_invoice", tag="on_approval")
        self.park_run("on_approval", pay, thread_id="talk", webhook=build_webhook(204))
        self.submit_run("behind", call("get_order", tag="behind"), thread_id="talk")

        governed_calls = (
            call("deactivate_skill", name="refunds"),
            call("get_order", tag="someone@example.com"),
            call("time__convert_time", source_timezone="UTC", time="03:00", target_timezone="UTC"),
            call("pay_invoice", tag="governed"),
        )
        pending(
            fleet,
            self.submit_run(
                "governed", call("get_order", tag="x"), *governed_calls, agent="governed"
            ),
        )
        self.runs["patterns"] = fleet.submit("one two", "all_patterns")
        self.runs["on_signal"] = fleet.submit("wait", "signal_waiter")

        parts = [{"text": script(call("pay_invoice", tag="a2a"), "{results}")}]
        push_config = {"url": f"{EXTERNAL_URL}/hooks/204?a2a", "token": "push-token"}
        params = {
            "message": {"messageId": "m1", "role": "ROLE_USER", "parts": parts},
            "configuration": {"returnImmediately": True, "taskPushNotificationConfig": push_config},
        }
        headers = {"a2a-version": "1.0", "x-peer-hops": "2"}
        headers["traceparent"] = f"00-{TRACE_ID}-b7ad6b7169203331-01"
        request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        response = self.post_json("/a2a/helper", request, headers=headers)
        self.runs["a2a"] = response.json()["result"]["task"]["id"]

        self.submit_run("on_peer", call("peer_desk", message="hello"), agent="delegator")
        for name in ("governed", "patterns", "on_signal", "a2a", "on_peer"):
            fleet.wait_for_status(self.runs[name], "waiting")

    def interrupt_runs(self):
        """Leaves runs in flight, timers and deliveries pending, and runs queued."""
        fleet = self.fleet
        self.runs["on_timer"] = fleet.submit(str(TIMER_SECONDS), "sleeper")
        overloaded = Fails(429, headers={"retry-after": str(TIMER_SECONDS)})
        self.environment.providers.model("", overloaded, id="thinker")
        self.runs["on_model_retry"] = fleet.submit("Hello again.", "claude", thread_id="claude")
        self.finish_run("pending_webhook", webhook=build_webhook(503))
        erased_job = call("background_job", tag="erased")
        self.finish_run("erased", erased_job, thread_id="erased", webhook=build_webhook(502))
        fleet.http.delete("/threads/erased").raise_for_status()
        self.finish_run("webhook_in_flight", webhook=build_webhook("hang"))
        self.submit_run(
            "in_idempotent_tool", call("get_order", tag="in_idempotent_tool", block=True)
        )
        for name in ("in_charge", "cancelling"):
            self.submit_run(name, call("charge_card", tag=name, block=True))
        self.submit_run(
            "in_model_call", turn("one two three", hold=RESUMED_GATE, hold_after_words=1)
        )

        for tag in ("in_idempotent_tool", "in_charge", "cancelling"):
            until(lambda tag=tag: fleet.ledger(tag=tag), what=tag)
        until(lambda: "stream.token" in str(fleet.events(self.runs["in_model_call"])))
        for status in (502, 503):
            pattern, path = f'"status_code":{status}', "/webhooks/deliveries?status=pending"
            until(lambda pattern=pattern, path=path: pattern in fleet.http.get(path).text)
        until(lambda: any("hang" in each.path for each in self.environment.external.webhooks))
        for name in ("on_timer", "on_model_retry", "on_peer"):
            fleet.wait_for_status(self.runs[name], "waiting")
        fleet.cron.kill()
        fleet.workers[0].kill()

        self.post_json(f"/runs/{self.runs['cancelling']}/cancel?wait=0")
        self.runs["queued_retry"] = self.post_json(
            f"/runs/{self.runs['being_retried']}/retry"
        ).json()["id"]
        self.submit_run("queued", call("get_order", tag="queued"))
        self.submit_run("queued_batch", call("get_order", tag="queued_batch"), priority="batch")
