import httpx
import pytest

from tests.support.collector import Collector, Scrape
from tests.support.fleet import Fleet
from tests.support.receiver import ALLOW_LOOPBACK
from tests.support.redis_server import free_port


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, collector):
    ports = {service: free_port() for service in ("worker", "consumer", "cron")}
    options = {
        "telemetry": {"metrics_ports": ports, "otlp_endpoint": collector.url},
        "operator_tenant": "acme",
        "outbound": ALLOW_LOOPBACK,
        "prices": {"test/scripted": {"input": 1, "output": 2}},
    }
    with Fleet(tmp_path_factory.mktemp("fleet"), "observed", **options) as fleet:
        urls = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
        fleet.scrape = lambda name: Scrape(fleet.http.get(f"{urls.get(name, '')}/metrics"))
        fleet.probe = lambda name, path: httpx.get(urls[name] + path, verify=False)
        fleet.consumer = fleet.spawn("consumer")
        yield fleet.start(cron=True)
