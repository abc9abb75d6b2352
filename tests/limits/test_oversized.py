"""Input past a limit is refused by a gateway that has little memory and processor time to spare."""

import itertools
import json
import socket
from contextlib import suppress

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepfleet.errors import RefusedError
from stepfleet_gateway import bodies
from tests.support.fleet import Fleet

MIB = 1 << 20
SPARE_MEMORY = 160 * MIB
SPARE_SECONDS = 2
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")).start(workers=0) as fleet:
        for path in ("/mcp", "/a2a/helper"):  # these load their libraries at first use
            fleet.http.post(path, json={})
        gateway = psutil.Process(fleet.gateway.pid)
        gateway.rlimit(psutil.RLIMIT_DATA, (gateway.memory_info().data + SPARE_MEMORY,) * 2)
        yield fleet


@pytest.fixture
def cheaply(fleet):
    gateway = psutil.Process(fleet.gateway.pid)
    before = sum(gateway.cpu_times()[:2])
    yield
    spent = sum(gateway.cpu_times()[:2]) - before
    print(f"FIGURE: {spent:.2f} s of CPU")
    assert spent < SPARE_SECONDS
    assert fleet.http.get("/ready").is_success
    assert "ERROR" not in fleet.gateway.log


def with_input(text):
    return '{"agent": "helper", "input": ' + text + "}"


BODIES = {
    "long": ("/runs", lambda: with_input(json.dumps("x" * 9 * MIB)), 413),
    "deep": ("/runs", lambda: with_input("[" * 100 + "]" * 100), 422),
    "very deep": ("/runs", lambda: with_input("[" * 90_000 + "]" * 90_000), 400),
    "many lists": ("/runs", lambda: with_input("[" + "[]," * 2_700_000 + "0]"), 413),
    "many texts": ("/runs", lambda: with_input("[" + '"ab",' * 1_600_000 + "0]"), 413),
    "many wrong messages": ("/runs", lambda: with_input("[" + "{}," * 49_000 + "0]"), 422),
    "many fields": ("/runs", lambda: json.dumps(dict.fromkeys(range(99_000), 0)), 422),
    "long number": ("/runs", lambda: with_input("9" * 8_000_000), 400),
    "many lists for MCP": ("/mcp", lambda: "[" + "[]," * 2_700_000 + "0]", 413),
    "long manifest": ("/manifests/big", lambda: "# " + "x" * 2 * MIB, 422),
    "deep manifest": ("/manifests/big", lambda: "[" * 500_000, 422),
    "aliases": ("/manifests/big", lambda: ALIASES, 422),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_body(fleet, cheaply, name):
    path, make, status = BODIES[name]
    answer = fleet.http.post(path, content=make())
    assert answer.status_code == status, answer.text[:500]
    assert len(answer.content) < 20_000


CHUNKED = "POST /runs HTTP/1.1\r\nhost: x\r\nauthorization: Bearer KEY\r\n"
CHUNKED += "transfer-encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("start", "again", "status"),
    [
        ("GET /", "x", 431),
        ("GET /health HTTP/1.1\r\nlong: ", "x", 431),
        ("GET /health HTTP/1.1\r\n", "a: b\r\n", 431),
        (CHUNKED + "0\r\ntrailer: ", "x", 431),
        (CHUNKED, f"ffff\r\n{'x' * 0xFFFF}\r\n", 413),
    ],
    ids=["url", "header", "headers", "trailer", "chunks"],
)
def test_a_request_of_256_mib(fleet, cheaply, start, again, status):
    with socket.create_connection(("127.0.0.1", fleet.port), 30) as connection:
        connection.sendall(start.replace("KEY", fleet.key).encode())
        with suppress(ConnectionError):
            for piece in itertools.repeat(again.encode() * (MIB // len(again)), 256):
                connection.sendall(piece)
        assert connection.recv(12) == b"HTTP/1.1 %d" % status


def test_a_body_just_under_the_limit_is_taken_whatever_its_text_holds(fleet, cheaply):
    fleet.submit('[{"a\\",' * 750_000)


TEXT = st.text('\\",[{a', max_size=6)
LISTS = st.lists(TEXT | st.dictionaries(TEXT, TEXT, min_size=1, max_size=2), min_size=1, max_size=9)


@given(LISTS)
def test_values_are_counted_exactly(value):
    count = len(value) + sum(len(item) for item in value if isinstance(item, dict))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bodies, "MAX_VALUES", count)
        bodies.refuse_many_values(json.dumps(value).encode())
        patch.setattr(bodies, "MAX_VALUES", count - 1)
        with pytest.raises(RefusedError):
            bodies.refuse_many_values(json.dumps(value).encode())
