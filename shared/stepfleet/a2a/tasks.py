"""A run as an A2A task, in the JSON of version 1.0."""

from collections.abc import Sequence
from typing import Any

from stepfleet.runs import Run

HOPS_HEADER = "x-peer-hops"
"""How many agents called one another to send this message."""

INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
STATE_OF_STATUS = {
    "queued": "TASK_STATE_SUBMITTED",
    "running": "TASK_STATE_WORKING",
    "waiting": "TASK_STATE_WORKING",
    "succeeded": "TASK_STATE_COMPLETED",
    "failed": "TASK_STATE_FAILED",
    "cancelled": "TASK_STATE_CANCELED",
}

Json = dict[str, Any]


def task_of(run: Run) -> Json:
    task = {"id": run.id, "contextId": context_of(run), "status": status_of(run)}
    if run.status == "succeeded":
        return {**task, "artifacts": [answer(run.output)]}
    return task


def context_of(run: Run) -> str:
    return run.thread_id or run.id


def status_of(run: Run) -> Json:
    approvals = [each["approval_id"] for each in run.waiting_on if each.get("type") == "approval"]
    if run.status == "waiting" and approvals:
        return awaiting_approval(run.id, context_of(run), approvals)
    state = STATE_OF_STATUS["running" if run.status == "queued" and run.started_at else run.status]
    moment = run.ended_at or run.started_at or run.created_at
    status: Json = {"state": state, "timestamp": moment.isoformat().replace("+00:00", "Z")}
    if run.error:
        text, about = f"[{run.error.code}] {run.error.message}", {"code": run.error.code}
        status["message"] = message(run.id, context_of(run), "error", text) | {"metadata": about}
    return status


def awaiting_approval(task_id: str, context_id: str, approvals: Sequence[str]) -> Json:
    routes = ", ".join(f"/approvals/{id}/decide" for id in approvals)
    text = (
        "This task awaits approval, and a message is not a decision. Someone who may decide posts "
        f'{{"status": "approved"}} or {{"status": "denied"}} to {routes}. The task then goes on.'
    )
    said = message(task_id, context_id, approvals[0], text)
    return {"state": INPUT_REQUIRED, "message": said | {"metadata": {"approvals": approvals}}}


def message(task_id: str, context_id: str, name: str, text: str, role: str = "AGENT") -> Json:
    return {
        "messageId": f"{task_id}-{name}",
        "taskId": task_id,
        "contextId": context_id,
        "role": f"ROLE_{role}",
        "parts": [{"text": text}],
    }


def answer(output: Any) -> Json:
    part = {"text": output} if isinstance(output, str) else {"data": output}
    return {"artifactId": "answer", "name": "answer", "parts": [part]}
