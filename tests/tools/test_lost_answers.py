"""A tool's own HTTP client fails against real sockets on loopback."""

import socket
import threading
from contextlib import suppress

import aiohttp
import httpx
import pytest
import requests

from stepfleet import Agent, mock, tool, tool_call
from tests.support.redis_server import free_port


def with_socket(url):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=0.2) as link:
        link.sendall(b"GET / HTTP/1.1\r\n\r\n")
        if not link.recv(1):
            raise ConnectionResetError


def with_httpx(url):
    httpx.post(url, timeout=0.2, verify=False, trust_env=False)


def with_requests(url):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, timeout=0.2)


async def with_aiohttp(url):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=0.2)) as session:
        await session.post(url)


def with_an_sdk(url):
    try:
        with_httpx(url)
    except httpx.HTTPError as error:
        raise RuntimeError("the SDK's own") from error


@pytest.fixture(scope="module")
def ports():
    def hang_up(listener):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as link:
                    link.recv(65536)

    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        socket.create_server(("127.0.0.1", 0)) as rude,
    ):
        threading.Thread(target=hang_up, args=(rude,), daemon=True).start()
        yield {
            "silent": silent.getsockname()[1],
            "rude": rude.getsockname()[1],
            "closed": free_port(),
        }


async def result_of(client, port, **options):
    def respond(request):
        last = request.messages[-1]
        return (
            last.content
            if last.role == "tool"
            else tool_call("pay", url=f"http://127.0.0.1:{port}")
        )

    agent = Agent(model=mock(respond=respond), tools=[tool(client, name="pay", **options)])
    return (await agent.run("go")).output


@pytest.mark.parametrize(
    "client", [with_socket, with_httpx, with_requests, with_aiohttp, with_an_sdk]
)
@pytest.mark.parametrize(
    ("server", "code"),
    [("silent", "outcome_unknown"), ("rude", "outcome_unknown"), ("closed", "internal")],
)
async def test_the_outcome_is_unknown_if_the_request_may_have_arrived(ports, client, server, code):
    assert (await result_of(client, ports[server])).startswith(f"[{code}]")


async def test_an_idempotent_tool_may_simply_be_called_again(ports):
    assert (await result_of(with_httpx, ports["rude"], idempotent=True)).startswith("[internal]")
