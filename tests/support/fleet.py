"""A project in a temporary folder, served by real processes that the real command starts."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from stepfleet.settings import Settings
from stepfleet.store import api_keys
from stepfleet.store.connection import Store
from tests.support.forking import Forked
from tests.support.model_server import API_KEY, ModelServer
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
SECRET_KEY = "a key for tests alone, of 32+ characters"
COMMAND = [sys.executable, "-m", "stepfleet_cli"]


def clean_environment():
    return {k: v for k, v in os.environ.items() if not k.startswith("STEPFLEET_")}


def manifest(name, **spec):
    return {
        "apiVersion": "orchestrator/v1",
        "kind": "Agent",
        "metadata": {"name": name},
        "spec": spec,
    }


class Service:
    def __init__(self, arguments, folder, env, forked=False):
        self.log_path = folder / f"{arguments[0]}-{os.urandom(3).hex()}.log"
        if forked:
            self.process = Forked(arguments, folder, env, self.log_path, self.log_path)
        else:
            with self.log_path.open("w") as log:
                self.process = subprocess.Popen(
                    [*COMMAND, *arguments], cwd=folder, env=env, stdout=log, stderr=log
                )
        self.pid = self.process.pid

    @property
    def log(self):
        return self.log_path.read_text()

    def wait_until_ready(self):
        until(lambda: " ready" in self.log or self.process.poll() is not None, what="a service")
        assert self.process.poll() is None, self.log
        return self

    def send(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        self.send(signal.SIGTERM)
        return self.process.wait(60)


class Fleet:
    """`app` names a module in tests/apps. Other keywords are settings."""

    def __init__(self, folder, app="basic", manifests=(), redis=None, **settings):
        self.folder = folder
        self.redis = redis or RedisServer(folder / "redis")
        self.model = ModelServer()
        self.services = []
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = {
            "app": f"tests.apps.{app}",
            "redis_url": self.redis.url,
            "secret_key": SECRET_KEY,
            "public_url": self.url,
            "default_model": "test/scripted",
            "providers": {
                "test": {
                    "kind": "openai-chat",
                    "base_url": self.model.url,
                    "api_key_env": "TEST_KEY",
                }
            },
            **settings,
        }
        (folder / "agents").mkdir(exist_ok=True)
        for each in manifests:
            (folder / "agents" / f"{each['metadata']['name']}.json").write_text(json.dumps(each))
        self.key = self.new_key()
        self.http = self.client(self.key)

    def environment(self, **overrides):
        settings = {"url": self.url, "api_key": self.key, **self.settings, **overrides}
        variables = {
            f"STEPFLEET_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
            for name, value in settings.items()
        }
        return clean_environment() | variables | {"TEST_KEY": API_KEY, "PYTHONPATH": str(ROOT)}

    def spawn(self, *arguments, **settings):
        forked = arguments[0] in ("gateway", "worker", "cron", "consumer")
        self.services.append(Service(arguments, self.folder, self.environment(**settings), forked))
        return self.services[-1]

    def start(self, workers=1, cron=False):
        """Starts the gateway and the workers side by side, and waits for them all."""
        self.gateway = self.spawn("gateway", "--port", str(self.port))
        self.workers = [self.spawn("worker") for _ in range(workers)]
        self.cron = self.spawn("cron") if cron else None
        for service in self.services:
            service.wait_until_ready()
        return self

    def add_worker(self, **settings):
        return self.spawn("worker", **settings).wait_until_ready()

    def add_gateway(self):
        """A client for one more gateway."""
        port = free_port()
        self.spawn("gateway", "--port", str(port)).wait_until_ready()
        return self.client(self.key, f"http://127.0.0.1:{port}")

    def command(self, *arguments, **settings):
        with tempfile.TemporaryDirectory() as folder:
            outputs = Path(folder, "stdout"), Path(folder, "stderr")
            process = Forked(arguments, self.folder, self.environment(**settings), *outputs)
            try:
                code = process.wait(90)
            finally:
                process.kill()
            return subprocess.CompletedProcess(arguments, code, *map(Path.read_text, outputs))

    def with_store(self, work):
        async def open_and_work():
            async with Store(Settings(**self.settings)) as store:
                return await work(store)

        return asyncio.run(open_and_work())

    def new_key(self, tenant="acme", scopes=("*",), subject=None):
        return self.with_store(lambda store: api_keys.create(store, tenant, scopes, subject))

    def client(self, key, url=None):
        headers = {"authorization": f"Bearer {key}"}
        limits = httpx.Limits(max_connections=None)
        return httpx.Client(
            base_url=url or self.url, headers=headers, timeout=90, limits=limits, verify=False
        )

    def submit(self, input, agent="helper", **fields):
        response = self.http.post("/runs", json={"agent": agent, "input": input, **fields})
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def get(self, run_id):
        return self.http.get(f"/runs/{run_id}").raise_for_status().json()

    def result(self, run_id):
        run = self.http.get(f"/runs/{run_id}?wait=80").raise_for_status().json()
        assert run["ended_at"], run
        return run

    def run(self, input, agent="helper", **fields):
        return self.result(self.submit(input, agent, **fields))

    def wait_for_status(self, run_id, status):
        return until(lambda: (run := self.get(run_id))["status"] == status and run, what=status)

    def events(self, run_id):
        """Those so far."""
        events = []
        while page := self.http.get(f"/runs/{run_id}/events?after={len(events)}").json()["items"]:
            events += page
        return events

    def ledger(self, **matching):
        path = self.folder / "ledger.jsonl"
        # A line that crosses a page can be read half written.
        *lines, _ = (path.read_text() if path.exists() else "").split("\n")
        entries = map(json.loads, lines)
        return [entry for entry in entries if matching.items() <= entry.items()]

    def open_gate(self, gate):
        (self.folder / f"{gate}.open").touch()

    def close(self):
        for service in self.services:
            service.kill()
            print(f"--- {service.log_path.name}\n{service.log[-4000:]}")
        self.http.close()
        self.redis.kill()
        self.model.stop()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def sse_events(response):
    """The events of an open SSE response."""
    for line in response.iter_lines():
        if line.startswith("data: "):
            yield json.loads(line[6:])
