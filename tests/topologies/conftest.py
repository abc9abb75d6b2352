import pytest

from tests.support.certificates import self_signed


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("tls") / "loopback.pem", "127.0.0.1")
