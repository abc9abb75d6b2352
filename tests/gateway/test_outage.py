"""A stream waits out Redis, and its client never learns where Redis is."""

import json

import pytest

from tests.support.model_server import script, turn

MESSAGES = [{"role": "user", "content": script(turn("one two", hold="h", hold_after_words=1))}]


@pytest.mark.parametrize(
    ("path", "body", "ending"),
    [
        ("/chat/stream", {"manifest": "helper"}, "chat.answer"),
        ("/v1/chat/completions", {"model": "helper", "stream": True}, '"finish_reason":"stop"'),
    ],
)
def test_a_streamed_answer_outlasts_an_outage(make_fleet, path, body, ending):
    fleet = make_fleet().start()
    with fleet.http.stream("POST", path, json={**body, "messages": MESSAGES}) as response:
        lines = filter(None, response.iter_lines())
        next(line for line in lines if json.dumps("one ") in line)
        fleet.redis.kill()
        assert [next(lines) for _ in range(3)] == [": heartbeat"] * 3
        fleet.redis.start()
        fleet.model.release("h")
        assert ending in "".join(lines)
