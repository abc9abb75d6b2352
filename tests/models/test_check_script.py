import subprocess
import sys

from tests.support.fleet import ROOT
from tests.support.model_server import call
from tests.support.provider_formats import Says


def test_the_check_passes_a_tool_loop_and_fails_a_guess(server, configure):
    loop = [Says(calls=[call("get_weather", city="Oslo")]), "It is 37 degrees."]
    server.model("any", *loop, *loop, "Probably 37.", id="checked")
    command = [sys.executable, ROOT / "scripts/check_model.py", f"{server.url}/v1", "checked"]
    done = subprocess.run([*command, "--api-key-env", "TEST_KEY"], capture_output=True, text=True)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["ok", "ok", "FAILED"], done
    assert done.returncode == 1
