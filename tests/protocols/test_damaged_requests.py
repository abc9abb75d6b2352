"""Well-framed A2A and MCP requests with fields that are missing, mistyped, huge or deep."""

import json
import random

import pytest

from tests.protocols.damaged_requests import ODD_VALUES, a2a_0_3, a2a_1_0, mcp
from tests.support.fleet import Fleet, manifest
from tests.support.receiver import ALLOW_LOOPBACK, Receiver

DESK = manifest("desk", tools=["lookup"], a2a={"publish": True}, mcp={"expose": ["lookup"]})
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
ODD_VALUES_A_PLACE = 2


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(
        tmp_path_factory.mktemp("fleet"), manifests=[DESK], outbound=ALLOW_LOOPBACK
    ) as fleet:
        yield fleet.start()


@pytest.fixture(scope="module")
def valid(fleet):
    task = fleet.run("hi", "desk", thread_id="c")["id"]
    with Receiver() as receiver:
        yield {
            "A2A 1.0": a2a_1_0(task, receiver.url),
            "A2A 0.3": a2a_0_3(task, receiver.url),
            "MCP 2025": mcp(task, "2025-11-25"),
            "MCP 2026": mcp(task, "2026-07-28"),
        }


def replies(fleet, request, *changes):
    headers = request.headers | {"content-type": "application/json"}
    response = fleet.http.post(request.path, content=request.damaged(changes), headers=headers)
    assert response.status_code in (200, 202, 400), (request.method, changes, response.text)
    lines = (line.removeprefix(b"data: ") for line in response.content.splitlines())
    return [json.loads(line) for line in lines if line.startswith(b"{")]


def first(requests, method):
    return next(each for each in requests if each.method == method)


@pytest.mark.parametrize("protocol", ["A2A 1.0", "A2A 0.3", "MCP 2025", "MCP 2026"])
def test_no_damaged_request_gets_an_internal_error(fleet, valid, protocol):
    chance = random.Random(1)
    for request in valid[protocol]:
        # Whole, it is answered, or refused only because its task has ended.
        assert replies(fleet, request)[-1].get("error", {}).get("code") in (None, -32002, -32004)
        for place in request.places():
            for value in chance.sample(ODD_VALUES, ODD_VALUES_A_PLACE):
                for reply in replies(fleet, request, (place, value)):
                    code = reply.get("error", {}).get("code")
                    assert code not in (0, INTERNAL_ERROR), (request.method, place, reply)
    assert "Traceback" not in fleet.gateway.log


@pytest.mark.parametrize(
    ("protocol", "method"), [("A2A 1.0", "SendMessage"), ("A2A 0.3", "message/send")]
)
@pytest.mark.parametrize("depth", [40, 58])
def test_data_and_metadata_arrive_whole_within_the_limits(fleet, valid, protocol, method, depth):
    text = '{"a":' * depth + str(10**400) + "}" * depth
    changes = [(("params", "message", "parts", 1, "data"), text), (("params", "metadata"), text)]
    [reply] = replies(fleet, first(valid[protocol], method), *changes)
    run = fleet.result(reply["result"].get("task", reply["result"])["id"])
    assert run["metadata"] == json.loads(text)
    assert text in run["output"]


@pytest.mark.parametrize(
    ("method", "name", "value", "reason"),
    [
        ("ListTasks", "status", "failed", "params.status must be one of: TASK_STATE_SUBMITTED"),
        ("ListTasks", "pageToken", "x", "pageToken must be"),
        ("SendMessage", "configuration", "quickly", "params.configuration must be an object"),
        ("SendMessage", "message", {"parts": ["hi"]}, "params.message.parts[0] must be an object"),
        ("SendMessage", "message", {"parts": "hi"}, "parts must be in []"),
        ("SendMessage", "metadata", True, "params.metadata must be an object"),
        ("CreateTaskPushNotificationConfig", "authentication", "Bearer c", "must be an object"),
    ],
)
def test_a_field_that_cannot_be_used_is_refused_by_name(fleet, valid, method, name, value, reason):
    [reply] = replies(fleet, first(valid["A2A 1.0"], method), (("params", name), json.dumps(value)))
    assert reply["error"]["code"] == INVALID_PARAMS
    assert reason in reply["error"]["message"]


def test_an_id_too_long_to_repeat_in_every_frame_is_refused(fleet, valid):
    request = first(valid["A2A 1.0"], "SendStreamingMessage")
    [reply] = replies(fleet, request, (("id",), json.dumps("x" * 257)))
    assert "at most 256 characters" in reply["error"]["message"]


def test_a_number_that_no_float_holds_is_refused_and_not_made_null(fleet, valid):
    place = ("params", "message", "parts", 1, "data")
    [a2a] = replies(fleet, first(valid["A2A 1.0"], "SendMessage"), (place, '{"a":1e999}'))
    place = ("params", "arguments")
    [tool] = replies(fleet, first(valid["MCP 2025"], "tools/call"), (place, '{"a":1e999}'))
    assert "number that is too large" in a2a["error"]["message"]
    assert "number that is too large" in tool["result"]["content"][0]["text"]
