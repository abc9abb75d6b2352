"""Both connection pools verify the certificate, and its name."""

import ssl

import aiohttp.connector
import httpx
import pytest
from aiohttp import web

from stepfleet.engine.runtime import Runtime
from stepfleet.settings import Settings
from tests.support.certificates import self_signed


@pytest.fixture
def certificate(tmp_path):
    return self_signed(tmp_path / "localhost.pem", "localhost")


@pytest.fixture
async def port(certificate):
    async def answer(_):
        return web.Response(status=204)

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate)
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    yield runner.addresses[0][1]
    await runner.cleanup()


@pytest.mark.parametrize("pool", ["guarded", "outbound"])
async def test_only_a_trusted_certificate_for_the_host_is_taken(
    pool, port, certificate, monkeypatch
):
    async def status(host):
        settings = Settings(outbound={"allow_hosts": ["localhost", "127.0.0.1"]})
        async with Runtime(settings) as runtime:
            send = getattr(runtime, pool).send
            response = await send("GET", f"https://{host}:{port}/", headers={}, idle_seconds=30)
            await response.aclose()
            return response.status_code

    with pytest.raises(httpx.HTTPError, match="CERTIFICATE_VERIFY_FAILED"):
        await status("localhost")
    # aiohttp reads SSL_CERT_FILE once, as it is imported.
    trusting = ssl.create_default_context(cafile=certificate)
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trusting)
    assert await status("localhost") == 204
    with pytest.raises(httpx.HTTPError, match="mismatch"):
        await status("127.0.0.1")
