"""`stepfleet dev` lets its user in, and keeps the key out of logs."""

import os
import pty
import re
import subprocess

import httpx

from tests.support.fleet import COMMAND, Service, clean_environment
from tests.support.redis_server import free_port
from tests.support.waiting import until


def test_a_terminal_gets_a_link_with_the_operators_key(tmp_path):
    reading, writing = pty.openpty()
    command = [*COMMAND, "dev", "--port", str(free_port())]
    dev = subprocess.Popen(command, cwd=tmp_path, env=clean_environment(), stdout=writing)
    os.close(writing)
    with os.fdopen(reading) as terminal:
        try:
            line = next(line for line in terminal if "/console/" in line)
            url, key = re.search(r"(http\S+)/console/#key=(\S+)", line).groups()
            shown = httpx.get(f"{url}/fleet", headers={"authorization": f"Bearer {key}"}).json()
            assert shown["fleet"]["members"]
        finally:
            dev.terminate()
            dev.wait(60)


def test_a_log_gets_no_key(tmp_path):
    dev = Service(["dev", "--port", str(free_port())], tmp_path, clean_environment())
    try:
        until(lambda: "/console/" in dev.log)
    finally:
        dev.terminate()
    assert (tmp_path / ".stepfleet/api-key").read_text() not in dev.log
