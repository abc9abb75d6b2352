"""What each format sends and reads. The server holds both to the official SDKs' types."""

import json

import pytest
from pydantic import BaseModel, ConfigDict

from stepfleet import (
    Agent,
    LLMCall,
    Message,
    RunFailedError,
    ToolCall,
    calculator,
    image,
    with_fallback,
    with_options,
)
from tests.support.model_server import API_KEY, call, script
from tests.support.provider_formats import FORMATS, Says
from tests.support.provider_server import KINDS, Fails
from tests.support.sdk_types import conform

SUM = call("calculator", expression="1+1")
PNG = b"\x89PNG\r\n\x1a\n and so on"


def sent(server, model, index=-1):
    return json.dumps(server.requests(model)[index], ensure_ascii=False)


async def test_a_streamed_tool_loop(server, kind):
    calls = [SUM, call("calculator", expression="20+22")]
    model = server.model(kind, Says("Adding.", calls), Says("It is 42 ✓", cached=60))
    agent, tokens = Agent(model=model, system="Be exact.", tools=[calculator]), []
    agent.on("stream.token", lambda event: tokens.append(event.data["text"]))
    result = await agent.run("Add")
    assert (result.output, "".join(tokens)) == ("It is 42 ✓", "Adding.It is 42 ✓")
    usage = result.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == (200, 20, 60)
    assert all(part in sent(server, model) for part in ('"42"', "Be exact.", "Adding."))
    assert not {"temperature", "thinking", "cache_control"} & set(server.requests(model)[0])


async def test_options_reach_the_provider(server, kind):
    model = server.model(kind, "Yes")
    tuned = with_options(model, cache=True, thinking_budget=2000)
    await LLMCall(model=tuned, system="Be exact.", max_tokens=3000).run("Well?")
    expected = {
        "openai-chat": {"max_tokens": 3000, "reasoning_effort": "low"},
        "openai-responses": {"max_output_tokens": 3000, "reasoning": {"effort": "low"}},
        "anthropic": {"max_tokens": 3000, "thinking": {"type": "enabled", "budget_tokens": 2000}},
    }[kind]
    body = server.requests(model)[0]
    assert expected.items() <= body.items()
    assert body.get("prompt_cache_key") or body["cache_control"] == {"type": "ephemeral"}

    server.lenient.add(body["model"])  # Anthropic's SDK has dropped it; older models take it
    await LLMCall(model=model, temperature=0).run("Well?")
    assert server.requests(model)[1]["temperature"] == 0


async def test_images(server, kind, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    images = (image(tmp_path / "a.png"), image("https://pictures.invalid/b.jpg"))
    model = server.model(kind, "Two cats")
    await LLMCall(model=model).run(Message("user", "What?", images=images))
    assert all(x in sent(server, model) for x in ("image/png", "iVBORw0KG", "b.jpg", "What?"))


@pytest.mark.parametrize("source", ["cat.png", "file:///etc/passwd", b"%PDF", "data:image/png;,"])
def test_what_is_no_image_is_refused(source):
    with pytest.raises(ValueError, match="an image"):
        image(source)


async def test_an_untidy_history_is_made_valid(server, kind):
    history = [
        Message("assistant", "Welcome."),
        Message("user", ""),
        Message("system", "A summary."),
        Message("assistant", " ", (ToolCall("lookup", "", "a"),)),
        Message("tool", "", tool_call_id="a"),
        Message("user", "And?"),
        Message("assistant", ""),
        Message("user", "Hello?"),
    ]
    assert (await LLMCall(model=server.model(kind, "Fine")).run(history)).output == "Fine"


async def test_empty_broken_and_cut_arguments(server, kind):
    ran = []

    def ping(host: str = "here") -> str:
        ran.append(host)
        return "pong"

    model = server.model(
        kind,
        Says(calls=[{"name": "ping", "arguments": ""}]),
        Says(calls=[{"name": "ping", "arguments": '{"host": "bro'}]),
        Says(calls=[call("ping", host="cut")], stop="max_tokens"),
        Says(calls=[call("multi_tool_use.parallel <|x|>" * 3), call("")]),
        "Done",
    )
    assert (await Agent(model=model, tools=[ping]).run("Go")).output == "Done"
    assert ran == ["here"]
    for index, told in enumerate(("pong", "not JSON", "cut off", "There is no tool"), 1):
        assert told in sent(server, model, index)
        assert told not in sent(server, model, index - 1)


@pytest.mark.parametrize("stop", ["max_tokens", "refusal", "content_filter"])
async def test_an_answer_that_was_stopped_is_named(server, kind, stop):
    if kind == "anthropic" and stop == "content_filter":
        stop = "refusal"  # its filter's reason
    with pytest.raises(RunFailedError) as failed:
        await LLMCall(model=server.model(kind, Says("Half an", stop=stop))).run("Go")
    assert (failed.value.code, failed.value.result.output) == (stop, "Half an")


@pytest.mark.parametrize("kind", ["anthropic", "openai-responses"], indirect=True)
async def test_thinking_goes_back_but_into_no_event(server, kind):
    replies = [Says("Adding.", [SUM], thinking=f"private {n}") for n in (1, 2)]
    model, events = server.model(kind, *replies, "Done"), []
    agent = Agent(model=with_options(model, thinking_budget=1024), tools=[calculator])
    agent.on("*", events.append)
    await agent.run("Add")
    last = sent(server, model)
    assert last.index("private 1") < last.index("Adding.") < last.index("private 2")
    assert ("budget_tokens" if kind == "anthropic" else "commentary") in last
    assert events and "private" not in repr(events)


async def test_thinking_is_dropped_once_what_came_before_it_has_changed(server, configure):
    replies = [Says(calls=[SUM], thinking=f"private {n}") for n in (1, 2)]
    model, prompts = server.model("anthropic", *replies, "Done"), iter(["Old", "New", "New"])
    thinker = with_options(model, thinking_budget=1024)
    await Agent(model=thinker, system=lambda turn: next(prompts), tools=[calculator]).run("Add")
    assert "private 1" not in sent(server, model) and "private 2" in sent(server, model)


@pytest.mark.parametrize("other", KINDS)
async def test_a_conversation_changes_provider_and_back(server, kind, other):
    thinks = Says("Adding.", [SUM], thinking="private")
    first = server.model(kind, thinks, Fails(400), "Done")
    second = server.model(other, Says("Again.", [SUM], thinking="other thoughts"))
    model = with_options(with_fallback(first, second), thinking_budget=1024)
    assert (await Agent(model=model, tools=[calculator]).run("Add")).output == "Done"
    assert "Adding." in sent(server, second) and "private" not in sent(server, second)
    assert "Again." in sent(server, first) and "other thoughts" not in sent(server, first)


async def test_a_server_enforces_the_output_schema_unless_it_refuses_to(server, kind):
    class Total(BaseModel):
        model_config = ConfigDict(extra="forbid")
        total: int

    field = {"openai-chat": "response_format", "openai-responses": "text"}.get(
        kind, "output_config"
    )
    refusal = Fails(400, f"{field}.format is unavailable")
    model = server.model(kind, refusal, '{"total": 2}')
    assert (await LLMCall(model=model, output=Total).run("Add")).output == {"total": 2}
    await Agent(model=model, output=Total, tools=[calculator]).run("Add")
    assert [field in body for body in server.requests(model)] == [True, False, False]


@pytest.mark.parametrize(
    ("kind", "refusal", "instead"),
    [
        ("openai-chat", "Use 'max_completion_tokens' instead.", "max_completion_tokens"),
        ("anthropic", '"thinking.type.enabled" is not supported for this model.', "adaptive"),
    ],
    indirect=["kind"],
)
async def test_a_newer_models_way_is_learnt_once(server, kind, refusal, instead):
    model = server.model(kind, Fails(400, refusal), Says(calls=[SUM]), "Done")
    thinker = with_options(model, thinking_budget=1024)
    await Agent(model=thinker, max_tokens=2000, tools=[calculator]).run("Add")
    assert [instead in sent(server, model, index) for index in range(3)] == [False, True, True]


async def test_a_provider_and_a_short_name_from_the_settings_file(
    model_server, tmp_path, configure
):
    (tmp_path / ".env").write_text(f"MY_KEY={API_KEY}\n")
    (tmp_path / "stepfleet.toml").write_text(
        f'[providers.local]\nkind = "openai-chat"\nbase_url = "{model_server.url}/"\n'
        'api_key_env = "MY_KEY"\n[models]\nfast = "local/org/small"\n'
    )
    result = await Agent(model="fast", tools=[calculator]).run(script(SUM, "It is {results}"))
    assert (result.output, model_server.requests[0]["model"]) == ("It is 2", "org/small")


@pytest.mark.parametrize(
    "wrong", [{"content": [{"type": "text"}]}, {"content": "x", "tool_calls": []}, {"content": 1}]
)
def test_the_check_against_the_sdk_can_fail(wrong):
    body = {"model": "m", "stream": True, "max_tokens": 1, "messages": [{"role": "user", **wrong}]}
    for name in ("openai-chat", "anthropic"):
        with pytest.raises(AssertionError, match=r"body\.messages\.0"):
            conform(body, FORMATS[name].request_type())
