"""YAML 1.2, and so JSON, as plain values with the line of each.

The values are put together from the parser's events, so that a file is refused at the first event
past a limit, before any alias has been expanded.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from stepfleet.manifests.problems import Location, ManifestError, Problem

MAX_CHARS = 1 << 20
MAX_VALUES = 20_000
MAX_DEPTH = 48

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
# As JSON writes them. `007`, `0x1F` and `12:30` stay text.
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,99})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_TEXT_TAG = "tag:yaml.org,2002:str"


@dataclass(slots=True)
class Node:
    content: dict[str, Node] | list[Node] | str
    line: int
    """Where the value starts or, in a mapping, its key."""
    plain: bool = False
    """Unquoted, so it may be a number, a boolean or null."""
    values: int = 1
    chars: int = 0
    height: int = 0

    @staticmethod
    def of(value: Any) -> Node:
        """For a value that has no text, and so no lines."""
        if isinstance(value, dict):
            return Node({key: Node.of(item) for key, item in value.items()}, 0)
        if isinstance(value, list):
            return Node([Node.of(item) for item in value], 0)
        return Node(value, 0) if isinstance(value, str) else Node(json.dumps(value), 0, plain=True)

    def value(self) -> Any:
        if isinstance(self.content, dict):
            return {key: node.value() for key, node in self.content.items()}
        if isinstance(self.content, list):
            return [node.value() for node in self.content]
        if self.plain and _NUMBER.fullmatch(self.content):
            return int(self.content) if self.content.lstrip("+-").isdigit() else float(self.content)
        return _WORDS.get(self.content.lower(), self.content) if self.plain else self.content

    def nearest(self, location: Location) -> Node:
        """The node at `location`, or the last that there is on the way to it."""
        node = self
        for part in location:
            if isinstance(node.content, dict) and part in node.content:
                node = node.content[str(part)]
            elif isinstance(node.content, list) and isinstance(part, int):
                node = node.content[part] if part < len(node.content) else node
        return node


def parse(text: str, file: str) -> tuple[Node, list[Problem]]:
    """The document, and those of its problems that do not stop it from being read."""
    builder = _Builder(text, file)
    try:
        return builder.document(), builder.problems
    except MarkedYAMLError as error:
        builder.refuse(_explain(error, text), error.problem_mark.line + 1)
    except ReaderError as error:
        reason = f"remove the control character U+{error.character:04X}, and save as UTF-8."
        builder.refuse(reason, text.count("\n", 0, error.position) + 1)
    except ValueError, OverflowError, AssertionError:  # an escape or a %YAML past the known ones
        builder.refuse("not valid YAML or JSON. Check its escapes and directives.", builder.line)


def _explain(error: MarkedYAMLError, text: str) -> str:
    fix = "Check the indentation, and quote text that holds ': ' or starts with a symbol."
    if text.startswith("\t", error.problem_mark.index):
        fix = "Indent with spaces, not tabs."
    elif ":\u00a0" in text:
        line = text.count("\n", 0, text.index(":\u00a0")) + 1
        fix = f"Line {line} has a no-break space after a colon. Type a plain space."
    return f"not valid YAML or JSON: {str(error.problem)[:200]}. {fix}"


class _Builder:
    def __init__(self, text: str, file: str) -> None:
        self.problems: list[Problem] = []
        self.line = 1
        self._file = file
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self._anchors: dict[str, Node] = {}
        self._values = self._chars = 0

    def document(self) -> Node:
        found = None
        for event in self._events:
            if isinstance(event, events.NodeEvent):
                node = self._node(event, ())
                if node.content == "":  # a stray `---`
                    continue
                if found:
                    self.refuse("a second document starts here. Give it its own file.", node.line)
                found = node
        return found or self.refuse("the file is empty.", 1)

    def refuse(self, reason: str, line: int, location: Location = ()) -> NoReturn:
        problem = Problem(location[:6], reason, self._file, line)
        raise ManifestError([*self.problems, problem]) from None

    def _node(self, event: Any, location: Location) -> Node:
        self.line = line = event.start_mark.line + 1
        values, chars = self._values, self._chars
        if isinstance(event, events.AliasEvent):
            if (node := self._anchors.get(event.anchor)) is None:
                reason = f"define &{event.anchor[:50]} before its use, or quote this text."
                self.refuse(reason, line, location)
            self._count(node.values, node.chars, len(location) + node.height, location)
            return node
        if event.tag not in (None, _TEXT_TAG):
            self.refuse("tags are not allowed. Quote text that starts with '!'.", line, location)
        self._count(1, len(getattr(event, "value", "")), len(location), location)
        if isinstance(event, events.ScalarEvent):
            node = Node(self._text(event.value, location), line, not (event.style or event.tag))
        else:
            is_list = isinstance(event, events.SequenceStartEvent)
            node = Node(self._items(location) if is_list else self._fields(location), line)
            inner = node.content.values() if isinstance(node.content, dict) else node.content
            node.height = 1 + max((n.height for n in inner if isinstance(n, Node)), default=0)
        node.values, node.chars = self._values - values, self._chars - chars
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _items(self, location: Location) -> list[Node]:
        items: list[Node] = []
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            items.append(self._node(event, (*location, len(items))))
        return items

    def _fields(self, location: Location) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            key = self._node(event, (*location, "?"))
            if not isinstance(name := key.content, str):
                self.refuse("a key must be text. Quote text that starts with '{'.", key.line)
            node = self._node(next(self._events), (*location, name))
            if name == "<<" and key.plain:
                for other in node.content if isinstance(node.content, list) else [node]:
                    if not isinstance(other.content, dict):
                        self.refuse("'<<' takes mappings, such as *name.", key.line, location)
                    merged = other.content | merged
            elif name in own:
                reason = f"this key is also on line {own[name].line}. Keep one of them."
                self.problems.append(Problem((*location, name), reason, self._file, key.line))
            else:
                own[name] = Node(node.content, key.line, node.plain, height=node.height)
        return merged | own

    def _text(self, text: str, location: Location) -> str:
        """JSON writes an emoji as two escapes, which the parser leaves apart."""
        try:
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            self.refuse("a \\u escape is half a character. Remove it.", self.line, location)

    def _count(self, values: int, chars: int, depth: int, location: Location) -> None:
        self._values += values
        self._chars += chars
        if depth > MAX_DEPTH:
            self.refuse(f"nested over {MAX_DEPTH} levels deep. Flatten it.", self.line, location)
        if self._values > MAX_VALUES or self._chars > MAX_CHARS:
            limits = f"{MAX_VALUES:,} values or {MAX_CHARS:,} characters"
            self.refuse(f"over {limits}, with aliases expanded. Shorten it.", self.line, location)
