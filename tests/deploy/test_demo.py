import subprocess
import sys

from tests.support.fleet import ROOT, clean_environment


def test_the_demo_kills_a_worker_and_repeats_no_step():
    command = [sys.executable, ROOT / "examples/demo/demo.py"]
    shown = subprocess.check_output(command, env=clean_environment(), text=True, timeout=100)
    assert shown.index("kill -9") < shown.index("another worker took the run")
    assert "refund ran 1x, send_receipt ran 1x" in shown
    assert shown.index("went to the queue mail") < shown.index("Mailed the receipt")
    assert "webhook run.succeeded arrived, and its signature is verified" in shown
    assert "No step was repeated." in shown
