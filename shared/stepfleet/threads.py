"""A thread as clients read it."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict

from stepfleet.messages import Role


class _View(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ThreadToolCall(_View):
    id: str
    name: str
    arguments: str


class ThreadMessage(_View):
    role: Role
    content: str
    images: list[str] = []
    tool_calls: list[ThreadToolCall] = []
    tool_call_id: str | None = None
    is_error: bool = False
    pinned: bool = False
    partial: bool = False
    """The run ended while this text was being written."""


class Thread(_View):
    id: str
    created_at: datetime
    active_runs: list[str]
    """The run that has the turn, then those that wait for theirs."""
    inbox_count: int
    """Results of background jobs that no run has taken yet."""
    message_count: int
    messages: list[ThreadMessage]
    """Oldest first."""
    next: str | None
    """The cursor for the following messages, or null at the end."""
