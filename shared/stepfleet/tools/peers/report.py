"""How a peer's task stands."""

from dataclasses import dataclass

from stepfleet.errors import ToolError


@dataclass(frozen=True, slots=True)
class Report:
    task_id: str
    state: str
    text: str = ""

    @property
    def is_under_way(self) -> bool:
        return self.state in ("submitted", "working", "awaiting_approval")

    @property
    def asks(self) -> bool:
        return self.state in ("input_required", "auth_required")

    def answer(self) -> str:
        if self.state == "completed":
            return self.text
        if self.state == "input_required":
            fix = "Call it again with the whole request and the answer."
            raise ToolError(f"The peer asks: {self.text} {fix}", "invalid_arguments")
        code = "permission_denied" if self.asks or self.state == "rejected" else "provider_error"
        raise ToolError(f"The peer's task ended as {self.state}. {self.text}".strip(), code)
