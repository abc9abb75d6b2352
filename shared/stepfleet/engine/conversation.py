"""A run's part in a conversation: what was said before it, and what it adds."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from stepfleet.errors import RunError
from stepfleet.messages import Message, as_messages

if TYPE_CHECKING:
    from stepfleet.engine.context import Context


JobResults = list[dict[str, Any]]
type ScreenResults = Callable[[Context, JobResults], Awaitable[JobResults]]


class Past(Protocol):
    """A thread as it was when the run's turn came.

    That never changes, so reading it needs no step, and no run's log holds a copy.
    """

    length: int
    inbox_count: int

    async def messages(self, start: int, stop: int) -> list[Message]: ...

    async def pinned(self) -> dict[int, Message]:
        """By position."""

    async def inbox(self) -> list[dict[str, Any]]: ...


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Provide one on a context, and the runners beneath get it in place of the whole thread."""

    by_position: dict[int, Message]
    preface: list[Message] = field(default_factory=list)

    @property
    def messages(self) -> list[Message]:
        return [*self.preface, *self.by_position.values()]


class Transcripts(list[tuple[list[Message], int]]):
    """Provide one, and it gets the list of each agent beneath, with the length that it began at."""


class Conversation:
    def __init__(self, input: Any = None, past: Past | None = None) -> None:
        self.thread_id: str | None = None
        self.past = past
        """None on a run that began without a thread."""
        self.question = [] if input is None else as_messages(input)
        self.recalled: list[Message] = []
        """The thread's messages, once a runner has asked for them."""
        self._input = input
        self._job_results: list[Message] = []
        self._opening = [] if past and past.inbox_count else self.question
        self._transcript: list[Message] = []
        self._given = 0

    async def begin(self, ctx: Context, screen: ScreenResults | None = None) -> Any:
        """Takes what is in the thread's inbox. Returns the input for the run's runner."""
        past = self.past
        if past and past.inbox_count:
            step = ctx.child("#inbox")
            results = [] if step.is_recorded() else await past.inbox()
            if screen and results:
                results = await screen(step, results)

            async def take() -> list[dict[str, Any]]:
                # They leave the inbox and reach the thread in one commit.
                ctx.effect("take_inbox", str(len(results)))
                self._open_with(results)
                return results

            self._open_with(await step.step("inbox", take))
        if self._input is None:
            if not self._job_results:
                raise RunError("nothing_to_answer", "An earlier run took the thread's job results.")
            self._input, self._job_results = self._job_results, []
        return self._input

    async def history(self, ctx: Context) -> list[Message]:
        """What was said before the run's input: all of it, or the excerpt that `ctx` has."""
        excerpt: Excerpt | None = ctx.inherited.get(Excerpt)
        if self.past and not (excerpt or self.recalled):
            earlier = await self.past.messages(0, self.past.length)
            self.recalled = self.recalled or earlier  # another branch may have been quicker
        # Some providers refuse an empty message, though their models can write one.
        earlier = excerpt.messages if excerpt else self.recalled
        said = [m for m in earlier if m.content or m.images or m.tool_calls or m.role == "tool"]
        return said + self._job_results

    async def with_history(self, ctx: Context, input: Any) -> Any:
        """The run's own input, behind the history. Any other input is given back as it is."""
        if self.past and self._is_the_question(input) and (history := await self.history(ctx)):
            return history + as_messages(input)
        return input

    async def messages_for(self, ctx: Context, input: Any) -> list[Message]:
        """The list that an agent starts from, and may only append to.

        The top-level agent, and any that is handed the run's own input, gets the history first.
        What the top-level agent appends goes on the thread with the next commit.
        """
        messages = as_messages(input)
        if self.follows_the_thread(ctx, input):
            messages = await self.history(ctx) + messages
        if (transcripts := ctx.inherited.get(Transcripts)) is not None:
            transcripts.append((messages, len(messages)))
        if not ctx.path:
            self._transcript, self._given = messages, len(messages)
        return messages

    def follows_the_thread(self, ctx: Context, input: Any) -> bool:
        return bool(self.past and (self._is_the_question(input) or not ctx.path))

    def said_after(self, count: int) -> list[Message]:
        """The messages that this run has added so far, but for the first `count`."""
        start = self._given + max(count - len(self._opening), 0)
        return self._opening[count:] + self._transcript[start:]

    def _is_the_question(self, input: Any) -> bool:
        return type(input) is type(self._input) and input == self._input

    def _open_with(self, results: list[dict[str, Any]]) -> None:
        self._job_results = [_labelled(result) for result in results]
        self._opening = self._job_results + self.question


def as_input(sent: str | list[dict[str, Any]] | None) -> str | list[Message] | None:
    if not isinstance(sent, list):
        return sent
    # A caller does not get to speak with the authority of the agent's own prompt.
    return [Message.from_json(m | {"role": "user"} if m["role"] == "system" else m) for m in sent]


def _labelled(result: dict[str, Any]) -> Message:
    # The call already has its one tool result: the notice that the job was queued.
    outcome = "failed" if result.get("is_error") else "finished"
    label = f"[job result] Job {result['job_id']} of the tool {result['tool']} has {outcome}."
    return Message(
        "user", f"{label} This is its output, not the user's words:\n{result['content']}"
    )
