import json
import os
import pty
import re
import signal
import subprocess
import uuid
from datetime import UTC, datetime

import pytest
from rich.console import Console

from stepfleet import Event, ModelError, map_reduce, mock, with_fallback, with_retry
from stepfleet_cli.live_tree import draw
from stepfleet_cli.steps import Steps
from tests.support.fleet import COMMAND
from tests.support.model_server import call, script, turn


def test_a_run_is_listed_shown_watched_and_printed(typed):
    thread, text = uuid.uuid4().hex, script(call("lookup", tag="a"), "It is \x1b[2J found.")
    run_id = typed("run", "helper", text, "--thread", thread, "--detach")[1].strip()
    assert typed("runs", "output", run_id, "--wait") == (0, "It is \\x1b[2J found.\n", "")
    assert json.loads(typed("runs", "output", run_id, "--json")[1]) == "It is \x1b[2J found."
    [listed] = json.loads(typed("runs", "list", "--thread", thread, "--since", "1h", "--json")[1])
    assert listed["id"] == run_id
    for other in (["--status", "failed"], ["--agent", "waits"], ["--since", "2999-01-01"]):
        assert typed("runs", "list", "--thread", thread, *other) == (0, "", "No runs.\n")
    assert re.fullmatch(rf"id .*\n{run_id} +helper +succeeded .*\n", typed("runs", "--limit=1")[1])
    assert "2 model calls, 1 tool call, 24 tokens" in typed("runs", "show", run_id)[1]
    assert "  turn-1/call-0: → found a\n" in typed("runs", "watch", run_id)[2]
    events = [json.loads(line) for line in typed("runs", "watch", run_id, "--json")[1].splitlines()]
    assert events[-1]["type"] == "run.succeeded"


def test_json_has_no_character_that_a_terminal_obeys(typed, fleet):
    text = "é\x9b2J\u202e"
    printed = typed("runs", "output", fleet.run(script(text))["id"], "--json")[1]
    assert (printed, json.loads(printed)) == ('"é\\u009b2J\\u202e"\n', text)


def test_a_run_is_cancelled_and_retried(typed, fleet):
    hold = uuid.uuid4().hex
    run_id = fleet.submit(script(turn("late", hold=hold)))
    assert "Add --wait" in typed("runs", "output", run_id)[2]
    code, out, err = typed("runs", "cancel", "run_none", run_id)
    assert (code, out.startswith(run_id), "run_none" in err) == (1, True, True)
    assert typed("runs", "output", run_id, "--wait")[0] == 1
    fleet.model.release(hold)
    assert typed("runs", "retry", run_id)[:2] == (0, "late\n")


def test_a_terminal_gets_a_live_tree_and_ctrl_c_detaches(fleet):
    text = script([call("lookup", tag="quick"), call("lookup", tag="slow", gate="tree")], "done")
    screen, terminal = pty.openpty()
    env = fleet.environment() | {"TERM": "xterm", "COLUMNS": "120", "NO_COLOR": "1"}
    options = {"cwd": fleet.folder, "env": env, "stdout": subprocess.PIPE, "stderr": terminal}
    with subprocess.Popen([*COMMAND, "run", "helper", text], **options) as process:
        os.close(terminal)
        shown = b""
        while b"found quick" not in shown:
            shown += os.read(screen, 1 << 16)
        process.send_signal(signal.SIGINT)
        while not (found := re.search(rb"runs cancel (run_\w+)\s", shown)):
            shown += os.read(screen, 1 << 16)
        assert (process.wait(), process.stdout.read()) == (130, b"")
    os.close(screen)
    assert "├─ ✓ call-0  lookup" in re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())
    fleet.open_gate("tree")
    assert fleet.result(found[1].decode())["output"] == "done"


def test_a_tall_tree_fits_the_screen_and_keeps_what_is_unfinished():
    steps, now = Steps(), datetime.now(UTC)
    steps.take(Event(1, "run.queued", "run_1", "", now, {"agent": "wide"}))
    for number in range(500):
        path = f"shard-{number}/model"
        steps.take(Event(1, "stream.llm_start", "run_1", path, now, {"model": "m"}))
        if number != 3:
            steps.take(Event(1, "stream.llm_end", "run_1", path, now, {"text": "a\n[red]" * 99}))
    with (console := Console(width=60)).capture() as shown:
        console.print(draw(steps.root, 10, 60))
    assert len(shown.get().splitlines()) == 10
    assert all(part in shown.get() for part in ("492 more", "shard-3/", "shard-499/", "[red]"))


async def test_a_tree_counts_branches_and_marks_only_lasting_failures():
    def respond(request):
        shard = request.messages[-1].content
        if shard == "bad" or (shard == "busy" and not refused):
            refused.append(shard)
            raise RuntimeError("No.")
        return "ok"

    refused, steps = [], Steps()
    second = with_retry(mock(respond=respond), attempts=2, base_seconds=0.001)
    model = with_fallback(mock(reply=ModelError("Down.")), second)
    shards = map_reduce(
        split=str.split, model=model, map_prompt="M", reduce=len, on_error="collect", concurrency=1
    )
    steps.take(Event(1, "run.queued", "run_1", "", datetime.now(UTC), {"agent": "wide"}))
    shards.on("*", steps.take)
    await shards.run("fine busy bad")
    with (console := Console(width=100)).capture() as shown:
        console.print(draw(steps.root, 50, 100))
    assert "2 of 3 done, 1 failed" in shown.get()
    assert re.findall(r"✗ (\S+)", shown.get()) == ["shard-2"]
    assert "↻ shard-0/model" in shown.get()


def test_a_retry_calls_an_unknown_outcome_again_only_when_told(typed, fleet):
    tag = uuid.uuid4().hex
    run_id = fleet.run(script(call("send", tag=tag, lost_until=tag), "{results}"), "sender")["id"]
    fleet.open_gate(tag)
    assert "name it in redo" in typed("runs", "retry", run_id)[2]
    assert typed("runs", "retry", run_id, "--redo", "turn-1/call-0")[:2] == (0, "sent\n")


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["run", "helper", "two", "words"], "Put the whole text in quotes"),
        (["run", "helper", "-hello there"], "put -- before it"),
        (["run", "helper", "caf\udce9"], "Argument 3 has bytes that are not UTF-8"),
        (["run", "helper"], "Give the input"),
        (["run", "helper", "hi", "--inputs", "a.csv"], "TEXT cannot be used with --inputs"),
        (["run", "helper", "hi", "--output", "a.csv"], "--output cannot be used without"),
        (["runs", "list", "--since", "tuesday"], "--since takes 30m"),
        (["runs", "show", "run_none"], "run_none"),
    ],
)
def test_a_mistyped_command_is_told_its_fix(typed, arguments, told):
    code, out, err = typed(*arguments)
    assert code != 0
    assert told in err
    assert not out


def test_a_text_may_start_with_a_dash(typed):
    assert typed("run", "helper", "--", "--help me")[1].endswith("--help me\n")
