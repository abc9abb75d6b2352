import pytest

from stepfleet.engine.runtime import Runtime
from stepfleet.manifests.build import build_agent
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import ManifestError
from stepfleet.manifests.schema import Manifest
from stepfleet.settings import Settings
from tests.support.fleet import manifest

SETTINGS = Settings(
    default_model="local/priced",
    providers={"local": {"kind": "openai-chat", "base_url": "http://127.0.0.1:1"}},
    prices={"local/priced": {"input": 1, "output": 1}},
)
CAP = {"max_cost_usd": 1}
JUDGE = {"name": "j", "criteria": "c"}


def build(**spec):
    fields = manifest("a", tools=["calculator"], **spec)
    return build_agent(Manifest.model_validate(fields), BuildDeps(runtime=Runtime(SETTINGS)))


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        (
            {
                "policies": [
                    {"id": "p", "tools": ["calculator", "calculater"], "required_scopes": ["x"]}
                ]
            },
            r"policies\[0\].tools\[1\].*Did you mean 'calculator'",
        ),
        ({"approvals": [{"id": "p", "tools": ["pay*"]}]}, r"approvals\[0\].*matches no tool"),
        ({"guardrails": {"providers": ["pii"], "allow": ["mail.to"]}}, "matches no tool"),
        ({"guardrails": {"judges": [{**JUDGE, "target_tools": ["x"]}]}}, "matches no tool"),
        ({"guardrails": {"judges": [{**JUDGE, "model": "nope"}]}}, "unknown model"),
        ({"limits": CAP, "model": {"id": "local/free"}}, "price of 'local/free'"),
        ({"limits": CAP, "model": {"fallbacks": ["local/free"]}}, "price of 'local/free'"),
        ({"limits": CAP, "guardrails": {"judges": [{**JUDGE, "model": "local/free"}]}}, "price"),
    ],
)
def test_a_control_that_could_not_hold_is_a_build_error(spec, told):
    with pytest.raises(ManifestError, match=told):
        build(**spec)


def test_a_judge_has_the_manifests_model_by_default():
    shown = build(limits=CAP, guardrails={"judges": [JUDGE]}).get_spec()["controls"]
    assert shown["guardrails"]["judges"][0]["model"] == "local/priced"
