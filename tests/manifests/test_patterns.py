"""What each pattern sends to its models."""

import json

import pytest

from stepfleet import tool_call
from stepfleet.errors import RefusedError


def verdict(score, critique=""):
    return json.dumps({"score": score, "critique": critique})


def plan(*subtasks):
    return json.dumps({"subtasks": subtasks})


def team(folder, pattern, **spec):
    for name in ("left", "right"):
        folder.agent(name, system_prompt={"inline": name})
    folder.agent("a", pattern=pattern, sub_agents=["left", "right"], **spec)


def test_a_router_asks_again_once_and_then_takes_the_first(folder):
    team(folder, "router")
    folder.use(replies=["not left", "**Right**.", "answer", "?", "?", "answer"])
    assert folder.run("question") == "answer"
    assert folder.event("composition.route_decided") == {"route": "right", "fallback": False}
    chosen = folder.main.requests[2]
    assert (chosen.system, [m.content for m in chosen.messages]) == ("right", ["question"])
    folder.run()
    assert folder.event("composition.route_decided") == {"route": "left", "fallback": True}


def test_a_router_reads_the_choice_after_the_reasoning(folder):
    team(folder, "router")
    folder.use(reply="<think>left?</think>\nright")
    folder.run()
    assert folder.event("composition.route_decided") == {"route": "right", "fallback": False}


def test_the_aggregator_reads_the_question_and_every_answer(folder):
    team(folder, "parallel", aggregator_prompt="Combine.")
    folder.use(respond=lambda request: f"{request.system} says")
    assert folder.run("question") == "Combine. says"
    read = folder.main.requests[-1].messages[0].content
    assert all(part in read for part in ("question", "left says", "right says"))


def test_a_group_chat_lends_its_model_to_those_that_name_none(folder):
    team(folder, "groupchat", max_turns=2, model={"id": "other", "temperature": 0.3})
    folder.agent("right", model={"id": "main"})
    folder.use(reply="said")
    assert folder.run() == "said"
    assert [(sent.system, sent.temperature) for sent in folder.other.requests] == [("left", 0.3)]
    assert [sent.temperature for sent in folder.main.requests] == [None]


def test_a_group_chat_goes_round_over_one_transcript(folder):
    team(folder, "groupchat", max_turns=3, system_prompt={"inline": "Be brief."})
    folder.use(replies=["one", "two", "three"])
    assert folder.run("question") == "three"
    assert [request.system for request in folder.main.requests] == ["left", "right", "left"]
    read = folder.main.requests[-1].messages[0].content
    assert all(part in read for part in ("question", "Be brief.", "one", "two"))


def test_another_attempt_sees_the_critique_and_the_calls_already_made(folder):
    folder.agent("a", pattern="reflect", tools=["refund"])
    call = tool_call("refund", tag="x")
    folder.use(replies=[call, "draft", verdict(0.2, "Say how much."), "final", verdict(0.7)])
    assert folder.run("question") == "final"
    seen = [message.content for message in folder.main.requests[3].messages]
    assert seen[:4] == ["question", "", "refunded x", "draft"]
    assert "Say how much." in seen[4]
    assert folder.event("composition.exit")["passed"]


def test_with_no_pass_the_best_attempt_is_given_and_marked(folder):
    folder.agent("a", pattern="reflect")
    folder.use(replies=["better", verdict(0.5), "worse", verdict(0.1)])
    assert folder.run() == "better"
    assert not folder.event("composition.exit")["passed"]


def test_a_broken_verifier_is_no_pass(folder):
    folder.agent("a", pattern="reflect")
    folder.use(replies=["draft", "Looks fine!", verdict(7), verdict(True)])
    assert (folder.run(), folder.partial) == ("[verifier_failed]", "draft")


def test_a_subtask_that_runs_out_of_turns_leads_to_another_plan(folder):
    limit = {"executor_recursion_limit": 1}
    folder.agent("a", pattern="plan_execute", tools=["refund"], plan_execute=limit)
    stuck = tool_call("refund", tag="x")
    folder.use(replies=[plan("A", "B", "C"), "did A", stuck, plan("D"), "did D", "answer"])
    assert folder.run("question") == "answer"
    replan, synthesis = (folder.main.requests[n].messages[0].content for n in (3, 5))
    assert all(part in replan for part in ("question", "did A", "<failure>"))
    assert all(part in synthesis for part in ("question", "did A", "did D"))


@pytest.mark.parametrize(
    "said", ["FAILED: no", "**FAILED**: no", "Failed: no", "FAILED - no", "<think></think>FAILED:"]
)
def test_a_plan_that_keeps_failing_fails_the_run(folder, said):
    folder.agent("a", pattern="plan_execute", plan_execute={"max_replans": 1})
    folder.use(replies=[plan("A"), said] * 2)
    assert folder.run() == "[plan_failed]"


@pytest.mark.parametrize(
    "said", ["Failed logins: 3", "Failed: 0", "FAILED tests/a.py is the only one"]
)
def test_a_result_about_failures_is_no_failure(folder, said):
    folder.agent("a", pattern="plan_execute")
    folder.use(replies=[plan("A"), said, "answer"])
    assert folder.run() == "answer"


def test_a_deep_agent_keeps_its_plan(folder):
    def respond(request):
        results = [message.content for message in request.messages if message.role == "tool"]
        if not results:
            return tool_call("plan_create", title="T", steps=["one", "two"])
        ours = {"plan_id": json.loads(results[0])["plan_id"]}
        if len(results) == 1:
            return [
                tool_call("plan_update_step", **ours, step_id="1", status="completed", result="R"),
                tool_call("plan_update_step", **ours, step_id=2, status="failed"),
                tool_call("plan_update_step", **ours, step_id="3", status="failed"),
            ]
        return tool_call("plan_get", **ours) if len(results) == 4 else results[-1]

    folder.agent("a", pattern="deep")
    folder.use(respond=respond)
    assert json.loads(folder.run())["steps"] == [
        {"step_id": "1", "description": "one", "status": "completed", "result": "R"},
        {"step_id": "2", "description": "two", "status": "failed"},
    ]
    assert "[invalid_arguments]" in folder.main.requests[2].messages[-1].content


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"pattern": "reflection"}, "spec.reflection: pattern reflection needs this block"),
        ({"model": "main"}, r"spec.model: must be a mapping .* Its fields: id, temperature"),
        ({"skills": ["tone"]}, r"spec.skills\[0\]: must be a mapping .* Its fields: name, version"),
        ({"tools": ["plan_get"]}, "unknown tool 'plan_get'"),
    ],
)
def test_a_likely_mistake_is_refused_with_the_fix(folder, spec, words):
    folder.agent("a", **spec)
    with pytest.raises(RefusedError, match=words):
        folder.pin()


def test_a_tool_that_another_field_gives_may_be_listed_too(folder):
    folder.write("skills/plans/SKILL.md", "---\ntools: [plan_get]\n---\nPlan.")
    listed = {"tools": ["plan_create", "fetch_artifact"], "skills": [{"name": "plans"}]}
    folder.agent("a", pattern="deep", artifacts={"enabled": True}, **listed)
    folder.run()
    offered = [spec.name for spec in folder.main.requests[0].tools]
    assert offered == ["plan_create", "plan_update_step", "plan_get", "fetch_artifact"]
