import pytest

from stepfleet.settings import Settings
from tests.support.embeddings_server import EmbeddingsServer
from tests.support.model_server import API_KEY


@pytest.fixture
def embeddings():
    server = EmbeddingsServer()
    yield server
    server.stop()


@pytest.fixture
def make_settings(embeddings, monkeypatch):
    monkeypatch.setenv("WORDS_KEY", API_KEY)
    provider = {"kind": "openai-chat", "base_url": embeddings.url, "api_key_env": "WORDS_KEY"}
    usual = {"providers": {"words": provider}, "embedding_model": "words/a"}
    return lambda **changes: Settings(**usual | changes)
