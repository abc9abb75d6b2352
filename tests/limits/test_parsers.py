"""Damaged input to each parser of ours gives a result or its own error, never another exception."""

import asyncio
import json
import re
from contextlib import suppress

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepfleet.codec import encode_strict
from stepfleet.errors import ConfigError
from stepfleet.governance.pii import HeldText, Redactor
from stepfleet.manifests.files import read_manifest
from stepfleet.manifests.problems import ManifestError
from stepfleet.manifests.skills import read_skill
from stepfleet.messages import Message
from stepfleet.models import remote
from stepfleet.models.failures import RejectionError
from stepfleet.models.request import ModelRequest
from stepfleet.runs import RunRequest
from stepfleet.sse import SseParser
from stepfleet_cli.batch_file import read_rows
from tests.support.docs import PAGES, blocks
from tests.support.model_server import call
from tests.support.provider_formats import Chat, Messages, Responses, Says

thorough = settings(max_examples=200)

SPLINTERS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#%&'*,-:;?[\\]{|}~\x85\xff"),
    *(b"---\n", b"...\n", b"&a ", b"*a ", b"!!set ", b"<<: ", b"? ", b"%YAML 1.1\n", b"null"),
    *(b"\\ud800", b"\\U99999999", b"1e999", b"9" * 5000, b"[" * 2000, b"\xef\xbb\xbf"),
    "\u2028".encode(),
]
ODD_VALUES = (
    st.sampled_from(
        [None, True, -1, 0.5, 10**30, 1e999, "", "x", [], [None], [[]], {}, {"type": []}]
    )
    .map(json.dumps)
    .map(json.loads)
)


@st.composite
def damaged(draw, samples):
    data = draw(st.sampled_from(samples)).encode()
    rng = draw(st.randoms(use_true_random=True))
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(data))
        new = rng.choice([*SPLINTERS, b"", data[rng.randint(0, len(data)) :][:30]])
        data = data[:at] + new + data[at + rng.choice([0, 0, 1, 5, 40]) :]
    return data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


def as_the_standard_reads(stream):
    data = []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(b"\xef\xbb\xbf"))[:-1]:
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif not line and data:
            yield b"\n".join(data)
            data = []


SSE_PARTS = [b"data", b"data:", b":", b" ", b"\n", b"\n\n", b"\r", b"x", b"\x0b", b"\xef\xbb\xbf"]


@thorough
@given(st.lists(st.sampled_from(SSE_PARTS), max_size=25).map(b"".join), st.integers(1, 9))
def test_server_sent_events(stream, size):
    parser, stream = SseParser(), stream + b"\n\n"
    parsed = [e for at in range(0, len(stream), size) for e in parser.feed(stream[at : at + size])]
    assert parsed == list(as_the_standard_reads(stream))


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


FORMATS = {"openai-chat": Chat(), "openai-responses": Responses(), "anthropic": Messages()}


@pytest.mark.parametrize("kind", FORMATS)
@thorough
@given(rng=st.randoms(use_true_random=True), odd=ODD_VALUES)
def test_model_streams(kind, rng, odd):
    wire, asked, shown = remote.WIRES[kind]("p/m", "m"), Message("user", "hello"), []
    body, stream = wire.start(ModelRequest([asked]), shown.append)
    says = Says("some words", calls=[call("look", tag="t")], thinking="hmm")
    events = json.loads(json.dumps(list(FORMATS[kind].events(says, json.loads(body)))))
    holder, key = rng.choice(list(places_in(events)))
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = odd
    text = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + FORMATS[kind].ending

    async def read():
        async with asyncio.timeout(None) as deadline:
            response = httpx.Response(200, stream=httpx.ByteStream(text.encode()))
            await remote._read(response, stream, deadline)
        return stream.reply(None)

    try:
        reply = asyncio.run(read())
    except (RejectionError, *remote._BROKEN):
        reply = None
    assert all(isinstance(piece, str) for piece in shown)
    if reply:
        texts = [part for call in reply.tool_calls for part in (call.name, call.arguments)]
        assert all(isinstance(each, str) for each in (reply.text, *texts))
        assert all(isinstance(call.id, str) for call in reply.tool_calls)
        assert 0 <= min(stream.tokens()) <= max(stream.tokens()) < 2**63
        encode_strict(reply)


MANIFESTS = [text for page in PAGES for text in blocks(page, "yaml")]


@thorough
@given(damaged(MANIFESTS))
def test_manifests(folder, data):
    (path := folder / "agent.yaml").write_bytes(data)
    try:
        read_manifest(path).model_dump_json()
    except ManifestError as error:
        assert "agent.yaml" in error.message.encode().decode()


SKILL = """---
name: refunds
description: "How to refund"
tools: [look, pay]
allowed-tools: Read, Bash
metadata: {version: 1.10}
mcp_servers:
  - {name: shop, url: "https://shop.example/mcp"}
---
Look first, then pay.
"""


@thorough
@given(damaged([SKILL]))
def test_skills(folder, data):
    (path := folder / "SKILL.md").write_bytes(data)
    try:
        skill = read_skill(path)
    except ManifestError as error:
        assert "SKILL.md" in error.message.encode().decode()
    else:
        encode_strict(skill)


def test_a_number_where_a_name_or_a_block_may_stand_is_a_name(folder):
    (path := folder / "SKILL.md").write_text("---\npeers: [1.10]\n---\nAsk.")
    assert read_skill(path).peers == ("1.10",)


BATCHES = [
    'id,input,thread_id\r\n1,"two\nlines, ""quoted""",t1\r\n2,plain,\r\n',
    "A title\nid;Input\n1;é\n\n2;b\n",
    '{"input": "a", "metadata": {"n": 1}}\n{"input": [{"role": "user", "content": "b"}], "n": 2}\n',
]


@thorough
@given(damaged(BATCHES))
def test_batch_files(folder, data):
    (path := folder / "batch.txt").write_bytes(data)
    with suppress(ConfigError):
        for row in read_rows(path):
            assert 1 <= row.line <= len(data.splitlines())
            if not row.fault:
                RunRequest.model_validate_json(encode_strict({"agent": "a", **row.request}))


PERSONAL = [
    "Write to ann@example.com or call +1 415-555-0132. Card 4111 1111 1111 1111, SSN 123-45-6789.",
    '{"to": "ann\\u0040example.com", "card": -4111111111111111, "note": "say \\"078-05-1120\\""}',
]


@thorough
@given(damaged(PERSONAL), st.integers(1, 20))
def test_personal_data(data, size):
    text = data.decode(errors="replace")
    redacted = Redactor().text(text)
    redacted.encode()
    assert not re.search(r"\bann@example\.com\b", redacted)
    held = HeldText(Redactor())
    let_out = "".join(held.add(text[at : at + size]) for at in range(0, len(text), size))
    assert not re.search(r"\bann@example\.com\b", let_out + held.rest())
    assert is_json(redacted) or not is_json(text)


def is_json(text):
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text), dict)
    return False
