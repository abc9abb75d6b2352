"""Watches each service's memory and sockets, and Redis's memory, through a long run."""

import asyncio
from collections import defaultdict
from statistics import median

import psutil

MEGABYTE = 1 << 20
RETENTION_SECONDS = 60
MOST_GROWTH_MEGABYTES = 3
MOST_NEW_SOCKETS = 10


class Gauges:
    def __init__(self, cluster):
        self._cluster = cluster
        self._samples = defaultdict(list)
        self._redis = []

    async def watch(self):
        while True:
            self._redis.append(self._redis_megabytes())
            for seat in self._cluster.seats:
                process = psutil.Process(seat.service.pid)
                sample = process.memory_info().rss / MEGABYTE, len(process.net_connections("all"))
                self._samples[seat.name].append(sample)
            await asyncio.sleep(5)

    def judge(self, say):
        """Sets the last fifth of the run against the second; the first is for warming up."""
        for name, samples in self._samples.items():
            fifth = max(len(samples) // 5, 1)
            (memory, sockets), (later_memory, later_sockets) = (
                map(median, zip(*part, strict=True))
                for part in (samples[fifth : 2 * fifth], samples[-fifth:])
            )
            figures = (
                f"{name}: {memory:.1f} to {later_memory:.1f} MiB, "
                f"{sockets:.0f} to {later_sockets:.0f} sockets"
            )
            say(figures)
            grew = later_memory - memory > MOST_GROWTH_MEGABYTES
            if grew or later_sockets - sockets > MOST_NEW_SOCKETS:
                yield "leak", figures
        before, peak, after = self._redis[0], max(self._redis), self._redis_megabytes()
        say(figures := f"Redis: {before:.1f} MiB before, {peak:.1f} at most, {after:.1f} after")
        if after - before > (peak - before) / 4:
            yield "leak", figures

    def _redis_megabytes(self):
        return self._cluster.redis.client.info("memory")["used_memory"] / MEGABYTE
