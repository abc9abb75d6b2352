import pytest

from tests.support.fleet import Fleet, manifest


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    approvals = [{"id": "payments", "tools": ["pay"]}]
    agents = [manifest("assistant"), manifest("payer", tools=["pay"], approvals=approvals)]
    agents.append(manifest("sender", tools=["send"], limits={"max_tool_calls": 2}))
    with Fleet(tmp_path_factory.mktemp("fleet"), manifests=agents) as fleet:
        yield fleet.start()


@pytest.fixture
def typed(fleet, monkeypatch, capsys, tmp_path):
    """Runs a command in this process, against the fleet. Gives (code, stdout, stderr)."""
    from stepfleet_cli.main import main

    monkeypatch.chdir(tmp_path)
    for name, value in fleet.environment().items():
        monkeypatch.setenv(name, value)

    def command(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["stepfleet", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        return (1, out, err + code) if isinstance(code, str) else (code or 0, out, err)

    return command
