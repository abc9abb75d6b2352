"""An agent in a script, against real MCP servers."""

import asyncio
import re
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import Response

from stepfleet import Agent, Governed, McpServer, RunFailedError, mock, tool_call
from stepfleet.engine.runtime import Runtime
from stepfleet.runners.runner import run_in_process
from stepfleet.settings import Settings
from stepfleet.tools.mcp import connection, http, listing, pool
from stepfleet.tools.names import covers, valid_name
from stepfleet.tools.tool import NAME_PATTERN
from tests.support.clock import LIMIT_SECONDS, timed_out
from tests.support.mcp_server import LONG, LONG_NAMES, TEXT, McpTestServer, endless_bytes
from tests.support.redis_server import free_port

GOLDEN = (
    "s__com_example_billing_invoices_recurring_enterprise_cu_a65a5ed1",
    "s__com_example_billing_invoices_recurring_enterprise_cu_ed0f2684",
)
TIME = [sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"]
ERAS = pytest.mark.parametrize("server", ["new", "old", "sse"], indirect=True)


@pytest.fixture
def server(request):
    server = McpTestServer(getattr(request, "param", "new"))
    yield server
    server.stop()


@pytest.fixture
async def runtime(server, monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", "a client's secret")
    oauth = {
        "hosts": [f"127.0.0.1:{server.port}"],
        "tenants": ["*"],
        "token_url": f"http://127.0.0.1:{server.port}/token",
        "client_id": "us",
        "client_secret_env": "CLIENT_SECRET",
    }
    async with Runtime(Settings(credentials={"oauth": oauth})) as runtime:
        yield runtime


def declared(server, **options):
    return McpServer("s", server.url, transport="sse" if server.era == "sse" else "http", **options)


class Asked:
    """One run, in which the model makes the calls one a turn."""

    def __init__(self, runtime, server, *calls, **options):
        self.requests, self.events = [], []
        replies = iter([*(tool_call(c) if isinstance(c, str) else c for c in calls), "done"])

        def respond(request):
            self.requests.append(request)
            return next(replies)

        agent = Agent(model=mock(respond=respond), mcp_servers=[server], **options)
        self._run = run_in_process(agent, "go", runtime, on_event=self.events.append)

    def __await__(self):
        yield from self._run.__await__()
        self.results = [m.content for m in self.requests[-1].messages if m.role == "tool"]
        self.offered = {tool.name: tool for tool in self.requests[0].tools}
        self.notices = [e.data["message"] for e in self.events if e.type == "mcp.unavailable"]
        return self


def echo(text):
    return tool_call("s__echo", text=text)


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def test_an_agent_uses_the_time_server_and_leaves_no_process():
    tokyo = tool_call(
        "time__convert_time", source_timezone="UTC", time="03:00", target_timezone="Asia/Tokyo"
    )
    async with Runtime(Settings()) as runtime:
        asked = await Asked(runtime, McpServer("time", command=TIME, required=True), tokyo)
        [program] = [p for p in psutil.Process().children() if "mcp_server_time" in p.cmdline()]
        assert "T12:00:00+09:00" in asked.results[0]

        program.kill()
        await eventually(lambda: not runtime.shared("mcp pool", list)._open)
        again = await Asked(runtime, McpServer("time", command=TIME), tokyo)
        assert again.results == asked.results
    assert not [p for p in psutil.Process().children() if "mcp_server_time" in p.cmdline()]


@ERAS
async def test_runs_share_a_listing_and_a_connection(runtime, server, monkeypatch):
    monkeypatch.setattr(http, "LINGER_SECONDS", 30)  # or a loaded machine may miss an answer's end
    first = await Asked(runtime, declared(server), echo("one"), echo("two"))
    assert first.results == ["one", "two"]
    assert first.offered["s__echo"].parameters == TEXT
    assert len(first.offered) == len(server.tools) + 1  # every page, and fetch_artifact

    ports = set(server.client_ports)
    for _ in range(10):
        assert (await Asked(runtime, declared(server), echo("again"))).results == ["again"]
    assert server.listings == 1
    assert len(server.client_ports - ports) <= 1


async def test_a_listing_is_kept_only_a_short_while(runtime, server, monkeypatch):
    await asyncio.gather(*(Asked(runtime, declared(server)) for _ in range(5)))
    server.tools["added"] = {"type": "object"}
    assert "s__added" not in (await Asked(runtime, declared(server))).offered
    monkeypatch.setattr(pool, "LISTING_KEPT_SECONDS", 0)
    assert "s__added" in (await Asked(runtime, declared(server))).offered
    assert server.listings == 2


async def test_every_kind_of_result_reaches_the_model(runtime, server):
    calls = ("s__kinds", "s__structured", "s__fails", "s__big", echo(5))
    kinds, structured, fails, big, invalid = (
        await Asked(runtime, declared(server), *calls)
    ).results
    assert re.sub(r"art_\w+", "ref", kinds).splitlines() == [
        "words",
        "[artifact ref: image/png, 13 bytes.]",
        "[artifact ref: image/png, 14 bytes.]",
        "[artifact ref: audio/wav, 5 bytes.]",
        "[resource demo://link: a link]",
        "[resource demo://text]",
        "inside",
        "[resource demo://blob] [artifact ref: application/octet-stream, 4 bytes.]",
        "[a file that is not valid base64]",
    ]
    assert (structured, fails) == ('{"n":1}', "[provider_error] fails")
    assert "150000 characters" in big and len(big) < 9000
    assert invalid.startswith("[invalid_arguments] text:") and "echo" not in server.calls


async def test_only_allowed_and_usable_tools_are_offered(runtime, server):
    server.tools["broken"] = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}
    asked = await Asked(runtime, declared(server, tools=["echo", "whoam"]), "s__fails")
    assert list(asked.offered) == ["s__echo", "fetch_artifact"]
    assert "There is no tool" in asked.results[0] and not server.calls
    assert "Did you mean 'whoami'?" in asked.notices[0]

    asked = await Asked(runtime, declared(server, required=True))
    assert "s__broken" not in asked.offered and "inputSchema" in asked.notices[0]


async def test_a_tool_provider_chooses_among_a_servers_tools(runtime, server):
    asked = await Asked(runtime, declared(server), tool_provider=lambda turn: ["s__echo"])
    assert list(asked.offered) == ["s__echo"]


@pytest.mark.parametrize("ruled", [f"s__{LONG}del", f"s__{LONG}*", "s__com.example.*"])
async def test_a_rule_covers_a_tool_by_the_servers_own_name(runtime, server, ruled):
    get, delete = (valid_name(f"s__{name}") for name in LONG_NAMES)
    assert (get, delete) == GOLDEN
    model = mock(replies=[[tool_call(get), tool_call(delete), echo("free")], "done"])
    agent = Agent(model=model, mcp_servers=[declared(server)])
    rule = {"id": "ask", "tools": [ruled]}
    governed = Governed(agent, approvals=[rule])
    await run_in_process(governed, "go", runtime)  # in a script, nobody can approve
    assert set(server.calls) == ({"echo"} if "*" in ruled else {"echo", LONG_NAMES[0]})


@given(st.sets(st.text("ab._é", min_size=1, max_size=4), max_size=8), st.sampled_from([0, 58, 70]))
def test_names_are_valid_distinct_and_covered_by_their_own_spelling(endings, padding):
    names = [f"s__{'n' * padding}{ending}" for ending in endings]
    assert len({valid_name(name) for name in names}) == len(names)
    for name in names:
        assert NAME_PATTERN.fullmatch(valid_name(name))
        assert [other for other in names if covers(name, valid_name(other))] == [name]
        assert all(covers(f"{name[:cut]}*", valid_name(name)) for cut in range(len(name) + 1))


async def test_a_server_that_is_down_is_reported_and_asked_again(runtime, server):
    server.stop()
    asked = await Asked(runtime, declared(server), system="Be brief.")
    assert asked.notices == ["The MCP server s is unavailable: it cannot be reached."]
    assert re.fullmatch(r"Be brief.\n\n.*unavailable.*: s\..*", asked.requests[0].system)
    with pytest.raises(RunFailedError) as failed:
        await Asked(runtime, declared(server, required=True))
    assert failed.value.code == "mcp_unavailable"
    server.start()
    assert "s__echo" in (await Asked(runtime, declared(server))).offered


async def test_a_guarded_url_is_not_dialled(runtime, server):
    asked = await Asked(runtime, declared(server, guarded=True))
    assert "allow_hosts" in asked.notices[0] and not server.client_ports


WORDY = """
from mcp.server import MCPServer
server = MCPServer("wordy")

@server.tool(structured_output=False)
def say(mebibytes: int) -> str:
    return "é" * (mebibytes << 19)

server.run()
"""


async def test_a_programs_line_is_bounded_and_the_next_call_starts_it_anew(runtime):
    wordy = McpServer("s", command=[sys.executable, "-c", WORDY], timeout=60)
    too_long = await Asked(runtime, wordy, tool_call("s__say", mebibytes=17))
    assert too_long.results[0].startswith("[outcome_unknown]")
    within = await Asked(runtime, wordy, *(tool_call("s__say", mebibytes=9) for _ in range(2)))
    assert ["ééé" in each for each in within.results] == [True, True]


async def test_a_missing_program_is_named(runtime, tmp_path):
    asked = await Asked(runtime, McpServer("s", command=[tmp_path / "absent"]))
    assert "No such file" in asked.notices[0]


async def test_silent_and_endless_servers_are_given_up_on(runtime, server, monkeypatch):
    monkeypatch.setattr(listing, "MAX_PAGES", 5)
    server.endless = True
    assert "over 5 pages" in (await Asked(runtime, declared(server))).notices[0]

    monkeypatch.setattr(connection, "OPEN_SECONDS", 0.2)
    port, held = free_port(), []
    silent = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", port)
    asked = await Asked(runtime, McpServer("s", f"http://127.0.0.1:{port}"))
    silent.close()
    assert "no answer within 0.2 s" in asked.notices[0]


@pytest.mark.parametrize(
    ("response", "said"),
    [
        (Response("{", media_type="application/json"), r"outcome_unknown.*not valid MCP"),
        (Response("<html>", media_type="text/html"), r"outcome_unknown.*not valid MCP"),
        (endless_bytes(), r"outcome_unknown.*over 16777216 bytes"),
        (Response(status_code=502), r"outcome_unknown.*502"),
        (Response(status_code=429), r"rate_limited"),
        (Response(status_code=401), r"permission_denied"),
    ],
)
async def test_a_wrong_answer_is_a_coded_error(runtime, server, response, said):
    server.instead = response
    assert re.match(rf"\[{said}", (await Asked(runtime, declared(server), echo("a"))).results[0])
    server.instead = None
    assert (await Asked(runtime, declared(server), echo("b"))).results == ["b"]


@ERAS
async def test_a_late_call_is_cancelled_at_the_server(runtime, server):
    hanging = Asked(runtime, declared(server, timeout=LIMIT_SECONDS), "s__hang")
    asked = await timed_out(hanging, lambda: server.calls)
    assert asked.results[0].startswith("[outcome_unknown]")
    await eventually(lambda: server.cancelled)


@ERAS
async def test_a_run_goes_on_after_the_server_restarts(runtime, server):
    def restart():
        """Restart the server."""
        server.stop()
        server.start()

    calls = (echo("before"), "restart", echo("after"))
    asked = await Asked(runtime, declared(server), *calls, tools=[restart])
    assert asked.results[::2] == ["before", "after"]
    assert server.calls == ["echo", "echo"]


@ERAS
async def test_an_expired_token_is_renewed_once(runtime, server):
    assert (await Asked(runtime, declared(server, auth="oauth"), echo("a"))).results == ["a"]
    server.token = "no longer that one"
    runs = (Asked(runtime, declared(server, auth="oauth"), echo("b")) for _ in range(5))
    assert [asked.results for asked in await asyncio.gather(*runs)] == [["b"]] * 5
    assert (len(server.issued), len(server.calls)) == (2, 6)


@ERAS
async def test_a_dropped_call_is_not_sent_again(runtime, server):
    asked = await Asked(runtime, declared(server), "s__drop", "s__drop", echo("on"))
    assert [result[:17] for result in asked.results] == ["[outcome_unknown]"] * 2 + ["on"]
    assert server.calls == ["drop", "echo"]

    asked = await Asked(runtime, declared(server, idempotent_tools=["drop"]), "s__drop")
    assert asked.results[0].startswith("[transport_unavailable]")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"name": "a__b", "url": "https://a.example"}, "single '_'"),
        ({"name": "a"}, "either url or command"),
        ({"name": "a", "url": "a.example"}, "must start with"),
        ({"name": "a", "command": ["x"], "auth": "b"}, "secret_env"),
        ({"name": "a", "command": ["x"], "tools": "echo"}, "lists of names"),
        ({"name": "a", "command": ["x"], "tools": [], "idempotent_tools": ["b"]}, "not in tools"),
    ],
)
def test_a_wrong_declaration_names_the_fix(options, said):
    with pytest.raises(ValueError, match=said):
        McpServer(**options)
