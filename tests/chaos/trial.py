"""One chaos run, from starting the fleet to the verdict."""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from tests.chaos import checker, leaks, soak
from tests.chaos.clients import Clients, plan_cases
from tests.chaos.cluster import Cluster
from tests.chaos.faults import EVERY_FAULT, ON_CONNECTIONS, Saboteur, plan_faults
from tests.chaos.ledger import Ledger
from tests.chaos.mutants import library_without

MOST_OPEN_RUNS = 400


@dataclass
class Trial:
    seed: int = 1
    runs: int = 10_000
    faults: int = 220
    seconds: float = 150
    """The runs and faults are spread over this long, or longer if the machine is slow."""
    patience: float = 40
    """How long no run may end before the rest count as lost."""
    without: str | None = None
    soak: bool = False
    """No process is stopped, runs are kept for a minute, and memory and sockets must stay flat."""
    violations: list = field(default_factory=list)

    async def run(self, folder, say=print):
        self.cases = plan_cases(self.seed, self.runs)
        self.plan = plan_faults(
            self.seed, self.faults, ON_CONNECTIONS if self.soak else EVERY_FAULT
        )
        days = soak.RETENTION_SECONDS * leaks.A_SECOND_IN_DAYS
        settings = {"run_retention_days": days, "audit_retention_days": days} if self.soak else {}
        library = self.without and library_without(self.without, folder / "library")
        async with AsyncExitStack() as stack:
            self.ledger = ledger = await stack.enter_async_context(Ledger(self.seed))
            cluster = await asyncio.to_thread(Cluster, folder, ledger.url, library, **settings)
            stack.push_async_callback(cluster.aclose)
            await cluster.start()
            stack.push_async_callback((clients := Clients(cluster, ledger)).aclose)
            ledger.webhook_secret = (await clients.ask("GET", "/webhooks/secret"))["secret"]
            gauges = soak.Gauges(cluster)
            watching = asyncio.create_task(gauges.watch() if self.soak else asyncio.sleep(0))
            began = time.monotonic()
            await self._play(cluster, clients, say)
            watching.cancel()
            self._sum_up(time.monotonic() - began, say)
            await self._judge(cluster, clients)
            if self.soak:
                self.violations += gauges.judge(say)
        return self

    async def _play(self, cluster, clients, say):
        saboteur, open_runs = Saboteur(cluster, self.ledger, clients), set()
        due = {(n + 1) * self.runs // (self.faults + 2): f for n, f in enumerate(self.plan)}
        async with asyncio.TaskGroup() as faults:
            began = next_at = time.monotonic()
            for number, case in enumerate(self.cases):
                if not await self._until_fewer(open_runs, MOST_OPEN_RUNS):
                    break
                open_runs.add(task := asyncio.create_task(self._carry_out(clients, case)))
                task.add_done_callback(open_runs.discard)
                if number in due:
                    await saboteur.begin(due[number], faults)
                if number and number % 1000 == 0:
                    say(f"{time.monotonic() - began:.0f} s: {number} runs, {len(open_runs)} open")
                next_at = max(next_at + self.seconds / self.runs, time.monotonic() - 0.5)
                await asyncio.sleep(next_at - time.monotonic())
        await self._until_fewer(open_runs, 1)
        for task in open_runs:
            task.cancel()
        for seat in cluster.seats:
            await saboteur.check_alive(seat)
        self.violations += [("process", text) for text in saboteur.complaints]

    async def _carry_out(self, clients, case):
        await clients.carry_out(case)
        if self.soak and case.ended:  # later it is gone
            await clients.read_again(case)

    async def _until_fewer(self, tasks, count):
        while len(tasks) >= count:
            done, _ = await asyncio.wait(
                tasks, timeout=self.patience, return_when="FIRST_COMPLETED"
            )
            if not done:
                return False
            tasks -= done
        return True

    async def _judge(self, cluster, clients):
        ended = [case for case in self.cases if case.ended]
        unread = iter([case for case in ended if case.stored_events is None])

        async def read():
            for case in unread:
                await clients.read_again(case)

        await asyncio.gather(*(read() for _ in range(16)))
        deadline = time.monotonic() + self.patience
        while cluster.redis.client.exists("stepfleet:receivers") and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        self.violations += checker.check_cases(self.cases, self.ledger, self.plan)
        self.violations += checker.check_faults(self.plan)
        self.violations += leaks.check_secrets(cluster, self.ledger, self.cases)
        if len(ended) == len(self.cases):
            patience = self.patience + self.soak * soak.RETENTION_SECONDS
            left = await leaks.keys_after_retention(cluster, clients, self.cases, patience)
            self.violations += [("leak", f"{key} outlived retention") for key in left]

    def _sum_up(self, seconds, say):
        say(f"Seed {self.seed}: {sum(c.ended for c in self.cases)} runs ended in {seconds:.0f} s.")
        inflicted = [fault for fault in self.plan if fault.ended]
        hits = Counter(fault.kind for fault in inflicted if fault.hit)
        say(f"{hits.total()} of {len(inflicted)} faults hit work in flight:")
        kinds = sorted(Counter(fault.kind for fault in inflicted).items())
        say("  " + ", ".join(f"{kind} {hits[kind]}/{count}" for kind, count in kinds))
        steps = [each for case in self.ledger.attempts.values() for each in case.items()]
        own = [r for case in self.cases for r in checker.receipts_of(case) if r[1] == case.name]
        self.figures = {
            "steps": len(own),
            "steps in flight that ran again": sum(len(attempts) > 1 for _, attempts in steps),
            "unsafe calls": sum(step in checker.UNSAFE for step, _ in steps),
            "unknown outcomes": sum(serial == checker.UNKNOWN for *_, serial in own),
            "streams resumed": sum(case.connections > 1 for case in self.cases),
        }
        say(", ".join(f"{count} {what}" for what, count in self.figures.items()))
