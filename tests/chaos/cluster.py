"""Two gateways, three workers, two consumers and two crons, each on a link of its own to Redis."""

import asyncio
import os
from contextlib import AsyncExitStack
from itertools import count

from tests.chaos.links import Link
from tests.support.fleet import ROOT, Fleet, Service, manifest
from tests.support.receiver import ALLOW_LOOPBACK
from tests.support.redis_server import free_port

SEATS = {"gateway": 2, "worker": 3, "consumer": 2, "cron": 2}
SOURCES = ("shared", "gateway", "workers", "consumers", "cron", "cli", ".")
LEASE_SECONDS = 2
APPROVAL_AGENT = manifest(
    "approval",
    system_prompt={"inline": "desk"},
    tools=["lookup", "refund"],
    approvals=[{"id": "refunds", "tools": ["refund"]}],
)


class Seat:
    """A place in the fleet, which one process after another fills."""

    def __init__(self, cluster, kind):
        self.kind = kind
        self.link = Link(cluster.fleet.redis.port)
        self.port = free_port()
        self.lock = asyncio.Lock()
        self.service = None
        self._cluster = cluster

    async def start(self, **settings):
        cluster, fleet = self._cluster, self._cluster.fleet
        self.name = f"{self.kind}-{next(cluster.serials)}"
        ledger_url = f"{cluster.ledger_url}/{self.name}"
        env = fleet.environment(
            redis_url=f"redis://127.0.0.1:{self.link.port}/0",
            providers={"test": {**fleet.settings["providers"]["test"], "base_url": ledger_url}},
            **settings,
        )
        env |= {"LEDGER_URL": ledger_url, "PYTHONPATH": cluster.python_path}
        port = ["--port", str(self.port)] if self.kind == "gateway" else []
        self.service = Service([self.kind, *port], fleet.folder, env)
        fleet.services.append(self.service)
        while self.is_alive and " ready" not in self.service.log:
            await asyncio.sleep(0.1)

    @property
    def is_alive(self):
        return self.service.process.poll() is None


class Cluster:
    """`library` is a folder with a `stepfleet` package to use in place of this tree's."""

    def __init__(self, folder, ledger_url, library=None, **settings):
        self.ledger_url = ledger_url
        self.serials = count(1)
        paths = [library, *(ROOT / source for source in SOURCES)]
        self.python_path = os.pathsep.join(str(path) for path in paths if path)
        self.fleet = Fleet(
            folder,
            manifests=[APPROVAL_AGENT],
            lease_seconds=LEASE_SECONDS,
            sweep_seconds=1,
            outbound=ALLOW_LOOPBACK,
            webhooks={"retry_seconds": [0.5] * 30},
            **settings,
        )
        self.redis = self.fleet.redis
        self.redis_lock = asyncio.Lock()
        self.seats = [Seat(self, kind) for kind, number in SEATS.items() for _ in range(number)]
        self.balancer = Link(*(seat.port for seat in self.of_kind("gateway")))
        public_url = f"http://127.0.0.1:{self.balancer.port}"
        self.fleet.settings |= {"app": "tests.chaos.app", "public_url": public_url}
        self._open = AsyncExitStack()

    def of_kind(self, kind):
        return [seat for seat in self.seats if seat.kind == kind]

    async def start(self):
        for link in (self.balancer, *(seat.link for seat in self.seats)):
            await self._open.enter_async_context(link)
        await asyncio.gather(*(seat.start() for seat in self.seats))
        for seat in self.seats:
            assert seat.is_alive, seat.service.log

    async def aclose(self):
        for service in self.fleet.services:
            service.kill()
        self.fleet.services.clear()
        self.fleet.close()
        await self._open.aclose()
