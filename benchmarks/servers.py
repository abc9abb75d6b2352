"""Fresh servers for one measurement, on loopback. Each commit waits for the disk."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from dotenv import dotenv_values

ROOT = Path(__file__).parents[1]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, is_ready, stop=signal.SIGTERM, **options):
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        try:
            while not is_ready():
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(0.05)
            yield process
        finally:
            process.send_signal(stop)
            process.wait()


@contextmanager
def model_server():
    port = free_port()
    command = [sys.executable, ROOT / "benchmarks/model_server.py", str(port)]
    with running(command, lambda: is_listening(port), signal.SIGKILL):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def postgres():
    port = free_port()
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # Postgres refuses root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        create = [
            "initdb",
            "--no-sync",
            "-A",
            "trust",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            "--no-locale",
        ]
        subprocess.run([*create, "data"], check=True, capture_output=True, **options)
        command = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        command += ["-c", "shared_buffers=256MB", "-c", "max_connections=200"]

        def is_ready():
            return subprocess.run(["pg_isready", "-qd", url]).returncode == 0

        with running(command, is_ready, signal.SIGQUIT, **options) as server:
            size = ["psql", "-XAtc", "select pg_database_size(current_database())", url]
            yield {"url": url, "pids": {"store": server.pid}, "size_command": size}


def manifest(name, model, **spec):
    spec = {"model": {"id": f"bench/{model}"}, "tools": ["calculator"], **spec}
    return {
        "apiVersion": "orchestrator/v1",
        "kind": "Agent",
        "metadata": {"name": name},
        "spec": spec,
    }


@contextmanager
def fleet(model_url, manifests=(), *, workers=1, files=None):
    """`stepfleet dev` on default settings, in a project with these manifests and extra files."""
    provider = f'[providers.bench]\nkind = "openai-chat"\nbase_url = "{model_url}"\n'
    contents = {f"agents/{each['metadata']['name']}.json": json.dumps(each) for each in manifests}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "agents").mkdir()
        for path, text in {"stepfleet.toml": provider, **contents, **(files or {})}.items():
            (folder / path).write_text(text)
        command = [sys.executable, "-m", "stepfleet_cli", "dev", "--port", str(free_port())]
        env_file = folder / ".stepfleet/dev.env"
        with running([*command, "--workers", str(workers)], env_file.exists, cwd=folder) as dev:
            env = dotenv_values(env_file)
            memory = "redis.from_url(sys.argv[1]).info()['used_memory']"
            size = [sys.executable, "-c", f"import redis, sys; print({memory})"]
            yield {
                "url": env["STEPFLEET_URL"],
                "key": env["STEPFLEET_API_KEY"],
                "redis_url": env["STEPFLEET_REDIS_URL"],
                "folder": name,
                "pids": _services(dev.pid),
                "size_command": [*size, env["STEPFLEET_REDIS_URL"]],
            }


def _services(dev_pid):
    pids = {}
    for child in psutil.Process(dev_pid).children():
        words = child.cmdline()
        role = words[words.index("stepfleet_cli") + 1] if "stepfleet_cli" in words else "store"
        pids[role if role not in pids else f"{role}-{child.pid}"] = child.pid
    return pids
