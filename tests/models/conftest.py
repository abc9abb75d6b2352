import json
import os

import pytest

from tests.support.model_server import API_KEY
from tests.support.provider_server import KINDS, ProviderServer


@pytest.fixture(scope="session")
def server():
    server = ProviderServer()
    yield server
    server.stop()


@pytest.fixture
def configure(server, tmp_path, monkeypatch):
    """A project whose providers are named after their kinds. Keywords change all of them."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.upper().startswith(("OPENAI_", "ANTHROPIC_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TEST_KEY", API_KEY)

    def configure(prices=None, **options):
        providers = {kind: server.provider(kind, **options) for kind in KINDS}
        monkeypatch.setenv("STEPFLEET_PROVIDERS", json.dumps(providers))
        monkeypatch.setenv("STEPFLEET_PRICES", json.dumps(prices or {}))

    configure()
    return configure


@pytest.fixture(params=KINDS)
def kind(request, configure):
    return request.param
