"""What a newcomer types, in a project that `init` made."""

import json
import signal
import socket
import subprocess
import tomllib

import httpx
import psutil
import pytest

from stepfleet import SyncClient
from tests.support.fleet import COMMAND, ROOT, Service, clean_environment
from tests.support.redis_server import free_port
from tests.support.waiting import until

QUESTION = "Where is order A-1001?"


@pytest.fixture
def stepfleet(tmp_path):
    def command(*arguments, **env):
        options = {"cwd": tmp_path, "env": clean_environment() | env, "timeout": 90}
        return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)

    assert command("init").returncode == 0
    return command


@pytest.fixture
def start_dev(tmp_path):
    started = []

    def start(port, *options):
        started.append(
            Service(["dev", "--port", str(port), *options], tmp_path, clean_environment())
        )
        until(lambda: "is ready" in started[-1].log or started[-1].process.poll() is not None)
        return started[-1]

    yield start
    for dev in started:
        print(dev.log)
        dev.terminate()


def test_dev_serves_runs_and_keys_and_keeps_them_across_restarts(stepfleet, start_dev, tmp_path):
    port = free_port()
    dev = start_dev(port)
    run = json.loads(stepfleet("run", "assistant", QUESTION, "--json").stdout)
    assert run["output"].startswith("[scripted model]")
    assert "shipped" in run["output"]
    assert "already runs" in stepfleet("dev", "--port", str(free_port())).stderr

    options = ("--tenant", "dev", "--scopes", "runs:read,runs:write", "--subject", "dev")
    key = stepfleet("keys", "create", *options).stdout.strip()
    children = psutil.Process(dev.pid).children()
    dev.send(signal.SIGINT)
    assert dev.process.wait(60) == 0
    assert not any(child.is_running() for child in children)
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".stepfleet").rglob("*.aof"))
    assert run["id"].encode() in stored
    assert key[16:].encode() not in stored

    dev = start_dev(port, "--no-reload")
    (tmp_path / "stepfleet.toml").write_text(
        "# edited\n" + (tmp_path / "stepfleet.toml").read_text()
    )

    def status():
        url = f"http://127.0.0.1:{port}/runs/{run['id']}"
        return httpx.get(url, headers={"authorization": f"Bearer {key}"}).status_code

    assert status() == 200
    listed = json.loads(stepfleet("keys", "list", "--json").stdout)[-1]
    assert listed["scopes"] == ["runs:read", "runs:write"]
    assert stepfleet("keys", "revoke", listed["id"]).returncode == 0
    until(lambda: status() == 401)
    assert "changed" not in dev.log


def test_dev_takes_edits_and_outlasts_broken_ones(stepfleet, start_dev, tmp_path):
    port, app = free_port(), tmp_path / "app.py"
    dev, working = start_dev(port), app.read_text()

    def edit(source, told):
        seen = len(dev.log)
        app.write_text(source)
        until(lambda: told in dev.log[seen:], what=told)

    def answer():
        with SyncClient(f"http://127.0.0.1:{port}", key) as client:
            return client.run("assistant", "17 * 24").output

    key = (tmp_path / ".stepfleet/api-key").read_text()
    (tmp_path / "script.py").write_text("import app")
    until(lambda: "script.py changed, but the app does not import it" in dev.log)
    edit(working + "def broken(:", "The earlier code still serves")
    assert "SyntaxError" in dev.log
    assert " INFO Worker ready" in dev.log  # as text, though a service writes to a pipe
    assert answer().endswith("said: 408")
    edit(working + "import sys\nassert 'gateway' not in sys.argv", "The fleet waits for a fix")
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"http://127.0.0.1:{port}/health")
    edit(working, "Reloaded.")

    def reloads_with_the_port_open():
        socket.create_connection(("127.0.0.1", port), timeout=60).close()
        return dev.log.count("Reloaded.") == 2

    app.write_text(working.replace("said", "told"))
    until(reloads_with_the_port_open)
    assert answer().endswith("told: 408")


def test_the_version_is_that_of_the_distribution(stepfleet):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert stepfleet("--version").stdout.strip() == project["version"]


def test_a_run_works_where_the_locale_is_ascii(stepfleet):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = stepfleet("run", "--local", "assistant", "17 * 24", **ascii_only)
    assert "408" in done.stdout, done.stderr


def test_a_local_run_needs_no_redis_and_shows_control_characters_as_text(stepfleet, tmp_path):
    app = tmp_path / "app.py"
    app.write_text(app.read_text().replace("The tool said", "\\x1b[2J"))
    done = stepfleet("run", "--local", "assistant", "17 * 24")
    assert done.stdout == "[scripted model] \\x1b[2J: 408\n"
    assert "calculator" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "env", "told"),
    [
        (["init"], {}, "stepfleet.toml exists"),
        (["dev", "--port", str(free_port())], {"PATH": "/nowhere"}, "apt-get install redis-server"),
        (["run", "assistant", "hi"], {}, "Start `stepfleet dev`"),
        (["run", "--local", "asistant", "hi"], {}, "Did you mean 'assistant'?"),
        (["gateway"], {}, "Set STEPFLEET_SECRET_KEY"),
        (["worker"], {"STEPFLEET_WORKER_SLOTS": "many"}, "worker_slots: Input should be"),
    ],
    ids=["init twice", "no redis", "no dev", "no agent", "no secret", "bad setting"],
)
def test_a_mistake_gets_its_fix_and_no_traceback(stepfleet, arguments, env, told):
    refused = stepfleet(*arguments, **env)
    assert refused.returncode == 1
    assert told in refused.stderr
    assert "Traceback" not in refused.stderr
