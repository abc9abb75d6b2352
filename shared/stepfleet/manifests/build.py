"""Compiles a manifest into a runner."""

from typing import Any

from pydantic import ValidationError

from stepfleet.errors import ConfigError
from stepfleet.manifests.controls import discovering, govern
from stepfleet.manifests.deps import BuildDeps, SubAgent
from stepfleet.manifests.documents import problem_of
from stepfleet.manifests.overlay import TakenAway
from stepfleet.manifests.parts import PatternParts
from stepfleet.manifests.problems import ManifestError, Problems, at
from stepfleet.manifests.registry import Pattern
from stepfleet.manifests.rules import check_fields
from stepfleet.manifests.schema import Manifest, Spec
from stepfleet.manifests.skill_switch import SKILL_TOOLS, SWITCHES, SkillSwitch, with_skills
from stepfleet.manifests.skills import Skill
from stepfleet.manifests.toolset import Toolset
from stepfleet.runners.runner import Runner
from stepfleet.runners.turns import TurnHook
from stepfleet.tools.artifacts import FETCH_TOOL
from stepfleet.tools.calculator import calculator


def build_agent(manifest: Manifest, deps: BuildDeps | None = None) -> Runner:
    """Raises `ManifestError` with every problem that it finds."""
    with at("spec"):
        return _build(manifest, deps or BuildDeps())


def _build(manifest: Manifest, deps: BuildDeps) -> Runner:
    spec, problems = manifest.spec, Problems()
    pattern = check_fields(spec, problems)
    options = _pattern_options(spec, pattern, problems)

    model: dict[str, Any] = {}
    has_model = bool(spec.model.changed()) if pattern.lends_model else "model" in pattern.reads
    if has_model:
        with problems.at("model"):
            model = spec.model.build(deps)
    system = spec.system_prompt.build(deps)

    # The tools.
    skills = _skills(spec, deps, problems)
    switch = SkillSwitch(manifest.metadata.name, list(skills.values()))
    known = {calculator.name: calculator, **switch.tools(), **deps.app.tools}
    tools = Toolset(manifest, pattern, skills, known, deps, problems)
    spec.auth.outbound.check(deps, problems)
    with problems.at("artifacts"):
        bound = spec.artifacts.apply(list(tools.by_name.values()))

    # What each turn is shown.
    hooks: list[TurnHook] = []
    if switches := tools.by_name.keys() & SWITCHES:
        if spec.react_mode == "classic":
            reason = f"classic fixes the prompt and the tools, so {min(switches)} cannot work."
            problems.add(f"{reason} Use dynamic.", "react_mode")
        switch.needed_by = tools.needed_by
        hooks.append(switch)
    else:
        system = with_skills(system, list(skills.values()))
    with problems.at("session"):
        spec.session.check(deps, has_model=has_model)
    with problems.at("tools_retrieval"):
        built_in = [*tools.implied, *SKILL_TOOLS, FETCH_TOOL]
        hooks += spec.tools_retrieval.hooks(built_in, spec.react_mode, deps)
    planning = spec.plan_execute
    wants_examples = planning.planner_few_shots and "planner_few_shots" in planning.changed()
    if wants_examples and not spec.procedural_memory.enabled:
        problems.add("needs procedural_memory.enabled.", "plan_execute", "planner_few_shots")

    children = _sub_agents(spec, deps, problems)
    problems.check()

    parts = PatternParts(
        manifest=manifest,
        deps=deps,
        model=model,
        system=system,
        tools=bound,
        mcp_servers=tools.servers,
        hooks=hooks,
        sub_agents={name: child.runner for name, child in children.items()},
        descriptions={name: child.description for name, child in children.items()},
        options=options,
    )
    runner = spec.procedural_memory.wrap(_dispatch(pattern, parts), manifest.metadata.name)
    runner = spec.session.wrap(runner, model.get("model"))
    taken_away = TakenAway.of(spec, known, deps)
    runner = discovering(taken_away.shown_on(runner), tools.servers, spec)
    runner = spec.mcp.wrap(runner, bound, taken_away.tools)
    # The controls go outermost, where the fleet looks for the limits of the whole run.
    return govern(spec.execution.wrap(runner), spec, bound, deps)


def _pattern_options(spec: Spec, pattern: Pattern, problems: Problems) -> Any:
    if pattern.options:
        with problems.at("pattern_options"):
            try:
                return pattern.options.model_validate(spec.pattern_options, extra="forbid")
            except ValidationError as error:
                found = (problem_of(each, pattern.options) for each in error.errors())
                raise ManifestError(found) from None
    return None


def _skills(spec: Spec, deps: BuildDeps, problems: Problems) -> dict[int, Skill]:
    """By their place in the manifest. The tenant's overlay can only take some away."""
    skills: dict[int, Skill] = {}
    for index, ref in enumerate(spec.skills):
        if deps.leaves_skill(ref.name):
            with problems.at("skills", index):
                if (skill := ref.build(deps)) in skills.values():
                    raise ConfigError(f"{skill.name!r} is listed twice. Remove one.")
                skills[index] = skill
    return skills


def _sub_agents(spec: Spec, deps: BuildDeps, problems: Problems) -> dict[str, SubAgent]:
    children = {}
    for index, name in enumerate(spec.sub_agents):
        with problems.at("sub_agents", index):
            if name in children:
                raise ConfigError(f"{name!r} is listed twice. Remove one.")
            children[name] = deps.sub_agent(name)
    return children


def _dispatch(pattern: Pattern, parts: PatternParts) -> Runner:
    """An app's pattern that raises must not take other manifests down with it."""
    try:
        runner = pattern.build(parts)
    except ConfigError:
        raise
    except Exception as error:
        cause = error if isinstance(error, ValueError) else repr(error)
        raise ConfigError(f"pattern {pattern.name}: {cause}") from error
    if not isinstance(runner, Runner):
        raise ConfigError(f"pattern {pattern.name} built a {type(runner).__name__}, not a runner.")
    return runner
