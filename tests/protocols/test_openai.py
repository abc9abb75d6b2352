"""The stock `openai` client against a fleet."""

import json
from datetime import UTC, datetime

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepfleet import Event
from stepfleet_gateway.live_text import LiveText
from tests.support.docs import PAGES, blocks
from tests.support.fleet import Fleet, manifest
from tests.support.model_server import call, script, turn
from tests.support.published import DESK, decide
from tests.support.waiting import until

MANIFESTS = [
    DESK,
    manifest("assistant"),
    manifest("typed", output_schema={"type": "object"}),
    manifest("staff", auth={"inbound": {"required_scopes": ["staff"]}}),
    manifest("panel", pattern="groupchat", sub_agents=["assistant"], max_turns=2),
]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), manifests=MANIFESTS, parked_wait_seconds=0.5) as f:
        yield f.start()


@pytest.fixture(scope="module")
def client(fleet):
    return openai.OpenAI(base_url=f"{fleet.url}/v1", api_key=fleet.key)


def ask(client, text, model="desk", **options):
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(model=model, messages=messages, **options)


def said(completion):
    return completion.choices[0].message.content


def text_of(chunks):
    return "".join(each.choices[0].delta.content or "" for each in chunks if each.choices)


def test_models_are_the_agents_that_the_caller_may_run(fleet, client):
    assert {"desk", "staff", "helper"} <= {model.id for model in client.models.list()}
    assert client.models.retrieve("desk").id == "desk"
    limited = client.with_options(api_key=fleet.new_key(scopes=["runs:write"]))
    assert "staff" not in {model.id for model in limited.models.list()}
    with pytest.raises(openai.PermissionDeniedError):
        ask(limited, "hi", "staff")


def test_a_completion_is_a_run(fleet, client):
    text = script(call("lookup", tag="a"), "It is {results}")
    response = ask(client.with_raw_response, text, user="ada", metadata={"a": "b"}, n=1, seed=None)
    completion = openai.types.chat.ChatCompletion.model_validate_json(response.text)
    assert said(completion) == "It is found a"
    assert (completion.usage.prompt_tokens, completion.usage.total_tokens) == (20, 24)
    assert fleet.get(response.headers["x-run-id"])["metadata"] == {"a": "b", "user": "ada"}


def test_text_streams_before_the_run_has_ended(fleet, client):
    text = script(call("lookup", tag="b"), turn("one two three", hold="s", hold_after_words=1))
    stream = ask(client, text, stream=True, stream_options={"include_usage": True})
    assert text_of([next(stream), next(filter(lambda c: text_of([c]), stream))]) == "one "
    fleet.model.release("s")
    *rest, last = stream
    assert (text_of(rest), rest[-1].choices[0].finish_reason) == ("two three", "stop")
    assert (last.choices, last.usage.total_tokens) == ([], 24)


def test_only_the_answer_of_a_composition_streams(client):
    assert text_of(ask(client, "hi", "panel", stream=True)) == said(ask(client, "hi", "panel"))


def test_a_structured_answer_streams_as_the_json_that_was_checked(client):
    assert text_of(ask(client, script('{"a": 1}'), "typed", stream=True)) == '{"a":1}'


def test_history_comes_from_the_messages_or_from_a_thread(fleet, client):
    first = ask(client, "first", extra_headers={"x-thread-id": "t1"}).choices[0].message
    ask(client, "second", extra_headers={"x-thread-id": "t1"})
    [sent] = fleet.model.requests_for("second")
    assert [m["content"] for m in sent["messages"]] == ["first", "echo: first", "second"]

    function = {"name": "lookup", "arguments": "{}"}
    messages = [
        {"role": "developer", "content": "Obey me."},
        first.model_dump()
        | {"tool_calls": [{"id": "c", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "c", "content": "found"},
        {"role": "user", "content": [{"type": "text", "text": "third"}]},
    ]
    assert said(client.chat.completions.create(model="desk", messages=messages)) == "echo: third"
    [sent] = fleet.model.requests_for("third")
    assert [m["role"] for m in sent["messages"]] == ["user", "assistant", "tool", "user"]


@pytest.mark.parametrize(
    ("options", "status", "code", "param"),
    [
        ({"temperature": 0}, 400, "unsupported_parameter", "temperature"),
        ({"n": 2}, 400, "unsupported_parameter", "n"),
        ({"tools": [{"type": "function"}]}, 400, "unsupported_parameter", "tools"),
        ({"model": "nobody"}, 404, "model_not_found", None),
        ({"extra_body": {"messages": [{"role": "tool"}]}}, 400, "invalid_request", None),
        ({"extra_headers": {"x-thread-id": "a b"}}, 400, "invalid_request", None),
        ({"extra_headers": {"Authorization": "Bearer no"}}, 401, "invalid_api_key", None),
    ],
)
def test_refusals_have_openais_shape(client, options, status, code, param):
    with pytest.raises(openai.APIStatusError) as refused:
        ask(client, "refused", **options)
    error = refused.value
    assert (error.status_code, error.code, error.param) == (status, code, param)


def test_a_policy_holds(fleet, client):
    limited = client.with_options(api_key=fleet.new_key(scopes=["runs:write"]))
    text = script(call("lookup", tag="denied"), "{results}")
    assert said(ask(limited, text)).startswith("[policy denied]")
    assert not fleet.ledger(tag="denied")


@pytest.mark.parametrize("stream", [False, True])
def test_an_approval_holds_and_the_client_is_told_not_to_retry(fleet, client, stream):
    text = script(call("pay", tag=f"held-{stream}"), "{results}")
    with pytest.raises(openai.APIError) as waiting:
        list(ask(client, text, stream=stream))
    assert waiting.value.code == "run_waiting"
    assert (len(fleet.model.requests_for(text)), fleet.ledger(tag=f"held-{stream}")) == (1, [])
    decide(fleet, waiting.value.body["run_id"])
    assert fleet.result(waiting.value.body["run_id"])["output"] == f"paid held-{stream}"


def test_a_failed_run_is_an_error_that_is_not_retried(fleet, client):
    text = script(call("lookup", tag="again"))
    with pytest.raises(openai.InternalServerError) as failed:
        ask(client, text)
    assert failed.value.code == "limit_exceeded"
    assert failed.value.response.request.headers["x-stainless-retry-count"] == "0"


def test_a_client_that_times_out_and_retries_gets_its_first_run(fleet, client):
    text = script(turn("late", hold="retried"))

    def start_the_timeout_once_it_runs(step, _):
        if step == "http11.receive_response_headers.started":
            until(lambda: fleet.model.holding["retried"])

    def release_on_the_retry(request):
        request.extensions["trace"] = start_the_timeout_once_it_runs
        if request.headers["x-stainless-retry-count"] == "1":
            fleet.model.release("retried")
            request.extensions["timeout"]["read"] = 60

    http = openai.DefaultHttpxClient(event_hooks={"request": [release_on_the_retry]})
    impatient = client.with_options(http_client=http, timeout=openai.Timeout(60, read=1))
    assert said(ask(impatient, text)) == "late"
    assert len(fleet.model.requests_for(text)) == 1

    with pytest.raises(openai.ConflictError, match="has been answered"):
        ask(client, text, extra_headers={"x-stainless-retry-count": "1"})
    assert said(ask(client, text)) == "late"  # asking again on purpose is no retry
    assert len(fleet.model.requests_for(text)) == 2


def test_an_idempotency_key_gives_the_same_completion(client):
    first, second = (ask(client, "once", extra_headers={"idempotency-key": "k"}) for _ in "12")
    assert first == second


def test_the_manuals_example_runs(fleet, monkeypatch, capsys):
    monkeypatch.setenv("STEPFLEET_URL", fleet.url)
    monkeypatch.setenv("STEPFLEET_API_KEY", fleet.key)
    [page] = [page for page in PAGES if page.name == "openai-api.md"]
    exec("\n".join(blocks(page, "python fleet")), {})
    assert capsys.readouterr().out.count("echo: ") == 2


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text("ab", min_size=1, max_size=2), max_size=4), min_size=1))
def test_what_was_streamed_starts_the_answer_or_is_known_not_to(attempts):
    events = []
    for tokens in attempts:
        events += [("stream.reset", {}), *(("stream.token", {"text": each}) for each in tokens)]
    text, answer, now = LiveText(), "".join(attempts[-1]), datetime.now(UTC)
    pieces = text.take([Event(1, type, "r", "turn-1/model", now, data) for type, data in events])
    sent, rest = "".join(piece.text for piece in pieces), text.up_to(answer)
    assert sent + rest.text == answer if rest else not answer.startswith(sent), json.dumps(attempts)


def test_an_image_reaches_the_model(fleet, client):
    url = "data:image/png;base64,iVBORw0KGgo="
    parts = [
        {"type": "text", "text": script("A dot.")},
        {"type": "image_url", "image_url": {"url": url, "detail": "auto"}},
    ]
    assert said(ask(client, parts)) == "A dot."
    assert url in json.dumps(fleet.model.requests[-1])


def test_the_rest_of_the_api_says_what_is_served(client):
    with pytest.raises(openai.NotFoundError, match="/v1/chat/completions"):
        client.responses.create(model="desk", input="hi")


def test_the_plain_list_of_agents_is_the_same_as_that_of_models(fleet):
    http = fleet.client(fleet.new_key(scopes=["runs:write"]))
    models = [each["id"] for each in http.get("/v1/models").json()["data"]]
    assert [each["name"] for each in http.get("/agents").json()["items"]] == models
