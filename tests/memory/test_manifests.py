import pytest

from stepfleet import App, mock, tool_call
from stepfleet.engine.context import Context
from stepfleet.engine.execution import Execution, RunInfo
from stepfleet.engine.log import MemoryLog
from stepfleet.engine.runtime import Runtime
from stepfleet.identity import ANONYMOUS, Principal
from stepfleet.manifests.build import build_agent
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import ManifestError
from stepfleet.manifests.schema import Manifest
from stepfleet.store.entries import History
from tests.support.fleet import manifest

ON = {"enabled": True}


def build(runtime, **spec):
    written = manifest("helper", model={"id": "m"}, **spec)
    return build_agent(Manifest.model_validate(written), BuildDeps(App(), runtime))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"memory": {"store": "redis"}}, "memory.store: this needs embeddings"),
        ({"session": {"strategy": "semantic:3"}}, "session.strategy: this needs embeddings"),
        ({"procedural_memory": ON}, "procedural_memory.enabled: this needs embeddings"),
        ({"tools_retrieval": ON}, "tools_retrieval.enabled: this needs embeddings"),
        ({"tools_retrieval": ON | {"model": "wordz/a"}}, "model: unknown provider"),
        ({"procedural_memory": ON | {"embedding_model": "fastembed/a/b"}}, "must list it"),
        ({"tools_retrieval": ON | {"model": "words/a"}, "react_mode": "classic"}, "Use dynamic"),
        (
            {"tools_retrieval": ON | {"model": "words/a"}, "limits": {"max_cost_usd": 1}},
            "needs the price of 'words/a'",
        ),
        ({"pattern": "debate", "memory": {"store": "redis"}}, "debate takes none"),
        ({"pattern": "plan_execute", "plan_execute": {"planner_few_shots": 1}}, "needs procedural"),
    ],
)
def test_what_could_not_work_is_refused_when_the_manifest_is_built(spec, words, make_settings):
    with pytest.raises(ManifestError, match=words):
        build(Runtime(make_settings(embedding_model=None), models={"m": mock()}), **spec)


async def test_an_anonymous_caller_has_no_memory(store, make_settings):
    calls = [
        tool_call("memory_remember", text="a"),
        tool_call("memory_recall", query="a"),
        tool_call("recall_procedure", query="a"),
        tool_call("calculator", expression="1"),
    ]
    model, run = mock(replies=[calls, "ok"]), RunInfo("r", "a", Principal("t", "s", (), ANONYMOUS))
    async with Runtime(make_settings(), store, {"m": model}) as runtime:
        agent = build(
            runtime, tools=["calculator"], memory={"store": "redis"}, procedural_memory=ON
        )
        log = MemoryLog(run.id)
        execution = Execution(run, runtime, log, History())
        assert (await execution.drive(agent.call(Context(execution), "hi"))).output == "ok"
    *refused, worked = model.requests[-1].messages[-4:]
    assert all("no memory for an anonymous caller" in result.content for result in refused)
    assert not worked.is_error
    assert not any(b"#procedure" in line for line in log.history.steps)
