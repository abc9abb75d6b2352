"""The store and the broker both check Redis's certificate, and its name."""

import pytest

from stepfleet.errors import StoreUnavailableError
from stepfleet.job_queues import JobQueues
from stepfleet.settings import Settings
from stepfleet.store.connection import Store
from tests.topologies.servers import data_node


@pytest.fixture(scope="module")
def url(tmp_path_factory, certificate):
    server = data_node(tmp_path_factory.mktemp("tls") / "redis", certificate=certificate)
    yield server.url
    server.kill()


async def test_a_trusted_server_is_used(url):
    async with Store(Settings(redis_url=url)) as store:
        await store.execute("LPUSH", "stepfleet:queue:jobs:crawl", "a message")
        assert await JobQueues(store).length("crawl") == 1


@pytest.mark.parametrize(
    "changed",
    [lambda url: url.partition("?")[0], lambda url: url.replace("127.0.0.1", "localhost")],
    ids=["unknown signer", "other name"],
)
async def test_any_other_is_refused(url, changed):
    async with Store(Settings(redis_url=changed(url))) as store:
        with pytest.raises(StoreUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            await store.execute("PING")
        with pytest.raises(StoreUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            await JobQueues(store).length("crawl")
