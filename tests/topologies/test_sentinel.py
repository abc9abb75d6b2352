"""A failover, with the store, its notices and the broker all behind Sentinel."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from urllib.parse import unquote

import pytest
from pydantic import ValidationError

from stepfleet.errors import StoreUnavailableError
from stepfleet.job_queues import JobQueues
from stepfleet.settings import Settings
from stepfleet.store.connection import Store
from tests.support.model_server import call, script
from tests.support.waiting import until
from tests.topologies.servers import PASSWORD, SENTINEL_PASSWORD, WatchedRedis


@pytest.fixture
def make_watched(tmp_path, request):
    def make(**options):
        watched = WatchedRedis(tmp_path, **options)
        request.addfinalizer(watched.kill)
        return watched

    return make


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("sentinel://:hunter2@a,b", "must have the form"),
        ("sentinel://:hunter2@a,,b/fleet", "must have the form"),
        ("sentinel://:hunter2@a/fleet/first", "must have the form"),
        ("sentinel://:hunter2@a:port/fleet", "Port could not be cast"),
        ("sentinel://:hunter2@a/fleet?ssl_ca_certs=ca.pem", "takes only the options"),
    ],
)
@pytest.mark.parametrize("setting", ["redis_url", "broker_url"])
def test_a_wrong_url_is_explained_without_its_password(setting, url, reason):
    with pytest.raises(ValidationError) as refusal:
        Settings(**{setting: url})
    message = refusal.value.errors()[0]["msg"]
    assert reason in message
    assert "hunter2" not in message


async def test_only_what_a_replica_has_is_confirmed_and_a_failover_keeps_it(make_watched):
    watched = make_watched(down_after_ms=4000)  # a mere stall must not cause a second failover
    heard = asyncio.Queue()
    async with Store(Settings(redis_url=watched.url)) as store:
        with store.notices.listen("news", heard.put_nowait):
            assert await heard.get() is None
            await store.execute("SET", "confirmed", "yes")
            watched.wait_until_watched()
            watched.cut_replication()
            with pytest.raises(StoreUnavailableError, match="no replica confirmed"):
                await store.execute("SET", "unconfirmed", "yes")
            watched.primary.kill()
            watched.mend_replication()

            assert await heard.get() is None  # subscribed again, at the new primary
            await asyncio.to_thread(until, lambda: asyncio.run(answers(store.settings)))
            assert await store.execute("MGET", "confirmed", "unconfirmed") == [b"yes", None]
            await store.execute("PUBLISH", "news", "moved")
            while await heard.get() != "moved":
                pass
        await store.execute("LPUSH", "stepfleet:queue:jobs:crawl", "a message")
        assert await JobQueues(store).length("crawl") == 1


async def answers(settings):
    async with Store(settings) as store:
        return (await asyncio.gather(store.execute("PING"), return_exceptions=True)) == [b"PONG"]


def post(fleet, input, key):
    body = {"agent": "helper", "input": input}
    return fleet.http.post("/runs", json=body, headers={"idempotency-key": key})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "tls", "fault"),
    [
        ("redis-server", False, signal.SIGKILL),
        ("redis-server", False, signal.SIGSTOP),
        ("redis-server", True, signal.SIGKILL),
        ("valkey-server", True, signal.SIGKILL),
    ],
    ids=["killed", "frozen", "tls", "valkey-tls"],
)
def test_a_busy_fleet_loses_and_repeats_nothing(
    make_fleet, make_watched, certificate, program, tls, fault
):
    watched = make_watched(program=program, certificate=certificate if tls else None)
    fleet = make_fleet(app="queues", redis=watched, sweep_seconds=0.5)
    fleet.spawn("consumer")
    fleet.start(workers=2, cron=True)
    watched.wait_until_watched()
    parked = fleet.submit(script(call("crawl", tag="parked", gate="later"), "{results}"))
    until(lambda: fleet.ledger(tag="parked"))
    accepted_at = []

    def submit(number):
        input = script(call("ship", tag=str(number)), "{results}")
        answer = until(lambda: (sent := post(fleet, input, str(number))).is_success and sent)
        accepted_at.append(time.monotonic())
        return answer.json()["id"]

    with ThreadPoolExecutor(1) as waiter, ThreadPoolExecutor(4) as clients:
        waiting = waiter.submit(fleet.result, parked)
        submitted = clients.map(submit, range(200))
        until(lambda: len(accepted_at) >= 50 and len(fleet.ledger()) > 5)
        watched.primary.process.send_signal(fault)
        failed_at = time.monotonic()
        assert len(accepted_at) < 200
        run_ids = list(submitted)
        fleet.open_gate("later")
        assert "crawled" in waiting.result()["output"]

    outputs = [fleet.result(run_id)["output"] for run_id in run_ids]
    assert outputs == [f"shipped {number}" for number in range(200)]
    ended_at = time.monotonic()
    assert sorted(int(entry["tag"]) for entry in fleet.ledger(binding="ship")) == list(range(200))
    assert all(service.process.poll() is None for service in fleet.services)
    logs = unquote("".join(service.log for service in fleet.services))
    assert PASSWORD not in logs and SENTINEL_PASSWORD not in logs
    until(lambda: fleet.command("health", "cron").returncode == 0)
    gap = max(later - at for at, later in pairwise(accepted_at))
    print(f"FIGURE: no run was accepted for {gap:.1f} s; all ended in {ended_at - failed_at:.0f} s")


@pytest.mark.slow
@pytest.mark.parametrize(("durability", "lost"), [("strict", 0), ("relaxed", 3)])
def test_the_loss_window_is_the_time_that_replicas_lag(make_fleet, make_watched, durability, lost):
    watched = make_watched()
    fleet = make_fleet(redis=watched, redis_durability=durability).start(workers=0)
    watched.wait_until_watched()
    answers = [post(fleet, "before", f"before-{n}") for n in range(3)]
    watched.cut_replication()
    with ThreadPoolExecutor(3) as clients:
        answers += clients.map(lambda n: post(fleet, "during", f"during-{n}"), range(3))
    watched.primary.kill()
    watched.mend_replication()
    until(lambda: fleet.http.get("/ready").is_success)

    accepted = [answer.json()["id"] for answer in answers if answer.status_code == 202]
    statuses = [fleet.http.get(f"/runs/{run_id}").status_code for run_id in accepted]
    assert statuses == [200] * 3 + [404] * lost
