"""What goes wrong, and whether it hit work in flight."""

import asyncio
import random
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

import redis.asyncio as redis

from tests.chaos.cluster import LEASE_SECONDS, SEATS

ON_CONNECTIONS = [("cut", kind) for kind in SEATS] + [("delete", "queues"), ("double", "queues")]
EVERY_FAULT = [
    *((action, kind) for action in ("kill", "freeze", "drain") for kind in SEATS),
    *((action, "redis") for action in ("kill", "freeze")),
    *(("partition", kind) for kind in ("gateway", "worker")),
    *ON_CONNECTIONS,
]
QUEUES = [f"stepfleet:queue:{name}" for name in ("jobs:crawl", "jobs:ship", "runs", "cron")]
EXIT_SECONDS = 60


@dataclass
class Fault:
    action: str
    target: str
    seat: int
    seconds: float
    """How long a freeze or a partition lasts: always more than a lease."""
    process: str = ""
    began: float = 0
    ended: float = 0
    hit: int = 0
    """The steps, streams or messages that were in flight there. For cron, those of the fleet."""

    @property
    def kind(self):
        return f"{self.action} {self.target}"


def plan_faults(seed, count, kinds):
    """Every kind once in a shuffled order, then again."""
    chance, order = random.Random(seed), []
    while len(order) < count:
        order += chance.sample(kinds, len(kinds))
    return [
        Fault(*kind, chance.randrange(6), LEASE_SECONDS + chance.uniform(0.7, 2.5))
        for kind in order[:count]
    ]


class Saboteur:
    def __init__(self, cluster, ledger, clients):
        self.complaints = []
        self._cluster = cluster
        self._ledger = ledger
        self._clients = clients
        self._behind = asyncio.Semaphore(3)

    async def begin(self, fault, tasks):
        """Faults on different targets overlap. It waits only if several are behind already."""
        await self._behind.acquire()
        tasks.create_task(self._take_turn(fault))

    async def check_alive(self, seat):
        if not seat.is_alive:
            self.complaints.append(f"{seat.name} exited by itself: {seat.service.log[-1500:]}")
            await seat.start()

    async def _take_turn(self, fault):
        seats = self._cluster.of_kind(fault.target)
        seat = seats[fault.seat % len(seats)] if seats else None
        async with seat.lock if seat else self._cluster.redis_lock:
            self._behind.release()
            await self._inflict(fault, seat)

    async def _inflict(self, fault, seat):
        if seat:
            await self.check_alive(seat)
            fault.process = seat.name
        patience = time.monotonic() + 4
        while not self._in_flight(seat) and time.monotonic() < patience:
            await asyncio.sleep(0.01)
        fault.began, fault.hit = time.monotonic(), self._in_flight(seat)
        await getattr(self, f"_{fault.action}")(fault, seat)
        fault.ended = time.monotonic()
        if seat:
            await self.check_alive(seat)

    def _in_flight(self, seat):
        if seat and seat.kind == "gateway":
            return self._clients.streams[seat.port]
        if seat and seat.kind != "cron":
            return self._ledger.in_flight[seat.name]
        return self._clients.streams.total()

    async def _kill(self, fault, seat):
        if seat:
            seat.service.kill()
            await seat.start()
        else:
            self._cluster.redis.kill()
            await asyncio.sleep(fault.seconds - LEASE_SECONDS)
            await asyncio.to_thread(self._cluster.redis.start)

    async def _freeze(self, fault, seat):
        process = (seat.service if seat else self._cluster.redis).process
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(fault.seconds)
        process.send_signal(signal.SIGCONT)

    async def _drain(self, fault, seat):
        seat.service.send(signal.SIGTERM)
        while seat.is_alive and time.monotonic() < fault.began + EXIT_SECONDS:
            await asyncio.sleep(0.05)
        if seat.is_alive:
            self.complaints.append(f"{seat.name} did not stop: {seat.service.log[-1500:]}")
            seat.service.kill()
        await seat.start()

    async def _partition(self, fault, seat):
        seat.link.flowing.clear()
        await asyncio.sleep(fault.seconds)
        seat.link.flowing.set()

    async def _cut(self, fault, seat):
        links = [seat.link, self._cluster.balancer] if seat.kind == "consumer" else [seat.link]
        for _ in range(5):
            for link in links:
                link.cut()
            await asyncio.sleep(0.1)

    async def _delete(self, fault, _):
        """The consumers are held up first, as a queue that keeps up is empty."""
        links = [seat.link for seat in self._cluster.of_kind("consumer")]
        for link in links:
            link.flowing.clear()
        await asyncio.sleep(1)
        async with self._broker() as broker:
            fault.hit = sum([await broker.llen(queue) for queue in QUEUES])
            await broker.delete(*QUEUES, *await broker.keys("_kombu.*"))
        for link in links:
            link.flowing.set()

    async def _double(self, fault, _):
        fault.hit = 0
        async with self._broker() as broker:
            while time.monotonic() < fault.began + 1.5:
                with suppress(TypeError):  # none came
                    queue, message = await broker.brpop(QUEUES, timeout=0.2)
                    await broker.rpush(queue, message, message)
                    fault.hit += 1
                await asyncio.sleep(0.03)

    def _broker(self):
        return redis.Redis(port=self._cluster.redis.port, socket_timeout=None)
