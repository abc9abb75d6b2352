"""Valid A2A and MCP requests, and the ways to damage one field of each."""

import base64
import copy
import json
import uuid
from dataclasses import dataclass, field

DROP = object()
# JSON as text, since Python would not write some of these.
ODD_VALUES = [
    DROP,
    *("null", "true", "0", "-1", "1.5", "2147483648", "1" + "0" * 30, "1e999", "NaN"),
    *("1" + "0" * 400, "9" * 5000),
    *('""', '" "', '"x"', '"\\u0000"', '"\\ud800"', '"\\u00e9\\ud83d\\ude00\\r\\n"', '"{a}:*"'),
    json.dumps("9" * 70_000),
    *("[]", "[null]", '["x"]', "[[1]]", "[{}]", "{}", '{"":null}', '{"a":1e999}'),
    *('{"a":1' + "0" * 400 + "}", '{"a":"\\u0000"}', '{"\\ud800":1}'),
    *('{"a":' * depth + "1" + "}" * depth for depth in (40, 58, 150, 3000)),
    *("[" * depth + "]" * depth for depth in (58, 150)),
]
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
TEXT = base64.b64encode(b"a note").decode()
LINK = "https://127.0.0.1/never-fetched.png"
FRESH = "<fresh>"
"""Stands for an id that no other request has."""


@dataclass
class Valid:
    path: str
    method: str
    params: dict
    headers: dict = field(default_factory=dict)

    @property
    def body(self):
        return {"jsonrpc": "2.0", "id": 1, "method": self.method, "params": self.params}

    def places(self):
        return list(_places(self.body))

    def damaged(self, changes):
        """`changes` pairs places with odd values."""
        body, texts = copy.deepcopy(self.body), {json.dumps(FRESH): f'"{uuid.uuid4().hex}"'}
        for number, (place, value) in enumerate(sorted(changes, key=_last_first)):
            parent = body
            for step in place[:-1]:
                parent = parent[step]
            if value is DROP:
                del parent[place[-1]]
            else:
                parent[place[-1]], texts[f'"<{number}>"'] = f"<{number}>", value
        text = json.dumps(body)
        for mark, value in texts.items():
            text = text.replace(mark, value)
        return text


def _places(value, place=()):
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield (*place, step)
            yield from _places(value[step], (*place, step))


def _last_first(change):
    return -len(change[0]), -change[0][-1] if isinstance(change[0][-1], int) else 0


def a2a_1_0(task, hook):
    auth = {"scheme": "Bearer", "credentials": "c"}
    push = {"id": "p", "url": hook, "token": "t", "authentication": auth}
    parts = [
        {"text": "hi", "metadata": {"a": 1}},
        {"data": {"a": [1]}},
        {"raw": TEXT, "mediaType": "text/plain", "filename": "a.txt"},
        {"raw": PNG, "mediaType": "image/png"},
        {"url": LINK, "mediaType": "image/png"},
    ]
    message = {"messageId": FRESH, "contextId": FRESH, "role": "ROLE_USER", "parts": parts}
    short = {"messageId": FRESH, "role": "ROLE_USER", "parts": [{"text": "hi"}]}
    configuration = {
        "returnImmediately": False,
        "historyLength": 1,
        "acceptedOutputModes": ["text/plain"],
        "taskPushNotificationConfig": push,
    }
    listing = {
        "contextId": "c",
        "status": "TASK_STATE_COMPLETED",
        "pageSize": 2,
        "pageToken": "",
        "historyLength": 1,
        "statusTimestampAfter": "2020-01-01T00:00:00Z",
        "includeArtifacts": True,
    }
    requests = [
        ("SendMessage", {"message": message, "configuration": configuration, "metadata": {"a": 1}}),
        ("SendMessage", {"message": short | {"taskId": task, "referenceTaskIds": [task]}}),
        ("SendStreamingMessage", {"message": short}),
        ("SubscribeToTask", {"id": task}),
        ("GetTask", {"id": task, "historyLength": 1}),
        ("ListTasks", listing),
        ("CancelTask", {"id": task, "metadata": {"a": 1}}),
        ("CreateTaskPushNotificationConfig", {"taskId": task, **push}),
        ("GetTaskPushNotificationConfig", {"taskId": task, "id": "p"}),
        ("ListTaskPushNotificationConfigs", {"taskId": task, "pageSize": 1}),
        ("DeleteTaskPushNotificationConfig", {"taskId": task, "id": "p"}),
    ]
    return [Valid("/a2a/desk", *each, {"a2a-version": "1.0"}) for each in requests]


def a2a_0_3(task, hook):
    auth = {"schemes": ["Bearer"], "credentials": "c"}
    push = {"id": "p", "url": hook, "token": "t", "authentication": auth}
    parts = [
        {"kind": "text", "text": "hi", "metadata": {"a": 1}},
        {"kind": "data", "data": {"value": [1]}, "metadata": {"data_part_compat": True}},
        {"kind": "file", "file": {"bytes": TEXT, "mimeType": "text/plain", "name": "a.txt"}},
        {"kind": "file", "file": {"bytes": PNG, "mimeType": "image/png"}},
        {"kind": "file", "file": {"uri": LINK, "mimeType": "image/png"}},
    ]
    short = {"kind": "message", "messageId": FRESH, "role": "user", "parts": [{"text": "hi"}]}
    message = short | {"contextId": FRESH, "parts": parts}
    configuration = {
        "blocking": True,
        "historyLength": 1,
        "acceptedOutputModes": ["text/plain"],
        "pushNotificationConfig": push,
    }
    one = {"id": task, "pushNotificationConfigId": "p"}
    requests = [
        (
            "message/send",
            {"message": message, "configuration": configuration, "metadata": {"a": 1}},
        ),
        ("message/send", {"message": short | {"taskId": task, "referenceTaskIds": [task]}}),
        ("message/stream", {"message": short}),
        ("tasks/resubscribe", {"id": task}),
        ("tasks/get", {"id": task, "historyLength": 1}),
        ("tasks/cancel", {"id": task, "metadata": {"a": 1}}),
        ("tasks/pushNotificationConfig/set", {"taskId": task, "pushNotificationConfig": push}),
        ("tasks/pushNotificationConfig/get", one),
        ("tasks/pushNotificationConfig/list", {"id": task}),
        ("tasks/pushNotificationConfig/delete", one),
    ]
    return [Valid("/a2a/desk", *each) for each in requests]


def mcp(task, version):
    client = {"name": "tests", "version": "1"}
    meta = {
        "progressToken": 1,
        "stepfleet/idempotency-key": FRESH,
        "stepfleet/redo-if-failed": True,
        "stepfleet/context": {"a": 1},
        "stepfleet/peer-hops": 1,
    }
    question = {"message": "hi", "thread_id": FRESH}
    requests = [
        ("/mcp", "tools/list", {"cursor": "a"}),
        ("/mcp", "tools/call", {"name": "desk", "arguments": question, "_meta": meta}),
        ("/mcp", "tools/call", {"name": "stepfleet_wait", "arguments": {"run_id": task}}),
        ("/mcp/desk", "tools/call", {"name": "lookup", "arguments": {"tag": "a"}, "_meta": meta}),
    ]
    if version < "2026":
        hello = {"protocolVersion": version, "capabilities": {"roots": {}}, "clientInfo": client}
        requests += [("/mcp", "initialize", hello), ("/mcp", "ping", {})]
    else:
        envelope = {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientInfo": client,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        requests.append(("/mcp", "server/discover", {}))
        for _, _, params in requests:
            params["_meta"] = params.get("_meta", {}) | envelope
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": version}
    return [
        Valid(path, method, params, headers | {"mcp-method": method} | _named(params))
        for path, method, params in requests
    ]


def _named(params):
    return {"mcp-name": params["name"]} if "name" in params else {}
