"""Skills: instructions in a `SKILL.md`, with the tools that they need."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from stepfleet.app import AGENT_NAME
from stepfleet.manifests.blocks.a2a import Peer
from stepfleet.manifests.blocks.mcp import McpServerBlock
from stepfleet.manifests.documents import Document, read_text
from stepfleet.manifests.problems import ManifestError, Problem
from stepfleet.validation import Strict

SKILLS_FOLDER = Path("skills")

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)


class FrontMatter(Strict):
    model_config = ConfigDict(strict=True)

    name: str | None = Field(None, pattern=AGENT_NAME)
    description: str = ""
    version: str | None = None
    tools: list[str] = []
    mcp_servers: list[McpServerBlock | str] = []
    peers: list[Peer | str] = []
    # The rest are those of the Agent Skills standard.
    allowed_tools: str | list[str] = Field("", alias="allowed-tools")
    license: str = ""
    compatibility: str = ""
    metadata: dict[str, str] = {}


@dataclass(frozen=True)
class Skill:
    name: str
    body: str
    description: str = ""
    version: str | None = None
    tools: tuple[str, ...] = ()
    mcp_servers: tuple[McpServerBlock | str, ...] = ()
    peers: tuple[Peer | str, ...] = ()
    optional_tools: tuple[str, ...] = ()
    """Offered if the app has them. A skill that was written elsewhere names its host's tools."""


def read_skill(path: Path) -> Skill:
    text, matter = read_text(path), FrontMatter()
    if opening := _OPENING.match(text):
        if not (closing := _CLOSING.search(text, opening.end())):
            reason = "end the front matter with a line of `---`."
            raise ManifestError([Problem((), reason, str(path), opening[0].count("\n"))])
        if text[opening.end() : closing.start()].strip():
            document = Document.parse(text[: closing.start()], str(path))
            matter = document.validate(FrontMatter)
        text = text[closing.end() :]
    if not (text.strip() or matter.tools or matter.mcp_servers or matter.peers):
        raise ManifestError([Problem((), "has no instructions and no tools.", str(path), 1)])
    allowed: Any = matter.allowed_tools
    return Skill(
        name=matter.name or path.parent.name,
        body=text.strip(),
        description=matter.description,
        version=matter.version or matter.metadata.get("version"),
        tools=tuple(matter.tools),
        mcp_servers=tuple(matter.mcp_servers),
        peers=tuple(matter.peers),
        optional_tools=tuple(
            allowed.replace(",", " ").split() if type(allowed) is str else allowed
        ),
    )
