"""A tenant's rate, live runs and artifacts. `lib/quotas.lua` checks them for each new run."""

import math

from stepfleet.codec import encode
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.store.connection import Store

_REASONS = {
    "rate_limited": "This tenant is over its runs_per_minute.",
    "anonymous_rate_limited": "Callers with no credential are over their runs_per_minute.",
    "too_many_live_runs": "This tenant has max_live_runs runs that have not ended.",
    "artifacts_full": "This tenant is at its max_artifact_bytes. Erase threads, or raise that.",
}


def terms(store: Store, caller: Principal) -> bytes:
    usual, anonymous = store.settings.tenant_limits, store.settings.anonymous
    own = usual.tenants.get(caller.tenant, usual)
    limits = [
        own.max_live_runs or usual.max_live_runs,
        own.runs_per_minute or usual.runs_per_minute,
        own.max_artifact_bytes or usual.max_artifact_bytes,
    ]
    if anonymous and caller.is_anonymous:
        limits.append(anonymous.runs_per_minute)
    return encode(limits)


def refusal(detail: list[bytes]) -> RefusedError:
    code, seconds = detail[0].decode(), math.ceil(int(detail[1]) / 1000)
    return RefusedError(429, code, f"{_REASONS[code]} Try in {seconds} s.", retry_after=seconds)
