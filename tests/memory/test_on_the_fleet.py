"""Manifests with sessions, memory and retrieval, on real processes and the real MiniLM model."""

import json
import uuid

import pytest

from tests.apps.remembering import TOOLS
from tests.support.embeddings_server import MINILM
from tests.support.fleet import Fleet, manifest
from tests.support.model_server import call, script, turn
from tests.support.waiting import until

FACTS = {
    "Which foods are dangerous for them?": "The user is allergic to peanuts.",
    "What pet do they own?": "The user has a golden retriever called Max.",
    "Where is their home?": "The user lives in Lisbon.",
    "How do they earn money?": "The user works as a nurse at a hospital.",
    "Which vehicle do they have?": "The user drives a blue Toyota.",
}
MANIFESTS = [
    manifest("helper", tools=["calculator"]),
    manifest("keeper", memory={"store": "redis"}),
    manifest("other", memory={"store": "vectorize"}),
    manifest("windowed", session={"strategy": "windowed:2"}),
    manifest("summarizing", session={"strategy": "summarizing:2"}),
    manifest("semantic", session={"strategy": "semantic:1"}),
    manifest("desk", pattern="router", sub_agents=["helper"], session={"strategy": "windowed:2"}),
    manifest("whole", session={"strategy": "full_replay"}),
    manifest("archive", pattern="router", sub_agents=["whole"], session={"strategy": "windowed:2"}),
    manifest(
        "picky",
        tools=list(TOOLS),
        memory={"store": "agentcore"},
        tools_retrieval={"enabled": True, "top_k": 1, "model": "mini"},
    ),
    manifest(
        "learner",
        tools=list(TOOLS),
        procedural_memory={"enabled": True, "top_k": 1, "embedding_model": "mini"},
    ),
    manifest(
        "planner",
        pattern="plan_execute",
        model={"id": "planning"},
        procedural_memory={"enabled": True},
        plan_execute={"planner_few_shots": 1},
    ),
]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    settings = {"embedding_model": MINILM, "models": {"mini": MINILM}, "lease_seconds": 5}
    with Fleet(tmp_path_factory.mktemp("memory"), "remembering", MANIFESTS, **settings) as fleet:
        yield fleet.start()


def run(client, agent, input, **fields):
    done = client.post("/runs?wait=80", json={"agent": agent, "input": input, **fields}).json()
    assert done["status"] == "succeeded", done
    return done


def use(client, agent, name, **arguments):
    return json.loads(run(client, agent, script(call(name, **arguments), "{results}"))["output"])


def remember(client, agent, texts):
    run(client, agent, script([call("memory_remember", text=text) for text in texts], "kept"))


def caller(fleet, tenant="acme", subject=None, scopes=("*",)):
    return fleet.client(fleet.new_key(tenant, scopes, subject or uuid.uuid4().hex))


def thread_of(fleet, texts, pinned=()):
    """The last text is answered by an echo."""
    id = uuid.uuid4().hex
    messages = [{"role": "user", "content": text, "pinned": text in pinned} for text in texts]
    run(fleet.http, "helper", messages, thread_id=id)
    return id


def sent(fleet, agent, thread_id, text):
    done = run(fleet.http, agent, text, thread_id=thread_id)
    return [message["content"] for message in fleet.model.requests[-1]["messages"]], done


def test_recall_finds_paraphrases_and_only_for_that_tenant_agent_and_caller(fleet):
    ann = caller(fleet, subject="ann")
    remember(ann, "keeper", FACTS.values())
    for query, fact in FACTS.items():
        assert [m["text"] for m in use(ann, "keeper", "memory_recall", query=query, k=1)] == [fact]
    assert use(ann, "other", "memory_recall", query="pet") == []
    for stranger in (caller(fleet), caller(fleet, "globex", "ann")):
        assert stranger.get("/memories").json()["items"] == []
        remember(stranger, "keeper", ["The user has a cat."])
        found = use(stranger, "keeper", "memory_recall", query="golden retriever")
        assert [memory["text"] for memory in found] == ["The user has a cat."]


def test_a_caller_lists_and_erases_its_own_memories(fleet):
    ann, bob = caller(fleet), caller(fleet)
    remember(ann, "keeper", ["tea", "jazz", "tea", "chess"])
    remember(ann, "other", ["café ☕"])
    assert len(use(ann, "keeper", "memory_recall", query="drink")) == 3

    def listed(**query):
        page = ann.get("/memories", params={"limit": 1, **query}).json()
        rest = listed(**query | {"cursor": page["next"]}) if page["next"] else {}
        return {item["text"]: item["id"] for item in page["items"]} | rest

    ids = listed()
    assert sorted(ids) == ["café ☕", "chess", "jazz", "tea"]
    assert list(listed(agent="other")) == ["café ☕"]
    assert bob.delete(f"/memories/{ids['jazz']}").status_code == 404
    bob.delete("/memories?all=true").raise_for_status()
    assert ann.delete("/memories?agnet=other").status_code == 422
    ann.delete(f"/memories/{ids['tea']}").raise_for_status()
    found = use(ann, "keeper", "memory_recall", query="tea", k=2)
    assert sorted(memory["text"] for memory in found) == ["chess", "jazz"]
    ann.delete("/memories?agent=keeper").raise_for_status()
    assert list(listed()) == ["café ☕"]
    assert use(ann, "keeper", "memory_recall", query="tea") == []
    ann.delete("/memories?all=true").raise_for_status()
    assert listed() == {}


def test_only_the_calls_that_worked_in_a_run_that_succeeded_become_a_procedure(fleet):
    ann = caller(fleet)

    def attempt(task, *turns):
        input = json.dumps({"script": turns, "task": task})
        return ann.post("/runs?wait=80", json={"agent": "learner", "input": input}).json()

    attempt("Reimburse the buyer", call("missing"), call("refund_order"), call("send_email"), "ok")
    attempt("The host has crashed", call("restart_server"), "ok")
    failed = attempt("Fly to Rome", call("book_flight"), turn("no", finish="content_filter"))
    assert failed["status"] == "failed"
    [found] = use(ann, "learner", "recall_procedure", query="give the customer their money back")
    assert found["calls"] == ["refund_order({})", "send_email({})"]
    assert [item["type"] for item in ann.get("/memories").json()["items"]] == ["procedure"] * 2
    assert use(caller(fleet), "learner", "recall_procedure", query="refund") == []


def test_a_planner_is_shown_the_most_similar_past_plans(fleet):
    ann = caller(fleet)
    assert "saw []" in run(ann, "planner", "Bake a loaf of bread")["output"]
    run(ann, "planner", "File my tax return")
    assert "saw ['Bake a loaf of bread']" in run(ann, "planner", "Make a baguette")["output"]
    assert ann.get("/memories").json()["items"][0]["plan"] == ["saw []"]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("Will I need an umbrella tomorrow?", "get_weather"),
        ("How many yen is twenty dollars?", "convert_currency"),
        ("I want my money back", "refund_order"),
        ("How do you say 'cat' in German?", "translate_text"),
        ("The host is frozen, reboot it", "restart_server"),
    ],
)
def test_retrieval_offers_the_tool_for_a_paraphrase_and_the_built_in_ones(fleet, query, name):
    run(fleet.http, "picky", query)
    offered = {each["function"]["name"] for each in fleet.model.requests[-1]["tools"]}
    assert offered == {name, "memory_remember", "memory_recall"}


def test_semantic_sends_the_message_that_a_paraphrase_asks_for(fleet):
    for query, fact in FACTS.items():
        thread = thread_of(fleet, ["rules", *FACTS.values(), "hi"], pinned=["rules"])
        assert sent(fleet, "semantic", thread, query)[0] == ["rules", fact, "hi", "echo: hi", query]


@pytest.mark.parametrize("agent", ["windowed", "coded", "desk"])
def test_a_window_shortens_what_is_sent_and_not_the_thread(fleet, agent):
    thread = thread_of(fleet, ["a", "rules", "b", "c"], pinned=["rules"])
    messages, done = sent(fleet, agent, thread, "d")
    assert messages == ["rules", "c", "echo: c", "d"]
    assert fleet.http.get(f"/threads/{thread}").json()["message_count"] == 7
    path = fleet.http.get(f"/runs/{done['id']}/requests").json()["items"][-1]
    shown = fleet.http.get(f"/runs/{done['id']}/requests/{path}").json()["messages"]
    assert [message["content"] for message in shown] == messages


def test_a_summary_is_stored_reused_and_carried_on(fleet):
    thread = thread_of(fleet, ["m0", "m1", "m2", "m3", "m4"])
    first, second, third = [sent(fleet, "summarizing", thread, text) for text in "xyz"]
    assert [done["usage"]["model_calls"] for _, done in (first, second, third)] == [2, 1, 2]
    assert first[0][1:] == ["m4", "echo: m4", "x"]
    assert second[0] == [*first[0], "echo: x", "y"]
    assert third[0][1:] == ["y", "echo: y", "z"]
    assert [third[0][0].count(text) for text in ("user: m0", "user: x")] == [1, 1]


def test_a_thread_that_overflows_goes_on_from_its_stored_summary(fleet):
    thread = thread_of(fleet, [f"{number} " + "x" * 500 for number in range(24)])
    first, second = [run(fleet.http, "small", "go", thread_id=thread) for _ in range(2)]
    assert first["usage"]["model_calls"] > 3 >= second["usage"]["model_calls"]


def test_erasing_a_thread_erases_its_summaries_and_vectors(fleet):
    thread = thread_of(fleet, [*FACTS.values(), "hi"])
    sent(fleet, "summarizing", thread, "x")
    sent(fleet, "semantic", thread, "dog")
    fleet.http.delete(f"/threads/{thread}").raise_for_status()

    async def keys(store):
        return await store.execute("KEYS", f"*{thread}*")

    assert fleet.with_store(keys) == []
    again = [{"role": "user", "content": text} for text in [*reversed(FACTS.values()), "hi"]]
    run(fleet.http, "helper", again, thread_id=thread)
    assert "golden retriever" in sent(fleet, "semantic", thread, "dog")[0][0]


def test_a_resumed_run_keeps_what_it_recalled_and_a_new_worker_finds_the_memories(fleet):
    ann = caller(fleet)
    remember(ann, "keeper", FACTS.values())
    input = script(call("memory_recall", query="dog", k=1), turn("{results}", hold="recalled"))
    id = ann.post("/runs", json={"agent": "keeper", "input": input}).json()["id"]
    until(lambda: fleet.model.holding["recalled"], what="the second turn")
    remember(ann, "keeper", ["dog"])
    fleet.workers[0].kill()
    fleet.model.release("recalled")
    fleet.add_worker()
    assert "golden retriever" in fleet.result(id)["output"]
    found = use(ann, "keeper", "memory_recall", query="dog", k=2)
    assert [memory["text"] for memory in found] == ["dog", FACTS["What pet do they own?"]]


def test_a_sub_agent_that_names_full_replay_gets_the_whole_thread(fleet):
    texts = ["one", "two", "three", "four"]
    assert sent(fleet, "archive", thread_of(fleet, texts), "five")[0][:4] == texts
