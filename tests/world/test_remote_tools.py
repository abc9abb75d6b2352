"""What container, sandbox and browser tools send, and what the model reads of each answer."""

import asyncio
import base64
import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest
from aiohttp import web

from stepfleet import App, ConfigError, RunError
from stepfleet.engine.runtime import Runtime
from stepfleet.manifests.build import build_agent
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.schema import Manifest
from stepfleet.runners.runner import run_in_process
from stepfleet.settings import Settings
from tests.support.clock import LIMIT_SECONDS, timed_out
from tests.support.fleet import ROOT, manifest
from tests.support.model_server import API_KEY, ModelServer, call, script
from tests.support.redis_server import free_port
from tests.support.services import SERVICE_TOKEN, site
from tests.support.waiting import until


@pytest.fixture(scope="module")
def model():
    server = ModelServer()
    yield server
    server.stop()


@pytest.fixture
def far():
    """A service that answers as its arguments say, and an OAuth server."""
    state = SimpleNamespace(calls=[], issued=[], revoked=set(), hung_up=[], expires_in=3600)

    async def answer(request):
        if request.path == "/token":
            form = dict(await request.post())
            client = base64.b64decode(request.headers["authorization"].removeprefix("Basic "))
            if client != b"shop:s%3Acret" or form["grant_type"] != "client_credentials":
                return web.json_response({"error": "invalid_client"}, status=401)
            state.issued.append(f"issued-{len(state.issued)}-for-{form['scope']}")
            issued = {"access_token": state.issued[-1], "expires_in": state.expires_in}
            return web.json_response({**issued, "token_type": "Bearer"})
        body, token = await request.json(), request.headers.get("authorization", "")[7:]
        state.calls.append(SimpleNamespace(path=request.path, body=body, token=token))
        asked = body.get("arguments", {})
        if token in state.revoked or "all" in state.revoked:
            return web.Response(status=401, text=f"refused {token}")
        if asked.get("drop"):
            request.transport.abort()
        try:
            await asyncio.sleep(asked.get("sleep", 0))
        except asyncio.CancelledError:
            state.hung_up.append(request.path)
            raise
        answer = asked.get("answer", {"content": "done"})
        return web.json_response(answer, status=asked.get("status", 200))

    with site(answer) as state.url:
        yield state


@pytest.fixture
def ask(model, far, monkeypatch):
    """Runs a manifest in this process, and gives its tools' results."""
    for name, value in (("TEST_KEY", API_KEY), ("STATIC", "static-token"), ("SECRET", "s:cret")):
        monkeypatch.setenv(name, value)
    tied = {"hosts": [far.url.removeprefix("http://")], "tenants": ["acme"]}
    oauth = {"token_url": f"{far.url}/token", "client_id": "shop", "client_secret_env": "SECRET"}
    provider = {"kind": "openai-chat", "base_url": model.url, "api_key_env": "TEST_KEY"}
    settings = {
        "default_model": "test/scripted",
        "providers": {"test": provider},
        "service_token": SERVICE_TOKEN,
        "outbound": {"allow_hosts": ["127.0.0.1"]},
        "bindings": {
            "box": {"url": far.url, "tenants": ["acme"]},
            "theirs": {"url": far.url, "credential": "static"},
        },
        "credentials": {
            "static": {**tied, "token_env": "STATIC"},
            "oauth": {**tied, **oauth, "scopes": ["a", "b"]},
        },
    }

    async def ask(*turns, tenant="acme", **spec):
        async with Runtime(Settings(**settings)) as runtime:
            deps = BuildDeps(App(), runtime, tenant)
            agent = build_agent(Manifest.model_validate(manifest("a", **spec)), deps)
            result = await run_in_process(agent, script(*turns, "{results}"), runtime)
            return result.output.split("|")

    return ask


def container(far, **fields):
    return {"containers": [{"name": "t", "gateway_url": f"{far.url}/run", "image": "i", **fields}]}


async def test_each_transport_sends_its_contract(ask, far, model):
    schema = {"type": "object", "properties": {"q": {"type": "string"}}}
    await ask(
        [call("t", q="x"), call("t", q=1)],
        call("sh", command="ls"),
        call("look", url="https://example.com", options={"text": True}),
        **container(far, container_tool_name="inner", args_schema=schema, description="Find."),
        sandboxes=[
            {"name": "sh", "binding": "box", "sandbox_tool_name": "exec", "path_prefix": "/v1/"}
        ],
        browser_tools=[{"name": "look", "binding": "theirs", "op": "links", "timeout_ms": 5000}],
    )
    run, shell, look = far.calls
    assert (run.path, run.token) == ("/run", "")
    assert run.body == {"image": "i", "tool": "inner", "arguments": {"q": "x"}}
    terms = {"session": shell.body["session"], "timeout_ms": 60_000}
    assert (shell.path, shell.token) == ("/v1/exec", SERVICE_TOKEN)
    assert shell.body == {"tool": "exec", "arguments": {"command": "ls"}, **terms}
    assert (look.path, look.token) == ("/links", "static-token")
    visit = {"url": "https://example.com", "options": {"text": True}}
    assert look.body == {**visit, **terms, "timeout_ms": 5000}
    shown = {each["function"]["name"]: each["function"] for each in model.requests[-1]["tools"]}
    assert (shown["t"]["parameters"], shown["t"]["description"]) == (schema, "Find.")
    assert shown["sh"]["parameters"]["required"] == ["command"]


async def test_a_number_too_large_is_not_sent_on(ask, far):
    [result] = await ask({"name": "t", "arguments": '{"n": 1e999}'}, **container(far))
    assert (result, far.calls) == ("[invalid_arguments] n: must be a finite number.", [])


async def test_each_kind_of_answer_has_its_result(ask, far):
    image = {"content": "AAEC", "encoding": "base64", "media_type": "image/png"}
    cases = [
        ({"answer": {"content": {"a": 1}, "stderr": "note"}}, r'{"a":1}\n\[stderr\]\nnote'),
        ({"answer": {"content": "x", "exit_code": 2}}, r"\[provider_error\] Exit code 2.\nx"),
        ({"answer": image}, r"\[artifact art_\w+: image/png, 3 bytes"),
        ({"answer": image | {"content": "AAEC\r\nAAEC\n"}}, r"\[artifact art_\w+: \S+ 6 bytes"),
        ({"answer": image | {"content": "-__-AAEC"}}, r"\[provider_error\] .* in base64"),
        ({"answer": {"content": "x" * 8001}}, r"\[artifact art_\w+: 8001 characters.*\nx{200}$"),
        ({"answer": {}}, r"\[provider_error\] The tool ran, but .* content: this field"),
        ({"status": 429}, r"\[rate_limited\]"),
        ({"status": 500}, r"\[provider_error\] HTTP status 500"),
        ({"status": 504, "answer": {"code": "timeout", "detail": "late"}}, r"\[timeout\] late"),
    ]
    results = await ask([call("t", **asked) for asked, _ in cases], **container(far))
    for (_, expected), result in zip(cases, results, strict=True):
        assert re.match(expected, result), result


@pytest.mark.parametrize(
    ("asked", "if_idempotent"),
    [
        ({"drop": True}, "transport_unavailable"),
        ({"status": 502}, "transport_unavailable"),
        ({"sleep": 600}, "timeout"),
    ],
)
async def test_a_lost_call_is_repeated_only_if_that_is_safe(ask, far, asked, if_idempotent):
    def ask_twice(**fields):
        far.calls.clear()
        spec = container(far, timeout_ms=LIMIT_SECONDS * 1000, **fields)
        asking = ask(call("t", **asked), call("t"), **spec)
        return timed_out(asking, lambda: far.calls) if "sleep" in asked else asking

    assert [result.split()[0] for result in await ask_twice()] == ["[outcome_unknown]"] * 2
    assert len(far.calls) == 1
    if "sleep" in asked:
        until(lambda: far.hung_up)
    results = await ask_twice(idempotent=True)
    assert [result.split()[0] for result in results] == [f"[{if_idempotent}]", "done"]


async def test_an_answer_past_the_bound_is_refused_and_the_tool_stays_usable(ask, far, monkeypatch):
    monkeypatch.setattr("stepfleet.tools.remote.endpoint.MAX_ANSWER_BYTES", 100)
    results = await ask(call("t", answer={"content": "x" * 100}), call("t"), **container(far))
    assert [result[:30] for result in results] == ["[resource_limit] The tool ran.", "done"]


async def test_a_service_that_is_down_is_known_not_to_have_run(ask, far):
    down = container(far, gateway_url=f"http://127.0.0.1:{free_port()}")
    results = await ask(call("t"), call("t"), **down)
    assert [result.split()[0] for result in results] == ["[transport_unavailable]"] * 2
    down["containers"][0]["fatal"] = True
    with pytest.raises(RunError, match="cannot be reached"):
        await ask(call("t"), **down)


async def test_an_oauth_token_is_shared_and_is_renewed_once_when_refused(ask, far):
    spec = container(far, auth="oauth")
    far.revoked.add("issued-0-for-a b")
    assert await ask([call("t")] * 5, call("t"), **spec) == ["done"] * 6
    assert far.issued == ["issued-0-for-a b", "issued-1-for-a b"]

    far.expires_in = 0
    await ask(call("t", sleep=0.01), call("t"), **spec)
    assert len(far.issued) == 4

    far.revoked.add("all")
    far.calls.clear()
    assert await ask(call("t"), **spec) == [
        "[permission_denied] HTTP status 401: refused [redacted]"
    ]
    assert len(far.calls) == 2


async def test_a_credential_that_cannot_be_had_sends_nothing(ask, far, monkeypatch):
    monkeypatch.setenv("SECRET", "wrong")
    monkeypatch.delenv("STATIC")
    assert "HTTP status 401" in (await ask(call("t"), **container(far, auth="oauth")))[0]
    assert "STATIC must be set" in (await ask(call("t"), **container(far, auth="static")))[0]
    assert far.calls == []


async def test_a_manifest_gets_only_what_the_operator_gave_its_tenant(ask, far):
    def only(*providers):
        return {"auth": {"outbound": {"providers": list(providers)}}}

    box = {"name": "exec", "binding": "box"}
    elsewhere = {"auth": "static", "gateway_url": f"http://127.0.0.1:{free_port()}/run"}
    for spec, told in [
        ({**container(far, auth="static"), "tenant": "other"}, "auth: no credential 'static'"),
        (container(far, **elsewhere), "auth: the credential 'static' may not be sent"),
        (container(far, gateway_url="http://localhost/run"), "gateway_url: localhost is not"),
        ({"sandboxes": [box], "tenant": "other"}, "binding: unknown binding 'box'"),
        ({**container(far, auth="static"), **only("oauth")}, "not in spec.auth.outbound"),
        (container(far, args_schema={"type": "thing"}), "args_schema: not a valid"),
        (only("oath"), "Did you mean 'oauth'?"),
    ]:
        with pytest.raises(ConfigError, match=re.escape(told)):
            await ask(**spec)
    with pytest.raises(ValueError, match="path_prefix"):
        await ask(sandboxes=[{**box, "path_prefix": "/../admin"}])
    assert await ask(call("t"), **container(far, auth="static"), **only("static")) == ["done"]


async def test_the_example_gateway_serves_a_call(ask, far, tmp_path):
    engine = tmp_path / "engine"  # stands in for docker: shows its command line and its input
    engine.write_text('#!/bin/sh\necho "$@"; cat\n')
    engine.chmod(0o755)
    port = free_port()
    env = {"GATEWAY_TOKEN": SERVICE_TOKEN, "GATEWAY_IMAGES": "i", "GATEWAY_ENGINE": str(engine)}
    command = [sys.executable, "-u", ROOT / "examples/container_gateway/gateway.py", str(port)]
    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE) as gateway:
        try:
            assert b"Running" in gateway.stdout.readline()
            url = f"http://127.0.0.1:{port}/run"
            (refused,) = await ask(call("t"), **container(far, gateway_url=url))
            assert refused == "[permission_denied] The token is wrong."
            headers = {"authorization": f"Bearer {SERVICE_TOKEN}"}
            body = {"image": "i", "tool": "t", "arguments": {"q": 1}}
            line, given = httpx.post(url, json=body, headers=headers).json()["content"].split("\n")
            assert re.fullmatch(r"run --rm -i .*--network=none .* i t", line)
            assert json.loads(given) == {"q": 1}
            assert httpx.post(url, json={**body, "image": "x"}, headers=headers).status_code == 403
        finally:
            gateway.kill()
