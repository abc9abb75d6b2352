"""Installs the package outside the checkout, and follows docs/quickstart.md from step 2.

The tests' own environment has packages that a user's lacks, and would hide a missing dependency.
"""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.docs import blocks
from tests.support.fleet import ROOT, clean_environment
from tests.support.redis_server import free_port
from tests.support.waiting import until

PAGE = "docs/quickstart.md"
IMPORT_EVERY_MODULE = """
import importlib, importlib.metadata
for file in importlib.metadata.files("stepfleet"):
    if file.suffix == ".py" and file.stem != "__main__":
        importlib.import_module(".".join(file.with_suffix("").parts).removesuffix(".__init__"))
"""


class Installation:
    """A virtual environment with the package's wheel, and its dependencies as in uv.lock."""

    def __init__(self, directory, python_version, extras=()):
        self.bin_directory = directory / "bin"
        self.env = clean_environment() | {
            "PATH": f"{self.bin_directory}:{os.environ['PATH']}",
            "PYTHONPATH": "",
            "UV_PROJECT_ENVIRONMENT": str(directory),
        }
        command = ["uv", "sync", "-q", "--frozen", "--no-dev", "--no-editable"]
        command += ["--reinstall-package", "stepfleet", "--python", python_version]
        command += [f"--extra={extra}" for extra in extras]
        subprocess.run(command, cwd=ROOT, env=self.env, check=True)

    def run_script(self, script, directory):
        command = ["bash", "-ec", script]
        return subprocess.check_output(command, cwd=directory, env=self.env, text=True)

    @contextmanager
    def run_dev(self, project):
        command = [self.bin_directory / "stepfleet", "dev", "--port", str(free_port())]
        with (log_path := project.parent / "dev.log").open("w") as log:
            dev = subprocess.Popen(command, cwd=project, env=self.env, stdout=log, stderr=log)
        try:
            until(lambda: "is ready" in log_path.read_text() or dev.poll() is not None, what="dev")
            yield
        finally:
            dev.send_signal(signal.SIGINT)
            assert dev.wait(60) == 0, log_path.read_text()
        assert "Traceback" not in log_path.read_text()


def follow_quickstart(installation, directory):
    run_script = installation.run_script
    make, start, submit, finish, over_http = blocks(PAGE, "sh")
    assert "shipped" in run_script(make, directory)

    shop = directory / "shop"
    with (shop / "app.py").open("a") as app:
        app.writelines(blocks(PAGE, "python app.py"))
    (shop / "agents/refunds.yaml").write_text(*blocks(PAGE, "yaml"))
    validate, start = start.splitlines()
    run_script(validate, shop)
    assert start == "stepfleet dev"  # `run_dev` only adds a free port

    with installation.run_dev(shop):
        run_script(submit, shop)
        until(lambda: "refund" in run_script("stepfleet approvals list", shop), what="the approval")
    with installation.run_dev(shop):
        assert run_script(finish, shop).endswith(*blocks(PAGE, "text"))
        assert "408" in json.loads(run_script(over_http, shop))["output"]
        [first_call] = blocks("docs/http-api.md", "sh")
        response = run_script(f". .stepfleet/dev.env; {first_call}", shop)
        assert "shipped" in json.loads(response)["output"]


@pytest.mark.parametrize("python_version", ["3.14", "3.15"])
def test_the_readers_agent_waits_for_approval_across_a_restart(tmp_path, python_version):
    installation = Installation(tmp_path / "venv", python_version)
    assert installation.run_script("python -V", tmp_path).startswith(f"Python {python_version}.")
    follow_quickstart(installation, tmp_path)


def test_every_module_imports_on_python_3_15_without_the_embeddings_extra(tmp_path):
    installation = Installation(tmp_path / "venv", "3.15", extras=["browser", "otlp"])
    command = [installation.bin_directory / "python", "-c", IMPORT_EVERY_MODULE]
    subprocess.run(command, cwd=tmp_path, env=installation.env, check=True)
