"""An MCP server on the official SDK, on loopback. It can restart, refuse tokens and drop calls."""

import asyncio
import base64
import socket
import threading
from contextlib import suppress

import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from tests.support.redis_server import free_port
from tests.support.waiting import until

LONG = "com.example.billing.invoices.recurring.enterprise.customers.europe."
LONG_NAMES = (LONG + "get", LONG + "del")
TEXT = {
    "type": "object",
    "properties": {"text": {"type": "string", "x-hint": "kept"}},
    "required": ["text"],
}
PICTURES = (b"first picture", b"second picture")


def encoded(data):
    return base64.b64encode(data).decode()


EVERY_KIND = [
    types.TextContent(text="words"),
    *(types.ImageContent(data=encoded(each), mime_type="image/png") for each in PICTURES),
    types.AudioContent(data=encoded(b"sound"), mime_type="audio/wav\r\nx: y"),
    types.ResourceLink(uri="demo://link", name="a link"),
    types.EmbeddedResource(resource=types.TextResourceContents(uri="demo://text", text="inside")),
    types.EmbeddedResource(
        resource=types.BlobResourceContents(uri="demo://blob", blob=encoded(b"blob"))
    ),
    types.ImageContent(data="data:image/jpeg;base64,YQ==", mime_type="image/jpeg"),
]


class McpTestServer:
    """`era` is `new` (no sessions), `old` (sessions, and answers as events) or `sse`."""

    def __init__(self, era="new"):
        self.era = era
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        plain = ("kinds", "structured", "fails", "big", "whoami", "hang", "drop", *LONG_NAMES)
        self.tools = {"echo": TEXT} | {name: {"type": "object"} for name in plain}
        self.calls, self.cancelled, self.listings, self.client_ports = [], [], 0, set()
        self.endless = False
        self.token = None
        """If set, the only one that is let in."""
        self.issued = []
        self.instead = None
        """A response for tool calls, in place of the SDK's."""
        self.start()

    def start(self):
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._http = None
        self._thread.start()
        until(lambda: self._http and self._http.started)

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._cut_connections)
            self._http.should_exit = self._http.force_exit = True
            self._thread.join()

    def _cut_connections(self):
        for connection in list(self._http.server_state.connections):
            connection.transport.abort()

    async def _serve(self):
        self._loop = asyncio.get_running_loop()
        self._server = Server("test", on_list_tools=self._list, on_call_tool=self._call)
        self._server.get_tool_input_schema = lambda _: None
        self._sessions = StreamableHTTPSessionManager(self._server)
        self._sse = SseServerTransport("/messages")
        config = uvicorn.Config(
            self._app, interface="asgi3", lifespan="off", log_config=None, log_level="critical"
        )
        async with self._sessions.run():
            self._http = uvicorn.Server(config)
            await self._http.serve([socket.create_server(("127.0.0.1", self.port))])

    async def _app(self, scope, receive, send):
        headers = Request(scope).headers
        self.client_ports.add(scope["client"][1])
        if response := self._own_response(scope["path"], headers):
            await response(scope, receive, send)
        elif self.era != "sse":
            await self._sessions.handle_request(scope, receive, send)
        elif scope["method"] == "POST":
            await self._sse.handle_post_message(scope, receive, send)
        else:
            with suppress(Exception):
                async with self._sse.connect_sse(scope, receive, send) as streams:
                    await self._server.run(*streams, self._server.create_initialization_options())

    def _own_response(self, path, headers):
        if path == "/token":
            self.token = f"token-MARKER-{len(self.issued)}"
            self.issued.append(self.token)
            return JSONResponse({"access_token": self.token, "expires_in": 3600})
        if self.token and headers.get("authorization") != f"Bearer {self.token}":
            return Response(status_code=401)
        if self.era == "old" and headers.get("mcp-method") == "server/discover":
            return Response(status_code=400)
        return self.instead if headers.get("mcp-method") == "tools/call" else None

    async def _list(self, ctx, params):
        start = int(params.cursor or 0) if params else 0
        self.listings += start == 0
        page = [types.Tool(name=n, input_schema=s) for n, s in self.tools.items()][start:][:4]
        more = self.endless or start + 4 < len(self.tools)
        return types.ListToolsResult(tools=page, next_cursor=str(start + 4) if more else None)

    async def _call(self, ctx, params):
        self.calls.append(params.name)
        text = (params.arguments or {}).get("text", params.name)
        match params.name:
            case "kinds":
                return types.CallToolResult(content=EVERY_KIND)
            case "structured":
                return types.CallToolResult(content=[], structured_content={"n": 1})
            case "big":
                text = "x" * 150_000
            case "whoami":
                text = f"you sent {ctx.request.headers.get('authorization')}"
            case "drop":
                self._cut_connections()
            case "hang":
                try:
                    await asyncio.Future()
                finally:
                    self.cancelled.append(params.name)
        content = [types.TextContent(text=text)]
        return types.CallToolResult(content=content, is_error=params.name == "fails")


def endless_bytes():
    async def chunks():
        for _ in range(64):
            yield b" " * (1 << 20)

    return StreamingResponse(chunks(), media_type="application/json")
