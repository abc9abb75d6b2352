"""The words and thresholds of a manifest's controls reach those they are meant for."""

import json

import pytest

from stepfleet import tool_call
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.manifests.definition import Definition


def refund_then_report(request):
    if not request.tools:
        return json.dumps({"score": 0.5, "reason": "Middling."})
    last = request.messages[-1]
    return last.content if last.role == "tool" else tool_call("refund", tag="x")


def test_a_policy_tells_the_model_why_it_denies(folder, monkeypatch):
    monkeypatch.setattr("stepfleet.runners.runner.LOCAL", Principal("local", "clerk"))
    rule = {"id": "p", "description": "Finance only", "tools": ["refund"], "required_scopes": ["x"]}
    folder.agent("a", tools=["refund"], policies=[rule])
    folder.use(respond=refund_then_report)
    output = folder.run()
    assert output.startswith("[policy denied]") and "Finance only" in output


def test_a_null_limit_and_no_schemes_are_the_defaults(folder):
    auth = {"inbound": {"schemes": []}}
    folder.agent("a", limits={"max_peer_hops": None, "max_tool_calls": None}, auth=auth)
    definition = Definition.model_validate_json(folder.pin().definition)
    assert definition.manifests["a"].spec.limits.stated() == {}
    assert definition.inbound("a").schemes == {"api_key", "jwt"}


NO_REPLANS = {"replan_on_failure": False, "max_replans": 5}


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"pattern": "plan_execute", "plan_execute": NO_REPLANS}, "max_replans has no effect"),
        ({"tools_retrieval": {"top_k": 2}}, "top_k has no effect"),
        ({"procedural_memory": {"top_k": 2}}, "top_k has no effect"),
        ({"artifacts": {"preview_chars": 2}}, "preview_chars has no effect"),
        ({"model": {"confidence_escalation": {"escalate_to": "other"}}}, "escalate_to has no"),
        ({"policies": [{"id": "p"}]}, "stops nobody"),
        ({"guardrails": {"providers": ["pii"], "allow": ["refund.tagg"]}}, "Did you mean 'tag'"),
        ({"limits": {"max_hops": None}}, "max_hops"),
    ],
)
def test_a_field_that_would_have_no_effect_is_refused(folder, spec, reason):
    folder.agent("a", tools=["refund"], **spec)
    with pytest.raises(RefusedError, match=reason):
        folder.pin()


@pytest.mark.parametrize(("threshold", "start"), [(0.4, "refunded"), (0.6, "[judge denied]")])
def test_a_judge_goes_by_its_threshold(folder, threshold, start):
    judge = {"name": "j", "criteria": "Fair.", "threshold": threshold, "model": "other"}
    folder.agent("a", tools=["refund"], guardrails={"judges": [judge]})
    folder.use(respond=refund_then_report)
    assert folder.run().startswith(start)
    assert len(folder.other.requests) == 1
