"""Lets a note point to a long text that the log holds already, and not store it again."""

from collections.abc import Iterable, Iterator
from typing import Any

from stepfleet.codec import digest

_LONG = 100
_POINTER = "$text"


class Texts:
    def __init__(self) -> None:
        self._hashes: set[int] = set()

    def add_result(self, value: Any) -> None:
        """Every step pays for this, so it looks only one level down."""
        kind = type(value)
        for item in value.values() if kind is dict else value if kind is list else (value,):
            if type(item) is str and len(item) >= _LONG:
                self._hashes.add(hash(item))

    def pack(self, text: str) -> Any:
        """A pointer to the text; or the text itself, which the caller must then put in a note."""
        if len(text) >= _LONG:
            if hash(text) in self._hashes:
                return {_POINTER: digest(text)}
            self._hashes.add(hash(text))
        return text


class TextIndex(dict[str, str]):
    """Long texts by their digests. It reads only as far into `values` as it must."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._unread = (text for value in values for text in _long_texts([value]))

    def __missing__(self, wanted: str) -> str:
        for text in self._unread:
            self[found := digest(text)] = text
            if found == wanted:
                return text
        raise KeyError(wanted)


def unpack(value: Any, texts: dict[str, str]) -> Any:
    if isinstance(value, dict):
        if _POINTER in value:
            return texts[value[_POINTER]]
        return {name: unpack(item, texts) for name, item in value.items()}
    return [unpack(item, texts) for item in value] if isinstance(value, list) else value


def _long_texts(pending: list[Any]) -> Iterator[str]:
    while pending:
        item = pending.pop()
        if isinstance(item, dict | list):
            pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, str) and len(item) >= _LONG:
            yield item
