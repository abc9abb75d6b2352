"""Expires the jobs past their deadline, and sends lost messages again."""

from stepfleet.engine.runtime import Runtime
from stepfleet.job_queues import JobQueues
from stepfleet.store import jobs
from stepfleet.store.connection import Store


async def expire_or_resend(store: Store, runtime: Runtime) -> None:
    await jobs.expire_overdue(store)
    queues = runtime.shared(JobQueues, lambda: JobQueues(store))
    for binding in await jobs.bindings_in_use(store):
        length = await queues.length(binding)
        in_use = await jobs.resend_lost(store, binding, queue_is_empty=length == 0)
        # With no consumer, the messages of closed jobs would stay for ever.
        if length and not in_use:
            await queues.purge(binding)
