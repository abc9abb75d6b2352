"""Bounds the lines that a program writes.

The SDK keeps a line of any length in memory. Its one hook on the way there is the name of the
encoding, so the bound is an encoding: UTF-8, with a decoder that counts.
"""

import codecs
from encodings import utf_8
from typing import Any

from stepfleet.tools.mcp.http import MAX_ANSWER_BYTES

BOUNDED_UTF_8 = "stepfleet_bounded_utf_8"


class _Decoder(utf_8.IncrementalDecoder):
    _unended = 0

    def decode(self, input: Any, final: bool = False) -> str:
        # A chunk is far smaller than the bound, so only the line that it continues can pass it.
        first, last = input.find(b"\n"), input.rfind(b"\n")
        self._unended += len(input) if first < 0 else first
        if self._unended > MAX_ANSWER_BYTES:
            # On this class the SDK ends the session, and stops the program.
            raise ConnectionError(f"a line is over {MAX_ANSWER_BYTES} bytes")
        if last >= 0:
            self._unended = len(input) - last - 1
        return super().decode(input, final)


_CODEC = codecs.CodecInfo(
    utf_8.encode, utf_8.decode, incrementaldecoder=_Decoder, name=BOUNDED_UTF_8
)
codecs.register({BOUNDED_UTF_8: _CODEC}.get)
