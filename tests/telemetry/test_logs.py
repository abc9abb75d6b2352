import json
import os
import pty
import subprocess
import sys

import pytest

from stepfleet.errors import ConfigError
from stepfleet.settings.telemetry import TelemetrySettings
from stepfleet.telemetry import spans
from tests.support.model_server import call, script

LOG_TWO_LINES = """
import json, logging, sys
from stepfleet.telemetry import logs
from stepfleet.settings.telemetry import TelemetrySettings
logs.configure("worker", TelemetrySettings(**json.loads(sys.argv[1])))
logs.about(run_id="run_1")
logging.getLogger("stepfleet_workers.x").info("Quiet.")
logging.getLogger("stepfleet_workers.x").warning("Loud \\x1b[2J.")
"""


def lines_of(service):
    return [json.loads(line) for line in service.log.splitlines()]


def test_every_line_is_json_and_names_its_run(fleet, collector):
    run = fleet.run(script(call("current_span"), call("ship", tag="raises"), "done"))
    trace = collector.trace_of(run["id"])[0].trace

    [own] = [line for line in lines_of(fleet.workers[0]) if line.get("run_id") == run["id"]]
    assert own.pop("time").endswith("+00:00")
    assert own == {
        "level": "WARNING",
        "service": "worker",
        "logger": "shop",
        "message": "Looked at\nthe span.",
        "run_id": run["id"],
        "trace_id": trace,
    }
    [raised] = [line for line in lines_of(fleet.consumer) if line.get("run_id") == run["id"]]
    assert raised["job_id"] in raised["message"]
    assert (raised["trace_id"], "no such parcel" in raised["exception"]) == (trace, True)
    assert all(lines_of(service) for service in fleet.services)


def on_a_terminal(**settings):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", LOG_TWO_LINES, json.dumps(settings)]
    subprocess.run(command, stderr=terminal, check=True)
    shown = os.read(screen, 4096).decode()
    os.close(screen), os.close(terminal)
    return shown.splitlines()


def test_a_terminal_gets_text_that_cannot_move_its_cursor():
    shown = [line.split(" ", 2)[2] for line in on_a_terminal()]
    assert shown == ["INFO run_1 Quiet.", "WARNING run_1 Loud \\x1b[2J."]


def test_the_format_and_the_level_can_be_chosen():
    [line] = on_a_terminal(log_format="json", log_level="warning")
    assert json.loads(line)["message"] == "Loud \x1b[2J."


def test_tracing_without_the_extra_names_it(monkeypatch, collector):
    monkeypatch.setitem(sys.modules, "stepfleet.telemetry.otlp", None)
    with pytest.raises(ConfigError, match=r"stepfleet\[otlp\]"):
        spans.start("worker", TelemetrySettings(otlp_endpoint=collector.url))
