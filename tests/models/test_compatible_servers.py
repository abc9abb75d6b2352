"""The ways in which servers that call themselves compatible really stream."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepfleet import Agent, LLMCall, RunFailedError, calculator
from stepfleet.models.wires.chat_stream import ChatStream
from tests.support.provider_server import Fails, Raw, frames

A, B = '{"city": "Oslo"}', '{"city": "Rome"}'
USAGE = {"usage": {"prompt_tokens": 5, "completion_tokens": 2}}


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def piece(arguments=None, name=None, **rest):
    return {**rest, "function": {"name": name, "arguments": arguments}}


def calls_from(pieces):
    stream = ChatStream("m", print)
    for event in (*(chunk(tool_calls=[each]) for each in pieces), chunk("stop")):
        stream.take(event)
    return [(call.name, call.arguments) for call in stream.reply(None).tool_calls]


TWO_CALLS = {
    "no index": [piece(A, "w", id="1"), piece(B, "w", id="2")],
    "no index or id": [piece(A, "w"), piece(B[:4], "w"), piece(B[4:])],
    "always index 0": [piece(A, "w", index=0, id="1"), piece(B, "w", index=0, id="2")],
    "one index and one id": [piece(A, "w", index=0, id="1"), piece(B, "w", index=0, id="1")],
    "interleaved, from 1": [
        *(piece("", "w", index=index, id=str(index)) for index in (1, 2)),
        *(piece(A[:4], index=1), piece(B, index=2), piece(A[4:], index=1)),
    ],
}
ONE_CALL = {
    "an object": [piece({"city": "Oslo"}, "w")],
    "the name each time": [piece(part, "w", index=0, id="1") for part in ("", A[:4], A[4:])],
    "a new id each time": [piece(part, "w", index=0, id=part) for part in (A[:4], A[4:])],
    "a blank id": [piece(A[:4], "w", index=0, id="1"), piece(A[4:], "", index=0, id="")],
    "the name last": [piece(A, index=0, id="1"), piece(None, "w", index=0)],
    "all so far": [piece(A[:4], "w", index=0), piece(A[:9], index=0), piece(A, index=0)],
    "the whole again": [piece(A[:4], "w", index=0), piece(A[4:], index=0), piece(A, index=0)],
    "braces to begin": [piece("{}", "w", index=0), piece(A[:4], index=0), piece(A[4:], index=0)],
    "the name again at the end": [piece(part, "w", index=0) for part in ("{}", A, "")],
    "the whole call again": [piece(A, "w", index=0)] * 2,
    "a drifting index": [piece(A[:4], "w", index=0, id="1"), piece(A[4:], index=1)],
}


@pytest.mark.parametrize("habit", [*TWO_CALLS, *ONE_CALL])
def test_calls_are_put_together(habit):
    expected = [A, B] if habit in TWO_CALLS else [A]
    found = calls_from((TWO_CALLS | ONE_CALL)[habit])
    assert [(n, json.loads(a)) for n, a in found] == [("w", json.loads(a)) for a in expected]


values = st.recursive(st.text('{}"a', max_size=3), lambda v: st.dictionaries(st.just("a"), v))


@given(
    st.lists(st.dictionaries(st.text("{}a", max_size=2), values, max_size=2), max_size=3),
    st.integers(1, 9),
    st.booleans(),
)
def test_tolerance_never_changes_a_well_formed_stream(arguments, size, counts):
    texts, pieces = [json.dumps(each) for each in arguments], []
    for number, text in enumerate(texts):
        index = number if counts else 0
        pieces.append(piece("", "w", index=index, id=f"call_{number}"))
        pieces += [piece(text[at : at + size], index=index) for at in range(0, len(text), size)]
    assert calls_from(pieces) == [("w", text) for text in texts]


HI, STOP = chunk(content="Hi"), chunk("stop")
WHOLE = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
PARTS = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}]
SAID = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}
ENDED = {"type": "response.completed", "response": {"output": []}}
ANSWERS = {
    "no [DONE]": Raw(frames(HI, STOP)),
    "no last blank line": Raw(frames(HI, STOP).strip()),
    "a mark, comments and CRLF": Raw(
        b"\xef\xbb\xbf" + (frames(HI) + b": wait\n\n" + frames(STOP)).replace(b"\n", b"\r\n")
    ),
    "blank and null fields": Raw(
        frames({"choices": None}, chunk("", content=None, tool_calls=None), "", HI, STOP)
    ),
    "text with the finish": Raw(frames(chunk("eos", content="Hi"))),
    "usage but no finish": Raw(frames(HI, USAGE, "[DONE]")),
    "typed parts": Raw(frames(chunk(content=PARTS), STOP)),
    "no stream at all": Raw(json.dumps(WHOLE, indent=1).encode(), "application/json"),
    "a connection left open": Raw(frames(HI, STOP, "[DONE]"), then_hang=True),
    "responses: an empty last output": Raw(
        frames({"type": "response.output_item.done", "item": SAID}, ENDED)
    ),
    "responses: deltas alone": Raw(
        frames({"type": "response.output_text.delta", "delta": "Hi"}, ENDED, "[DONE]")
    ),
    "messages: no stream at all": Raw(
        b'{"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}'
    ),
}
FAILURES = {
    "nothing": (Raw(b""), "ended before"),
    "[DONE] after a break": (Raw(frames(HI, "[DONE]")), "ended before"),
    "half an event": (Raw(frames(HI) + b'data: {"choi'), "broken stream"),
    "an error after the finish": (Raw(frames(HI, STOP, {"error": "out of memory"})), "of memory"),
    "an error as the finish": (Raw(frames(HI, chunk("error"), USAGE, "[DONE]")), "'error'"),
    "an error with status 200": (Raw(b'{"error": {"message": "no credit"}}'), "no credit"),
    "a web page": (Raw(b"<html>Sign in</html>", "text/html"), "web page.*base_url"),
    "a wrong shape": (Raw(frames([1], STOP)), "broken stream"),
}


@pytest.mark.parametrize("habit", ANSWERS)
async def test_an_answer_is_read(server, configure, habit):
    kind = {"responses": "openai-responses", "messages": "anthropic"}.get(habit.split(":")[0])
    result = await LLMCall(model=server.model(kind or "openai-chat", ANSWERS[habit])).run("Hi")
    assert (result.output, result.usage.model_calls) == ("Hi", 1)


@pytest.mark.parametrize("fault", FAILURES)
async def test_a_fault_is_never_an_answer(server, configure, fault):
    configure(max_attempts=1)
    reply, reason = FAILURES[fault]
    with pytest.raises(RunFailedError, match=reason):
        await LLMCall(model=server.model("openai-chat", reply)).run("Hi")


async def test_reasoning_and_signatures_go_back(server, configure):
    signed = {"extra_content": {"google": {"thought_signature": "abc"}}}
    asks = chunk(tool_calls=[piece('{"expression": "1"}', "calculator", **signed)])
    thinks = [chunk(reasoning_content=part) for part in ("Let me ", "add.")]
    model = server.model("openai-chat", Raw(frames(*thinks, asks, STOP)), "Done")
    server.lenient.add(model.partition("/")[2])
    await Agent(model=model, tools=[calculator]).run("Add")
    said = server.requests(model)[1]["messages"][1]
    assert said["reasoning_content"] == "Let me add."
    assert signed.items() <= said["tool_calls"][0].items()


async def test_a_server_that_refuses_stream_options_is_asked_without(server, configure):
    model = server.model("openai-chat", Fails(422, "stream_options: extra inputs"), "Hi")
    assert (await LLMCall(model=model).run("Hi")).output == "Hi"
    assert ["stream_options" in body for body in server.requests(model)] == [True, False]


async def test_an_answer_that_used_up_its_limit_is_cut_off_whatever_the_server_says(
    server, configure
):
    with pytest.raises(RunFailedError) as failed:
        await LLMCall(model=server.model("openai-responses", "Once upon"), max_tokens=10).run("Go")
    assert failed.value.code == "max_tokens"
