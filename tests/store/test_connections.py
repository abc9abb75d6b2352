import asyncio
from contextlib import suppress

from stepfleet.settings import Settings
from stepfleet.store import notices, pipeline
from stepfleet.store.connection import Store


async def test_notices_still_come_after_a_time_with_no_listener(store, redis_server, monkeypatch):
    monkeypatch.setattr(notices, "PING_SECONDS", 0.2)
    heard = asyncio.Queue()

    def pings():
        return redis_server.client.info("commandstats")["cmdstat_ping"]["calls"]

    async with asyncio.timeout(20):
        with store.notices.listen("news", heard.put_nowait):
            await heard.get()
        before = pings()
        while pings() == before:
            await asyncio.sleep(0.02)
        await store.execute("DBSIZE")
        with store.notices.listen("news", heard.put_nowait):
            assert await heard.get() is None


async def test_more_writes_than_fit_in_one_timeout_all_arrive(redis_server, monkeypatch):
    """Were they one batch, it would time out whole, and again on every retry."""
    monkeypatch.setattr(pipeline, "TIMEOUT_SECONDS", 4)

    async def carry(reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(1 << 17):
                writer.write(chunk)
                await asyncio.sleep(len(chunk) / 5e6)
        writer.close()

    async def slow_link(reader, writer):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", redis_server.port)
        await asyncio.gather(carry(reader, to_redis), carry(from_redis, writer))

    async with await asyncio.start_server(slow_link, "127.0.0.1", 0) as link:
        url = f"redis://127.0.0.1:{link.sockets[0].getsockname()[1]}"
        async with Store(Settings(redis_url=url)) as store:
            sent = [store.execute("PUBLISH", "nobody", bytes(250_000)) for _ in range(100)]
            assert await asyncio.gather(*sent) == [0] * 100
