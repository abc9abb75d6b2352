"""Our own 1.0 objects in the JSON of version 0.3.

The SDK's conversion goes through protobuf, which makes a float of every integer in a data part.
"""

from stepfleet.a2a.tasks import Json


def task(new: Json) -> Json:
    old = {**new, "kind": "task", "status": _status(new["status"])}
    if "artifacts" in new:
        old["artifacts"] = [_artifact(each) for each in new["artifacts"]]
    if "history" in new:
        old["history"] = [_message(each) for each in new["history"]]
    return old


def event(new: Json) -> Json:
    """From a `StreamResponse` or a `SendMessageResponse`."""
    if "task" in new:
        return task(new["task"])
    if update := new.get("artifactUpdate"):
        return {**update, "kind": "artifact-update", "artifact": _artifact(update["artifact"])}
    status = _status(new["statusUpdate"]["status"])
    final = status["state"] not in ("submitted", "working")
    return {**new["statusUpdate"], "kind": "status-update", "status": status, "final": final}


def push_config(new: Json) -> Json:
    config = {"id": new["id"], "url": new["url"]}
    if "authentication" in new:
        config["authentication"] = {"schemes": [new["authentication"]["scheme"]]}
    return {"taskId": new["taskId"], "pushNotificationConfig": config}


def _status(new: Json) -> Json:
    old = {**new, "state": new["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")}
    return old | {"message": _message(new["message"])} if "message" in new else old


def _message(new: Json) -> Json:
    role = new["role"].removeprefix("ROLE_").lower()
    return {**new, "kind": "message", "role": role, "parts": list(map(_part, new["parts"]))}


def _artifact(new: Json) -> Json:
    return {**new, "parts": list(map(_part, new["parts"]))}


def _part(new: Json) -> Json:
    if "text" in new:
        return {**new, "kind": "text"}
    if isinstance(new["data"], dict):
        return {**new, "kind": "data"}
    # Here a data part holds only objects. The SDK unwraps this form.
    return {"kind": "data", "data": {"value": new["data"]}, "metadata": {"data_part_compat": True}}
