"""The answer's text as it is written, for protocols that stream one text and not a run's events."""

import re
from dataclasses import dataclass

from stepfleet.events import Event

_OWN_CALL = re.compile(r"turn-\d+/model(/|$)")
"""A sub-agent's text, a draft or a verdict is not the answer."""


@dataclass(frozen=True, slots=True)
class Piece:
    text: str
    continues: bool
    """If not, what came before it was not the answer."""


class LiveText:
    """A call that is tried again adds to the text only if it starts with what was sent."""

    def __init__(self) -> None:
        self.sent = ""
        self._written = ""
        self._path = ""

    def take(self, events: list[Event]) -> list[Piece]:
        pieces = []
        for event in events:
            if not _OWN_CALL.match(event.path):
                continue
            if event.type == "stream.llm_end" and event.data.get("tool_calls"):
                self.sent = self._written = ""
            elif event.type == "stream.reset" and event.path == self._path:
                self._written = ""
            elif event.type == "stream.token":
                earlier = self._written if event.path == self._path else ""
                self._path, self._written = event.path, earlier + event.data["text"]
                if (piece := self.up_to(self._written)) and piece.text:
                    pieces.append(piece)
        return pieces

    def up_to(self, text: str) -> Piece | None:
        """What is left to send of `text`. None if something else has been sent."""
        if not text.startswith(self.sent):
            return None
        piece = Piece(text[len(self.sent) :], bool(self.sent))
        self.sent = text
        return piece
