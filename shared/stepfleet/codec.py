"""The one way in which values become bytes and come back."""

from base64 import b64decode
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from typing import Any

from pydantic_core import from_json, to_json

encode: Callable[[Any], bytes] = to_json
"""For the store, where infinities and NaN must survive."""

encode_strict: Callable[[Any], bytes] = partial(to_json, inf_nan_mode="null")
"""For other programs: standard JSON, with null for infinities and NaN."""

decode: Callable[[bytes | str], Any] = from_json


def text_of(value: Any) -> str:
    """Text as it is, and anything else as standard JSON."""
    return value if isinstance(value, str) else encode_strict(value).decode()


def from_base64(text: str) -> bytes:
    """It may be wrapped. Any other stray character is a `ValueError`, not silently left out."""
    return b64decode(text.encode().translate(None, b" \t\r\n"), validate=True)


def in_key_order(value: Any) -> Any:
    """So that equal JSON values have one digest."""
    if isinstance(value, dict):
        return {key: in_key_order(value[key]) for key in sorted(value)}
    return [in_key_order(item) for item in value] if isinstance(value, list) else value


def digest(data: bytes | str) -> str:
    """128 bits as hex: a name that is safe in a key, a header or a URL."""
    return blake2b(data.encode() if isinstance(data, str) else data, digest_size=16).hexdigest()
