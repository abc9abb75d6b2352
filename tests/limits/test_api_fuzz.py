import subprocess
import sys

import pytest

from tests.limits import fuzz_api
from tests.support.fleet import ROOT

LOOPBACK_ONLY = [
    "bwrap",
    "--dev-bind",
    "/",
    "/",
    "--unshare-net",
    "--unshare-pid",
    "--die-with-parent",
]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_request_that_schemathesis_makes_up_gets_a_server_error():
    fuzz = [sys.executable, "-m", fuzz_api.__name__, "--seed", "1", "--max-examples", "50"]
    subprocess.run([*LOOPBACK_ONLY, *fuzz], cwd=ROOT, check=True)
