import pytest

from stepfleet import Agent, App, ConfigError, mock, tool_call
from stepfleet.engine.runtime import Runtime
from stepfleet.manifests.build import build_agent
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.schema import Manifest
from stepfleet.project import load_app
from stepfleet.settings import Settings
from tests.apps import queues
from tests.support.fleet import manifest


def build(**fields):
    runtime = Runtime(Settings(default_model="m"), models={"m": mock(respond=str)})
    text = manifest("a", queues=[{"name": "t", "queue_binding": "crawl", **fields}])
    return build_agent(Manifest.model_validate(text), BuildDeps(queues.app, runtime))


def test_a_manifests_tool_has_what_it_declares():
    schema = {"type": "object", "required": ["url"]}
    tool = build(description="Reads.", args_schema=schema, idempotent=True).tools["t"]
    assert (tool.spec.description, tool.spec.parameters) == ("Reads.", schema)
    assert (tool.executor.transport, tool.timeout, tool.idempotent) == ("queue", 1800, True)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"queue_binding": "crawls"}, r"queues\[0\].queue_binding: nothing declares.*'crawl'\?"),
        ({"args_schema": {"type": "strin"}}, r"queues\[0\].args_schema: .*not a valid JSON Schema"),
        ({"args_schema": {"$ref": "other.json"}}, r"args_schema: .*not a valid JSON Schema"),
    ],
)
def test_a_wrong_queue_is_a_build_error(fields, problem):
    with pytest.raises(ConfigError, match=problem):
        build(**fields)


def test_an_app_with_an_undeclared_binding_does_not_load(tmp_path, monkeypatch):
    source = "from stepfleet import App\napp = App()\napp.queue_tool('render')"
    (tmp_path / "renders.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigError, match="nothing declares the queue binding 'render'"):
        load_app(Settings(app="renders"))
    assert load_app(Settings(app="renders", queues={"render": "http"})).tools["render"]


async def test_in_a_script_a_binding_without_a_handler_is_an_error_result():
    def respond(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else tool_call("render")

    agent = Agent(model=mock(respond=respond), tools=[App().queue_tool("render")])
    assert (await agent.run("go")).output.startswith("[transport_unavailable]")
