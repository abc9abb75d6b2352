"""Which fields go with which pattern: as checks, and as JSON Schema for editors."""

from typing import Any

from stepfleet.errors import suggest
from stepfleet.manifests.blocks.base import ToolSource
from stepfleet.manifests.problems import Problems
from stepfleet.manifests.registry import Pattern, patterns
from stepfleet.manifests.schema import Manifest, Spec
from stepfleet.validation import model_in


def check_fields(spec: Spec, problems: Problems) -> Pattern:
    """Gives the manifest's pattern. For an unknown one, `react`, so that the rest is checked."""
    if (pattern := patterns().get(spec.pattern)) is None:
        reason = f"unknown pattern {spec.pattern!r}. {suggest(spec.pattern, patterns())}"
        problems.add(reason, "pattern")
        return patterns()["react"]
    if pattern.kind == "multi-agent" and not spec.sub_agents:
        problems.add(f"pattern {pattern.name} needs at least one agent here.", "sub_agents")
    refused = _refused_by(pattern)
    for field in spec.changed():
        if field in refused:
            problems.add(refused[field], field)
    return pattern


def json_schema() -> dict[str, Any]:
    """Includes the patterns that the app has registered."""
    schema = Manifest.model_json_schema()
    spec = schema["$defs"]["Spec"]
    spec["properties"]["pattern"]["enum"] = list(patterns())
    spec["allOf"] = [_as_condition(pattern, spec["properties"]) for pattern in patterns().values()]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _refused_by(pattern: Pattern) -> dict[str, str]:
    """By field, the reason."""
    name, everyone = pattern.name, patterns().values()
    refused = {}
    for field in {field for other in everyone for field in other.reads} - pattern.reads:
        readers = ", ".join(other.name for other in everyone if field in other.reads)
        refused[field] = f"has no effect with pattern {name}. Remove it, or use {readers}."
    if pattern.kind == "multi-agent":
        refused["tools"] = f"pattern {name} takes no tools. Give them to its sub-agents."
    else:
        multi = ", ".join(other.name for other in everyone if other.kind == "multi-agent")
        refused["sub_agents"] = f"pattern {name} takes no sub-agents. Remove them, or use {multi}."
    if pattern.options is None:
        refused["pattern_options"] = f"pattern {name} takes none. Remove them."
    if not pattern.takes_tools:
        for field, info in Spec.model_fields.items():
            if issubclass(model_in(info.annotation) or object, ToolSource):
                refused[field] = refused["tools"]
    return {field: reason for field, reason in refused.items() if field in Spec.model_fields}


def _as_condition(pattern: Pattern, properties: dict[str, Any]) -> dict[str, Any]:
    defaults = Spec().model_dump(mode="json", exclude_defaults=False)
    allowed: dict[str, Any] = {
        field: _only(defaults[field]) for field in sorted(_refused_by(pattern))
    }
    required = []
    if pattern.kind == "multi-agent":
        allowed["sub_agents"] = {"minItems": 1}
        required.append("sub_agents")
    if pattern.name in pattern.reads and defaults.get(pattern.name, ...) is None:
        required.append(pattern.name)
    is_default = pattern.name == properties["pattern"]["default"]
    chosen = {"properties": {"pattern": {"const": pattern.name}}}
    return {
        "if": chosen if is_default else {**chosen, "required": ["pattern"]},
        "then": {"properties": allowed, "required": required},
    }


def _only(default: Any) -> dict[str, Any]:
    if isinstance(default, dict):
        fields = {field: _only(value) for field, value in default.items()}
        return {"properties": fields, "additionalProperties": False}
    return {"const": default}
