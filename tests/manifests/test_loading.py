"""Manifests and skills as people write and save them."""

import json
from pathlib import Path

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepfleet import register_pattern
from stepfleet.errors import RefusedError
from stepfleet.manifests import registry
from stepfleet.manifests.files import read_manifest
from stepfleet.manifests.rules import json_schema
from stepfleet.manifests.yaml_values import parse
from stepfleet.settings import load_settings
from tests.support.fleet import manifest

HEAD = "apiVersion: orchestrator/v1\nkind: Agent\nmetadata:\n  name: a\n"
WORDS = "Répondez en 日本語, по-русски أو بالعربية 🙂"


def refusal(folder, name="a"):
    with pytest.raises(RefusedError) as refused:
        folder.pin(name)
    assert refused.value.code == "invalid_manifest"
    return refused.value.message


def test_every_problem_is_reported_at_once_with_its_line_and_a_suggestion(folder):
    folder.write(
        "agents/a.yaml",
        HEAD
        + """spec:
  pattern: raect
  model:
    id: mian
    temprature: 0.2
  system_prompt:
    soul: no
  tools:
    - calculator
    - lokup
  recursion_limit: 3
  recursion_limit: 4
  skills: [{name: none}]
""",
    )
    assert [line.removeprefix("agents/a.yaml:") for line in refusal(folder).splitlines()] == [
        "6: spec.pattern: unknown pattern 'raect'. Did you mean 'react'?",
        "8: spec.model.id: unknown model 'mian': write provider/model, or a name. "
        "Did you mean 'main'?",
        "9: spec.model.temprature: unknown field. Did you mean 'temperature'?",
        "11: spec.system_prompt.soul: write true or false, without quotes.",
        "14: spec.tools[1]: unknown tool 'lokup'. Did you mean 'lookup'?",
        "16: spec.recursion_limit: this key is also on line 15. Keep one of them.",
        "17: spec.skills[0].name: unknown skill 'none'. None is defined.",
    ]


def test_a_count_with_a_decimal_point_is_told_so(folder):
    folder.write("agents/a.yaml", HEAD + "spec:\n  recursion_limit: 3.0\n")
    assert "or a decimal point" in refusal(folder)


def test_text_stays_as_it_was_written(folder):
    tags = "  version: 1.10\n  tags: [no, 007, 2024-01-02, 1e3, True, 12:30]\n"
    folder.write("a.yaml", HEAD + tags)
    metadata = read_manifest("a.yaml").metadata
    assert metadata.version == "1.10"
    assert metadata.tags == ["no", "007", "2024-01-02", "1e3", "True", "12:30"]


def test_anchors_and_merges_work(folder):
    spec = "spec:\n  queues:\n  - &q {name: one, queue_binding: b}\n  - {<<: *q, name: two}\n"
    folder.write("a.yaml", HEAD + spec)
    queues = read_manifest("a.yaml").spec.queues
    assert [(q.name, q.queue_binding) for q in queues] == [("one", "b"), ("two", "b")]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
ALIASED_DEEP = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))
UNREADABLE = {
    "aliases expanded": BOMB,
    "characters": f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 30}]",
    "levels deep": "[" * 100_000,
    "Flatten": ALIASED_DEEP,
    "bytes": "#" * (2 << 20),
    "before its use": "a: &a [*a]",
    "tags are not allowed": "a: !!python/object/apply:os.getcwd []",
    "a.yaml:6: not valid YAML or JSON.*not tabs": HEAD + "spec:\n\ttools: []",
    "a.yaml:6: a second document": HEAD + "---\n" + HEAD,
    "Line 2 has a no-break space": HEAD.replace("kind: ", "kind:\u00a0"),
    "UTF-8": HEAD.encode("utf-16"),
    "control character": HEAD + "\0",
    "empty": "# nothing\n",
    "mapping": "- a",
    "half a character": 'a: "\\ud800"',
    "spec.tools: is empty": HEAD + "spec:\n  tools:\n",
    "must be text": HEAD + "spec:\n  system_prompt:\n    inline: {{ name }}",
}


@pytest.mark.parametrize("reason", UNREADABLE)
def test_a_bad_file_is_refused_by_its_cause_while_others_serve(folder, reason):
    folder.write("agents/a.yaml", UNREADABLE[reason])
    folder.agent("b")
    with pytest.raises(RefusedError, match=reason):
        folder.pin("a")
    assert folder.run("still here", "b") == "still here"


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_load_alike_however_they_were_saved(folder, bom, newline):
    def save(path, text, newline=newline):
        folder.write(path, bom + text.replace("\n", newline))

    spec = (
        f"spec:\n  skills: [{{name: s}}]\n  system_prompt:\n    inline: |-\n      {WORDS}\n      ü"
    )
    save("agents/A.YML", HEAD + spec)
    save("skills/s/SKILL.md", f"---\ndescription: {WORDS}\ntools: [refund]\n---\n\n{WORDS}\nñ\n")
    folder.run()
    [request] = folder.main.requests
    assert request.system == f"{WORDS}\nü\n\n---\n## Active Skills\n\n## Skill: s\n\n{WORDS}\nñ"
    assert [tool.name for tool in request.tools] == ["refund"]
    save("stepfleet.toml", f'# {WORDS}\noverrides_dir = "überschrieben"\n', "\r\n")
    assert load_settings().overrides_dir == Path("überschrieben")


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
VALUES = st.recursive(
    SCALARS | st.text(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)
)


@given(st.lists(VALUES, max_size=3), st.sampled_from([None, 2, "\t"]))
def test_json_is_read_as_json(value, indent):
    node, problems = parse(json.dumps(value, indent=indent), "f")
    assert (node.value(), problems) == (value, [])


WRONG_FOR_THE_PATTERN = [
    ({"pattern": "router"}, "sub_agents: pattern router needs at least one"),
    ({"sub_agents": ["b"]}, "sub_agents: pattern react takes no sub-agents"),
    ({"aggregator_prompt": "x"}, "aggregator_prompt: has no effect .* use parallel"),
    ({"reflect": {"threshold": 0.1}}, "reflect: has no effect"),
    ({"pattern": "debate"}, "debate: pattern debate needs this block"),
    ({"pattern_options": {"laps": 1}}, "pattern_options: pattern react takes none"),
    ({"pattern": "relay"}, "pattern relay needs at least one"),
    ({"pattern": "relay", "sub_agents": ["b"], "tools": ["refund"]}, "relay takes no tools"),
    (
        {"pattern": "router", "sub_agents": ["b"], "queues": [{"name": "q", "queue_binding": "q"}]},
        "queues: pattern router takes no tools",
    ),
]


@pytest.mark.parametrize(("spec", "reason"), WRONG_FOR_THE_PATTERN)
def test_the_build_and_the_json_schema_agree_on_what_a_pattern_takes(folder, spec, reason):
    folder.agent("a", **spec)
    folder.agent("b")
    with pytest.raises(RefusedError, match=reason):
        folder.pin()
    assert not jsonschema_rs.is_valid(json_schema(), manifest("a", **spec))


def test_another_patterns_field_may_be_spelt_out_at_its_default(folder):
    spec = {"max_turns": 4, "sub_agents": [], "reflect": {"threshold": 0.7}, "tools": ["refund"]}
    folder.agent("a", **spec)
    assert folder.run() == "hello"
    jsonschema_rs.validate(json_schema(), manifest("a", **spec))


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"pattern": "relay", "sub_agents": ["b"], "pattern_options": {"lap": 2}}, "mean 'laps'"),
        ({"pattern": "router", "sub_agents": ["bb"]}, r"sub_agents\[0\]: there is no agent 'bb'"),
        ({"pattern": "router", "sub_agents": ["b", "b"]}, "listed twice"),
        ({"pattern": "router", "sub_agents": ["back"]}, "back.json:.*cycle: a → back → a"),
        ({"pattern": "swarm", "sub_agents": ["b"], "swarm": {"route": "relai"}}, "mean 'relay'"),
        ({"pattern": "swarm", "sub_agents": ["b"], "swarm": {"route": "relay"}}, "at least 2"),
        ({"pattern": "reflect", "reflect": {"verifier_model": "x"}}, "verifier_model: unknown"),
        ({"react_mode": "classic", "tools": ["activate_skill"]}, "react_mode: classic fixes"),
        ({"skills": [{"name": "s", "version": "1.1"}]}, "has version '1.10'"),
        ({"skills": [{"name": "blank"}]}, "has no instructions"),
        ({"skills": [{"name": "a b"}]}, "a name is 1-128"),
        ({"skills": [{"name": "bad"}]}, "skills/bad/SKILL.md:3: tool: unknown field. Did you"),
        ({"pattern": "router", "sub_agents": ["b"], "skills": [{"name": "s"}]}, "takes none"),
    ],
)
def test_what_a_manifest_names_is_checked(folder, spec, reason):
    folder.agent("a", **spec)
    folder.agent("b")
    folder.agent("back", pattern="router", sub_agents=["a"])
    folder.write("skills/s/SKILL.md", "---\nversion: 1.10\ntools: [refund]\n---\nText")
    folder.write("skills/blank/SKILL.md", "")
    folder.write("skills/bad/SKILL.md", "---\nname: bad\ntool: [refund]\n---\nText")
    with pytest.raises(RefusedError, match=reason):
        folder.pin()


def test_a_tree_that_doubles_at_each_level_is_refused(folder):
    for level in range(14):
        for side in "lr":
            children = [f"l{level + 1}", f"r{level + 1}"]
            folder.agent(f"{side}{level}", pattern="parallel", sub_agents=children)
    folder.agent("l14")
    folder.agent("r14")
    assert "over 16 levels or 256 agents" in refusal(folder, "l0")


def test_an_apps_pattern_that_raises_breaks_only_its_own_manifests(folder, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    register_pattern("faulty", lambda parts: 1 / 0)
    folder.agent("a", pattern="faulty")
    assert "pattern faulty: ZeroDivisionError" in refusal(folder)
    with pytest.raises(ValueError, match="already a pattern named 'react'"):
        register_pattern("react", lambda parts: parts.agent())


def test_the_first_layer_wins_and_an_edit_shows_on_the_next_run(folder):
    def prompt_for(tenant):
        folder.run(tenant=tenant)
        return folder.main.requests[-1].system

    for place in ("agents", "overrides", "overrides/acme"):
        folder.agent("a", place, system_prompt={"inline": place})
        assert prompt_for("acme") == place
    assert prompt_for("globex") == "overrides"
    folder.agent("a", "overrides", system_prompt={"inline": "edited"})
    assert prompt_for("globex") == "edited"
    folder.write("overrides/acme/a.json", "{")
    assert "overrides/acme/a.json:1" in refusal(folder)  # and not the layer below


def test_two_files_may_not_share_a_name(folder):
    folder.agent("a")
    folder.write("agents/other.yaml", HEAD)
    assert refusal(folder).startswith("agents/other.yaml: has the same name as agents/a.json")


def test_a_skill_of_the_agent_skills_standard_loads(folder):
    matter = "name: pdf\ndescription: PDFs.\nlicense: MIT\nmetadata: {version: 2.0}\n"
    folder.write("skills/pdf/SKILL.md", f"---\n{matter}allowed-tools: Bash(git:*) refund\n---\nGo.")
    folder.agent("a", skills=[{"name": "pdf", "version": "2.0"}])
    folder.run()
    assert [tool.name for tool in folder.main.requests[0].tools] == ["refund"]
