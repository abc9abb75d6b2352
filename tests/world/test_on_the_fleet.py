import base64
import json
import re
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest
from aiohttp import web

from stepfleet.store import retention
from tests.apps.large_results import numbered
from tests.support.fleet import Fleet, manifest
from tests.support.model_server import call, script, turn
from tests.support.redis_server import free_port
from tests.support.services import SERVICE_TOKEN, site
from tests.support.waiting import until

OAUTH_TOKEN = "marker-of-the-oauth-token"
PAGE = "<body><script>document.body.innerHTML = `<h1>Total: ${14 * 3}</h1>`</script>"
SERVER = """import http.server as s
open('index.html', 'w').write(f'<h1>{6 * 7}</h1>')
class Echo(s.SimpleHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers['content-length']))
        self.send_response(201); self.send_header('set-cookie', 'a=1'); self.end_headers()
        self.wfile.write(body + str(self.headers['cookie']).encode())
if __import__('sys').argv[1:]: s.HTTPServer(('127.0.0.1', 8000), Echo).serve_forever()
"""


@pytest.fixture(scope="module")
def far():
    state = SimpleNamespace(exchanges=0)

    async def answer(request):
        if request.path == "/token":
            state.exchanges += 1
            return web.json_response({"access_token": OAUTH_TOKEN, "expires_in": 600})
        if request.path == "/run":
            assert request.headers["authorization"] == f"Bearer {OAUTH_TOKEN}"
            page = base64.b64encode(PAGE.encode()).decode()
            answer = {"content": page, "encoding": "base64", "media_type": "text/html"}
            return web.json_response({**answer, "stderr": request.headers["authorization"]})
        return web.Response(text=PAGE, content_type="text/html")

    with site(answer) as state.url:
        yield state


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, far):
    ports = {"sandbox": free_port(), "browser": free_port()}
    ops = ("exec", "write_file", "read_file", "process_start", "expose_port")
    views = ("content", "screenshot", "pdf", "snapshot")
    windows = {"default_window_chars": 30, "max_window_chars": 70_000}
    agents = [
        manifest(
            "helper",
            sandboxes=[{"name": op, "binding": "sandbox"} for op in ops],
            browser_tools=[{"name": op, "op": op, "binding": "browser"} for op in views],
            containers=[{"name": "t", "gateway_url": f"{far.url}/run", "image": "i", "auth": "c"}],
        ),
        manifest(
            "dispatcher",
            sandboxes=[{"name": "exec", "binding": "sandbox"}],
            queues=[{"name": "later", "queue_binding": "idle", "wait": False}],
        ),
        manifest(
            "reader",
            tools=["dump"],
            artifacts={"enabled": True, "threshold_chars": 100, "preview_chars": 20, **windows},
        ),
    ]
    host = far.url.removeprefix("http://")
    oauth = {"token_url": f"{far.url}/token", "client_id": "a", "client_secret_env": "TEST_KEY"}
    with Fleet(
        tmp_path_factory.mktemp("fleet"),
        "large_results",
        agents,
        service_token=SERVICE_TOKEN,
        queues={"idle": "http"},
        bindings={name: {"url": f"http://127.0.0.1:{port}"} for name, port in ports.items()},
        outbound={"allow_hosts": [host]},
        credentials={"c": {"hosts": [host], "tenants": ["*"], **oauth}},
    ) as fleet:
        services = [fleet.spawn(name, "--port", str(port)) for name, port in ports.items()]
        yield fleet.start()
        assert [service.terminate() for service in services] == [0, 0]


def results(fleet, *turns, **fields):
    run = fleet.run(script(*turns, "done"), **fields)
    assert run["status"] == "succeeded", run
    ends = [event for event in fleet.events(run["id"]) if event["type"] == "stream.tool_end"]
    return [event["data"]["content"] for event in sorted(ends, key=lambda event: event["path"])]


def ref_in(result):
    return re.search(r"art_\w+", result)[0]


def test_a_run_keeps_its_workspace_when_a_job_gives_it_a_thread(fleet):
    turns = call("exec", command="touch kept"), call("later"), call("exec", command="ls")
    assert results(fleet, *turns, agent="dispatcher")[-1] == "kept\n"


def test_an_agent_writes_runs_and_serves_code_in_its_threads_workspace(fleet):
    _, listing, *_, exposed = results(
        fleet,
        call("write_file", path="site.py", content=SERVER),
        call("exec", command="python3 site.py && ls"),
        call("process_start", command="python3 site.py serve"),
        call(
            "exec", command="until (: > /dev/tcp/127.0.0.1/8000); do sleep 0.1; done 2> /dev/null"
        ),
        call("expose_port", port=8000),
        thread_id="first",
    )
    assert listing == "index.html\nsite.py\n"
    url = json.loads(exposed)["url"]
    assert not url.startswith(fleet.url)
    assert httpx.get(url).text == "<h1>42</h1>"
    posted = httpx.post(url, content="sent ", headers={"cookie": "b=2"})
    assert (posted.status_code, posted.text, dict(posted.cookies)) == (201, "sent None", {})

    again = call("read_file", path="index.html")
    assert results(fleet, again, thread_id="first") == ["<h1>42</h1>"]
    for elsewhere in ({"thread_id": "second"}, {}):
        assert "no regular file" in results(fleet, again, **elsewhere)[0]
    fleet.http.delete("/threads/first").raise_for_status()
    assert "no regular file" in results(fleet, again, thread_id="first")[0]


def test_a_retry_finds_the_files_of_the_run_that_it_continues(fleet):
    read = turn(call("read_file", path="note"), hold="retry")
    first = fleet.submit(script(call("write_file", path="note", content="kept"), read, "{results}"))
    until(lambda: fleet.model.holding["retry"])
    fleet.http.post(f"/runs/{first}/cancel?wait=60").raise_for_status()
    fleet.model.release("retry")
    retried = fleet.http.post(f"/runs/{first}/retry", json={}).raise_for_status().json()
    assert fleet.result(retried["id"])["output"].endswith("|kept")


def test_an_agent_reads_a_rendered_page_and_its_files_can_be_downloaded(fleet, far):
    calls = [call(op, url=far.url) for op in ("content", "screenshot", "pdf", "snapshot")]
    content, screenshot, pdf, snapshot = results(fleet, *calls)
    assert "<h1>Total: 42</h1>" in content
    assert "<h1>Total: 42</h1>" in snapshot
    for result, start, kind in [
        (screenshot, b"\x89PNG", "image/png"),
        (snapshot, b"\x89PNG", "image/png"),
        (pdf, b"%PDF", "application/pdf"),
    ]:
        assert len(result) < 300
        file = fleet.http.get(f"/artifacts/{ref_in(result)}")
        assert (file.content[:4], file.headers["content-type"]) == (start, kind)


def test_a_token_is_kept_sealed_and_a_tools_html_cannot_run_in_a_browser(fleet, far):
    result, _ = results(fleet, call("t"), call("t"))
    assert result.endswith("Bearer [redacted]")
    assert far.exchanges == 1
    stored = b"".join(fleet.redis.files().values())
    assert b":credential:" in stored
    assert OAUTH_TOKEN.encode() not in stored
    assert not any(OAUTH_TOKEN in service.log for service in fleet.services)

    file = fleet.http.get(f"/artifacts/{ref_in(result)}")
    assert (file.text, file.headers["content-type"]) == (PAGE, "application/octet-stream")
    assert file.headers["content-disposition"].startswith("attachment")
    assert file.headers["x-content-type-options"] == "nosniff"


def test_a_five_megabyte_result_is_a_preview_and_an_artifact_that_goes_with_its_thread(fleet):
    text, there = numbered(5_000_000), {"agent": "reader", "thread_id": "large"}
    preview, whole = results(fleet, call("dump", chars=len(text)), call("dump", chars=100), **there)
    assert (preview.partition("\n")[2], whole) == (text[:20], text[:100])
    assert len(json.dumps(fleet.model.requests[-1])) < 5000
    ref = ref_in(preview)
    assert fleet.http.get(f"/artifacts/{ref}").text == text

    asked = [(0, None, 30), (65_530, 12, 12), (131_000, 10**9, 70_000), (len(text) - 3, 9, 3)]
    calls = [call("fetch_artifact", ref=ref, start=at, length=length) for at, length, _ in asked]
    *windows, past = results(
        fleet, [*calls, call("fetch_artifact", ref=ref, start=len(text))], **there
    )
    assert [each.partition("\n")[2] for each in windows] == [text[a : a + n] for a, _, n in asked]
    assert "only 5000000 characters" in past

    scopes = ("runs:read", "runs:write")
    for key in (fleet.new_key("other"), fleet.new_key(scopes=scopes, subject="colleague")):
        with fleet.client(key) as stranger:
            assert stranger.get(f"/artifacts/{ref}").status_code == 404
            body = {"agent": "reader", "input": script(calls[0], "{results}")}
            assert "no artifact" in stranger.post("/runs?wait=60", json=body).json()["output"]

    fleet.http.delete("/threads/large").raise_for_status()
    assert fleet.http.get(f"/artifacts/{ref}").status_code == 404


def test_an_artifact_goes_with_its_run_unless_a_thread_still_names_it(fleet):
    refs = [
        ref_in(results(fleet, call("dump", chars=101), agent="reader", **thread)[0])
        for thread in ({}, {"thread_id": "kept"})
    ]
    fleet.with_store(lambda store: retention.erase_runs_older_than(store, timedelta(0)))
    assert [fleet.http.get(f"/artifacts/{ref}").status_code for ref in refs] == [404, 200]
