"""A consumer keeps its job through the refusals that a gateway gives for lack of room or time."""

import time
from types import SimpleNamespace

import httpx
import pytest

from stepfleet.settings import Settings
from stepfleet_consumers import gateway_calls


@pytest.mark.parametrize("status", [408, 429, 503])
async def test_a_result_is_sent_again(status):
    problem = {"code": "later", "detail": "Not now."}
    answers = [
        httpx.Response(status, json=problem, headers={"content-type": "application/problem+json"}),
        httpx.Response(200, json={"job_id": "j"}),
    ]

    async def send(*_, **__):
        return answers.pop(0)

    runtime = SimpleNamespace(settings=Settings(), outbound=SimpleNamespace(send=send))
    message = {"callback_token": "", "deadline_ms": time.time() * 1000}
    assert await gateway_calls.post(runtime, message, "", {}) == {"job_id": "j"}
