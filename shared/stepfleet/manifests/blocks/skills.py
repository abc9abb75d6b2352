"""`spec.skills`."""

from pydantic import Field

from stepfleet.app import AGENT_NAME
from stepfleet.errors import ConfigError
from stepfleet.manifests.blocks.base import Block
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import at
from stepfleet.manifests.skills import Skill


class SkillRef(Block):
    name: str = Field(pattern=AGENT_NAME)
    """A skill under `skills/`."""
    version: str | None = None
    """Refuses any other version of the skill."""

    def build(self, deps: BuildDeps) -> Skill:
        with at("name"):
            skill = deps.skill(self.name)
        with at("version"):
            if self.version not in (None, skill.version):
                has = f"version {skill.version!r}" if skill.version else "no version"
                raise ConfigError(f"skill {skill.name!r} has {has}. Change or remove this field.")
        return skill
