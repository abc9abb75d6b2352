import asyncio
import time
from email.utils import formatdate

import pytest

from stepfleet import (
    LLMCall,
    ModelError,
    Parallel,
    RunFailedError,
    mock,
    with_circuit_breaker,
    with_escalation,
    with_fallback,
    with_options,
    with_retry,
)
from tests.support.provider_formats import Says
from tests.support.provider_server import Fails, Raw
from tests.support.redis_server import free_port

LONG = "A long and confident answer, of well over forty characters."
DOWN = ModelError("Down.", retryable=True)


def quick(model, attempts=3):
    return with_retry(model, attempts=attempts, base_seconds=0.001)


async def watched(model):
    """The result, and the text that a client which follows the events is left with."""
    runner, texts = LLMCall(model=model), {}

    def follow(event):
        if event.type == "stream.token":
            texts[event.path] = texts.get(event.path, "") + event.data["text"]
        elif event.type == "stream.reset":
            texts.pop(event.path, None)

    runner.on("stream.*", follow)
    return await runner.run("Go"), "".join(texts.values())


async def failure(model):
    with pytest.raises(RunFailedError) as failed:
        await LLMCall(model=model).run("Go")
    return failed.value


async def test_a_broken_stream_is_tried_again_and_its_text_withdrawn(server, kind):
    model = server.model(kind, Says("Half", stop="drop"), Says("Part", stop="error"), "Whole")
    result, shown = await watched(quick(model))
    assert (result.output, shown, result.usage.model_calls) == ("Whole", "Whole", 3)
    assert result.usage.input_tokens == (300 if kind == "anthropic" else 100)  # all that was told


async def test_retry_is_on_by_default_and_heeds_the_wait_asked_for(server, configure):
    model = server.model("anthropic", Fails(529, headers={"retry-after-ms": "600"}), "Fine")
    assert (await LLMCall(model=model).run("Go")).output == "Fine"
    first, second = server.times(model)
    assert second - first >= 0.6


@pytest.mark.parametrize(
    ("reply", "code", "attempts"),
    [
        *((Fails(status), "provider_error", 3) for status in (408, 409, 500, 503)),
        (Fails(400), "provider_error", 1),
        (Fails(400, headers={"x-should-retry": "true"}), "provider_error", 3),
        (Fails(500, headers={"x-should-retry": "false"}), "provider_error", 1),
        (Fails(429, "Too many tokens for this context window a minute"), "rate_limited", 3),
        (Fails(429, headers={"retry-after": "soon"}), "rate_limited", 3),
        (Fails(429, headers={"retry-after": "inf"}), "rate_limited", 1),
        (Fails(429, headers={"retry-after": formatdate(time.time() + 1e6)}), "rate_limited", 1),
        (Fails(429, code="insufficient_quota"), "provider_error", 1),
        (Fails(400, code="context_length_exceeded"), "context_overflow", 1),
        (Fails(400, "prompt is too long: 9 tokens > 8 maximum"), "context_overflow", 1),
        (Fails(500, "request exceeds the available context size"), "context_overflow", 1),
        (Fails(400, code="content_filter"), "content_filter", 1),
    ],
)
async def test_only_what_may_pass_is_tried_again(server, configure, reply, code, attempts):
    model = server.model("openai-chat", reply)
    error = await failure(quick(model))
    assert (error.code, len(server.requests(model))) == (code, attempts)
    assert reply.message in error.message


async def test_mistakes_in_the_setup_say_what_to_set(server, kind, configure, monkeypatch):
    error = await failure(f"{kind}/nothing")
    assert "nothing does not exist" in error.message and "model's name" in error.message
    monkeypatch.setenv("TEST_KEY", " sk-wrong-secret\n")
    error = await failure(f"{kind}/any")
    assert "401: Incorrect API key" in error.message and "Check TEST_KEY" in error.message
    assert "wrong-secret" not in f"{error!r} {error.__cause__!r}"
    assert error.result.usage.model_calls == 1
    monkeypatch.setenv("TEST_KEY", "sk-“pasted”")
    assert "TEST_KEY has a character" in (await failure(f"{kind}/any")).message
    monkeypatch.delenv("TEST_KEY")
    assert "Set TEST_KEY" in (await failure(with_fallback(mock(), f"{kind}/any"))).message
    configure(api_key_env=None, base_url=f"http://me:hunter2@127.0.0.1:{free_port()}")
    error = await failure(quick(f"{kind}/any"))
    assert f"providers.{kind}.base_url" in error.message and "hunter2" not in error.message


@pytest.mark.parametrize("setting", ["idle_seconds", "timeout_seconds"])
async def test_a_silent_server_times_out(server, configure, setting):
    configure(max_attempts=1, **{setting: 0.1})
    error = await failure(server.model("openai-chat", Raw(b": hello\n\n", then_hang=True)))
    assert error.code == "timeout" and setting in error.message


@pytest.mark.parametrize(("name", "path"), [("openai", "/v1"), ("anthropic", "")])
async def test_built_in_providers_use_their_usual_variables(
    server, configure, monkeypatch, name, path
):
    model = server.model(name, "Hello")
    monkeypatch.delenv("STEPFLEET_PROVIDERS")
    monkeypatch.setenv(f"{name.upper()}_BASE_URL", server.url + path)
    assert f"Set {name.upper()}_API_KEY" in (await failure(model)).message
    monkeypatch.setenv(f"{name.upper()}_API_KEY", "scripted-provider-key")
    monkeypatch.setenv(f"STEPFLEET_PROVIDERS__{name}__MAX_ATTEMPTS", "1")
    assert (await LLMCall(model=model).run("Go")).output == "Hello"


async def test_base_url_env_names_a_variable_that_moves_a_provider(server, configure, monkeypatch):
    configure(base_url=f"http://127.0.0.1:{free_port()}/v1", base_url_env="MOVED", max_attempts=1)
    model = server.model("openai-chat", "Hello")
    assert "MOVED" in (await failure(model)).message
    monkeypatch.setenv("MOVED", f"{server.url}/v1")
    assert (await LLMCall(model=model).run("Go")).output == "Hello"


async def test_a_proxy_is_used(server, configure, monkeypatch):
    # The scripted server answers for any host, so it serves as a plain proxy.
    configure(base_url="http://provider.invalid/v1")
    monkeypatch.setenv("HTTP_PROXY", server.url)
    assert (await LLMCall(model=server.model("anthropic", "Hi")).run("Go")).output == "Hi"

    heard = []

    async def refuse(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 407 Who are you\r\ncontent-length: 0\r\n\r\n")
        writer.close()

    configure(base_url="https://provider.invalid/v1", max_attempts=1)
    async with await asyncio.start_server(refuse, "127.0.0.1", port := free_port()):
        monkeypatch.setenv("HTTPS_PROXY", f"me:hunter2@127.0.0.1:{port}")
        error = await failure("anthropic/any")
    assert heard[0].startswith(b"CONNECT provider.invalid:443") and b"Basic bWU6" in heard[0]
    assert b"scripted-provider-key" not in heard[0]
    assert "407" in error.message and "HTTPS_PROXY" in error.message
    assert "hunter2" not in error.message


async def test_a_fallback_takes_over_rather_than_wait_long(server, configure):
    busy = server.model("openai-chat", Fails(429, headers={"retry-after": "600"}))
    broken = server.model("anthropic", Says("Half", stop="drop"))
    nested = with_fallback(with_fallback(busy, quick(broken, 2)), mock(reply="Spare"))
    result, shown = await watched(nested)
    assert (result.output, shown, result.usage.model_calls) == ("Spare", "Spare", 4)


async def test_when_all_fail_each_reason_is_given():
    models = [mock(reply=ModelError(f"{name} is down.")) for name in "AB"]
    error = await failure(with_fallback(*models))
    assert error.message == "B is down. Before that: A is down."


async def test_nested_retries_do_not_multiply_and_cover_any_exception():
    first, second = mock(reply=DOWN), mock(replies=[DOWN, ConnectionError(), "Up"])
    assert (await LLMCall(model=quick(with_fallback(first, second))).run("Go")).output == "Up"
    assert len(first.requests) == len(second.requests) == 3


async def test_a_breaker_opens_tries_once_and_closes(monkeypatch):
    inner = mock(replies=[ModelError("A bad request."), DOWN, DOWN, DOWN, "Up", DOWN, "Up"])
    model = quick(with_circuit_breaker(inner, failures=2, cooldown_seconds=1000), attempts=1)
    now, real = [0], time.monotonic
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: real() + now[0])})
    monkeypatch.setattr("stepfleet.models.breaker.time", clock)

    async def outcomes(count):
        runner = LLMCall(model=with_fallback(model, mock(reply="Spare")))
        return [((await runner.run("Go")).output, len(inner.requests)) for _ in range(count)]

    assert await outcomes(4) == [("Spare", 1), ("Spare", 2), ("Spare", 3), ("Spare", 3)]
    assert (await failure(model)).code == "circuit_open"
    now[0] += 1001
    assert await outcomes(2) == [("Spare", 4), ("Spare", 4)]
    now[0] += 1001
    assert await outcomes(3) == [("Up", 5), ("Spare", 6), ("Up", 7)]


@pytest.mark.parametrize(
    ("first", "final"), [(LONG, LONG), ("Maybe.", "Sure"), (f"I’m NOT sure. {LONG}", "Sure")]
)
async def test_a_weak_answer_is_escalated(first, final):
    result, shown = await watched(with_escalation(mock(reply=first), mock(reply="Sure")))
    assert result.output == shown == final


async def test_limits_hold_in_a_script(server, configure):
    configure(max_concurrency=2, requests_per_minute=1200)
    model = server.model("openai-chat", Says("Hi", delay=0.15))
    started = time.monotonic()
    await Parallel({str(n): LLMCall(model=model) for n in range(5)}, merge=len).run("Go")
    assert server.most_at_once(model) <= 2 and server.times(model)[-1] - started >= 0.3


@pytest.mark.parametrize(
    "make",
    [
        lambda: with_retry("a/b", attempts=0),
        lambda: with_retry("a/b", base_seconds=-1),
        lambda: with_fallback("a/b"),
        lambda: with_fallback("a/b", ["c/d"]),
        lambda: with_circuit_breaker("a/b", failures=0),
        lambda: with_options("a/b", thinking_budget=5),
        lambda: with_escalation("a/b", "c/d", low_confidence_markers="unsure"),
    ],
)
def test_wrong_options_fail_at_once(make):
    with pytest.raises(ValueError):
        make()
