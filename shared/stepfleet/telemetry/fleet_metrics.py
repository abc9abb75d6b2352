"""The whole fleet's figures, read from the store at each scrape."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stepfleet.errors import StoreUnavailableError
from stepfleet.store import health, policy_bundle
from stepfleet.store.connection import Store
from stepfleet.telemetry.metrics import MAX_LABEL_VALUES

READ_SECONDS = 3
"""Less than a scraper waits, so that an outage of Redis does not hide the process's metrics."""


@dataclass
class _Read(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


async def render(store: Store) -> bytes:
    try:
        async with asyncio.timeout(READ_SECONDS):
            families = _of_fleet(await health.read_fleet(store))
            if store.settings.policy_bundle:
                families += _of_bundle(await policy_bundle.status(store))
    except StoreUnavailableError, TimeoutError:
        families = []  # a backlog of 0 would have an autoscaler stop the workers
    up = _gauge("redis_up", "Whether the fleet's figures could be read.", bool(families))
    return generate_latest(_Read([up, *families]))


def _of_fleet(fleet: health.FleetHealth) -> list[Metric]:
    members = Counter({"worker": 0, "consumer": 0, "cron": 0})
    members.update(member.service for member in fleet.members)
    longest = dict(Counter(fleet.job_backlog).most_common(MAX_LABEL_VALUES))
    backlog = {str(priority): runs for priority, runs in fleet.backlog.items()}
    return [
        _gauges("backlog_runs", "Runs that wait for a worker.", "priority", backlog),
        _gauge("oldest_due_seconds", "The longest that a run is due.", fleet.oldest_due_seconds),
        _gauges("members", "Services that are making progress.", "service", members),
        _gauges("backlog_jobs", "Jobs that wait in the broker.", "binding", longest),
        _gauge("open_jobs", "Jobs that have not ended.", fleet.open_jobs),
        _gauge("running_jobs", "Jobs that a consumer holds.", fleet.running_jobs),
        _gauge(
            "webhook_delay_seconds",
            "The longest that a delivery is due.",
            fleet.webhook_delay_seconds,
        ),
        _gauge("redis_used_bytes", "Redis's memory in use.", fleet.memory_used_bytes),
        _gauge("redis_limit_bytes", "Its maxmemory, or its host's.", fleet.memory_limit_bytes),
    ]


def _of_bundle(bundle: policy_bundle.BundleStatus) -> list[Metric]:
    refusals = CounterMetricFamily(
        "stepfleet_bundle_refusals", "Failed refreshes of the policy bundle.", labels=["fault"]
    )
    for fault, count in bundle.refusals.items():
        refusals.add_metric([fault], count)
    return [
        refusals,
        _gauge("bundle_loaded", "Whether a bundle is in force.", bool(bundle.document)),
        _gauge("bundle_failing", "Whether its last refresh failed.", bool(bundle.problem)),
    ]


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"stepfleet_{name}", meaning, value=float(value))


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(f"stepfleet_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
