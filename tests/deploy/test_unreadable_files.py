"""A project path that the service's user cannot read is an error, and never counts as missing."""

import json
import subprocess

import pytest

from stepfleet_cli.init import init
from tests.support.containers import build_container_command, make_unreadable
from tests.support.fleet import COMMAND, clean_environment, manifest


@pytest.fixture
def project(tmp_path):
    init(tmp_path)
    files = {
        "stepfleet.toml": 'default_model = "scripted"\n',
        ".env": "STEPFLEET_OVERRIDES_DIR=overrides\n",
        "app.py": (tmp_path / "app.py").read_text() + "import library.tools\n",
        "library/tools.py": "",
        "agents/clerk.json": json.dumps(manifest("clerk", skills=[{"name": "refunds"}])),
        "overrides/assistant.json": json.dumps(manifest("assistant")),
        "skills/refunds/SKILL.md": "---\ndescription: Refunds.\n---\nAsk first.\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def assert_access_is_requested(project, denied_path, agent):
    command = build_container_command(project, [*COMMAND, "run", "--local", agent, "17 * 24"])
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    assert "cannot be read: Permission denied. Give uid 10001 read access" in result.stderr
    assert f"`setfacl -m u:10001:rX {denied_path}`" in result.stderr


@pytest.mark.parametrize(
    ("path", "mode"),
    [
        (".env", 0),
        ("stepfleet.toml", 0),
        ("app.py", 0),
        ("library", 0),
        ("agents", 0),
        ("agents", 0o444),  # it can be listed, but not entered
        ("agents/clerk.json", 0),
        ("overrides", 0),
        ("skills", 0),
        ("skills/refunds", 0),
    ],
)
def test_an_unreadable_path_is_named_with_the_fix(project, path, mode):
    with make_unreadable(project / path, mode):
        assert_access_is_requested(project, path, "clerk")


@pytest.mark.parametrize("path", [".env", "app.py", "overrides/assistant.json"])
def test_a_link_into_a_private_directory_is_not_skipped(project, path):
    (private_directory := project / "private").mkdir()
    (project / path).symlink_to((project / path).rename(private_directory / "target"))
    with make_unreadable(private_directory):
        assert_access_is_requested(project, "private", "assistant")
