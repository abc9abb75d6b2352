"""A run as clients submit it and read it."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from stepfleet.limits import Limits
from stepfleet.messages import image
from stepfleet.usage import Usage
from stepfleet.validation import Strict

Status = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled"]
Priority = Literal["interactive", "batch"]
WebhookEvent = Literal[
    "run.succeeded", "run.failed", "run.cancelled", "approval.requested", "job.completed"
]
ApprovalStatus = Literal["pending", "approved", "denied", "expired", "cancelled"]
OnBusy = Literal["enqueue", "reject", "interrupt"]
ThreadId = Annotated[str, Field(pattern=r"^[a-zA-Z0-9][a-zA-Z0-9._:@+=-]{0,127}$")]
ENDED = frozenset({"succeeded", "failed", "cancelled"})


class InputToolCall(Strict):
    id: str = Field(pattern=r"^[a-zA-Z0-9_-]{1,40}$")
    name: str = Field(pattern=r"^[a-zA-Z0-9_-]{1,64}$")
    arguments: str = "{}"


class InputMessage(Strict):
    role: Literal["system", "user", "assistant", "tool"]
    """A caller's `system` message is sent as user text. It never replaces the agent's prompt."""
    content: str = ""
    """Text. A list of OpenAI's `text` and `image_url` parts is taken too."""
    images: list[Annotated[str, AfterValidator(image)]] = Field([], max_length=100)
    """On a user message: https URLs, or `data:image/png;base64,...` (also jpeg, gif, webp)."""
    tool_calls: list[InputToolCall] = []
    tool_call_id: str | None = None
    pinned: bool = False
    """Marks a message that is never left out when a long thread is shortened."""

    @model_validator(mode="before")
    @classmethod
    def _from_parts(cls, fields: Any) -> Any:
        if not (isinstance(fields, dict) and isinstance(fields.get("content"), list)):
            return fields
        texts, images = [], []
        for part in fields["content"]:
            match part:
                case {"type": "text", "text": str(text)}:
                    texts.append(text)
                case {"type": "image_url", "image_url": {"url": url}} if "images" not in fields:
                    images.append(url)
                case _:
                    raise ValueError("content parts are text, or image_url in place of images")
        return {"images": images, **fields, "content": "\n".join(texts)}

    @model_validator(mode="after")
    def _fields_fit_the_role(self) -> Self:
        if self.images and self.role != "user":
            raise ValueError("only a user message can have images")
        if self.tool_calls and self.role != "assistant":
            raise ValueError("only an assistant message can have tool_calls")
        if (self.tool_call_id is None) == (self.role == "tool"):
            raise ValueError("tool messages, and no others, need a tool_call_id")
        return self


def _input_kind(value: Any) -> str | None:
    return "text" if isinstance(value, str) else "messages" if isinstance(value, list) else None


Input = Annotated[
    Annotated[str, Field(min_length=1), Tag("text")]
    | Annotated[list[InputMessage], Field(min_length=1), Tag("messages")],
    Discriminator(
        _input_kind,
        custom_error_type="input_type",
        custom_error_message="Input should be text or a list of messages",
    ),
]


class Webhook(Strict):
    url: str = Field(repr=False)
    """https to a public address, unless the operator lists the host in `allow_hosts`."""
    events: list[WebhookEvent] = Field(list(get_args(WebhookEvent)), min_length=1)
    token: str | None = Field(None, pattern=r"^[!-~]+$", max_length=4096, repr=False)
    """Sent as `Authorization: Bearer <token>`. It is stored encrypted and never shown."""


class RunRequest(Strict):
    agent: str = Field(min_length=1, max_length=128)
    input: Input | None = None
    """It may be left out on a thread whose inbox has a job's result."""
    thread_id: ThreadId | None = None
    """The conversation that the run continues, or starts."""
    on_busy: OnBusy = "enqueue"
    """What to do if the thread has a run that has not ended."""
    context: dict[str, Any] = Field({}, repr=False)
    """For tools alone, such as a user's credential. It is stored encrypted and never shown."""
    metadata: dict[str, Any] = {}
    """Kept on the run for the caller. The model never sees it."""
    priority: Priority = "interactive"
    """`batch` runs start only when no interactive run waits, and leave slots free for them."""
    webhook: Webhook | None = None
    peer_hops: int = Field(0, ge=0, le=1_000_000)
    """How many agents called one another to ask for this run. It counts against `max_peer_hops`."""

    @model_validator(mode="after")
    def _input_can_be_answered(self) -> Self:
        if self.input is None and self.thread_id is None:
            raise ValueError("input: this field is required, unless thread_id is given")
        if isinstance(self.input, list):
            check_messages(self.input, "input", on_thread=self.thread_id is not None)
        return self

    def input_taken(self) -> Any:
        """The part of `input` that the run gets, as JSON."""
        if not isinstance(self.input, list):
            return self.input
        taken = _new_user_messages(self.input) if self.thread_id else self.input
        return [message.model_dump(exclude_defaults=True) for message in taken]


def check_messages(messages: list[InputMessage], field: str, *, on_thread: bool) -> None:
    if on_thread:
        if not _new_user_messages(messages):
            raise ValueError(f"on a thread, {field} must end with a new user message")
        return
    unanswered: set[str] = set()
    for index, message in enumerate(messages):
        if message.tool_call_id is not None:
            if message.tool_call_id not in unanswered:
                raise ValueError(f"{field}[{index}] answers no tool call just before it")
            unanswered.remove(message.tool_call_id)
        elif unanswered:
            break
        else:
            unanswered = {call.id for call in message.tool_calls}
    if unanswered:
        raise ValueError(f"{field} needs a tool message straight after call {min(unanswered)}")


def _new_user_messages(messages: list[InputMessage]) -> list[InputMessage]:
    """A thread has its own record of the rest, which a caller does not get to rewrite."""
    answers = [index for index, m in enumerate(messages) if m.role in ("assistant", "tool")]
    return [
        m
        for m in messages[max(answers, default=0) :]
        if m.role == "user" and (m.content or m.images)
    ]


class RetryRequest(Strict):
    redo: list[str] = Field([], max_length=1000)
    """The paths, from `unknown_outcomes`, of the calls to make again. The others stay unknown."""
    limits: Limits | None = None
    """These replace the agent's own, and need the scope `admin`. What was spent still counts."""


class Failure(BaseModel):
    code: str
    message: str
    path: str = ""


class UnknownOutcome(BaseModel):
    """A tool call that started and may or may not have had its effect."""

    path: str
    tool: str


class ClosedApproval(BaseModel):
    id: str
    tool: str
    status: ApprovalStatus
    approver: str | None = None


class Run(BaseModel):
    id: str
    agent: str
    agent_version: str | None = None
    thread_id: str | None = None
    retry_of: str | None = None
    """The run that this one tries again."""
    status: Status
    priority: Priority = "interactive"
    output: Any = None
    """The answer. On a run that failed or was cancelled, what it had so far."""
    error: Failure | None = None
    usage: Usage = Field(default_factory=Usage)
    waiting_on: list[dict[str, Any]] = []
    unknown_outcomes: list[UnknownOutcome] = []
    approvals: list[ClosedApproval] = []
    """Those that are pending are in `waiting_on`."""
    metadata: dict[str, Any] = {}
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.status in ENDED
