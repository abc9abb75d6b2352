"""What must not be left behind: keys in Redis after retention, and secrets anywhere."""

import asyncio
import json
import re
import time

from tests.chaos.clients import CALLERS_SECRET
from tests.chaos.ledger import WEBHOOK_TOKEN
from tests.support.fleet import SECRET_KEY
from tests.support.model_server import API_KEY

A_SECOND_IN_DAYS = 1 / 86_400
LASTING = re.compile(r"_kombu.*|stepfleet:(server|members|health|queue:.*|api-keys)")
"""The keys whose number does not depend on how many runs there were."""


def check_secrets(cluster, ledger, cases):
    fleet = cluster.fleet
    secrets = [fleet.key, SECRET_KEY, API_KEY, WEBHOOK_TOKEN, CALLERS_SECRET, ledger.webhook_secret]
    places = fleet.redis.files() | {
        log.name: log.read_bytes() for log in fleet.folder.glob("*.log")
    }
    places["an event"] = json.dumps([case.events for case in cases]).encode()
    places["a webhook"] = repr(ledger.hooks).encode()
    for place, content in places.items():
        for secret in secrets:
            if secret.encode() in content:
                yield "leak", f"The secret {secret[:8]}... is in {place}."


async def keys_after_retention(cluster, clients, cases, patience):
    """Erases the named threads, which are kept until then, and has cron erase all else."""
    for case in cases:
        if case.agent == "thread" and not case.earlier:
            await clients.ask("DELETE", f"/threads/{case.name}")
    if "run_retention_days" not in cluster.fleet.settings:
        seat = cluster.of_kind("cron")[0]
        seat.service.kill()
        await seat.start(run_retention_days=A_SECOND_IN_DAYS, audit_retention_days=A_SECOND_IN_DAYS)
    deadline, redis = time.monotonic() + patience, cluster.redis.client
    while True:
        keys = await asyncio.to_thread(redis.keys)
        left = [key for key in keys if not LASTING.fullmatch(key)]
        if len(left) < 100:
            left = [key for key in left if redis.ttl(key) == -1]
        if not left or time.monotonic() > deadline:
            return left
        await asyncio.sleep(1)
