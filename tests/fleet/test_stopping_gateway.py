import signal
import socket

from tests.support.waiting import until


def test_a_request_that_outlasts_a_stopping_gateway_is_told_to_try_again(make_fleet):
    fleet = make_fleet().start(workers=0)
    head = (
        f"POST /runs HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {fleet.key}\r\n"
        "expect: 100-continue\r\ncontent-length: 50\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", fleet.port), timeout=60) as client:
        client.sendall(head.encode())
        assert b" 100 " in client.recv(1024)
        fleet.gateway.send(signal.SIGTERM)
        answer = client.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 503 ")
    assert b"retry-after: 1" in answer and b"gateway_stopping" in answer
    until(lambda: fleet.gateway.process.poll() is not None)
