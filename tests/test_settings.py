from pathlib import Path

import pytest

from stepfleet import ConfigError
from stepfleet.project import load_app
from stepfleet.settings import load_settings


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_environment_beats_dot_env_which_beats_the_file(monkeypatch):
    toml = "\ufefflease_seconds = 1\r\nsweep_seconds = 1\r\nworker_slots = 1\r\n"
    Path("stepfleet.toml").write_bytes(toml.encode())
    env = "\ufeffSTEPFLEET_SWEEP_SECONDS=2\r\nSTEPFLEET_WORKER_SLOTS=2\r\nOTHER=x\r\n"
    Path(".env").write_bytes(env.encode())
    monkeypatch.setenv("STEPFLEET_WORKER_SLOTS", "3")
    settings = load_settings()
    assert (settings.lease_seconds, settings.sweep_seconds, settings.worker_slots) == (1, 2, 3)


@pytest.mark.parametrize(
    ("toml", "told"),
    [
        ("lease_second = 1", "lease_second: unknown field. Did you mean 'lease_seconds'?"),
        ("lease_seconds = -1", "lease_seconds: Input should be greater than 0"),
        ('redis_url = "http://:hunter2@h"', "redis_url: must be a URL that starts with redis://"),
        ('[providers.a]\nkind = "openai-chat"\nbase_ur = ""', "Did you mean 'base_url'?"),
        ("run_retention_days = true", "run_retention_days: must be a number, not true or false"),
        ("[sandbox]\nkeep_days = true", "sandbox.keep_days: must be a number"),
        ("a = ", "not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named_and_its_value_is_not_shown(toml, told):
    Path("stepfleet.toml").write_text(toml)
    with pytest.raises(ConfigError) as refused:
        load_settings()
    assert told in refused.value.message
    assert "hunter2" not in refused.value.message


def test_a_misspelt_variable_is_refused_but_an_unrelated_one_is_not(monkeypatch):
    monkeypatch.setenv("STEPFLEET_PORT", "tcp://127.0.0.1:80")
    load_settings()
    monkeypatch.setenv("STEPFLEET_REDIS_URI", "redis://127.0.0.1")
    with pytest.raises(ConfigError, match="Did you mean STEPFLEET_REDIS_URL"):
        load_settings()


@pytest.mark.parametrize(("module", "told"), [("nowhere", "no module"), ("json", "app = App")])
def test_a_wrong_app_module_is_named(monkeypatch, module, told):
    monkeypatch.setenv("STEPFLEET_APP", module)
    with pytest.raises(ConfigError, match=told):
        load_app(load_settings())
