"""Reads a part from its JSON, in either version.

The SDK's types round large integers, and leave out what is not base64.
"""

from base64 import b64decode

from stepfleet.a2a.tasks import Json


def bytes_of(part: Json, *, legacy: bool) -> bytes:
    """ProtoJSON also allows the alphabet for URLs, and no padding. Raises `ValueError`."""
    text = part["file"]["bytes"] if legacy else part["raw"]
    digits = text.encode().translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n")
    return b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
