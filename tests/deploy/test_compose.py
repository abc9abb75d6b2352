"""Runs what docker-compose.yml describes, as plain processes on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
from ruamel.yaml import YAML

from stepfleet_cli.init import init
from tests.support.containers import build_container_command, make_unreadable
from tests.support.docs import blocks
from tests.support.fleet import ROOT, clean_environment, manifest
from tests.support.model_server import API_KEY
from tests.support.redis_server import free_port
from tests.support.waiting import until

SECRETS = {"REDIS_PASSWORD": "test-password", "STEPFLEET_SECRET_KEY": "k" * 32}
QUEUE_TOOL = """
from stepfleet import Agent, mock, tool_call

app.consumer("mail")(lambda job: "mailed")
said = lambda request: request.messages[-1].content
model = mock(respond=lambda request: tool_call("mail") if said(request) == "go" else said(request))
app.add("mailer", Agent(model=model, tools=[app.queue_tool("mail")]))
"""


MODEL_VARIABLES = ("OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")


def get_environment_without_model_keys():
    return {k: v for k, v in clean_environment().items() if k not in MODEL_VARIABLES}


def compose_config(files=None, **variables):
    """Runs `docker compose config` on a copy of the file, beside `files` (text by name)."""
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    with tempfile.TemporaryDirectory() as directory:
        shutil.copy(ROOT / "docker-compose.yml", directory)
        for name, text in (files or {}).items():
            Path(directory, name).write_text(text)
        env = get_environment_without_model_keys() | variables
        return subprocess.run(
            [*program, "config"], cwd=directory, env=env, capture_output=True, text=True
        )


def read_services(**options):
    """The services of `compose_config(**options)`, with the variables that containers would get."""
    config = compose_config(**options)
    assert config.returncode == 0, config.stderr
    services = YAML(typ="safe").load(config.stdout)["services"]
    for service in services.values():
        service["environment"] = {k: v for k, v in service["environment"].items() if v is not None}
    return services


def test_there_is_no_default_password():
    refused = compose_config(PROJECT_DIR="/project", **SECRETS | {"REDIS_PASSWORD": ""})
    assert refused.returncode != 0
    assert "REDIS_PASSWORD" in refused.stderr


def test_model_keys_reach_only_the_workers():
    [override] = blocks("docs/deployment.md", "yaml compose")
    env_file = "ANTHROPIC_API_KEY=file\nOPENAI_API_KEY=overridden\nDEEPSEEK_API_KEY='a$b'\n"
    services = read_services(
        files={".env": env_file, "docker-compose.override.yml": override},
        OPENAI_API_KEY="shell",
        OPENAI_BASE_URL="http://127.0.0.1:1",  # it must not redirect the project's key
        PROJECT_DIR="/project",
        COMPOSE_PROFILES="sandbox,browser",
        **SECRETS,
    )
    # `config` prints a literal $ as $$.
    expected = {"OPENAI_API_KEY": "shell", "ANTHROPIC_API_KEY": "file", "DEEPSEEK_API_KEY": "a$$b"}
    assert len(services) == 7
    for name, service in services.items():
        names = service["environment"].keys() & {*MODEL_VARIABLES, *expected}
        received = {variable: service["environment"][variable] for variable in names}
        assert received == (expected if name == "worker" else {}), name


def test_every_service_starts_turns_healthy_and_together_they_serve_a_run(tmp_path, model_server):
    project, redis_directory = tmp_path / "project", tmp_path / "redis"
    redis_directory.mkdir()
    init(project)
    with (project / "app.py").open("a") as app:
        app.write(QUEUE_TOOL)
    (project / "agents/hosted.json").write_text(
        json.dumps(manifest("hosted", model={"id": "openai/scripted"}))
    )
    with (project / "stepfleet.toml").open("a") as settings:
        settings.write('[providers.openai]\nkind = "openai-chat"\n')
    (project / ".env").write_text(f"OPENAI_BASE_URL={model_server.url}\nOPENAI_API_KEY=wrong\n")
    # What a killed `stepfleet dev` leaves. A service that read it would refuse to start.
    (state_directory := project / ".stepfleet").mkdir()
    (state_directory / "dev.env").write_text("STEPFLEET_KEY_PREFIX='not valid'\n")
    services = read_services(
        PROJECT_DIR=str(project),
        OPERATOR_TENANT="acme",
        OPENAI_API_KEY=API_KEY,
        **SECRETS,
    )
    redis_port, port = str(free_port()), str(free_port())

    def here(text):
        """Containers have their own hosts and ports. These processes share ours."""
        text = text.replace("redis:6379", f"127.0.0.1:{redis_port}")
        text = text.replace("redis-cli", f"redis-cli -p {redis_port}")
        text = text.replace("0.0.0.0", "127.0.0.1").replace("//gateway:", "//127.0.0.1:")
        return re.sub(r"\b8000\b", port, text)

    def inside(name, **extra):
        env = {key: here(value) for key, value in services[name]["environment"].items()}
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = get_environment_without_model_keys() | env | {"PATH": path} | extra
        return {"cwd": redis_directory, "env": env}

    def run_in_container(name, *command, **extra):
        container = build_container_command(project, command)
        return subprocess.run(container, capture_output=True, text=True, **inside(name, **extra))

    def is_healthy(name):
        kind, *check = map(here, services[name]["healthcheck"]["test"])
        shell = ["sh", "-c"] if kind == "CMD-SHELL" else []
        return run_in_container(name, *shell, *check).returncode == 0

    with ExitStack() as stack:
        stack.enter_context(make_unreadable(state_directory))
        assert not is_healthy("redis")
        for name, service in services.items():
            command = [here(part) for part in service["command"]]
            if name == "redis":
                command += ["--port", redis_port, "--bind", "127.0.0.1"]
            else:
                command = build_container_command(project, command)
            process = stack.enter_context(subprocess.Popen(command, **inside(name)))
            stack.callback(process.kill)
        for name in services:
            until(lambda name=name: is_healthy(name), what=name)

        create = ["stepfleet", "keys", "create", "--tenant", "acme", "--scopes", "*"]
        key = run_in_container("gateway", *create).stdout.strip()
        client = {"STEPFLEET_URL": f"http://127.0.0.1:{port}", "STEPFLEET_API_KEY": key}
        for agent, input, expected in (
            ("assistant", "17*24", "408"),
            ("mailer", "go", "mailed"),
            ("hosted", "hello", "echo: hello"),
        ):
            result = run_in_container("gateway", "stepfleet", "run", agent, input, **client)
            assert expected in result.stdout, result.stderr
        shown = httpx.get(
            f"http://127.0.0.1:{port}/fleet", headers={"authorization": f"Bearer {key}"}
        )
        listed = {member["service"] for member in shown.json()["fleet"]["members"]}
        assert listed == services.keys() - {"redis"}
