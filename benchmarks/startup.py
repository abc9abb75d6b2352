"""How long `stepfleet --help` takes, and `stepfleet dev` to be ready and to reload."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.fleet import clean_environment
from tests.support.redis_server import free_port

COMMAND = str(Path(sys.executable).with_name("stepfleet"))


def until_it_says(process, words):
    began = time.perf_counter()
    if not any(words in line for line in process.stdout):
        sys.exit(f"`stepfleet dev` ended before it said {words!r}.")
    return time.perf_counter() - began


def main(folder):
    options = {"cwd": folder, "env": clean_environment(), "text": True}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    subprocess.run([COMMAND, "init"], check=True, **options)
    times = {"--help": [], "dev ready": [], "dev reloaded": []}
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run([COMMAND, "--help"], check=True, **options)
        times["--help"].append(time.perf_counter() - began)
    for _ in range(3):
        with subprocess.Popen([COMMAND, "dev", "--port", str(free_port())], **options) as dev:
            try:
                times["dev ready"].append(until_it_says(dev, "Stepfleet is ready"))
                Path(folder, "app.py").touch()
                times["dev reloaded"].append(until_it_says(dev, "Reloaded."))
            finally:
                dev.terminate()
                dev.communicate()
    for name, seconds in times.items():
        print(f"{name:14} median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
