"""Times calls to the sandbox and the browser, from a client on loopback."""

import os
import secrets
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.servers import free_port, is_listening, running

PAGE = """<!doctype html><body><script>
fetch('data.json').then(r => r.json()).then(d => document.body.append(`Total: ${d.price * 3}`))
</script>"""


@contextmanager
def service(name, folder):
    port, token = free_port(), secrets.token_hex(32)
    env = {"STEPFLEET_SERVICE_TOKEN": token, "STEPFLEET_OUTBOUND__ALLOW_HOSTS": '["127.0.0.1"]'}
    command = [sys.executable, "-m", "stepfleet_cli", name, "--port", str(port)]
    options = {"headers": {"authorization": f"Bearer {token}"}, "timeout": 60}
    with (
        running(command, lambda: is_listening(port), cwd=folder, env=os.environ | env),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client,
    ):
        yield client


def measure(name, count, client, path, body, expected, *, cold=False):
    times = []
    for number in range(count + 1):
        session = f"{name} {number if cold else ''}"
        began = time.perf_counter()
        answer = client.post(path, json={**body, "session": session})
        times.append((time.perf_counter() - began) * 1000)
        assert expected in answer.text, answer.text
    median, slow = statistics.median(times[1:]), sorted(times[1:])[int(count * 0.95)]
    print(f"| {name} | {count} | {median:.1f} | {slow:.1f} |")


def main():
    print("| Call | Calls | Median, ms | 95th percentile, ms |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        with service("sandbox", folder) as client:
            for name, count, command in (
                ("`exec`, warm", 200, "echo $((6 * 7))"),
                ("`exec` that writes a file, warm", 200, "echo $((6 * 7)) | tee -a log"),
                ("`exec`, new sandbox", 20, "echo $((6 * 7))"),
            ):
                body = {"tool": "exec", "arguments": {"command": command}}
                measure(name, count, client, "/exec", body, "42", cold="new" in name)

        Path(folder, "index.html").write_text(PAGE)
        Path(folder, "data.json").write_text('{"price": 14}')
        port = free_port()
        site = [sys.executable, "-m", "http.server", str(port), "-b", "127.0.0.1", "-d", folder]
        with running(site, lambda: is_listening(port)), service("browser", folder) as client:
            call = (client, "/content", {"url": f"http://127.0.0.1:{port}/"}, "Total: 42")
            measure("`content`, warm", 40, *call)
            measure("`content`, new context", 10, *call, cold=True)


if __name__ == "__main__":
    main()
