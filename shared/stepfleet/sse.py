"""Reads server-sent events."""

from codecs import BOM_UTF8

MAX_EVENT_BYTES = 32 << 20


class SseParser:
    """Takes a stream in chunks of any size, and gives the data of each complete event."""

    def __init__(self) -> None:
        self._open_line: list[bytes] = []
        self._data: list[bytes] = []
        self._size = 0
        self._at_start = True
        self._after_carriage_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_carriage_return:  # a CRLF may be split between two chunks
            chunk = chunk.removeprefix(b"\n")
        self._after_carriage_return = chunk.endswith(b"\r")
        self._size += len(chunk)
        if self._size > MAX_EVENT_BYTES:
            raise ValueError(f"one event is over {MAX_EVENT_BYTES} bytes")

        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._open_line:
            lines[0] = b"".join((*self._open_line, lines[0]))
            self._open_line = []
        if rest:
            self._open_line.append(rest)

        if lines and self._at_start:
            lines[0], self._at_start = lines[0].removeprefix(BOM_UTF8), False

        events = []
        for line in lines:
            if line.startswith(b"data:") or line == b"data":
                self._data.append(line[5:].removeprefix(b" "))
            elif not line:
                if self._data:
                    events.append(b"\n".join(self._data))
                self._data, self._size = [], 0
        return events
