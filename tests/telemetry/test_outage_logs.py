from tests.support.fleet import Fleet
from tests.support.waiting import until


def test_a_redis_outage_is_logged_without_tracebacks_or_advice(tmp_path):
    with Fleet(tmp_path) as fleet:
        cron = fleet.spawn("cron").wait_until_ready()
        until(lambda: "cmdstat_lpush" in fleet.redis.client.info("commandstats"))  # the first tick
        until(lambda: any(each["cmd"] == "brpop" for each in fleet.redis.client.client_list()))
        fleet.redis.kill()
        until(lambda: "Couldn't apply" in cron.log and "Cannot connect" in cron.log)
        assert "Traceback" not in cron.log
        assert "DeprecationWarning" not in cron.log
        fleet.redis.start()
