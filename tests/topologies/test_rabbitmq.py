import kombu
import pytest

from stepfleet.job_queues import connect
from stepfleet.settings import Settings
from tests.support.model_server import call, script
from tests.support.waiting import until
from tests.topologies.servers import RabbitMq

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory, certificate):
    server = RabbitMq(tmp_path_factory.mktemp("broker") / "rabbit", certificate)
    yield server
    server.close()


def queue_state(rabbit, purpose):
    with kombu.Connection(rabbit.url) as connection:
        name = f"stepfleet:queue:{purpose}"
        return connection.default_channel.queue_declare(name, durable=True, auto_delete=False)


def shipping(tag):
    return script(call("ship", tag=str(tag)), "{results}")


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_hints_jobs_and_ticks_go_through_rabbitmq(make_fleet, rabbit, certificate, tls):
    url = f"{rabbit.tls_url}?ssl_ca_certs={certificate}" if tls else rabbit.url
    fleet = make_fleet(app="queues", broker_url=url, sweep_seconds=0.3).start(cron=True)
    with kombu.Connection(rabbit.url) as connection:
        until(lambda: queue_state(rabbit, "cron").consumer_count, what="cron to take ticks")
        channel, ticks = connection.default_channel, []
        channel.basic_consume("stepfleet:queue:cron", callback=ticks.append, no_ack=True)
        connection.drain_events(timeout=30)
    assert ticks[0].headers["task"] == "stepfleet.tick"

    fleet.workers[0].terminate()
    run_ids = [fleet.submit(shipping(number)) for number in range(30)]
    until(lambda: queue_state(rabbit, "runs").message_count, what="hints")
    fleet.add_worker()
    until(lambda: not queue_state(rabbit, "runs").message_count, what="hints to be taken")
    until(lambda: queue_state(rabbit, "jobs:ship").message_count >= 30, what="jobs")
    fleet.spawn("consumer")

    assert [fleet.result(each)["output"] for each in run_ids] == [f"shipped {n}" for n in range(30)]
    assert len(fleet.ledger()) == 30
    assert not fleet.redis.client.keys("*queue:*")
    assert not [service.log for service in fleet.services if "ERROR" in service.log]


def test_nothing_is_lost_while_rabbitmq_is_down(make_fleet, rabbit):
    fleet = make_fleet(app="queues", broker_url=rabbit.url, sweep_seconds=0.3)
    fleet.spawn("consumer")
    fleet.start(cron=True)
    assert fleet.run(shipping("before"))["output"] == "shipped before"
    rabbit.kill()
    assert fleet.run("needs no broker")["status"] == "succeeded"
    run_ids = [fleet.submit(shipping(number)) for number in range(10)]
    fleet.wait_for_status(run_ids[-1], "waiting")
    rabbit.start()

    assert [fleet.result(each)["output"] for each in run_ids] == [f"shipped {n}" for n in range(10)]
    assert len(fleet.ledger()) == 11
    until(lambda: queue_state(rabbit, "runs").consumer_count == 1, what="the worker to be back")


def test_a_certificate_from_nobody_known_is_refused(rabbit):
    with pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"):
        connect(Settings(broker_url=rabbit.tls_url)).ensure_connection(max_retries=0)
