"""Past its capacity a gateway says when to come back, and one tenant cannot take it all."""

import json
import socket
from contextlib import ExitStack
from http.client import HTTPResponse

import psutil
import pytest

from tests.support.fleet import Fleet
from tests.support.waiting import until

CAPACITY = {"max_connections": 40, "max_open_requests": 10, "max_open_body_bytes": 500_000}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with Fleet(folder, gateway=CAPACITY, max_body_bytes=200_000) as fleet:
        yield fleet.start(workers=0)


@pytest.fixture
def held():
    with ExitStack() as stack:
        yield stack


def send(held, fleet, text):
    connection = held.enter_context(socket.create_connection(("127.0.0.1", fleet.port), 30))
    connection.sendall(text.encode())
    return connection


def head(line, key, *headers):
    request_line = f"{line} HTTP/1.1"
    return "\r\n".join([request_line, "host: x", f"authorization: Bearer {key}", *headers, "", ""])


def fill_the_share_of_bodies(held, fleet, line, key):
    """To the byte: more, if it came late, would have its upload refused, which makes room."""
    for _ in range(4):
        send(held, fleet, head(line, key, "content-length: 200000") + " " * 100_000)


def problem_from(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.load(response)["code"], response.getheader("retry-after")


def refusal(response):
    return response.status_code, response.json().get("code"), response.headers.get("retry-after")


def post(http, input="x", path="/runs"):
    return http.post(path, json={"agent": "helper", "input": input})


def test_each_tenant_leaves_streams_for_the_next_until_there_are_none(fleet, held):
    def open_streams(tenant):
        http = held.enter_context(fleet.client(fleet.new_key(tenant)))
        submitted, opened = post(http), 0
        while submitted.is_success:
            path, sse = f"/runs/{submitted.json()['id']}/events", {"accept": "text/event-stream"}
            stream = held.enter_context(http.stream("GET", path, headers=sse))
            if not stream.is_success:
                stream.read()
                return opened, *refusal(stream)
            opened += 1
        return opened, *refusal(submitted)

    assert open_streams("first") == (8, 429, "tenant_busy", "1")
    assert open_streams("second") == (2, 429, "tenant_busy", "1")
    assert open_streams("third") == (0, 503, "gateway_busy", "1")
    assert fleet.http.get("/ready").is_success
    held.close()
    until(lambda: post(fleet.http).is_success)


def test_a_tenant_full_of_waits_starts_nothing_but_can_end_them(fleet, held):
    key = fleet.new_key("waiting")
    http = held.enter_context(fleet.client(key))
    run_id = post(http).json()["id"]

    def is_full():
        send(held, fleet, head(f"GET /runs/{run_id}?wait=60", key))
        return http.get(f"/runs/{run_id}").status_code == 429

    until(is_full)
    for path in ("/runs", "/chat", "/chat/stream", "/v1/chat/completions", "/a2a", "/mcp"):
        answer = post(http, path=path)
        assert (answer.status_code, answer.headers["retry-after"]) == (429, "1"), path
    assert len(http.get("/runs").json()["items"]) == 1
    assert post(fleet.http).status_code == 202
    assert http.post(f"/runs/{run_id}/cancel").json()["status"] == "cancelled"
    until(lambda: post(http).is_success)


def test_unfinished_bodies_use_up_only_their_tenants_share(fleet, held):
    key = fleet.new_key("uploading")
    http = held.enter_context(fleet.client(key))
    fill_the_share_of_bodies(held, fleet, "POST /runs", key)
    until(lambda: refusal(post(http)) == (429, "tenant_busy", "1"))
    assert post(fleet.http, "x" * 50_000).status_code == 202
    held.close()
    with fleet.client(key) as again:
        until(lambda: post(again, "x" * 190_000).is_success)


def test_one_tenants_consumers_do_not_shut_out_anothers(fleet, held):
    def claim(http):
        return http.post("/jobs/claim", json={"binding": "render"}).json()["code"]

    key = fleet.new_key("consuming")
    http = held.enter_context(fleet.client(key))
    fill_the_share_of_bodies(held, fleet, "POST /jobs/claim", key)
    until(lambda: claim(http) == "tenant_busy")
    assert claim(fleet.http) == "unknown_binding"
    assert post(http).status_code == 202
    held.close()
    with fleet.client(key) as again:
        until(lambda: claim(again) == "unknown_binding")


def test_a_connection_too_many_gets_503(fleet, held):
    for _ in range(CAPACITY["max_connections"]):
        send(held, fleet, "")
    surplus = send(held, fleet, head("GET /health", fleet.key))
    assert problem_from(surplus) == (503, "gateway_busy", "1")
    assert surplus.recv(1) == b""
    held.close()
    with fleet.client(fleet.key) as http:
        until(lambda: http.get("/health").is_success)


def test_slow_clients_are_let_go_and_waiting_ones_are_not(make_fleet, held):
    fleet = make_fleet().start(workers=0)
    run_id = fleet.submit("x" * 7_000_000)  # this may take longer than the limit below
    fleet.gateway.kill()
    impatient = {"slow_client_seconds": 1.5}
    fleet.gateway = fleet.spawn("gateway", "--port", str(fleet.port), gateway=impatient)
    fleet.gateway.wait_until_ready()
    waiting = send(held, fleet, head(f"GET /runs/{run_id}?wait=3", fleet.key))
    not_reading = send(held, fleet, head(f"GET /runs/{run_id}/input", fleet.key))
    slow_body = head("POST /runs", fleet.key, "content-length: 100") + "{"
    slow = [send(held, fleet, text) for text in ("", "GET /health HTTP/1.1\r\nacc", slow_body)]
    unwanted_body = send(held, fleet, head("POST /runs", "wrong", "content-length: 100"))

    assert [problem_from(each) for each in slow] == [(408, "request_too_slow", None)] * 3
    assert problem_from(unwanted_body)[0] == 401
    assert unwanted_body.recv(1) == b""
    assert waiting.recv(12) == b"HTTP/1.1 200"
    until(lambda: not is_open_at_the_gateway(fleet, not_reading))
    assert "ERROR" not in fleet.gateway.log


def is_open_at_the_gateway(fleet, connection):
    theirs = psutil.Process(fleet.gateway.pid).net_connections()
    return any(each.raddr == connection.getsockname() for each in theirs)
