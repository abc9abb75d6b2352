"""The classifier is tested on text alone. Only servers that a test starts are ever dialled."""

import socket
from ipaddress import IPv6Address, ip_address

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from stepfleet.addresses import AddressGuard, BlockedAddressError, is_public
from stepfleet.engine.runtime import Runtime
from stepfleet.settings import Settings

NOT_PUBLIC = """
0.0.0.0 127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 169.254.1.1 168.63.129.16 192.0.0.192
198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fec0::1 fd00::1 ff0e::1 ::127.0.0.1
::ffff:100.64.0.1 64:ff9b::7f00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1
"""


def test_only_internet_hosts_are_public():
    assert [text for text in NOT_PUBLIC.split() if is_public(ip_address(text))] == []
    assert all(is_public(ip_address(text)) for text in ("93.184.216.34", "2606:2800:220:1::1"))


@given(st.ip_addresses(v=4))
def test_an_address_wrapped_in_ipv6_is_judged_as_itself(address):
    for prefix in ("::ffff:", "64:ff9b::"):
        assert is_public(IPv6Address(f"{prefix}{address}")) == is_public(address)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://example.com/", "Use https"),
        ("https://127.0.0.1/", "not a public"),
        ("https://[::ffff:10.0.0.1]/", "not a public"),
        ("https://App.LocalHost./", "not a public"),
        ("https://2130706433/", "usual form"),
        ("https://0x7f.1/", "usual form"),
        ("https://１２７.0.0.1/", "usual form"),
        ("https://user:secret@example.com/", "password"),
        ("https://example.com\\@10.0.0.1/", "backslash"),
        ("https://example.com/\r\nx: y", "control character"),
        ("https://example.com:port/", "Port"),
        ("file:///tmp/x", "https://"),
        ("example.com", "https://"),
        pytest.param("https://example.com/" + "a" * 9000, "longer than", id="long"),
    ],
)
def test_a_url_is_refused_with_its_cause(url, cause):
    with pytest.raises(BlockedAddressError, match=cause):
        AddressGuard().check_url(url)


@pytest.mark.parametrize(
    ("entry", "inside", "outside"),
    [
        ("Billing", "http://billing.:81/", "http://billing.example/"),
        ("*.corp.example", "http://a.b.corp.example/", "http://notcorp.example/"),
        ("10.0.0.0/8", "http://10.9.9.9/", "http://172.16.0.1/"),
        ("127.0.0.1:9000", "http://127.0.0.1:9000/", "http://127.0.0.1:9001/"),
        ("::1", "http://[::1]/", "http://[::2]/"),
        ("[fd00::/8]:80", "http://[fd00::1]/", "https://[fd00::1]/"),
    ],
)
def test_an_entry_allows_what_it_names_and_no_more(entry, inside, outside):
    guard = AddressGuard([entry])
    guard.check_url(inside)
    guard.check_url("https://bücher.example/a?b=c")
    with pytest.raises(BlockedAddressError):
        guard.check_url(outside)


@pytest.mark.parametrize("entry", ["http://billing", "*", "", "10.0.0.1/8", "a b"])
def test_a_wrong_entry_is_a_settings_error(entry):
    with pytest.raises(ValidationError, match="must be a name"):
        Settings(outbound={"allow_hosts": [entry]})


@pytest.fixture
async def server(monkeypatch):
    """A loopback server, which every name resolves to."""
    requests = []

    async def answer(request):
        requests.append(request.path)
        if request.path == "/moved":
            return web.Response(status=302, headers={"location": f"http://other.test:{port}/"})
        return web.Response()

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    port = runner.addresses[0][1]
    found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
    yield port, requests
    await runner.cleanup()


async def status(outbound, url):
    response = await outbound.send("GET", url, headers={}, idle_seconds=5)
    await response.aclose()
    return response.status_code


async def test_a_private_address_is_never_dialled_by_number_or_by_name(server):
    port, requests = server
    async with Runtime(Settings()) as runtime:
        assert await status(runtime.outbound, f"http://127.0.0.1:{port}/trusted") == 200
        with pytest.raises(BlockedAddressError, match="not a public"):
            await status(runtime.guarded, f"http://127.0.0.1:{port}/")
        with pytest.raises(BlockedAddressError, match="does not resolve to a public"):
            await status(runtime.guarded, f"https://inside.test:{port}/")
    assert requests == ["/trusted"]


async def test_a_listed_name_is_reached_and_cannot_redirect_elsewhere(server):
    port, requests = server
    async with Runtime(Settings(outbound={"allow_hosts": ["inside.test"]})) as runtime:
        assert await status(runtime.guarded, f"http://inside.test:{port}/moved") == 302
        with pytest.raises(BlockedAddressError):
            await runtime.guarded.session.get(f"http://inside.test:{port}/moved")
    assert requests == ["/moved", "/moved"]
