"""Runs the real command in a process forked from one that has already imported the services.

Importing takes most of a service's start, and the suite starts hundreds. The tests of `dev`,
Compose, the demo, the wheel and the chaos run start theirs from scratch.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "stepfleet_cli.main",
        "stepfleet_gateway.main",
        "stepfleet_workers.main",
        "stepfleet_cron.main",
        "stepfleet.client",
        "stepfleet.models.remote",
        "celery.apps.worker",
        "celery.worker.consumer",
        "kombu.transport.redis",
    ]
)


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, folder, env, stdout, stderr):
        self._arguments = arguments
        for path in (stdout, stderr):
            Path(path).touch()
        self._process = _context.Process(target=_run, args=(arguments, folder, env, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._arguments, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run(arguments, folder, env, stdout, stderr):
    from stepfleet_cli.main import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["stepfleet", *arguments]
    main()
