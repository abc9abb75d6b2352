"""The promise, held against Redis and the broker."""

import signal
import time

import pytest

from tests.support.model_server import call, script, turn
from tests.support.redis_server import RedisServer
from tests.support.waiting import until

QUEUE = "stepfleet:queue:runs"


def test_doubled_and_dropped_messages_change_nothing(make_fleet, tmp_path, request):
    # The gateway publishes to a broker that no worker reads. The test plays the faulty courier.
    outbox = RedisServer(tmp_path / "outbox")
    request.addfinalizer(outbox.kill)
    fleet = make_fleet()
    fleet.spawn("gateway", "--port", str(fleet.port), broker_url=outbox.url).wait_until_ready()
    workers = [fleet.add_worker(), fleet.add_worker()]

    def transcript(copies):
        text = script(call("pay", tag="t"), call("lookup", tag="t"), "{results}")
        run_id = fleet.submit(text)
        _, message = outbox.client.brpop(QUEUE, timeout=4)
        for _ in range(copies):
            fleet.redis.client.lpush(QUEUE, message)
        run = fleet.result(run_id)
        events = [(e["type"], e["path"]) for e in fleet.events(run_id) if "token" not in e["type"]]
        return run["output"], run["usage"], events, len(fleet.model.requests_for(text))

    assert transcript(copies=2) == transcript(copies=0) == transcript(copies=1)
    assert len(fleet.ledger()) == 6
    # A sweep may have found a run before Celery took its message.
    until(lambda: not fleet.redis.client.llen(QUEUE), what="the messages to be taken")
    assert not any("ERROR" in worker.log for worker in workers)


def test_runs_outlast_a_redis_outage_longer_than_their_lease(make_fleet):
    fleet = make_fleet(lease_seconds=4, sweep_seconds=0.2).start(workers=2, cron=True)
    run_ids = [
        fleet.submit(script(call("pay", tag=str(n), gate=f"g{n % 2}"), "{results}"))
        for n in range(20)
    ]
    until(lambda: len(fleet.ledger()) == 20)
    fleet.redis.kill()
    fleet.open_gate("g0")  # half the tools finish while there is nowhere to commit
    refused = fleet.http.post("/runs", json={"agent": "helper", "input": "x"})
    assert (refused.status_code, refused.json()["code"]) == (503, "store_unavailable")
    assert fleet.http.get("/ready").status_code == 503
    assert fleet.http.get("/health").status_code == 200
    time.sleep(4.5)
    fleet.redis.start()
    fleet.result(run_ids[0])
    fleet.open_gate("g1")

    assert [fleet.result(run)["output"] for run in run_ids] == [f"paid {n}" for n in range(20)]
    assert (len(fleet.ledger()), len(fleet.model.requests)) == (20, 40)
    assert fleet.run(script(turn("after", delay=0.1)))["output"] == "after"
    assert all(service.process.poll() is None for service in fleet.services)
    until(lambda: fleet.command("health", "cron").returncode == 0)


def test_a_frozen_or_full_redis_gives_503(make_fleet):
    fleet = make_fleet().start(workers=0)

    def submit():
        return fleet.http.post("/runs", json={"agent": "helper", "input": "x"}, timeout=15)

    fleet.redis.process.send_signal(signal.SIGSTOP)
    assert submit().status_code == 503
    fleet.redis.process.send_signal(signal.SIGCONT)
    until(lambda: submit().status_code == 202)
    fleet.redis.client.setrange("ballast", 20_000_000, "x")
    fleet.redis.client.config_set("maxmemory", int(fleet.redis.client.info()["used_memory"] * 1.05))
    until(lambda: submit().json().get("code") == "store_full")


@pytest.mark.parametrize("service", ["gateway", "worker", "cron"])
def test_services_refuse_an_evicting_redis(make_fleet, service):
    fleet = make_fleet()
    fleet.redis.client.config_set("maxmemory-policy", "allkeys-lru")
    refused = fleet.command(service)
    assert refused.returncode == 1
    assert "Set `maxmemory-policy noeviction`" in refused.stderr
