"""Gathers an agent's tools and MCP servers from all the fields and skills that give some."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from stepfleet.errors import ConfigError, suggest
from stepfleet.manifests.blocks.a2a import Peer
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import Problems
from stepfleet.manifests.registry import Pattern
from stepfleet.manifests.schema import Manifest
from stepfleet.manifests.skills import Skill
from stepfleet.tools.artifacts import FETCH_TOOL
from stepfleet.tools.mcp.discovery import Servers, checked_servers
from stepfleet.tools.tool import Tool


class Toolset:
    """What is wrong goes to `problems`, and the rest is still gathered."""

    def __init__(
        self,
        manifest: Manifest,
        pattern: Pattern,
        skills: Mapping[int, Skill],
        known: Mapping[str, Tool],
        deps: BuildDeps,
        problems: Problems,
    ) -> None:
        """`known` are the tools that may be named. `skills` go by their place in the manifest."""
        self._spec = spec = manifest.spec
        self._known, self._deps, self._problems = known, deps, problems
        self._peers: dict[Peer, list[Tool]] = {}  # two skills may bring the same one
        self._servers = list(spec.mcp_servers)
        self.by_name: dict[str, Tool] = {}
        self.needed_by: dict[str, set[str]] = {}
        """For each tool, or MCP server's prefix, that only skills bring, their names."""

        remembering = self._memory_tools(manifest.metadata.name, pattern)
        self.implied = {tool.name for tool in (*pattern.tools, *remembering)}
        """The tools that other fields give. To name one as well changes nothing."""
        if spec.artifacts.enabled:
            self.implied.add(FETCH_TOOL)

        for index, name in enumerate(spec.tools):
            with problems.at("tools", index):
                self._add_named(name)
        for location, source in spec.tool_sources():
            with problems.at(*location):
                self._add(source.build_tools(deps))
            with problems.at(*location, "auth"):
                spec.auth.outbound.admit(source)
        for index, skill in skills.items():
            if pattern.takes_tools:
                for add in (self._add_tools_of, self._add_peers_of, self._add_servers_of):
                    with problems.at("skills", index):
                        add(skill)
            elif skill.tools or skill.mcp_servers or skill.peers:
                reason = f"this skill has tools, and pattern {spec.pattern} takes none."
                problems.add(reason, "skills", index)
        with problems.at("pattern"):
            self._add(pattern.tools)
        with problems.at("memory", "store"):
            self._add(remembering)
        self.servers = self._checked_servers()

    def _add(self, tools: Iterable[Tool]) -> None:
        for tool in tools:
            if self.by_name.setdefault(tool.name, tool) is not tool:
                raise ConfigError(f"another tool is named {tool.name!r}. Rename one of them.")

    def _add_named(self, name: str) -> None:
        if name in self._known:
            self._add([self._known[name]])
        elif name not in self.implied:
            raise ConfigError(f"unknown tool {name!r}. {suggest(name, self._known)}")

    def _add_tools_of(self, skill: Skill) -> None:
        for name in (*skill.tools, *filter(self._known.__contains__, skill.optional_tools)):
            if name in self._known and name not in self._spec.tools:
                self._note_need(name, skill)
            try:
                self._add_named(name)
            except ConfigError as error:
                raise ConfigError(f"in skill {skill.name!r}: {error}") from None

    def _add_peers_of(self, skill: Skill) -> None:
        for peer in self._brought(skill, "peer", "peers"):
            [tool] = self._peers.setdefault(peer, peer.build_tools(self._deps))
            self._add([tool])
            self._note_need(tool.name, skill)

    def _add_servers_of(self, skill: Skill) -> None:
        for block in self._brought(skill, "MCP server", "mcp_servers"):
            if block not in self._servers:
                block.build_tools(self._deps)
                self._servers.append(block)
            self._note_need(block.server().prefix, skill)

    def _brought(self, skill: Skill, kind: str, field: str) -> Iterator[Any]:
        """A bare name only says that the skill needs the manifest's entry of that name."""
        declared = getattr(self._spec, field)
        names = {block.name for block in declared}
        for entry in getattr(skill, field):
            if isinstance(entry, str):
                if entry not in names:
                    reason = f"skill {skill.name!r} needs the {kind} {entry!r} in spec.{field}."
                    raise ConfigError(f"{reason} {suggest(entry, names)}")
            elif entry not in declared:
                self._spec.auth.outbound.admit(entry)
                yield entry

    def _note_need(self, name: str, skill: Skill) -> None:
        self.needed_by.setdefault(name, set()).add(skill.name)

    def _memory_tools(self, agent: str, pattern: Pattern) -> list[Tool]:
        spec = self._spec
        tools: list[Tool] = []
        with self._problems.at("memory", "store"):
            if spec.memory.store != "none" and not pattern.takes_tools:
                reason = f"memory works through tools, and pattern {spec.pattern} takes none."
                raise ConfigError(reason)
            tools += spec.memory.tools(agent, self._deps)
        with self._problems.at("procedural_memory"):
            tools += spec.procedural_memory.tools(agent, self._deps)
        return tools

    def _checked_servers(self) -> Servers:
        servers = [block.server() for block in self._servers]
        if self._spec.artifacts.enabled:
            servers = [replace(server, spill=self._spec.artifacts.spill) for server in servers]
        try:
            return checked_servers(servers, self.by_name)
        except ValueError as error:
            self._problems.add(f"{error}.", "mcp_servers")
            return ()
