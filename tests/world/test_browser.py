import asyncio
import base64
import struct
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock
from urllib.parse import quote, urlsplit

import psutil
import pytest
from aiohttp import web
from playwright.async_api import Error

from stepfleet.errors import ConfigError
from stepfleet_consumers.browser import main
from stepfleet_consumers.browser.chromium import Context
from tests.support.services import site, tool_service
from tests.support.waiting import until

SHOP = """<!doctype html><title>Shop</title><body style="height: 1500px; margin: 0">
<a href="/a">a</a><a href="/a">again</a><a href="javascript:void(0)">none</a><script>
fetch('/data').then(r => r.json()).then(d => document.body.append(`Total: ${d.price * 3}`))
</script>"""


@pytest.fixture(scope="module")
def world():
    """The browser, a site that it may reach, and one that it may not."""
    reached = []

    async def private(request):
        reached.append(request.path)
        return web.Response(text="private")

    async def public(request):
        if request.path == "/data":
            return web.json_response({"price": 14})
        if request.path == "/redirect":
            raise web.HTTPFound(request.query["to"])
        if request.path == "/slow":
            await asyncio.sleep(60)
        if request.path == "/missing":
            raise web.HTTPNotFound
        return web.Response(text=request.query.get("html", SHOP), content_type="text/html")

    with ExitStack() as stack:
        url, refused = stack.enter_context(site(public)), stack.enter_context(site(private))
        outbound = {"allow_hosts": [url.removeprefix("http://")]}
        service = tool_service(main, outbound=outbound, browser={"max_sessions": 2})
        client = stack.enter_context(service)
        yield SimpleNamespace(client=client, url=url, refused=refused, reached=reached)


@pytest.fixture
def visit(world):
    def visit(op, path="/", html=None, session="acme:one", timeout_ms=60_000, **options):
        url = world.url + path if path.startswith("/") else path
        url += f"?html={quote(html)}" if html else ""
        body = {"url": url, "options": options, "session": session, "timeout_ms": timeout_ms}
        return world.client.post(f"/{op}", json=body)

    yield visit
    assert world.reached == []


def png_size(data_url):
    return struct.unpack(">II", base64.b64decode(data_url.rpartition(",")[2])[16:24])


def test_only_holders_of_the_token_are_served(world):
    assert world.client.post("/content", headers={"authorization": "Bearer x"}).status_code == 401


def test_all_six_ops(visit, world):
    assert "Total: 42</body>" in visit("content").text
    assert visit("links").json() == [f"{world.url}/a"]
    snapshot = visit("snapshot", text=True, width=400, height=300).json()
    assert snapshot["html"] == "aagainnoneTotal: 42"
    assert png_size(snapshot["screenshot_base64"]) == (400, 300)
    assert png_size(visit("screenshot", full_page=True).text) == (1280, 1500)
    kind, _, pdf = visit("pdf").text.partition(",")
    assert (kind, base64.b64decode(pdf)[:5]) == ("data:application/pdf;base64", b"%PDF-")
    assert visit("json", "/redirect?to=/data").json() == {"price": 14}


def test_it_waits_for_a_selector(visit):
    late = "<body><script>setTimeout(() => document.body.innerHTML = '<p>late', 600)</script>"
    assert visit("content", html=late, wait_for="p", text=True).text == "late"


def test_cookies_stay_with_their_session_until_it_gives_way(visit):
    count = "<body><script>document.body.append(document.cookie); document.cookie = 'n=1'</script>"

    def cookies(session):
        return visit("content", html=count, session=session, text=True).text

    assert [cookies(name) for name in "aabca"] == ["", "n=1", "", "", ""]


def test_refused_addresses_are_refused_however_a_page_leads_there(visit, world, tmp_path):
    (canary := tmp_path / "canary").write_text("private")
    by_name = world.refused.replace("127.0.0.1", "localhost")
    for op in ("content", "json"):
        for target in (world.refused, by_name, canary.as_uri()):
            assert visit(op, target).json()["code"] == "permission_denied"
        for target in (world.refused, by_name):
            assert visit(op, f"/redirect?to={target}").json()["code"] == "permission_denied"
    assert visit("content", f"/redirect?to={canary.as_uri()}").json()["code"] == "permission_denied"
    moved = visit("content", html=f"<script>location = '{world.refused}'</script>")
    assert moved.json()["code"] == "permission_denied"

    parts = f"""<body><img src="{world.refused}/img"><iframe src="{world.refused}/frame"></iframe>
    <iframe src="{canary.as_uri()}"></iframe><script>
    open('{world.refused}/popup')
    const work = `fetch('{world.refused}/worker').finally(() => postMessage(1))`
    Promise.allSettled([
      fetch('/redirect?to={world.refused}/fetch', {{mode: 'no-cors'}}),
      new Promise(end => new WebSocket('{world.refused.replace("http", "ws")}').onclose = end),
      new Promise(end => new Worker(URL.createObjectURL(new Blob([work]))).onmessage = end),
    ]).then(() => document.body.innerHTML = '<p>tried')</script>"""
    assert visit("content", html=parts, wait_for="p", text=True).text == "tried"


def test_bad_pages_get_coded_errors_and_the_service_lives_on(visit):
    assert visit("content", "/slow", timeout_ms=300).json()["code"] == "timeout"
    spin = "<script>for (const end = Date.now() + 20000; Date.now() < end;);</script>"
    assert visit("content", html=spin, timeout_ms=700).json()["code"] == "timeout"
    assert "404" in visit("content", "/missing").json()["detail"]
    assert "not JSON" in visit("json").json()["detail"]
    huge = "<body hidden><script>document.body.append('x'.repeat(11e6))</script>"
    assert visit("content", html=huge).json()["code"] == "resource_limit"
    assert "Did you mean 'width'" in visit("screenshot", widht=300).json()["detail"]
    assert "Total: 42" in visit("content").text


def test_a_browser_that_dies_is_started_again(visit):
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # the processes of closed pages are leaving
            if "--remote-debugging-pipe" in child.cmdline():
                child.kill()
                break
    else:
        pytest.fail("No Chromium runs.")
    until(lambda: "Total: 42" in visit("content").text)


async def test_a_page_that_never_opens_holds_up_no_call_and_no_close():
    context = Context(Mock(new_page=asyncio.Event().wait, close=AsyncMock()), Mock())
    calling = asyncio.create_task(context.page().__aenter__())
    await asyncio.sleep(0)
    await context.close()
    with pytest.raises(Error, match="has closed"):
        await calling


def test_a_missing_chromium_is_named():
    service = tool_service(main, browser={"chromium": "no-such-program"})
    with pytest.raises(ConfigError, match="Chromium was not found"), service:
        pass


def test_the_operator_caps_a_calls_time_and_a_sessions_life(world, monkeypatch):
    caps = {"max_seconds": 0.001, "idle_seconds": 0.1}
    outbound = {"allow_hosts": [world.url.removeprefix("http://")]}
    closed, close = [], Context.close

    async def close_and_tell(context):
        await close(context)
        closed.append(context.proxy)

    monkeypatch.setattr(Context, "close", close_and_tell)
    with tool_service(main, outbound=outbound, browser=caps) as client:
        late = client.post("/content", json={"url": world.url, "session": "a"})
        assert "within 0.001 s" in late.json()["detail"]
        [proxy] = until(lambda: closed, what="the session to end")
        ours = psutil.Process().net_connections()
        assert urlsplit(proxy.url).port not in [c.laddr.port for c in ours if c.status == "LISTEN"]
