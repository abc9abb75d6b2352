"""The stock A2A client against a fleet, in both versions."""

import asyncio
import json
import signal
import subprocess
import sys

import httpx
import pytest
from a2a import types
from a2a.compat.v0_3 import types as old
from a2a.compat.v0_3.conversions import to_core_task
from a2a.types import TaskState
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.support.docs import PAGES, blocks
from tests.support.fleet import Fleet, manifest
from tests.support.model_server import call, script, turn
from tests.support.published import DESK, PUBLISH, a2a_client, decide, message
from tests.support.receiver import ALLOW_LOOPBACK, Receiver

MANIFESTS = [
    DESK,
    manifest("private"),
    manifest("typed", a2a=PUBLISH, output_schema={"type": "object"}),
    manifest(
        "skilled",
        a2a={"publish": True, "capabilities": [{"id": "orders", "description": "Finds orders."}]},
    ),
    manifest("open", a2a=PUBLISH, auth={"inbound": {"allow_anonymous": True}}),
    manifest("listed", a2a=PUBLISH, tools=["lookup"]),
]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    options = {"outbound": ALLOW_LOOPBACK, "anonymous": {"tenant": "visitors"}}
    with Fleet(tmp_path_factory.mktemp("fleet"), manifests=MANIFESTS, **options) as fleet:
        fleet.start()
        fleet.second_url = str(fleet.add_gateway().base_url)
        fleet.second_gateway = fleet.services[-1]
        fleet.strangers_key = fleet.new_key("other")
        fleet.writers_key = fleet.new_key(scopes=["runs:write"])
        yield fleet


@pytest.fixture(params=["1.0", "0.3"])
def version(request):
    return request.param


@pytest.fixture
def connect(fleet, version):
    def connect(agent="desk", *, url=fleet.url, key=fleet.key, streaming=False, **config):
        return a2a_client(f"{url}/a2a/{agent}", key, version, streaming=streaming, **config)

    return connect


async def send(client, *args, **fields):
    [response] = [each async for each in client.send_message(message(*args, **fields))]
    return response.task


def answer(task):
    return task.artifacts[0].parts[0].text


def assembled(responses):
    text = ""
    for update in (each.artifact_update for each in responses if each.HasField("artifact_update")):
        text = (text if update.append else "") + update.artifact.parts[0].text
    return text


def rpc(http, method, params, path="/a2a/desk", version="1.0"):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return http.post(path, json=body, headers={"a2a-version": version})


def sending(text="hi", **fields):
    return MessageToDict(message(text, **fields))


def test_a_card_is_valid_in_both_versions_and_can_be_cached(fleet):
    response = httpx.get(url := f"{fleet.url}/a2a/skilled/.well-known/agent-card.json")
    card = ParseDict(response.json(), types.AgentCard(), ignore_unknown_fields=True)
    assert [(each.id, each.description) for each in card.skills] == [("orders", "Finds orders.")]
    assert old.AgentCard.model_validate(response.json()).url == f"{fleet.url}/a2a/skilled"
    assert httpx.get(url, headers={"if-none-match": response.headers["etag"]}).status_code == 304


def test_only_published_agents_are_served_and_a_change_shows_at_once(fleet):
    http, card = fleet.client(fleet.new_key("own")), "/a2a/default/.well-known/agent-card.json"
    assert rpc(http, "SendMessage", sending(), "/a2a/private").status_code == 404
    assert "desk, listed, open, skilled" in rpc(http, "SendMessage", sending(), "/a2a").text
    for publish, status in ((True, 200), (False, 404), (True, 200)):
        body = {"manifest": manifest("default", a2a={"publish": publish})}
        http.post(f"{fleet.second_url}/manifests/default", json=body).raise_for_status()
        for path in ("/a2a/default", "/a2a/default/", "/a2a"):
            assert rpc(http, "SendMessage", sending(), path).status_code == status
        assert http.get(card).status_code == status
    assert http.get("/.well-known/agent-card.json").json()["name"] == "default"
    assert httpx.get(fleet.url + card).status_code == 404


async def test_a_task_is_a_run_and_a_context_is_a_thread(fleet, connect, version):
    client = await connect()
    first = await send(client, "first")
    assert (first.status.state, answer(first)) == (TaskState.TASK_STATE_COMPLETED, "echo: first")
    assert fleet.get(first.id)["thread_id"] == first.context_id
    second = await send(client, f"second {version}", context_id=first.context_id)
    assert len(fleet.model.requests_for(f"second {version}")[0]["messages"]) == 3
    read = await client.get_task(types.GetTaskRequest(id=second.id, history_length=1))
    assert [each.parts[0].text for each in read.history] == [answer(read)]
    with pytest.raises(errors.UnsupportedOperationError):
        await send(client, "more", task_id=first.id)
    for stranger in (connect(key=fleet.strangers_key), connect("listed")):
        with pytest.raises(errors.TaskNotFoundError):
            await (await stranger).get_task(types.GetTaskRequest(id=first.id))


async def test_data_and_text_files_reach_the_model_as_text(connect):
    client = await connect()
    data = ParseDict({"data": {"order": "A"}}, types.Part())
    file = types.Part(raw="\ufeffnotes".encode(), media_type="text/plain")
    assert answer(await send(client, parts=[data, file])) == 'echo: {"order":"A"}\nnotes'
    with pytest.raises(errors.ContentTypeNotSupportedError):
        await send(client, parts=[types.Part(raw=b"%PDF", media_type="application/pdf")])


async def test_a_structured_answer_is_a_data_part(connect):
    task = await send(await connect("typed"), script('{"found": ["a"]}'))
    assert MessageToDict(task.artifacts[0].parts[0].data) == {"found": ["a"]}


async def test_a_repeated_message_makes_no_second_run(fleet, connect, version):
    client, text = await connect(), script("once")
    first = await send(client, text, message_id=version)
    assert await send(await connect(url=fleet.second_url), text, message_id=version) == first
    assert len(fleet.model.requests_for(text)) == 1
    with pytest.raises(errors.InvalidParamsError, match="messageId"):
        await send(client, "other words", message_id=version)


async def test_a_stream_is_picked_up_on_another_gateway(fleet, connect, version):
    text = script(turn("one two three", hold=version, hold_after_words=1))
    stream = (await connect(streaming=True)).send_message(message(text))
    task, seen = (await anext(stream)).task, []
    while assembled(seen) != "one ":
        seen.append(await anext(stream))
    await stream.aclose()

    elsewhere = await connect(url=fleet.second_url, streaming=True)
    stream = elsewhere.subscribe(types.SubscribeToTaskRequest(id=task.id))
    assert (await anext(stream)).task.status.state == TaskState.TASK_STATE_WORKING
    fleet.model.release(version)
    seen = [each async for each in stream]
    assert assembled(seen) == "one two three"
    assert seen[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(elsewhere.subscribe(types.SubscribeToTaskRequest(id=task.id)))


async def test_an_approval_is_input_required_and_a_message_does_not_decide(fleet, connect, version):
    client, text = await connect(streaming=True), script(call("pay", tag=version), "{results}")
    *_, last = [each async for each in client.send_message(message(text))]
    assert last.status_update.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    task = await send(await connect(), "approved", task_id=last.status_update.task_id)
    assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    assert "/decide" in task.status.message.parts[0].text
    assert not fleet.ledger(tag=version)

    stream = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
    await anext(stream)
    await asyncio.to_thread(decide, fleet, task.id)
    assert assembled([each async for each in stream]) == f"paid {version}"


async def test_a_gateway_that_misses_the_work_between_two_approvals_tells_of_the_second(fleet):
    run_id = fleet.submit(script(call("pay", tag="1st"), call("pay", tag="2nd"), "done"), "desk")
    fleet.wait_for_status(run_id, "waiting")
    client = await a2a_client(f"{fleet.second_url}/a2a/desk", fleet.key, streaming=True)
    stream = client.subscribe(types.SubscribeToTaskRequest(id=run_id))
    await anext(stream)

    fleet.second_gateway.send(signal.SIGSTOP)
    try:
        await asyncio.to_thread(decide, fleet, run_id)
        [second] = fleet.wait_for_status(run_id, "waiting")["waiting_on"]
    finally:
        fleet.second_gateway.send(signal.SIGCONT)
    async with asyncio.timeout(30):
        *_, last = [each async for each in stream]
    assert second["approval_id"] in last.status_update.status.message.parts[0].text


async def test_a_policy_holds(fleet, connect):
    client = await connect(key=fleet.writers_key)
    task = await send(client, script(call("lookup", tag="denied"), "{results}"))
    assert answer(task).startswith("[policy denied]")
    with pytest.raises(errors.A2AError, match="missing_scope"):
        await client.get_task(types.GetTaskRequest(id=task.id))


async def test_cancelling_and_failing(connect):
    client = await connect(polling=True)
    task = await send(client, script(turn("never", hold="never")))
    cancelled = await client.cancel_task(types.CancelTaskRequest(id=task.id))
    assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
    failed = await send(await connect(), script(call("lookup", tag="again")))
    assert failed.status.state == TaskState.TASK_STATE_FAILED
    assert failed.status.message.parts[0].text.startswith("[limit_exceeded]")
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(types.CancelTaskRequest(id=failed.id))


async def test_tasks_are_listed_in_pages_and_filtered(fleet):
    client = await a2a_client(f"{fleet.url}/a2a/listed", fleet.key, streaming=False)
    made = [await send(client, text) for text in ("a", "b", script(call("lookup", tag="x")))]

    async def ids(**wanted):
        return [
            task.id for task in (await client.list_tasks(types.ListTasksRequest(**wanted))).tasks
        ]

    page = await client.list_tasks(types.ListTasksRequest(page_size=2, include_artifacts=True))
    assert (page.total_size, answer(page.tasks[1])) == (3, "echo: b")
    assert await ids(page_token=page.next_page_token) == [made[0].id]
    assert await ids(context_id=made[1].context_id) == [made[1].id]
    assert await ids(status=TaskState.TASK_STATE_FAILED) == [made[2].id]
    assert await ids(status_timestamp_after=made[2].status.timestamp) == [made[2].id]


async def test_push_notifications_are_retried_with_the_clients_token(fleet, connect, version):
    with Receiver(500, token="let-me-in") as receiver, Receiver() as late:
        auth = types.AuthenticationInfo(scheme="Bearer", credentials="let-me-in")
        config = types.TaskPushNotificationConfig(url=receiver.url, token="t", authentication=auth)
        client = await connect(polling=True, push_notification_config=config)
        text = script(turn(call("pay", tag="push"), hold=f"push{version}"), "{results}")
        task = await send(client, text)
        fleet.model.release(f"push{version}")

        extra = types.TaskPushNotificationConfig(task_id=task.id, id="x", url=late.url)
        first, again = receiver.wait_for(2)
        assert await client.create_task_push_notification_config(extra) == extra
        assert late.wait_for()[0].body == first.body  # the approval that it had missed
        named = {"task_id": task.id, "id": "x"}
        wanted = types.GetTaskPushNotificationConfigRequest(**named)
        assert await client.get_task_push_notification_config(wanted) == extra
        unwanted = types.DeleteTaskPushNotificationConfigRequest(**named)
        await client.delete_task_push_notification_config(unwanted)
        everything = types.ListTaskPushNotificationConfigsRequest(task_id=task.id)
        [left] = (await client.list_task_push_notification_configs(everything)).configs
        assert (left.url, left.token, left.authentication.credentials) == (receiver.url, "", "")

        await asyncio.to_thread(decide, fleet, task.id)
        last = receiver.wait_for(3)[2]
    assert (first.body, last.headers["x-a2a-notification-token"]) == (again.body, "t")
    if version == "1.0":
        waiting, done = (ParseDict(r.json, types.StreamResponse()).task for r in (first, last))
    else:
        waiting, done = (to_core_task(old.Task.model_validate(r.json)) for r in (first, last))
    assert waiting.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    assert (done.context_id, answer(done)) == (task.context_id, "paid push")


def test_an_anonymous_caller_reaches_only_its_own_task(fleet):
    with httpx.Client(base_url=fleet.url) as http:
        assert rpc(http, "SendMessage", sending()).status_code == 401
        response = rpc(http, "SendMessage", sending(), "/a2a/open")
        wanted = {"id": response.json()["result"]["task"]["id"]}
        assert rpc(http, "GetTask", wanted, "/a2a/open").json()["error"]["code"] == -32001
        http.headers["authorization"] = f"Bearer {response.headers['x-run-token']}"
        assert "echo: hi" in rpc(http, "GetTask", wanted, "/a2a/open").text
        assert rpc(http, "ListTasks", {}, "/a2a/open").status_code == 403


def pushing_to(url, **fields):
    return sending("refused") | {
        "configuration": {"taskPushNotificationConfig": {"url": url, **fields}}
    }


@pytest.mark.parametrize(
    ("method", "params", "speaks", "code"),
    [
        ("tasks/send", {}, "0.3", -32601),
        ("SendMessage", sending(), "", -32009),
        ("SendMessage", sending(), "2.0", -32009),
        ("SendMessage", [], "1.0", -32602),
        ("SendMessage", {"message": 5}, "1.0", -32602),
        ("SendMessage", {"message": {"parts": 5}}, "1.0", -32602),
        ("SendMessage", sending(""), "1.0", -32602),
        ("SendMessage", sending(context_id="a b"), "1.0", -32602),
        ("SendMessage", pushing_to("ftp://127.0.0.1/"), "1.0", -32602),
        ("SendMessage", pushing_to("http://127.0.0.1/", token="a\r\nb: c"), "1.0", -32602),
        ("message/send", {"message": {}}, "0.3", -32602),
        ("GetTask", {"id": "a:b"}, "1.0", -32001),
        ("ListTasks", {"pageSize": 0}, "1.0", -32602),
        ("ListTasks", {"status": 99}, "1.0", -32602),
        ("GetExtendedAgentCard", {}, "1.0", -32004),
    ],
)
def test_a_bad_request_gets_the_protocols_error(fleet, method, params, speaks, code):
    assert rpc(fleet.http, method, params, version=speaks).json()["error"]["code"] == code
    assert not fleet.model.requests_for("refused")


@pytest.mark.parametrize(("body", "code"), [("{", -32700), ("[]", -32600), ("{}", -32600)])
def test_a_body_that_is_not_json_rpc_gets_its_error(fleet, body, code):
    assert json.loads(fleet.http.post("/a2a/desk", content=body).text)["error"]["code"] == code


def test_the_manuals_example_runs(fleet):
    [page] = [page for page in PAGES if page.name == "a2a.md"]
    script = "\n".join(blocks(page, "python fleet"))
    output = subprocess.check_output([sys.executable, "-c", script], env=fleet.environment())
    assert output.startswith(b"echo: ")


def test_no_service_loads_the_sdk_to_start():
    imports = "import sys, stepfleet_gateway.main, stepfleet_workers.main"
    subprocess.run(
        [sys.executable, "-c", f"{imports}; assert 'a2a' not in sys.modules"], check=True
    )


async def test_images_reach_the_model_and_a_false_one_is_refused(fleet, connect):
    client, link = await connect(), "https://images.example/dot.png"
    parts = [
        types.Part(text=script("Two dots.")),
        types.Part(raw=b"\x89PNG\r\n\x1a\n", media_type="Image/PNG"),
        types.Part(url=link, media_type="image/png"),
    ]
    assert answer(await send(client, parts=parts)) == "Two dots."
    content = fleet.model.requests[-1]["messages"][-1]["content"]
    shown = [each["image_url"]["url"] for each in content if each["type"] == "image_url"]
    assert shown == ["data:image/png;base64,iVBORw0KGgo=", link]
    with pytest.raises(errors.ContentTypeNotSupportedError, match="must be PNG"):
        await send(client, parts=[types.Part(raw=b"words", media_type="image/png")])


def test_a_files_bytes_arrive_whole_or_are_refused(fleet, version):
    def send_file(content):
        if version == "1.0":
            method, role, part = "SendMessage", "ROLE_USER", {"raw": content}
            part["mediaType"] = "text/plain"
        else:
            method, role, part = "message/send", "user", {"kind": "file"}
            part["file"] = {"bytes": content, "mimeType": "text/plain"}
        sent = {"messageId": f"{version} {content}", "role": role, "parts": [part]}
        return rpc(fleet.http, method, {"message": sent}, version=version).json()

    for content in ("Pj4+Pz8/\r\nPj4+Pz8/\n", "Pj4-Pz8_Pj4-Pz8_"):
        assert "echo: >>>???>>>???" in str(send_file(content)["result"])
    if version == "1.0":
        assert "echo: a" in str(send_file("YQ")["result"])
    for content in ("YWJj!!!!YWJj", "YQ==Yg=="):
        error = send_file(content)["error"]
        assert error["code"] == -32602 and "parts[0] is not base64" in error["message"]
