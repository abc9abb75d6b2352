import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook

from stepfleet import ConfigError, WebhookError, verify_webhook
from stepfleet.outbound import retry_after
from stepfleet.settings import WebhookSettings
from stepfleet.webhooks.attempts import what_follows
from stepfleet.webhooks.signatures import as_secret, signed_headers
from tests.support.docs import blocks

KEY = b"k" * 32
SECRET = as_secret(KEY)


def signed_by_the_reference(body, age=0):
    time = datetime.now(UTC) - timedelta(seconds=age)
    return {
        "Webhook-Id": "msg_1",
        "Webhook-Timestamp": str(int(time.timestamp())),
        "Webhook-Signature": "v2,other " + Webhook(SECRET).sign("msg_1", time, body),
    }


@given(st.text())
def test_we_and_the_reference_library_verify_each_other(text):
    body = json.dumps({"data": text}, ensure_ascii=False).encode()
    assert Webhook(SECRET).verify(body, signed_headers([KEY], "msg_1", body)) == {"data": text}
    assert verify_webhook(body, signed_by_the_reference(body), SECRET) == {"data": text}


@given(st.sampled_from(["Webhook-Id", "Webhook-Timestamp", "Webhook-Signature"]), st.text())
def test_a_changed_header_is_refused(name, value):
    with pytest.raises(WebhookError):
        verify_webhook("{}", signed_by_the_reference("{}") | {name: value}, SECRET)


@pytest.mark.parametrize(("body", "age"), [("{ }", 0), ("{}", 400), ("{}", -400)])
def test_a_changed_body_and_a_replay_are_refused(body, age):
    with pytest.raises(WebhookError):
        verify_webhook(body, signed_by_the_reference("{}", age), SECRET)


def test_the_tolerance_can_be_widened():
    old = signed_by_the_reference("{}", 400)
    assert verify_webhook("{}", old, f"{SECRET}\n", tolerance_seconds=900) == {}


@pytest.mark.parametrize("secret", ["", "whsec_", "not a secret"])
def test_an_unset_secret_verifies_nothing(secret):
    with pytest.raises(ConfigError, match="whsec_"):
        verify_webhook(b"{}", signed_headers([b""], "msg_1", b"{}"), secret)


def test_retries_start_quickly_and_last_about_three_days():
    waits = WebhookSettings().retry_seconds
    assert waits[:2] == [1, 5]
    assert 2.5 < sum(waits) / 86_400 < 3.5


@given(st.text() | st.floats().map(str))
def test_no_retry_after_shortens_a_wait_or_loses_the_delivery(header):
    status, wait = what_follows(429, retry_after({"retry-after": header}), [5])
    assert status == "pending"
    assert 5 <= wait < 2 * 86_400


def test_retry_after_may_be_a_date():
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert retry_after({"retry-after": date}) == pytest.approx(3600, abs=120)


def test_the_manuals_receiver_takes_only_signed_requests(monkeypatch, capsys):
    monkeypatch.setenv("WEBHOOK_SECRET", SECRET)
    exec(blocks("docs/webhooks.md", "python fleet")[0], names := {})
    client, body = TestClient(names["api"]), b'{"type": "run.failed", "data": {"id": "run_1"}}'
    assert client.post("/hooks", content=body).status_code == 401
    assert client.post("/hooks", content=body, headers=signed_by_the_reference(body)).is_success
    assert capsys.readouterr().out == "msg_1 run.failed run_1\n"
