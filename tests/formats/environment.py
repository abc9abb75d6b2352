"""The fleet and the external servers on which a store fixture is recorded, and later resumed."""

import asyncio
import base64
import sys
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from stepfleet.governance.bundle import public_key_of
from tests.access.issuer import Issuer
from tests.formats import snapshot
from tests.support.embeddings_server import EmbeddingsServer
from tests.support.fleet import Fleet
from tests.support.provider_server import ProviderServer
from tests.support.receiver import ALLOW_LOOPBACK, Received
from tests.support.redis_server import free_port
from tests.support.services import SERVICE_TOKEN, served
from tests.support.waiting import until

# Stored webhook targets, manifests and broker messages contain these ports, some encrypted, so
# they are fixed. They are below the range of `free_port`.
EXTERNAL_PORT, GATEWAY_PORT = 9741, 9742
EXTERNAL_URL = f"http://127.0.0.1:{EXTERNAL_PORT}"
BUNDLE_KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
BINARY_ARTIFACT = bytes(range(256))
PNG_URL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "YPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)
TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
MAX_RETENTION_DAYS = 36_500


class ExternalServer:
    """A webhook receiver, OAuth server, container gateway, A2A peer and OTLP collector."""

    def __init__(self, resumed):
        self.resumed = resumed
        self.webhooks = []
        self.peer_methods = []
        self.trace_bytes = b""

    @asynccontextmanager
    async def open_api(self):
        api = web.Application()
        api.router.add_post("/hooks/{status}", self.receive_webhook)
        api.router.add_post("/token", self.issue_token)
        api.router.add_post("/container", self.run_container)
        api.router.add_get("/peer/.well-known/agent-card.json", self.get_peer_card)
        api.router.add_post("/peer", self.call_peer)
        api.router.add_post("/v1/traces", self.receive_traces)
        yield api

    async def receive_webhook(self, request):
        """While recording, answers with the status in the path, or hangs. Later, answers 204."""
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.webhooks.append(Received(request.path_qs, headers, await request.read()))
        status = "204" if self.resumed else request.match_info["status"]
        if status == "hang":
            await asyncio.Future()
        return web.Response(status=int(status))

    async def receive_traces(self, request):
        body = await request.read()
        self.trace_bytes += body
        return web.Response()

    async def issue_token(self, _):
        return web.json_response({"access_token": "fixture-oauth-token", "expires_in": 3600})

    async def run_container(self, _):
        content = base64.b64encode(BINARY_ARTIFACT).decode()
        return web.json_response(
            {"content": content, "encoding": "base64", "media_type": "application/pdf"}
        )

    async def get_peer_card(self, _):
        url = f"{EXTERNAL_URL}/peer"
        interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        return web.json_response({"name": "peer", "supportedInterfaces": [interface]})

    async def call_peer(self, request):
        """The peer's one task stays in progress until the fixture is resumed."""
        body = await request.json()
        self.peer_methods.append(body["method"])
        task = {"id": "task-1", "status": {"state": "TASK_STATE_WORKING"}}
        if self.resumed:
            task["status"]["state"] = "TASK_STATE_COMPLETED"
            task["artifacts"] = [{"artifactId": "answer", "parts": [{"text": "peer answer"}]}]
        result = {"task": task} if body["method"] == "SendMessage" else task
        return web.json_response({"jsonrpc": "2.0", "id": body["id"], "result": result})


@dataclass
class Environment:
    fleet: Fleet
    external: ExternalServer
    providers: ProviderServer
    embeddings: EmbeddingsServer
    sandbox_port: int

    def restore_recording(self, recording):
        """Loads the files and keys of `recording`, and authenticates as the owner of its runs."""
        snapshot.restore_files(self.fleet.folder, recording["files"])
        snapshot.restore_keys(self.fleet.redis, recording["commands"])
        self.fleet.key = recording["credentials"]["owner"]
        self.fleet.http = self.fleet.client(self.fleet.key)

    def start_sandbox(self):
        return self.fleet.spawn("sandbox", "--port", str(self.sandbox_port)).wait_until_ready()


@contextmanager
def open_environment(directory, *, resumed):
    """Starts the external servers and Redis for a project in `directory`, but no service."""
    with ExitStack() as stack:
        external = ExternalServer(resumed)

        def try_listening():
            with suppress(OSError):  # the tests of another checkout hold the port
                return stack.enter_context(served(external.open_api(), EXTERNAL_PORT))

        until(try_listening, timeout=180, what=f"port {EXTERNAL_PORT} to be free")
        stack.callback((providers := ProviderServer()).stop)
        stack.callback((embeddings := EmbeddingsServer()).stop)
        issuer = stack.enter_context(Issuer(directory))
        sandbox_port = free_port()
        fleet = stack.enter_context(Fleet(directory))
        fleet.port, fleet.url = GATEWAY_PORT, f"http://127.0.0.1:{GATEWAY_PORT}"
        scripted = fleet.settings["providers"]["test"]
        oauth = {"token_url": f"{EXTERNAL_URL}/token", "client_secret_env": "TEST_KEY"}
        fleet.settings |= {
            "app": "tests.formats.app",
            "public_url": fleet.url,
            "telemetry": {"otlp_endpoint": EXTERNAL_URL, "trace_ratio": 0},
            "prices": {"test/scripted": {"input": 1000, "output": 5000}},  # $0.02 a call
            "providers": {
                "test": scripted | {"max_concurrency": 100, "requests_per_minute": 60_000},
                "anthropic-format": providers.provider("anthropic"),
                "responses-format": providers.provider("openai-responses"),
                "vectors": scripted | {"base_url": embeddings.url},
            },
            "embedding_model": "vectors/words",
            "queues": {"render": "http"},
            "outbound": ALLOW_LOOPBACK,
            "webhooks": {"retry_seconds": [20] * 20},
            "credentials": {
                "oauth": {"hosts": ["127.0.0.1"], "tenants": ["*"], "client_id": "shop", **oauth}
            },
            "mcp_commands": {
                "time": {"command": [sys.executable, "-m", "mcp_server_time"], "tenants": ["*"]}
            },
            "bindings": {"sandbox": {"url": f"http://127.0.0.1:{sandbox_port}"}},
            "service_token": SERVICE_TOKEN,
            "sandbox": {"keep_days": MAX_RETENTION_DAYS},
            "jwt": {"login": issuer.settings},
            "anonymous": {"tenant": "acme"},
            "policy_bundle": {
                "source": "bundle.json",
                "public_key": public_key_of(BUNDLE_KEY),
                "refresh_seconds": 0.5,
            },
            "sweep_seconds": 0.2,
            "run_retention_days": MAX_RETENTION_DAYS,
            "audit_retention_days": MAX_RETENTION_DAYS,
        }
        yield Environment(fleet, external, providers, embeddings, sandbox_port)
