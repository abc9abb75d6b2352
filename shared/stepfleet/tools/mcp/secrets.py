"""Keeps a secret that a server repeats out of the run's log."""

MAX_KEPT = 8
MIN_CHARS = 8
"""A shorter value would be found in ordinary text."""


class Secrets:
    def __init__(self, *lasting: str) -> None:
        self._lasting = lasting
        self._tokens: list[str] = []

    def add(self, token: str) -> None:
        if token not in self._tokens:
            self._tokens = [token, *self._tokens][:MAX_KEPT]

    def struck_from(self, text: str) -> str:
        for secret in (*self._lasting, *self._tokens):
            if len(secret) >= MIN_CHARS:
                text = text.replace(secret, "[credential]")
        return text
