"""An `/embeddings` endpoint that refuses what OpenAI refuses. Texts that share words are near."""

import json
import re
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model_server import API_KEY

MINILM = "fastembed/Xenova/all-MiniLM-L6-v2"
WIDTH = 256


def word_counts(text, model):
    vector = [0.001] * WIDTH
    for word in re.findall(r"\w+", text.lower()):
        vector[sha256(f"{model} {word}".encode()).digest()[0]] += 1
    return vector


class EmbeddingsServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.texts = []
        """All that it has embedded."""
        self.faults = []
        """The status and body of the next answers."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def answer(self, path, authorization, body):
        texts = body["input"]
        if self.faults:
            return self.faults.pop(0)
        if path != "/v1/embeddings":
            return 404, {"error": {"message": "Unknown URL"}}
        if authorization != f"Bearer {API_KEY}":
            return 401, {"error": {"message": f"Incorrect key: {authorization}"}}
        if not (0 < len(texts) <= 2048 and all(0 < len(text) <= 8192 for text in texts)):
            return 400, {"error": {"message": "'$.input' is invalid."}}
        self.texts += texts
        data = [
            {"object": "embedding", "index": index, "embedding": word_counts(text, body["model"])}
            for index, text in enumerate(texts)
        ]
        tokens = sum(len(text.split()) for text in texts)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return 200, {"object": "list", "model": body["model"], "data": data[::-1], "usage": usage}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, answer = self.server.answer(self.path, self.headers["authorization"], body)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
