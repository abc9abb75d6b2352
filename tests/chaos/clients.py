"""Callers who do as the manual says: send again with the same key, and resume from the last id."""

import asyncio
import json
import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp

from tests.chaos.ledger import WEBHOOK_TOKEN

AGENTS = ("tools", "jobs", "thread", "approval", "pipeline", "map_reduce", "debate")
LAST_EVENTS = ("run.succeeded", "run.failed", "run.cancelled")
CALLERS_SECRET = "a-credential-in-the-runs-context"
TURNS_A_THREAD = 3

_PASSING = (aiohttp.ClientError, TimeoutError)


@dataclass
class Case:
    """One run, as its caller knows it."""

    name: str
    agent: str
    priority: str
    decision: str
    earlier: list
    """The cases before it on its thread."""
    run_id: str = ""
    events: list = field(default_factory=list)
    stored_events: list | None = None
    """Read again later, in one go."""
    connections: int = 0
    decided_at: float | None = None
    complaint: str = ""

    @property
    def ended(self):
        return bool(self.events) and self.events[-1]["type"] in LAST_EVENTS


def plan_cases(seed, count):
    chance, cases = random.Random(seed), []
    while len(cases) < count:
        agent, first = chance.choice(AGENTS), len(cases)
        for _ in range(TURNS_A_THREAD if agent == "thread" else 1):
            priority = "batch" if chance.random() < 0.2 else "interactive"
            decision = "denied" if chance.random() < 0.3 else "approved"
            cases.append(Case(f"case{len(cases)}", agent, priority, decision, cases[first:]))
    return cases[:count]


class RefusedError(Exception):
    """An answer that no fault excuses."""


class Clients:
    def __init__(self, cluster, ledger):
        self.streams = Counter()
        """How many are open, by the gateway's port."""
        self._ledger = ledger
        self._ports = [seat.port for seat in cluster.of_kind("gateway")]
        self._http = aiohttp.ClientSession(
            headers={"authorization": f"Bearer {cluster.fleet.key}"},
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=5, sock_read=20),
            read_bufsize=1 << 20,
        )

    async def aclose(self):
        await self._http.close()

    async def ask(self, method, path, **options):
        while True:
            url = f"http://127.0.0.1:{random.choice(self._ports)}{path}"
            with suppress(*_PASSING):
                async with self._http.request(method, url, **options) as response:
                    if await _is_answer(response):
                        return await response.json(content_type=None)
            await asyncio.sleep(0.2)

    async def carry_out(self, case):
        try:
            await self._submit(case)
            while not case.ended:
                with suppress(*_PASSING):
                    await self._follow(case, random.choice(self._ports))
                await asyncio.sleep(0 if case.ended else 0.2)
        except RefusedError as refusal:
            case.complaint = str(refusal)

    async def read_again(self, case):
        try:
            case.stored_events = (await self.ask("GET", f"/runs/{case.run_id}/events"))["items"]
        except RefusedError as refusal:
            case.complaint = str(refusal)

    async def _submit(self, case):
        body = {
            "agent": case.agent,
            "input": case.name,
            "priority": case.priority,
            "context": {"credential": CALLERS_SECRET},
            "webhook": {"url": f"{self._ledger.url}/hooks/{case.name}", "token": WEBHOOK_TOKEN},
        }
        if case.agent == "thread":
            body["thread_id"] = [*case.earlier, case][0].name
            while not all(each.run_id or each.complaint for each in case.earlier):
                await asyncio.sleep(0.05)
        run = await self.ask("POST", "/runs", json=body, headers={"idempotency-key": case.name})
        case.run_id = run["id"]

    async def _follow(self, case, port):
        seen = case.events[-1]["id"] if case.events else 0
        headers = {"accept": "text/event-stream", "last-event-id": str(seen)}
        url = f"http://127.0.0.1:{port}/runs/{case.run_id}/events"
        async with self._http.get(url, headers=headers) as response:
            if not await _is_answer(response):
                return
            if response.status == 204:
                raise RefusedError("The stream is over, but had no last event.")
            case.connections += 1
            self.streams[port] += 1
            try:
                async for line in response.content:
                    if line.startswith(b"data: ") and line.endswith(b"\n"):
                        await self._take(case, line[6:].decode())
            finally:
                self.streams[port] -= 1

    async def _take(self, case, text):
        case.events.append(event := json.loads(text))
        if event["type"] in ("stream.llm_end", "stream.tool_end", *LAST_EVENTS):
            self._ledger.note_use(text)
        if event["type"] == "approval.requested":
            await asyncio.sleep(random.random())
            case.decided_at = time.monotonic()
            path = f"/approvals/{event['data']['approval_id']}"
            try:
                await self.ask("POST", f"{path}/decide", json={"status": case.decision})
            except RefusedError:  # as it must be, if an answer was lost
                if (await self.ask("GET", path))["status"] != case.decision:
                    raise


async def _is_answer(response):
    if response.status == 503:
        return False
    if not response.ok:
        raise RefusedError(f"{response.url.path}: {response.status} {await response.text()}")
    return True
