"""Finds e-mail addresses and phone, social security and card numbers.

Every pattern has a bounded length, so the time is linear in the text.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stepfleet.codec import decode, encode
from stepfleet.messages import Message

Span = tuple[int, int, str]

_DASH = r"\-\u2010-\u2013"
_SPACE = r" \u00a0\u202f"
_GAP = rf"[{_SPACE}{_DASH}]"
_PHONE_GAP = rf"[.{_SPACE}{_DASH}]"
# Not within a word, an id or a decimal. In JSON, a line may begin after the letter of `\n`.
_START = r"(?:(?<![A-Za-z\d])|(?<=\\[nrt]))(?<!\d\.)"
_END = r"(?![A-Za-z\d]|\.\d)"

_SSN = rf"\d{{3}}(?P<gap>{_GAP})\d\d(?P=gap)\d{{4}}"
_NATIONAL = (
    rf"(?:1{_PHONE_GAP}?)?(?:\(\d{{3}}\){_PHONE_GAP}?|\d{{3}}{_PHONE_GAP})"
    rf"\d{{3}}{_PHONE_GAP}\d{{4}}(?:x\d{{1,6}})?"
)
_NOT_A_DECIMAL = r"(?!\d{4,20}\.\d{1,20}+(?!\.\d))"
_NOT_TWO_DECIMALS = r"(?!\d{1,3}\.\d\d? [(-]{0,2}\d{1,3}\.\d\d?(?!\.?\d))"
_INTERNATIONAL = (
    rf"\+{_NOT_A_DECIMAL}{_NOT_TWO_DECIMALS}[1-9](?:[().{_SPACE}{_DASH}]{{0,2}}\d){{7,14}}"
)
_NUMBER = re.compile(rf"(?=[\d(+]){_START}(?:(?P<ssn>{_SSN})|{_NATIONAL}|{_INTERNATIONAL}){_END}")
# A lookahead, since a number that fails the checksum may overlap one that passes.
_CARD = re.compile(
    rf"(?=[2-6]){_START}(?=(\d{{13,19}}|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
    rf"|(?:\d{{4}}{_GAP}){{3}}\d{{1,4}})({_GAP}\d{{3}})?{_END})"
)
_LOCAL = r"[\w.%+'-]"
# Thai, Japanese, Chinese and Korean words touch an address in Latin letters, but are no part of it.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TOP_LEVEL = rf"(?!(?:png|jpe?g|gif|svg|webp)\b)(?:[^\W\d_{_UNSPACED}]{{2,24}}|[^\W\d_]{{2,24}})"
_DOMAIN = re.compile(rf"@(?<={_LOCAL}@)(?:[\w-]{{1,63}}+\.){{1,8}}{_TOP_LEVEL}")
_LOCAL_BACKWARDS = re.compile(rf"(?:(?![{_UNSPACED}]){_LOCAL})+|{_LOCAL}+")
_BEFORE_ADDRESS = re.compile(r"(?:(?<=\\)(?:[nrt]|u00[01]\w))?['.]*")
_MAX_LOCAL_CHARS = 64

_SIGN = re.compile(r"[@\\+\d](?:(?<=@)|(?<=\\)u|(?<=\+)[1-9]|(?<=\d)\d\d)")
_ESCAPE = re.compile(r"\\{1,8}u(?!00[01]|0022|005c|d[89a-f])([0-9a-f]{4})", re.IGNORECASE)
_JSON_START = re.compile(r'\s*+(?:\{\s*+"|\[\s*+["{\[\d-])')
_NOT_DIGIT = re.compile(r"\D")
_DOUBLED = (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)
_BREAK = re.compile(r".*(?:(?:[^\W\d]|[,;:!?])\s|[\n。，、！？])", re.DOTALL)


class Redactor:
    """Replaces each match with `[LABEL:kind]`, and keeps the kinds that it met."""

    def __init__(self, label: str = "REDACTED") -> None:
        self.kinds: set[str] = set()
        self._label = label

    def text(self, text: str) -> str:
        """The same object if nothing matches. JSON stays JSON."""
        return self._replace(text, as_json=bool(_JSON_START.match(text)))

    def prose(self, text: str) -> str:
        return self._replace(text, as_json=False)

    def value(self, value: Any) -> Any:
        """At any depth, keys included. The same object if nothing matches."""
        inner = Redactor(self._label)
        redacted = inner._walk(value)
        self.kinds |= inner.kinds
        return redacted if inner.kinds else value

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Message):
            return replace(value, content=self.text(value.content))
        if isinstance(value, list | tuple):
            return [self._walk(item) for item in value]
        if isinstance(value, dict):
            redacted: dict[Any, Any] = {}
            for key, item in value.items():
                name = self._walk(key)
                name = f"{name} {len(redacted)}" if name in redacted else name
                redacted[name] = self._walk(item)
            return redacted
        if isinstance(value, int):
            return value if (text := self.text(digits := str(value))) is digits else text
        if value is not None and not isinstance(value, float):
            with suppress(ValueError):  # what cannot be stored cannot be shown
                plain = decode(encode(value))
                return value if (found := self.value(plain)) is plain else found
        return value

    def _replace(self, text: str, as_json: bool) -> str:
        if not may_match(text):
            return text
        parts: list[str] = []
        done = quotes = 0
        for start, stop, kind in sorted(
            (_spans_through_escapes if "\\u" in text else _spans)(text)
        ):
            self.kinds.add(kind)
            if start >= done:
                before, mark = text[done:start], f"[{self._label}:{kind}]"
                if as_json:
                    quotes += before.replace("\\\\", "").replace('\\"', "").count('"')
                    if quotes % 2 == 0 and text[start:stop].isdigit():  # a bare number
                        before, mark = before.removesuffix("-"), f'"{mark}"'
                parts += before, mark
            done = max(done, stop)
        return "".join([*parts, text[done:]]) if parts else text


class HeldText:
    """Text that comes in pieces, let out only up to a place that no match can span."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._held: list[str] = []
        self._as_json: bool | None = None

    def add(self, piece: str) -> str:
        if self._as_json is None and piece.strip():
            self._as_json = piece.lstrip()[0] in "{["
        last = self._held[-1][-1] if self._held else ""
        found = self._as_json is False and _BREAK.match(last + piece)
        cut = found.end() - len(last) if found else 0
        free = ""
        if cut > 0:
            free, self._held = self._redactor.prose("".join([*self._held, piece[:cut]])), []
        if rest := piece[max(cut, 0) :]:
            self._held.append(rest)
        return free

    def rest(self) -> str:
        text = "".join(self._held)
        return self._redactor.text(text) if self._as_json else self._redactor.prose(text)


def may_match(text: str) -> bool:
    """A quick look, also good for JSON as it is written."""
    return _SIGN.search(text) is not None


def _spans_through_escapes(text: str) -> Iterator[Span]:
    """Looks in a copy with the escapes read, and gives places in `text`."""
    places: list[int] = []
    removed = [0]

    def read(escape: re.Match[str]) -> str:
        places.append(escape.start() - removed[-1])
        removed.append(removed[-1] + len(escape[0]) - 1)
        return chr(int(escape[1], 16))

    def in_text(place: int) -> int:
        return place + removed[bisect_left(places, place)]

    for start, stop, kind in _spans(_ESCAPE.sub(read, text)):
        yield in_text(start), in_text(stop), kind


def _spans(text: str) -> Iterator[Span]:
    for number in _NUMBER.finditer(text):
        yield number.start(), number.end(), "ssn" if number["ssn"] else "phone"
    for card in _CARD.finditer(text):
        for stop in (card.end(2), card.end(1)):
            if stop > 0 and _passes_luhn(text[card.start() : stop]):
                yield card.start(), stop, "card"
                break
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        local = _LOCAL_BACKWARDS.match(text[max(at - _MAX_LOCAL_CHARS, 0) : at][::-1])
        opening = local and _BEFORE_ADDRESS.match(text, at - local.end(), at)
        assert opening
        yield opening.end(), domain.end(), "email"


def _passes_luhn(number: str) -> bool:
    digits = list(map(int, _NOT_DIGIT.sub("", number)))
    total = sum(digits[-1::-2]) + sum(map(_DOUBLED.__getitem__, digits[-2::-2]))
    return len(digits) <= 19 and total % 10 == 0
