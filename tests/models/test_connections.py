"""How a provider is reached, and what is said when it cannot be."""

import asyncio

import pytest

from stepfleet import LLMCall, RunFailedError
from tests.support.provider_server import Fails
from tests.support.redis_server import free_port


async def failure(model):
    with pytest.raises(RunFailedError) as failed:
        await asyncio.wait_for(LLMCall(model=model).run("Go"), 8)  # under the default wait
    return failed.value


async def test_a_connection_is_given_up_after_connect_seconds(configure):
    async def never_shake_hands(reader, writer):
        await reader.read()
        writer.close()

    async with await asyncio.start_server(never_shake_hands, "127.0.0.1", port := free_port()):
        configure(base_url=f"https://127.0.0.1:{port}/v1", connect_seconds=0.1, max_attempts=1)
        error = await failure("openai-chat/any")
    assert "no connection within 0.1 s" in error.message
    assert "providers.openai-chat.connect_seconds" in error.message


@pytest.mark.parametrize(
    ("listed", "direct"),
    [
        ("*", True),
        ("other.test, .CORP.test", True),
        ("llm.corp.test:{port}", True),
        ("llm.corp.test:1", False),
        ("orp.test", False),
    ],
)
async def test_a_host_in_no_proxy_is_dialled_directly(
    server, configure, monkeypatch, listed, direct
):
    async def resolve(_, port, **options):
        return await look_up("127.0.0.1", port, **options)

    loop, port = asyncio.get_running_loop(), server.url.rpartition(":")[2]
    look_up = loop.getaddrinfo
    monkeypatch.setattr(loop, "getaddrinfo", resolve)
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{free_port()}")
    monkeypatch.setenv("NO_PROXY", listed.format(port=port))
    configure(base_url=f"http://llm.corp.test:{port}/v1", max_attempts=1)
    model = server.model("openai-chat", "Hi")
    if direct:
        assert (await LLMCall(model=model).run("Go")).output == "Hi"
    else:
        assert "HTTP_PROXY" in (await failure(model)).message


@pytest.mark.parametrize("proxy", ["socks5://me:hunter2@{}", "ftp://me:hunter2@{}", "{}x"])
async def test_a_proxy_that_cannot_be_used_is_named(configure, monkeypatch, proxy):
    configure(base_url="http://provider.invalid/v1", max_attempts=1)
    monkeypatch.setenv("HTTP_PROXY", proxy.format(f"127.0.0.1:{free_port()}"))
    error = await failure("openai-chat/any")
    assert error.code == "invalid_config", error.message
    assert "HTTP_PROXY" in error.message and "hunter2" not in error.message


async def test_a_misspelt_price_list_costs_no_call(server, configure):
    configure(price_list="opnai")
    await failure(model := server.model("openai-chat", "Hi"))
    assert not server.requests(model)


async def test_an_endless_wait_is_not_kept(server, configure):
    model = server.model("anthropic", Fails(429, headers={"retry-after": "1e999"}))
    assert (await failure(model)).code == "rate_limited"


async def test_a_query_in_the_address_stays_a_query(server, kind, configure):
    configure(base_url=f"{server.url}/v1/?api-version=preview")
    assert (await LLMCall(model=server.model(kind, "Hi")).run("Go")).output == "Hi"


async def test_a_password_beside_a_key_is_refused_at_once(server, configure):
    configure(base_url=server.url.replace("//", "//me:hunter2@") + "/v1")
    error = await failure("openai-chat/any")
    assert error.code == "invalid_config" and "api_key_env" in error.message
    assert "hunter2" not in error.message
