"""No field is accepted unless a test shows its effect.

A new field needs a row in one of two tables. A row of `EFFECTS` runs an agent with and without the
value, and the models or the caller must see a difference. A row of `ELSEWHERE` names the test of a
field whose effect needs more than that, and that test must set the field and assert something.
"""

import ast
import asyncio
import json
import re
from copy import deepcopy

import jsonschema_rs
import pytest

from stepfleet import RunError, tool_call
from stepfleet.manifests.rules import json_schema
from stepfleet.manifests.schema import Manifest
from stepfleet.validation import model_in
from tests.support.fleet import ROOT, manifest


def using(pattern, spec=(), **block):
    return {"pattern": pattern, pattern: block, **dict(spec)}


TEAM = {"sub_agents": ["left", "right"]}
TOOLS = {"tools": ["refund"]}
ESCALATION = {"model": {"confidence_escalation": {"enabled": True, "escalate_to": "other"}}}
CONTENT = {"enabled": True, "escalate_to": "other", "min_response_chars": 0}
SPILLING = {**TOOLS, "artifacts": {"enabled": True, "threshold_chars": 5}}
REFLECT = using("reflect")
PLAN = using("plan_execute", TOOLS)
FAILING_PLAN = using("plan_execute", TOOLS, executor_recursion_limit=1)
REFLECTION = using("reflection", proposer_prompt="P", critic_prompt="C")
TOT = using("tot", thought_prompt="T", depth=2, branching_factor=2, score="length")
MAPPED = using("map_reduce", map_prompt="M", split="words", reduce="joined")
REDUCED = using("map_reduce", map_prompt="M", split="words", reduce_prompt="R")
BREAKING = using("map_reduce", map_prompt="BREAK", split="words", reduce="length")
VOTE = using("self_consistency", samples=2)
DEBATE = using("debate", proposer_prompt="P", critic_prompt="C", judge_prompt="J")
SWARM = using("swarm", TEAM, route="relay")

EFFECTS = {
    "pattern": ({}, "deep"),
    "model.id": ({}, "other"),
    "model.temperature": (DEBATE, 0.1),
    "model.max_tokens": (DEBATE, 9),
    "model.cache": ({}, True),
    "model.thinking_budget": ({}, 2000),
    "model.fallbacks": ({"system_prompt": {"inline": "BREAK"}}, ["other"]),
    "model.confidence_escalation.enabled": (ESCALATION, False),
    "model.confidence_escalation.escalate_to": (ESCALATION, "main"),
    "model.confidence_escalation.min_response_chars": (ESCALATION, 0),
    "model.confidence_escalation.low_confidence_markers": (
        {"model": {"confidence_escalation": CONTENT}},
        ["says"],
    ),
    "system_prompt.base": (DEBATE, "B"),
    "system_prompt.inline": ({}, "I"),
    "tools": ({}, ["refund"]),
    "artifacts.enabled": (TOOLS, True),
    "artifacts.threshold_chars": (SPILLING, 500),
    "artifacts.preview_chars": (SPILLING, 2),
    "output_schema": ({}, {"type": "object"}),
    "recursion_limit": (TOOLS, 1),
    "sub_agents": ({"pattern": "groupchat", **TEAM}, ["right", "left"]),
    "aggregator_prompt": ({"pattern": "parallel", **TEAM}, "A"),
    "max_turns": ({"pattern": "groupchat", **TEAM}, 1),
    "reflect.verifier_model": (REFLECT, "other"),
    "reflect.threshold": (REFLECT, 0.4),
    "reflect.max_iterations": (REFLECT, 3),
    "reflect.criteria": (REFLECT, "Rhymes."),
    "plan_execute.planner_model": (PLAN, "other"),
    "plan_execute.executor_model": (PLAN, "other"),
    "plan_execute.max_subtasks": (PLAN, 1),
    "plan_execute.executor_recursion_limit": (PLAN, 1),
    "plan_execute.replan_on_failure": (FAILING_PLAN, False),
    "plan_execute.max_replans": (FAILING_PLAN, 1),
    "reflection.proposer_prompt": (REFLECTION, "X"),
    "reflection.critic_prompt": (REFLECTION, "X"),
    "reflection.until_critique_contains": (REFLECTION, "says"),
    "reflection.max_iterations": (REFLECTION, 1),
    "reflection.critic_model": (REFLECTION, "other"),
    "tot.thought_prompt": (TOT, "X"),
    "tot.depth": (TOT, 1),
    "tot.branching_factor": (TOT, 3),
    "tot.beam_width": (TOT, 2),
    "tot.score": (TOT, "brevity"),
    "map_reduce.map_prompt": (MAPPED, "X"),
    "map_reduce.map_schema": (MAPPED, {"type": "object"}),
    "map_reduce.split": (MAPPED, "length"),
    "map_reduce.reduce": (MAPPED, "length"),
    "map_reduce.reduce_prompt": (REDUCED, "X"),
    "map_reduce.shard_count": (MAPPED, 2),
    "map_reduce.concurrency": (MAPPED, 1),
    "map_reduce.on_error": (BREAKING, "collect"),
    "self_consistency.samples": (VOTE, 3),
    "self_consistency.extract": (VOTE, "length"),
    "debate.proposer_prompt": (DEBATE, "X"),
    "debate.critic_prompt": (DEBATE, "X"),
    "debate.judge_prompt": (DEBATE, "X"),
    "debate.rounds": (DEBATE, 2),
    "swarm.route": (SWARM, "length"),
    "swarm.max_handoffs": (SWARM, 1),
    "pattern_options": ({"pattern": "relay", **TEAM}, {"laps": 2}),
}

ELSEWHERE = {
    "protocols/test_a2a.py::test_a_card_is_valid_in_both_versions_and_can_be_cached": (
        "a2a.publish a2a.capabilities.id a2a.capabilities.description"
    ),
    "protocols/test_peers.py::test_a_peer_answers_and_its_credential_is_kept_nowhere": (
        "peers.name peers.url peers.auth peers.description"
    ),
    "protocols/test_peers.py::test_a_task_is_cancelled_at_its_deadline": "peers.deadline_ms",
    "telemetry/test_traces.py::test_a_manifest_or_a_caller_turns_tracing_off": (
        "observability.trace"
    ),
    "mcp/test_on_the_fleet.py::test_a_credential_reaches_the_server_and_nothing_else": (
        "mcp_servers.name mcp_servers.url mcp_servers.auth"
    ),
    "mcp/test_on_the_fleet.py::test_a_required_server_must_have_the_listed_tools": (
        "mcp_servers.transport mcp_servers.tools mcp_servers.required"
    ),
    "mcp/test_on_the_fleet.py::test_files_and_long_results_become_artifacts": (
        "mcp_servers.timeout_ms mcp_servers.idempotent_tools"
    ),
    "mcp/test_server.py::test_exposed_tools_run_on_a_worker_under_the_agents_policies": (
        "mcp.expose"
    ),
    "manifests/test_on_the_fleet.py::test_callers_see_the_agents_that_they_can_run": (
        "metadata.version metadata.description metadata.tags"
    ),
    "manifests/test_on_the_fleet.py::test_a_parked_run_finishes_on_the_tree_that_it_began_with": (
        "system_prompt.soul skills.name"
    ),
    "manifests/test_on_the_fleet.py::test_an_agent_with_no_checkpointer_keeps_no_thread": (
        "memory.checkpointer"
    ),
    "manifests/test_loading.py::test_what_a_manifest_names_is_checked": (
        "skills.version react_mode"
    ),
    "manifests/test_crashes.py::test_every_pattern_outlives_its_worker_unless_it_is_transient": (
        "execution.mode"
    ),
    "jobs/test_declaring.py::test_a_manifests_tool_has_what_it_declares": (
        "queues.name queues.description queues.args_schema queues.idempotent queues.queue_binding"
    ),
    "jobs/test_queue_tools.py::"
    "test_a_repeated_claim_gets_the_same_job_and_a_fatal_error_ends_the_run": ("queues.fatal"),
    "jobs/test_queue_tools.py::"
    "test_a_result_after_the_deadline_is_refused_and_the_tool_is_not_run_again": (
        "queues.deadline_ms"
    ),
    "jobs/test_queue_tools.py::"
    "test_without_waiting_the_result_reaches_the_webhook_and_the_next_turn": ("queues.wait"),
    "world/test_remote_tools.py::test_each_transport_sends_its_contract": (
        "containers.gateway_url containers.image containers.container_tool_name "
        "containers.timeout_ms sandboxes.binding sandboxes.path_prefix "
        "sandboxes.sandbox_tool_name browser_tools.binding browser_tools.path_prefix "
        "browser_tools.op"
    ),
    "world/test_remote_tools.py::test_a_manifest_gets_only_what_the_operator_gave_its_tenant": (
        "containers.auth auth.outbound.providers"
    ),
    "world/test_on_the_fleet.py::"
    "test_a_five_megabyte_result_is_a_preview_and_an_artifact_that_goes_with_its_thread": (
        "artifacts.default_window_chars artifacts.max_window_chars"
    ),
    "access/test_callers.py::test_inbound_rules_hold_on_every_protocol_and_through_sub_agents": (
        "auth.inbound.required_scopes auth.inbound.schemes"
    ),
    "access/test_callers.py::test_an_anonymous_caller_gets_a_token_for_that_one_run": (
        "auth.inbound.allow_anonymous"
    ),
    "memory/test_on_the_fleet.py::"
    "test_recall_finds_paraphrases_and_only_for_that_tenant_agent_and_caller": ("memory.store"),
    "memory/test_on_the_fleet.py::test_a_window_shortens_what_is_sent_and_not_the_thread": (
        "session.strategy"
    ),
    "memory/test_on_the_fleet.py::"
    "test_only_the_calls_that_worked_in_a_run_that_succeeded_become_a_procedure": (
        "procedural_memory.enabled procedural_memory.top_k procedural_memory.embedding_model"
    ),
    "memory/test_on_the_fleet.py::"
    "test_retrieval_offers_the_tool_for_a_paraphrase_and_the_built_in_ones": (
        "tools_retrieval.enabled tools_retrieval.top_k tools_retrieval.model"
    ),
    "memory/test_on_the_fleet.py::test_a_planner_is_shown_the_most_similar_past_plans": (
        "plan_execute.planner_few_shots"
    ),
    "manifests/test_controls.py::test_a_policy_tells_the_model_why_it_denies": (
        "policies.id policies.description policies.tools policies.required_scopes"
    ),
    "manifests/test_controls.py::test_a_judge_goes_by_its_threshold": (
        "guardrails.judges.name guardrails.judges.threshold guardrails.judges.model"
    ),
    "governance/test_in_a_script.py::test_a_judge_sees_the_redacted_result_of_its_own_tools_once": (
        "guardrails.judges.criteria guardrails.judges.target_tools"
    ),
    "governance/test_in_a_script.py::test_user_input_is_redacted_or_refused": (
        "guardrails.providers guardrails.targets guardrails.block_on_match"
    ),
    "governance/test_in_a_script.py::"
    "test_a_match_in_the_arguments_blocks_the_call_also_after_a_crash": ("guardrails.allow"),
    "governance/test_in_a_script.py::test_calls_of_one_turn_cannot_overshoot_the_tool_limit": (
        "limits.max_tool_calls"
    ),
    "governance/test_in_a_script.py::test_a_spent_budget_fails_the_run_with_what_it_had": (
        "limits.max_cost_usd limits.max_input_tokens limits.max_output_tokens"
    ),
    "governance/test_in_a_script.py::test_precount_refuses_a_request_before_it_is_sent": (
        "limits.precount"
    ),
    "governance/test_in_a_script.py::test_the_clock_stops_a_call_that_hangs": (
        "limits.max_wall_clock_seconds"
    ),
    "governance/test_in_a_script.py::test_a_peer_is_not_called_when_no_hop_is_left": (
        "limits.max_peer_hops"
    ),
    "manifests/test_on_the_fleet.py::"
    "test_an_approval_rule_decides_who_is_asked_what_and_for_how_long": (
        "approvals.id approvals.description approvals.tools approvals.when "
        "approvals.ttl_seconds approvals.required_scopes"
    ),
}
"""By test, under `tests/`: the fields. One that several blocks inherit needs only one row."""


HEADER = "api_version", "kind", "metadata.name"
"""Every manifest of every test has these."""


def fields(model, path=""):
    """Each field that holds no others, with the class that declares it."""
    for name, field in model.model_fields.items():
        if inner := model_in(field.annotation):
            yield from fields(inner, f"{path}{name}.")
        else:
            owner = next(base for base in model.__mro__ if name in base.__annotations__)
            yield f"{path}{name}".removeprefix("spec."), (owner, name)


def test_every_field_has_a_test():
    declared = dict(fields(Manifest))
    rows = [*EFFECTS, *" ".join(ELSEWHERE.values()).split(), *HEADER]
    assert [row for row in rows if row not in declared] == []
    tested = {declared[row] for row in rows}
    assert [path for path, field in declared.items() if field not in tested] == []


def observe(folder, spec):
    seen, busy = [], []

    async def respond(request):
        busy.append(request)
        number = len(seen) + len(busy)
        await asyncio.sleep(0)
        seen.append(len(busy))
        busy.pop()
        if "BREAK" in request.system:
            raise RunError("provider_error", "It broke.")
        if "verifier" in request.system:
            return json.dumps({"score": 0.5})
        if "planner" in request.system:
            return json.dumps({"subtasks": ["one", "two"]})
        if request.tools and request.messages[-1].role == "user":
            return tool_call("refund", tag="an order")
        return f"{request.system} says" + "!" * number * (request.system == "T")

    folder.agent("a", **spec)
    folder.use(respond=respond)
    output = folder.run("three short words")
    sent = repr([model.requests for model in folder.models.values()])
    return output, max(seen, default=0), re.sub(r"[0-9a-f]{10,}", "ID", sent)


@pytest.mark.parametrize("field", EFFECTS)
def test_a_field_changes_what_a_run_does(folder, field):
    for name in TEAM["sub_agents"]:
        folder.agent(name, system_prompt={"inline": name})
    base, value = EFFECTS[field]
    *blocks, name = field.split(".")
    changed = place = deepcopy(base)
    for block in blocks:
        place = place.setdefault(block, {})
    if (name, value) == ("enabled", False):  # its options are refused without it
        place.clear()
    place[name] = value
    assert observe(folder, base) == observe(folder, base) != observe(folder, changed)
    jsonschema_rs.validate(json_schema(), manifest("a", **changed))


def code_of(test):
    """The nodes of a test, and of the fixtures, helpers and constants that it reaches."""
    file, name = test.split("::")
    defined = {}
    for node in ast.parse((ROOT / "tests" / file).read_text()).body:
        for target in getattr(node, "targets", [node]):
            defined[getattr(target, "name", None) or getattr(target, "id", "")] = node
    nodes = list(ast.walk(defined.pop(name)))
    for node in nodes:
        used = node.id if isinstance(node, ast.Name) else getattr(node, "arg", None)
        if used in defined:
            nodes += ast.walk(defined.pop(used))
    return nodes


def keys_in(nodes):
    keys = {node.arg for node in nodes if isinstance(node, ast.keyword)}
    dicts = [node for node in nodes if isinstance(node, ast.Dict)]
    return keys | {key.value for node in dicts for key in node.keys if hasattr(key, "value")}


@pytest.mark.parametrize("test", ELSEWHERE)
def test_a_named_test_sets_its_fields(test):
    nodes = code_of(test)
    assert any(isinstance(node, ast.Assert | ast.With) for node in nodes)
    wanted = {field.rpartition(".")[2] for field in ELSEWHERE[test].split()}
    assert wanted - keys_in(nodes) == set()
