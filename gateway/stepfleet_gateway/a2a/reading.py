"""Getting, listing and cancelling tasks."""

from datetime import UTC
from typing import cast

from a2a import types
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError

from stepfleet.a2a import tasks
from stepfleet.a2a.tasks import Json
from stepfleet.ids import is_id
from stepfleet.runs import Run, Status
from stepfleet.store import runs
from stepfleet.store.threads import StoredThread
from stepfleet_gateway.a2a.call import Call
from stepfleet_gateway.auth import require
from stepfleet_gateway.disconnects import wait_for_end

PAGE, LARGEST_PAGE = 50, 100
STOPPING_SECONDS = 10

_STATUS_OF_STATE = {
    **{state: status for status, state in tasks.STATE_OF_STATUS.items()},
    "TASK_STATE_WORKING": None,  # it has three
    tasks.INPUT_REQUIRED: "waiting",
}


async def get(call: Call, params: types.GetTaskRequest) -> Json:
    return await _with_history(call, await call.run(params.id), params.history_length)


async def cancel(call: Call, params: types.CancelTaskRequest) -> Json:
    run = await call.gateway.cancel(call.caller, (await call.run(params.id)).id)
    # A client takes any other state for a refusal, and a started tool may need a while.
    run = await wait_for_end(call.request, call.caller, run, STOPPING_SECONDS)
    if run.ended and run.status != "cancelled":
        raise TaskNotCancelableError("This task has already ended.")
    return tasks.task_of(run)


async def list_all(call: Call, params: types.ListTasksRequest) -> Json:
    """Newest first. A page may be short, since the store does not index every filter."""
    store, caller = call.gateway.store, require(call.caller, "runs:read")
    size = params.page_size if params.HasField("page_size") else PAGE
    if not 1 <= size <= LARGEST_PAGE:
        raise InvalidParamsError(f"pageSize must be from 1 to {LARGEST_PAGE}.")
    if params.page_token and not is_id(params.page_token):
        raise InvalidParamsError("pageToken must be the nextPageToken of an earlier page.")
    state = types.TaskState.Name(params.status) if params.status else None
    status = cast(Status | None, _STATUS_OF_STATE.get(state or ""))
    wanted = runs.RunFilter(call.agent, status, thread_id=params.context_id or None)
    found, following = await runs.search(store, caller, wanted, params.page_token or None, size)
    after, page = params.status_timestamp_after.ToDatetime(UTC), []
    for run in found:
        changed = run.ended_at or run.started_at or run.created_at
        if changed >= after and state in (None, tasks.status_of(run)["state"]):
            page.append(task := await _with_history(call, run, params.history_length))
            if not params.include_artifacts:
                task.pop("artifacts", None)
    is_whole = not (following or params.page_token)
    total = len(page) if is_whole else await runs.count(store, caller, wanted)
    return {"tasks": page, "nextPageToken": following or "", "pageSize": size, "totalSize": total}


async def _with_history(call: Call, run: Run, length: int) -> Json:
    task = tasks.task_of(run)
    if length < 0:
        raise InvalidParamsError("historyLength must not be negative.")
    if length and run.thread_id:
        thread = StoredThread(call.gateway.store, call.caller.tenant, run.thread_id)
        roles = {"user": "USER", "assistant": "AGENT"}
        task["history"] = [
            tasks.message(run.id, run.thread_id, str(index), said.content, roles[said.role])
            for index, said in enumerate(await thread.said_by(run.id))
            if said.content and said.role in roles
        ][-length:]
    return task
