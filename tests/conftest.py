import os

import pytest
from hypothesis import settings

from stepfleet.settings import Settings
from stepfleet.store.connection import Store
from tests.support.fleet import SECRET_KEY, Fleet
from tests.support.model_server import ModelServer
from tests.support.redis_server import RedisServer

# Tests import the A2A SDK themselves, before `stepfleet.a2a.sdk` can switch this off.
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def make_fleet(tmp_path):
    """For tests that break things. Those that do not should share a module's fleet."""
    fleets = []

    def make(**options):
        folder = tmp_path / f"fleet-{len(fleets)}"
        folder.mkdir()
        fleets.append(Fleet(folder, **options))
        return fleets[-1]

    yield make
    for fleet in fleets:
        fleet.close()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path / "redis")
    yield server
    server.kill()


@pytest.fixture
async def store(redis_server):
    async with Store(Settings(redis_url=redis_server.url, secret_key=SECRET_KEY)) as store:
        yield store


@pytest.fixture
def model_server():
    server = ModelServer()
    yield server
    server.stop()
