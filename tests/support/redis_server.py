import itertools
import os
import random
import shutil
import socket
import subprocess
from contextlib import suppress

import redis

from tests.support.waiting import until

DURABLE = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


# Below the ports that the system gives to outgoing connections, and apart for each pytest process.
_FIRST_PORT = 10_000 + 2000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 10)
_offsets = itertools.count(random.SystemRandom().randrange(2000))


def free_port():
    while True:
        port = _FIRST_PORT + next(_offsets) % 2000
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class RedisServer:
    """A real Redis of the test's own, which it may kill and start again."""

    def __init__(self, folder, **options):
        self.folder = folder
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.options = DURABLE | options
        self.client = redis.Redis(port=self.port, protocol=2, retry=None, decode_responses=True)
        folder.mkdir(exist_ok=True)
        self.start()

    def start(self):
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        assert program, "Redis is missing. scripts/test installs it."
        options = {"bind": "127.0.0.1", "port": self.port, "save": "", **self.options}
        options["rdbcompression"] = "no"  # so that a search of its files finds what it holds
        arguments = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
        self.process = subprocess.Popen(
            [program, *arguments], cwd=self.folder, stdout=subprocess.DEVNULL
        )
        until(self._answers, what="Redis to start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def files(self):
        """The content of each by name: the log, and the base that Redis rewrites it into."""

        def read():
            with suppress(FileNotFoundError):  # a rewrite has just ended
                paths = list(self.folder.rglob("*.*"))
                return {path.name: path.read_bytes() for path in paths}

        return until(read, what="Redis's files")

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False
