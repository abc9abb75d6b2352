"""The built-in patterns, each made from the parts of a manifest."""

from typing import Any

from stepfleet.manifests.blocks.prompt import join_prompts
from stepfleet.manifests.parts import PatternParts
from stepfleet.manifests.problems import ManifestError, Problem
from stepfleet.manifests.registry import PROMPTED, REACT, Pattern
from stepfleet.models.wrappers import with_options
from stepfleet.patterns import deep, panel, plan_execute, reflect, router
from stepfleet.patterns.debate import debate
from stepfleet.patterns.map_reduce import map_reduce
from stepfleet.patterns.reflection import reflection
from stepfleet.patterns.self_consistency import self_consistency
from stepfleet.patterns.swarm import swarm
from stepfleet.patterns.tot import tot
from stepfleet.runners.llm_call import LLMCall
from stepfleet.runners.runner import Runner


def _deep(parts: PatternParts) -> Runner:
    return parts.agent(deep.INSTRUCTIONS)


def _router(parts: PatternParts) -> Runner:
    classifier = parts.llm_call(router.instructions(parts.descriptions))
    return router.router(classifier=classifier, agents=parts.sub_agents)


def _parallel(parts: PatternParts) -> Runner:
    prompt = parts.spec.aggregator_prompt or panel.AGGREGATOR_PROMPT
    aggregator = parts.llm_call(prompt, output=parts.spec.output_schema)
    return panel.parallel(agents=parts.sub_agents, aggregator=aggregator)


def _groupchat(parts: PatternParts) -> Runner:
    turns = parts.spec.max_turns
    return panel.groupchat(agents=parts.sub_agents, max_turns=turns, ground_rules=parts.system)


def _reflect(parts: PatternParts) -> Runner:
    block = parts.spec.reflect
    verifier = parts.llm_call(
        system=reflect.instructions(block.criteria),
        output=reflect.Verdict,
        **parts.other_model("reflect", "verifier_model"),
    )
    return reflect.reflect(
        agent=parts.agent(hooks=[reflect.KeepsTranscript()]),
        verifier=verifier,
        threshold=block.threshold,
        max_iterations=block.max_iterations,
    )


def _plan_execute(parts: PatternParts) -> Runner:
    block = parts.spec.plan_execute
    planner = parts.llm_call(
        plan_execute.planner_prompt(block.max_subtasks, [tool.spec for tool in parts.tools]),
        output=plan_execute.plan_schema(block.max_subtasks),
        **parts.other_model("plan_execute", "planner_model"),
    )
    executor = parts.agent(
        plan_execute.EXECUTOR_PROMPT,
        max_iterations=block.executor_recursion_limit,
        output=None,
        **parts.other_model("plan_execute", "executor_model"),
    )
    return plan_execute.plan_execute(
        planner=parts.spec.procedural_memory.guide(planner, block.planner_few_shots),
        executor=executor,
        synthesis=parts.llm_call(plan_execute.SYNTHESIS_PROMPT, output=parts.spec.output_schema),
        max_replans=block.max_replans if block.replan_on_failure else 0,
    )


def _reflection(parts: PatternParts) -> Runner:
    given = _options(parts)
    critic = {**parts.model, **parts.other_model("reflection", "critic_model")}
    given["critic_model"] = with_options(**critic)
    return reflection(model=with_options(**parts.model), **given)


def _tot(parts: PatternParts) -> Runner:
    return tot(model=with_options(**parts.model), **_options(parts, "score"))


def _map_reduce(parts: PatternParts) -> Runner:
    given = _options(parts, "split", "reduce")
    given.setdefault("reduce", given.pop("reduce_prompt", None))
    model = with_options(**parts.model)
    mapper = LLMCall(
        model=model, system=given.pop("map_prompt"), output=given.pop("map_schema", None)
    )
    return map_reduce(model=model, mapper=mapper, **given)


def _self_consistency(parts: PatternParts) -> Runner:
    prompt = parts.system or "Answer the question."
    given = _options(parts, "extract")
    return self_consistency(model=with_options(**parts.model), system_prompt=prompt, **given)


def _debate(parts: PatternParts) -> Runner:
    return debate(model=with_options(**parts.model), **_options(parts))


def _swarm(parts: PatternParts) -> Runner:
    return swarm(agents=parts.sub_agents, **_options(parts, "route"))


def _options(parts: PatternParts, *callbacks: str) -> dict[str, Any]:
    """The pattern's own block, as arguments of its factory."""
    name = parts.spec.pattern
    if (block := getattr(parts.spec, name)) is None:
        raise ManifestError([Problem((name,), f"pattern {name} needs this block.")])
    given = {field: value for field, value in block if value is not None}
    for field, value in given.items():
        if field in callbacks:
            given[field] = parts.callback(name, field)
        elif field.endswith("_prompt"):
            given[field] = join_prompts(parts.system, value)
    return given


BUILT_IN = {
    pattern.name: pattern
    for pattern in (
        Pattern("react", PatternParts.agent, "single-agent", REACT),
        Pattern("deep", _deep, "single-agent", REACT, tools=deep.PLAN_TOOLS),
        Pattern("router", _router, "multi-agent", PROMPTED),
        Pattern(
            "parallel", _parallel, "multi-agent", PROMPTED | {"aggregator_prompt", "output_schema"}
        ),
        Pattern("groupchat", _groupchat, "multi-agent", PROMPTED | {"max_turns"}, lends_model=True),
        Pattern("reflect", _reflect, "single-agent", REACT | {"reflect"}),
        Pattern(
            "plan_execute",
            _plan_execute,
            "single-agent",
            REACT - {"recursion_limit"} | {"plan_execute"},
        ),
        Pattern("reflection", _reflection, "single-agent", PROMPTED | {"reflection"}),
        Pattern("tot", _tot, "single-agent", PROMPTED | {"tot"}),
        Pattern("map_reduce", _map_reduce, "single-agent", PROMPTED | {"map_reduce"}),
        Pattern(
            "self_consistency", _self_consistency, "single-agent", PROMPTED | {"self_consistency"}
        ),
        Pattern("debate", _debate, "single-agent", PROMPTED | {"debate"}),
        Pattern("swarm", _swarm, "multi-agent", frozenset({"swarm"})),
    )
}
