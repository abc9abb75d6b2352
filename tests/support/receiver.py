"""A webhook receiver on loopback."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.waiting import until

ALLOW_LOOPBACK = {"allow_hosts": ["127.0.0.1"]}
HANG = "hang"
"""An answer that comes, as 204, only after `release()`."""


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """The sender hangs up on purpose in some tests."""


class Receiver:
    """Gives `answers` in turn, then `then`. An answer is a status, or a status and headers."""

    def __init__(self, *answers, then=204, token=None):
        self.requests, self.then = [], then
        self._released = threading.Event()
        answers, receiver = iter(answers), self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                body = self.rfile.read(int(headers["content-length"]))
                known = token is None or headers.get("authorization") == f"Bearer {token}"
                answer = next(answers, receiver.then) if known else 401
                receiver.requests.append(Received(self.path, headers, body))
                if answer == HANG:
                    receiver._released.wait()
                    answer = 204
                status, extra = answer if isinstance(answer, tuple) else (answer, {})
                self.send_response(status)
                for header in extra.items():
                    self.send_header(*header)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def wait_for(self, count=1):
        until(lambda: len(self.requests) >= count, what=f"{count} webhook requests")
        return self.requests

    def release(self):
        self._released.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()
        self._server.shutdown()
        self._server.server_close()
