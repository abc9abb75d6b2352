"""A Redis with no memory left refuses new runs, keeps those that it took, and recovers."""

from tests.support.model_server import call, script
from tests.support.receiver import ALLOW_LOOPBACK, Receiver
from tests.support.waiting import until

A_DAY = 86_400


def test_a_full_redis_loses_nothing_and_recovers_through_retention(make_fleet):
    fleet = make_fleet(lease_seconds=4, sweep_seconds=0.5, outbound=ALLOW_LOOPBACK).start()
    redis = fleet.redis.client

    def submit():
        return fleet.http.post("/runs", json={"agent": "helper", "input": "x"})

    for _ in range(4):
        fleet.run(script("done"), metadata={"ballast": "x" * 2_000_000})
    with Receiver() as receiver:
        run_ids = [
            fleet.submit(
                script(call("lookup", tag=str(n), gate="g"), call("pay", tag=str(n)), "{results}"),
                thread_id=f"t{n}",
                webhook={"url": receiver.url},
            )
            for n in range(5)
        ]
        until(lambda: len(fleet.ledger()) == 5)
        # Past the limit itself, where the broker can write nothing either.
        redis.config_set("maxmemory", int(redis.info()["used_memory"] * 0.75))
        refused = submit()
        assert (refused.status_code, "retry-after" in refused.headers) == (503, True)

        fleet.workers[0].kill()
        fleet.add_worker()
        fleet.open_gate("g")
        outputs = [fleet.result(run_id)["output"] for run_id in run_ids]
        assert outputs == [f"found {n}|paid {n}" for n in range(5)]
        assert {hook.json["data"]["id"] for hook in receiver.wait_for(5)} == set(run_ids)
    assert len(fleet.ledger(tool="pay")) == 5
    assert submit().status_code == 503

    # The first round of duties, at the start, finds nothing old enough.
    [oldest] = redis.zrange("stepfleet:finished", 0, 0, withscores=True)
    age = redis.time()[0] - oldest[1] / 1000
    fleet.spawn("cron", run_retention_days=(age + 5) / A_DAY).wait_until_ready()
    until(lambda: submit().status_code == 202, what="room")
    assert fleet.run(script("again"))["output"] == "again"
    assert [service.process.poll() for service in fleet.services].count(None) == 3
