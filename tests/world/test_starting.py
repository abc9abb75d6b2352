"""The two ways in which the services are started for users."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from tests.deploy.test_compose import SECRETS, read_services
from tests.support.docs import blocks
from tests.support.fleet import COMMAND, Service, clean_environment
from tests.support.model_server import API_KEY, call, script
from tests.support.redis_server import free_port
from tests.support.services import SERVICE_TOKEN
from tests.support.waiting import until


def test_dev_starts_the_services_that_the_manuals_agents_bind(tmp_path, model_server):
    (tmp_path / "agents").mkdir()
    for page in ("sandbox", "browser"):
        (tmp_path / f"agents/{page}.yaml").write_text(blocks(f"docs/{page}.md", "yaml")[0])
    provider = {"kind": "openai-chat", "base_url": model_server.url, "api_key_env": "TEST_KEY"}
    env = clean_environment() | {
        "TEST_KEY": API_KEY,
        "STEPFLEET_DEFAULT_MODEL": "test/scripted",
        "STEPFLEET_PROVIDERS": json.dumps({"test": provider}),
    }
    browser_port = free_port()
    binding = f'[bindings.web]\nurl = "http://127.0.0.1:{browser_port}"\n'
    (tmp_path / "stepfleet.toml").write_text(binding)

    def ask(agent, made):
        command = [*COMMAND, "run", agent, script(made, "{results}"), "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=env))["output"]

    dev = Service(["dev", "--port", str(free_port()), "--workers", "1"], tmp_path, env)
    try:
        until(lambda: "is ready" in dev.log or dev.process.poll() is not None)
        assert "is ready" in dev.log, dev.log
        socket.create_connection(("127.0.0.1", browser_port)).close()
        until(lambda: f"Browser ready on 127.0.0.1 port {browser_port}" in dev.log)
        assert ask("coder", call("shell", command="echo $((6 * 7))")) == "42\n"
        refused = ask("reader", call("read_page", url=model_server.url))
        assert refused.startswith("[permission_denied] 127.0.0.1 is not a public address")
        started = psutil.Process(dev.pid).children(recursive=True)
    finally:
        assert dev.terminate() == 0, dev.log
    assert "Traceback" not in dev.log

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(has_ended, started)))


def test_the_compose_profiles_start_and_hold_no_other_secret(tmp_path):
    variables = {"COMPOSE_PROFILES": "sandbox,browser", "STEPFLEET_SERVICE_TOKEN": SERVICE_TOKEN}
    services = read_services(PROJECT_DIR=str(tmp_path), **SECRETS, **variables)
    assert services["worker"]["environment"]["STEPFLEET_SERVICE_TOKEN"] == SERVICE_TOKEN
    for name, its_port in (("sandbox", "8100"), ("browser", "8200")):
        service, port = services[name], str(free_port())
        assert not any(secret in json.dumps(service) for secret in SECRETS.values())
        assert set(service["networks"]) & set(services["redis"]["networks"]) == set()
        assert set(service["networks"]) <= set(services["worker"]["networks"])

        def here(text, its_port=its_port, port=port):
            text = text.replace("0.0.0.0", "127.0.0.1").replace(its_port, port)
            return text.replace("/workspaces", str(tmp_path / "workspaces"))

        env = clean_environment() | {k: here(v) for k, v in service["environment"].items()}
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        check = [here(part) for part in service["healthcheck"]["test"][1:]]
        with ExitStack() as stack:
            process = subprocess.Popen(map(here, service["command"]), cwd=tmp_path, env=env)
            stack.enter_context(process)
            stack.callback(process.terminate)
            run_check = partial(subprocess.run, check, env=env, capture_output=True)
            until(lambda run_check=run_check: run_check().returncode == 0, what=name)
