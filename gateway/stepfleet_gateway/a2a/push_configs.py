"""A task's push notification configs, which are webhook targets of its run."""

import re

from a2a import types
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError

from stepfleet.a2a import push, tasks
from stepfleet.a2a.tasks import Json
from stepfleet.addresses import BlockedAddressError
from stepfleet.errors import RefusedError
from stepfleet.runs import Run
from stepfleet.store import runs, webhook_targets
from stepfleet.store.webhook_targets import Target
from stepfleet_gateway.a2a.call import Call

_NAME_START = "a2a "
_HEADER_TEXT = re.compile(r"[ -~]{0,4096}")


def check(call: Call, config: types.TaskPushNotificationConfig) -> None:
    if call.caller.is_anonymous:
        raise RefusedError(403, "not_for_anonymous", "Push notifications need a credential.")
    auth = config.authentication
    if not all(
        map(_HEADER_TEXT.fullmatch, (config.id, config.token, auth.scheme, auth.credentials))
    ):
        raise InvalidParamsError("An id, token or credential is up to 4096 printable characters.")
    if bool(auth.scheme) != bool(auth.credentials):
        raise InvalidParamsError("authentication needs both a scheme and credentials.")
    try:
        call.gateway.settings.outbound.guard.check_url(config.url)
    except BlockedAddressError as error:
        raise InvalidParamsError(f"url: {error}") from None


async def put(call: Call, run: Run, config: types.TaskPushNotificationConfig) -> Json:
    headers, auth = {}, config.authentication
    if config.token:
        headers["x-a2a-notification-token"] = config.token
    if auth.scheme:
        headers["authorization"] = f"{auth.scheme} {auth.credentials}"
    about = {"legacy": call.legacy, "context_id": tasks.context_of(run), "scheme": auth.scheme}
    target, id = Target(config.url, push.EVENTS, headers, "a2a", about), config.id or run.id
    await _set(call, run, id, target)
    return _shown(run, id, target)


async def create(call: Call, params: types.TaskPushNotificationConfig) -> Json:
    check(call, params)
    return await put(call, await call.run(params.task_id), params)


async def get(call: Call, params: types.GetTaskPushNotificationConfigRequest) -> Json:
    for config in await _all(call, params.task_id):
        if params.id in ("", config["id"]):
            return config
    raise TaskNotFoundError("This task has no such push notification config.")


async def list_all(call: Call, params: types.ListTaskPushNotificationConfigsRequest) -> Json:
    return {"configs": await _all(call, params.task_id)}


async def delete(call: Call, params: types.DeleteTaskPushNotificationConfigRequest) -> None:
    await _set(call, await call.run(params.task_id), params.id, None)


async def _set(call: Call, run: Run, id: str, target: Target | None) -> None:
    store, tenant = call.gateway.store, call.caller.tenant
    key = runs.run_key(store, tenant, run.id)
    await webhook_targets.put(store, tenant, key, _NAME_START + id, target)


async def _all(call: Call, task_id: str) -> list[Json]:
    run, store = await call.run(task_id), call.gateway.store
    targets = await webhook_targets.of_run(store, runs.run_key(store, call.caller.tenant, run.id))
    ours = sorted(name for name in targets if name.startswith(_NAME_START))
    return [_shown(run, name.removeprefix(_NAME_START), targets[name]) for name in ours]


def _shown(run: Run, id: str, target: Target) -> Json:
    """Without its secrets, since others in the tenant may read the run."""
    config: Json = {"id": id, "taskId": run.id, "url": target.url}
    if scheme := target.about["scheme"]:
        config["authentication"] = {"scheme": scheme}
    return config
