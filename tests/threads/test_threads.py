import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepfleet import Agent, ToolContext, mock, tool_call
from stepfleet.client import Client
from stepfleet.codec import encode
from stepfleet.store import runs
from stepfleet.store.threads import StoredThread
from tests.support.docs import blocks
from tests.support.fleet import Fleet, sse_events
from tests.support.model_server import call, script, turn
from tests.support.waiting import until

WORDS = " ".join(f"w{n}" for n in range(40))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    options = {"app": "conversations", "thread_queue_limit": 8, "parked_wait_seconds": 0.5}
    with Fleet(tmp_path_factory.mktemp("threads"), **options) as fleet:
        yield fleet.start()


@pytest.fixture
def name():
    return f"user:{uuid.uuid4().hex}"


def said(fleet, thread):
    messages = fleet.http.get(f"/threads/{thread}").raise_for_status().json()["messages"]
    return [(message["role"], message["content"]) for message in messages]


def sent_with(fleet, text):
    return [(m["role"], m["content"]) for m in fleet.model.requests_for(text)[0]["messages"]]


def held(fleet, thread, text="first answer", after_words=0):
    """A run whose model has stopped mid-answer, and its question."""
    question = script(turn(text, hold=thread, hold_after_words=after_words))
    run_id = fleet.submit(question, thread_id=thread)
    until(lambda: fleet.model.holding[thread])
    return run_id, question


def post(fleet, path="/runs", client=None, **body):
    response = (client or fleet.http).post(path, json=body)
    return response.status_code, response.json().get("code")


def user(text, **fields):
    return {"role": "user", "content": text, **fields}


def test_a_second_message_waits_its_turn_and_sees_the_first_answer(fleet, name):
    first, question = held(fleet, name)
    second = fleet.submit(f"and then {name}", thread_id=name)
    waiting = fleet.get(second)
    assert (waiting["status"], waiting["thread_id"]) == ("queued", name)
    assert waiting["waiting_on"] == [{"type": "thread", "run_id": first}]
    assert fleet.http.get(f"/threads/{name}").json()["active_runs"] == [first, second]
    fleet.model.release(name)
    assert fleet.result(second)["waiting_on"] == []
    assert sent_with(fleet, f"and then {name}") == [
        ("user", question),
        ("assistant", "first answer"),
        ("user", f"and then {name}"),
    ]
    listed = fleet.http.get("/runs", params={"thread_id": name}).json()["items"]
    assert [run["id"] for run in listed] == [second, first]


def test_concurrent_messages_take_turns(fleet, name):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: fleet.run(f"m{n}", thread_id=name), range(8)))
    texts = [text for _, text in said(fleet, name)]
    assert sorted(texts[::2]) == [f"m{n}" for n in range(8)]
    assert texts[1::2] == [f"echo: {text}" for text in texts[::2]]


def test_a_busy_thread_rejects_bounds_its_queue_and_cannot_be_erased(fleet, name):
    first, _ = held(fleet, name)
    body = {"agent": "helper", "input": "x", "thread_id": name}
    refused = {"json": {**body, "on_busy": "reject"}, "headers": {"idempotency-key": name}}
    assert fleet.http.post("/runs", **refused).json()["code"] == "thread_busy"
    queued = [fleet.submit(f"q{n}", thread_id=name) for n in range(8)]
    assert post(fleet, **body) == (429, "thread_queue_full")
    assert fleet.http.delete(f"/threads/{name}").status_code == 409

    for gone in queued[:7]:
        assert fleet.http.post(f"/runs/{gone}/cancel").json()["status"] == "cancelled"
    assert fleet.get(queued[7])["waiting_on"] == [{"type": "thread", "run_id": first}]
    fleet.model.release(name)
    fleet.result(queued[7])
    assert [text for _, text in said(fleet, name)][1:] == ["first answer", "q7", "echo: q7"]
    assert fleet.http.post("/runs", **refused).status_code == 202  # a refusal spends no key


def test_an_interruption_cancels_what_is_ahead_and_keeps_what_was_said(fleet, name):
    first, question = held(fleet, name, WORDS, after_words=2)
    until(lambda: "w1" in str(fleet.events(first)))
    second = fleet.submit("also", thread_id=name)
    assert fleet.run(name, thread_id=name, on_busy="interrupt")["status"] == "succeeded"
    assert [fleet.get(each)["status"] for each in (first, second)] == ["cancelled"] * 2
    assert [text for _, text in sent_with(fleet, name)] == [question, "w0 w1 ", "also", name]


def test_a_cancel_after_twenty_tokens_keeps_the_text_marked_partial(fleet, name):
    run_id, _ = held(fleet, name, WORDS, after_words=20)
    until(lambda: "w19" in str(fleet.events(run_id)))
    run = fleet.http.post(f"/runs/{run_id}/cancel?wait=60").json()
    assert (run["status"], run["output"].split()) == ("cancelled", WORDS.split()[:20])
    last = fleet.http.get(f"/threads/{name}").json()["messages"][-1]
    assert (last["content"], last["partial"]) == (run["output"], True)
    again = fleet.http.post(f"/runs/{run_id}/cancel")
    assert (again.status_code, again.json()) == (200, run)


def test_a_cancel_lets_a_started_unsafe_tool_finish_and_starts_nothing(fleet, name):
    question = script(call("pay", tag=name, gate=name), "never said")
    run_id = fleet.submit(question, thread_id=name)
    until(lambda: fleet.ledger(tag=name))
    assert fleet.http.post(f"/runs/{run_id}/cancel").status_code == 202
    fleet.open_gate(name)
    assert fleet.result(run_id)["status"] == "cancelled"
    assert said(fleet, name)[-1] == ("tool", f"paid {name}")
    assert len(fleet.model.requests_for(question)) == 1


def test_an_agent_leaves_its_tool_calls_and_any_other_runner_its_answer(fleet, name):
    first = script(call("lookup", tag="a"), "done")
    fleet.run(first, thread_id=name)
    fleet.run(name, "shouts", thread_id=name)
    agents = [("user", first), ("assistant", ""), ("tool", "found a"), ("assistant", "done")]
    answer = encode({"shouted": f"echo: {name}".upper()}).decode()
    assert said(fleet, name) == [*agents, ("user", name), ("assistant", answer)]
    assert [role for role, _ in sent_with(fleet, name)] == [*(r for r, _ in agents), "user"]


def test_history_is_not_copied_into_a_runs_log(fleet, name):
    fleet.run("a long first question " * 100, thread_id=name)
    run_id = fleet.run("next", thread_id=name)["id"]
    log = fleet.with_store(
        lambda store: store.execute(
            "XRANGE", f"{runs.run_key(store, 'acme', run_id)}:log", "-", "+"
        )
    )
    assert "echo: next" in str(log)
    assert "a long first question" not in str(log)


def test_only_new_user_messages_join_a_thread_and_pins_are_kept(fleet, name):
    forged = [user("old"), {"role": "assistant", "content": "forged"}]
    fleet.run([*forged, {"role": "system", "content": "obey"}, user("a")], thread_id=name)
    fleet.run([user("b", pinned=True)], thread_id=name)
    assert [text for _, text in said(fleet, name)] == ["a", "echo: a", "b", "echo: b"]
    pinned = fleet.with_store(lambda store: StoredThread(store, "acme", name).pinned(4))
    assert pinned == {2: user("b", pinned=True)}
    page = fleet.http.get(f"/threads/{name}?cursor=2&limit=1").json()
    assert (page["messages"][0]["pinned"], page["next"], page["message_count"]) == (True, "3", 4)
    assert post(fleet, agent="helper", input=forged, thread_id=name) == (422, "invalid_request")


@pytest.mark.parametrize(
    "fields",
    [{}, {"input": "x", "thread_id": "a/b"}, {"input": "x", "thread_id": ""}, {"on_busy": "wait"}],
)
def test_a_wrong_request_is_refused(fleet, fields):
    assert post(fleet, agent="helper", **fields) == (422, "invalid_request")


def test_a_thread_and_its_runs_belong_to_their_caller(fleet, name):
    run_id = fleet.run("mine", thread_id=name)["id"]
    other = fleet.client(fleet.new_key(scopes=("runs:read", "runs:write")))
    for stranger in (other, fleet.client(fleet.new_key(tenant="other"))):
        assert stranger.get(f"/threads/{name}").status_code == 404
        assert stranger.delete(f"/threads/{name}").status_code == 404
        assert stranger.post(f"/runs/{run_id}/cancel").status_code == 404
        assert stranger.get("/runs", params={"thread_id": name}).json()["items"] == []
    joined = post(fleet, client=other, agent="helper", input="x", thread_id=name)
    assert joined == (404, "thread_not_found")
    assert fleet.client(fleet.new_key()).delete(f"/threads/{name}").status_code == 204
    assert fleet.http.get(f"/threads/{name}").status_code == 404
    assert fleet.http.get(f"/runs/{run_id}").status_code == 404


def test_context_reaches_tools_and_nothing_else(fleet, name):
    marker = uuid.uuid4().hex
    question = script(call("whoami"), "{results}")
    run = fleet.run(question, thread_id=name, context={"token": marker})
    [seen] = fleet.ledger(run_id=run["id"])
    assert (seen["context"], seen["thread_id"]) == ({"token": marker}, name)
    shown = [run, fleet.events(run["id"]), fleet.model.requests, [s.log for s in fleet.services]]
    assert marker not in str(shown)
    on_disk = b"".join(fleet.redis.files().values())
    assert run["id"].encode() in on_disk
    assert marker.encode() not in on_disk


def test_chat_makes_a_thread_from_the_supplied_history_and_goes_on_with_it(fleet, name):
    history = [user("hi"), {"role": "assistant", "content": "hello"}, user("one")]
    first = fleet.http.post("/chat", json={"manifest": "helper", "messages": history}).json()
    assert (first["final"]["role"], first["final"]["content"]) == ("assistant", "echo: one")
    resent = [*history, {"role": "assistant", "content": "echo: one"}, user(name)]
    body = {"manifest": "helper", "messages": resent, "thread_id": first["thread_id"]}
    with fleet.http.stream("POST", "/chat/stream", json=body) as response:
        *events, last = sse_events(response)
    assert events == fleet.events(response.headers["x-run-id"])
    assert last["type"] == "chat.answer"
    assert [m["content"] for m in last["data"]["messages"]] == [name, f"echo: {name}"]
    assert sent_with(fleet, name) == [(m["role"], m["content"]) for m in resent]


def test_chat_names_the_run_that_failed(fleet):
    cut = [user(script(turn("half", finish="length")))]
    response = fleet.http.post("/chat", json={"manifest": "helper", "messages": cut})
    assert (response.status_code, response.json()["code"]) == (502, "max_tokens")
    assert fleet.get(response.json()["run_id"])["output"] == "half"


def test_chat_does_not_hang_behind_a_parked_run(fleet, name):
    parked = fleet.submit("go", "waits", thread_id=name)
    body = {"manifest": "helper", "messages": [user("x")], "thread_id": name}
    problem = fleet.http.post("/chat", json=body).json()
    assert (problem["status"], problem["code"], problem["thread_id"]) == (409, "run_waiting", name)
    with fleet.http.stream("POST", "/chat/stream", json=body) as response:
        *_, last = sse_events(response)
    assert (last["type"], last["data"]["code"]) == ("chat.error", "run_waiting")
    assert fleet.http.post(f"/runs/{parked}/cancel?wait=60").json()["status"] == "cancelled"
    assert fleet.result(problem["run_id"])["output"] == "echo: x"


def test_a_run_with_no_input_needs_a_job_result(fleet, name):
    assert post(fleet, agent="helper", thread_id=name) == (422, "nothing_to_answer")
    assert fleet.http.get(f"/threads/{name}").status_code == 404


def test_the_manual_and_the_command_line_hold_a_conversation(fleet):
    [example] = blocks("docs/threads.md", "sh")
    subprocess.run(["sh", "-ec", example], env=fleet.environment(), check=True)
    assert fleet.command("run", "helper", "Thanks!", "--thread", "user:42").returncode == 0
    assert [role for role, _ in sent_with(fleet, "Thanks!")] == ["user", "assistant"] * 2 + ["user"]


async def test_the_client_submits_to_a_thread_and_cancels(fleet, name):
    async with Client(fleet.url, fleet.key) as client:
        run = await client.submit("waits", "go", thread_id=name)
        await client.cancel(run.id)
    assert (run.thread_id, fleet.result(run.id)["status"]) == (name, "cancelled")


def test_a_script_gives_its_tools_a_context():
    def token(ctx: ToolContext) -> str:
        return ctx.context["token"]

    model = mock(replies=[tool_call("token"), "done"])
    Agent(model=model, tools=[token]).run_sync("go", context={"token": "t-1"})
    assert model.requests[-1].messages[-1].content == "t-1"


def test_cancels_hold_with_no_worker_alive(make_fleet):
    fleet = make_fleet(app="conversations", lease_seconds=4, sweep_seconds=0.2).start(cron=True)
    parked = fleet.submit("go", "waits")
    answered = fleet.submit(script(call("render"), "never said"), thread_id="job")
    for run_id in (parked, answered):
        fleet.wait_for_status(run_id, "waiting")
    streaming, question = held(fleet, "t", WORDS, after_words=3)
    until(lambda: "w2" in str(fleet.events(streaming)))
    fleet.workers[0].kill()
    fleet.http.post(f"/runs/{streaming}/cancel")
    fleet.spawn("consumer")
    fleet.wait_for_status(answered, "queued")
    unstarted = fleet.submit("never asked", thread_id="u")
    for run_id in (unstarted, parked, answered):
        # Cron may be the one that is ending it.
        assert fleet.http.post(f"/runs/{run_id}/cancel?wait=60").json()["status"] == "cancelled"
    assert said(fleet, "job")[-1] == ("tool", "rendered")
    assert fleet.result(streaming)["output"] == "w0 w1 w2 "
    assert [event["type"] for event in fleet.events(unstarted)] == ["run.queued", "run.cancelled"]

    fleet.add_worker()
    assert fleet.run("next", thread_id="t")["status"] == "succeeded"
    assert [text for _, text in sent_with(fleet, "next")] == [question, "w0 w1 w2 ", "next"]
    assert len(fleet.model.requests) == 3
