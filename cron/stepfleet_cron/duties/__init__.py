"""One duty a file. Each is safe to repeat, and to run on two crons at once."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from stepfleet.engine.runtime import Runtime
from stepfleet.settings import Settings
from stepfleet.store.connection import Store
from stepfleet.store.health import SAMPLE_SECONDS
from stepfleet_cron.duties import (
    cancelled_runs,
    health_samples,
    lapsed_runs,
    old_audit_rows,
    old_runs,
    orphaned_jobs,
    overdue_approvals,
)


@dataclass(frozen=True)
class Duty:
    name: str
    every_seconds: float
    perform: Callable[[Store, Runtime], Awaitable[None]]


def duties(settings: Settings) -> list[Duty]:
    scheduled = [
        Duty("lapsed_runs", settings.sweep_seconds, lapsed_runs.requeue),
        Duty("cancelled_runs", settings.sweep_seconds, cancelled_runs.end),
        Duty("orphaned_jobs", settings.sweep_seconds, orphaned_jobs.expire_or_resend),
        Duty("overdue_approvals", settings.sweep_seconds, overdue_approvals.expire),
        Duty("old_runs", settings.sweep_seconds, old_runs.delete),
        Duty("old_audit_rows", settings.sweep_seconds, old_audit_rows.delete),
        Duty("health_samples", SAMPLE_SECONDS / 2, health_samples.take),
    ]
    if bundle := settings.policy_bundle:
        from stepfleet_cron.duties import new_policy_bundle  # loads the HTTP stack

        scheduled.append(Duty("new_policy_bundle", bundle.refresh_seconds, new_policy_bundle.load))
    return scheduled
