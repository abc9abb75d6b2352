"""The body of a push notification. Webhooks deliver it."""

from stepfleet.a2a import legacy, tasks
from stepfleet.runs import Run
from stepfleet.store.delivery_leases import Parcel
from stepfleet.store.webhook_targets import Target

EVENTS = ("run.succeeded", "run.failed", "run.cancelled", "approval.requested")


def notification(parcel: Parcel, target: Target) -> tasks.Json:
    if isinstance(parcel.data, Run):
        task = tasks.task_of(parcel.data)
    else:
        context_id = target.about["context_id"]
        status = tasks.awaiting_approval(parcel.run_id, context_id, [parcel.data["id"]])
        task = {"id": parcel.run_id, "contextId": context_id, "status": status}
    return legacy.task(task) if target.about["legacy"] else {"task": task}
