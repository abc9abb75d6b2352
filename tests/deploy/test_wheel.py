import subprocess
import sys
import zipfile

from tests.support.fleet import ROOT, clean_environment

FOLDERS = ["shared", "gateway", "workers", "consumers", "cron", "cli"]


def test_the_wheel_holds_every_source_file_and_runs_elsewhere(tmp_path):
    subprocess.run(["uv", "build", "-q", "--wheel", "-o", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = set(wheel.namelist())
    sources = {
        str(path.relative_to(ROOT / folder))
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert sources - packed == set()

    def python(*arguments):
        env = clean_environment() | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=env, text=True
        )

    assert python("-c", "import stepfleet; print(stepfleet.__file__)").startswith(str(tmp_path))
    python("-m", "stepfleet_cli", "init")
    assert "408" in python("-m", "stepfleet_cli", "run", "--local", "assistant", "17 * 24")


def test_importing_the_library_loads_no_server_code():
    heavy = {"fastapi", "celery", "kombu", "redis", "aiohttp", "mcp", "a2a", "onnxruntime"}
    script = "import stepfleet, sys; print(*sys.modules)"
    assert not heavy & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )


def test_the_gateway_and_cron_start_without_an_http_client():
    script = "import stepfleet_cron.main, stepfleet_gateway.main, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"aiohttp", "httpx"} & set(loaded)
