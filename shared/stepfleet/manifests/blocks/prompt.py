"""`spec.system_prompt`."""

from stepfleet.manifests.blocks.base import Block
from stepfleet.manifests.deps import BuildDeps


def join_prompts(*parts: str) -> str:
    return "\n\n---\n\n".join(part for part in parts if part.strip())


class SystemPrompt(Block):
    soul: bool = False
    """Starts the prompt with the tenant's soul, if it has one."""
    base: str = ""
    """Follows the soul."""
    inline: str = ""
    """Follows `base`."""

    def build(self, deps: BuildDeps) -> str:
        return join_prompts(deps.soul() if self.soul else "", self.base, self.inline)
