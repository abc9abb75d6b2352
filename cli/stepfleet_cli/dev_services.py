"""The services of `stepfleet dev`. Each reload starts a new set of them."""

import asyncio
import os
import secrets
import socket
import sys
from collections import Counter
from collections.abc import Iterable

from stepfleet.codec import encode
from stepfleet.errors import ConfigError
from stepfleet.settings import DEV_ENV_FILE, STATE_DIR, Settings
from stepfleet.store import presence
from stepfleet.store.connection import Store
from stepfleet_cli import dev_bindings
from stepfleet_cli.supervisor import Supervised

TENANT = "dev"


class Listener:
    """The gateway's socket. We hold it, so that callers wait out a reload and are not refused."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._socket: socket.socket | None = None

    def hold(self) -> int:
        try:
            self._socket = self._socket or socket.create_server(("127.0.0.1", self.port))
        except OSError as error:
            reason = f"Port {self.port} cannot be used: {error.strerror}. Try --port."
            raise ConfigError(reason) from None
        return self._socket.fileno()

    def release(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None


class Services:
    def __init__(self, listener: Listener, workers: int, variables: dict[str, str]) -> None:
        self.listener = listener
        self._workers = workers
        self._lasting = variables
        self._variables = variables
        self._ports: dict[str, int] = {}
        self._running: list[Supervised] = []
        self._stopping: set[asyncio.Task[None]] = set()

    def start(self, settings: Settings) -> None:
        self._variables = variables = dict(self._lasting)
        if "public_url" not in settings.model_fields_set:
            variables["STEPFLEET_PUBLIC_URL"] = variables["STEPFLEET_URL"]
        if settings.operator_tenant is None:
            variables["STEPFLEET_OPERATOR_TENANT"] = TENANT
        if settings.service_token is None:
            variables["STEPFLEET_SERVICE_TOKEN"] = _kept_secret("service-token")
        local = dev_bindings.plan(settings)
        if local.ports:
            variables["STEPFLEET_BINDINGS"] = encode(local.bindings).decode()
        if DEV_ENV_FILE.exists():  # the services would read the last set's variables from it
            self.publish()

        self._ports = local.ports
        secret = {"STEPFLEET_SECRET_KEY": _kept_secret("secret-key")}
        fd = self.listener.hold()
        self._add("gateway", ["gateway", "--fd", str(fd)], secret, fd)
        self._add("cron", ["cron"], secret)
        for number in range(1, self._workers + 1):
            self._add(f"worker-{number}", ["worker"], secret)
        for name, port in local.ports.items():
            self._add(name, [name, "--port", str(port)], {})

    def add_consumer(self) -> None:
        self._add("consumer", ["consumer"], {})

    async def until_ready(self, store: Store) -> None:
        while not (await self._have_joined(store) and all(map(_listens, self._ports.values()))):
            await pause(self._running, "Its output is above.")
        for service in self._running:
            service.restart_from_now_on()

    def publish(self) -> None:
        """Points the other commands at this fleet."""
        draft = DEV_ENV_FILE.with_suffix(".new")
        draft.write_text("".join(f"{name}='{value}'\n" for name, value in self._variables.items()))
        draft.replace(DEV_ENV_FILE)

    async def make_way(self) -> None:
        """Returns once the ports are free. Steps in flight finish meanwhile."""
        stops = {service.name: asyncio.create_task(service.stop()) for service in self._running}
        self._stopping = {stop for stop in (*self._stopping, *stops.values()) if not stop.done()}
        self._running = []
        if listeners := [stops[name] for name in ("gateway", *self._ports) if name in stops]:
            await asyncio.wait(listeners)

    async def stop(self) -> None:
        await self.make_way()
        await asyncio.gather(*self._stopping)

    def _add(self, name: str, arguments: list[str], own: dict[str, str], *fds: int) -> None:
        command = [sys.executable, "-Pm", "stepfleet_cli", *arguments]
        env = {"STEPFLEET_TELEMETRY__LOG_FORMAT": "text"} | os.environ | self._variables | own
        self._running.append(Supervised(name, command, env, fds))

    async def _have_joined(self, store: Store) -> bool:
        ours = {service.pid for service in self._running}
        joined = Counter(m.service for m in await presence.members(store) if m.pid in ours)
        return joined["worker"] >= self._workers and joined["cron"] > 0 and joined["gateway"] > 0


async def pause(starting: Iterable[Supervised], where_to_look: str) -> None:
    await asyncio.sleep(0.03)
    for process in starting:
        if process.has_stopped:
            raise ConfigError(f"The {process.name} did not start. {where_to_look}")


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _kept_secret(name: str) -> str:
    if not (path := STATE_DIR / name).exists():
        path.write_text(secrets.token_hex(32))
    return path.read_text()
