"""`/metrics`, `/health` and `/ready`, on a thread that answers while the loops are blocked."""

import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import generate_latest

from stepfleet.errors import ConfigError
from stepfleet.telemetry import progress

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def serve(service: str, host: str, port: int, stall_seconds: float) -> None:
    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            status, body = _answer(self.path.partition("?")[0], stall_seconds)
            self.send_response(status)
            self.send_header("content-type", CONTENT_TYPE)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None: ...

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise ConfigError(
            f"Cannot serve metrics on {host} port {port}: {error}. Give each process on a host "
            f"its own STEPFLEET_TELEMETRY__METRICS_PORTS__{service.upper()}."
        ) from None
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()


def _answer(path: str, stall_seconds: float) -> tuple[int, bytes]:
    if path == "/metrics":
        return 200, generate_latest()
    if path not in ("/health", "/ready"):
        return 404, b"Try /metrics, /health or /ready.\n"
    faults = [f"The {name} loop is blocked." for name in progress.blocked_loops(stall_seconds)]
    # A restart does not bring Redis back, and would throw away steps that wait to commit.
    if path == "/ready":
        faults += [f"No {name} has succeeded lately." for name in progress.overdue_rounds()]
    return 503 if faults else 200, f"{' '.join(faults) or 'ok'}\n".encode()
