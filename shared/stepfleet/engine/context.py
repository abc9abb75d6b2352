"""What a runner holds while it runs: its place in the run, and the means to have effects."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

from stepfleet.codec import digest, encode_strict
from stepfleet.engine.conversation import Conversation
from stepfleet.engine.execution import Execution, RunInfo
from stepfleet.engine.journal import Announce
from stepfleet.engine.observer import DoneStep
from stepfleet.engine.order import Branch
from stepfleet.engine.records import STARTED, Record
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import RunError
from stepfleet.store.entries import from_epoch_ms
from stepfleet.usage import Usage

Action = Callable[[], Awaitable[Any]]

SCRUB_ERRORS = "scrub errors"
"""The key in `inherited` of a function that a failure's message and details pass first."""


@dataclass(frozen=True, slots=True)
class Once:
    """Marks a step that must not run twice."""

    name: str
    if_interrupted: Callable[[], Any]
    """Gives the step's result when an earlier process started it and recorded nothing."""


@dataclass(slots=True)
class Context:
    """Code between steps must be deterministic, since it runs again on every resume."""

    execution: Execution
    path: str = ""
    inherited: Mapping[Hashable, Any] = field(default_factory=dict)
    """What the runners above this one have handed down with `providing`."""
    given: str = ""
    """A digest of the input of the steps here and beneath, if it has been declared."""

    @property
    def run(self) -> RunInfo:
        return self.execution.run

    @property
    def runtime(self) -> Runtime:
        return self.execution.runtime

    @property
    def conversation(self) -> Conversation:
        return self.execution.conversation

    @property
    def usage(self) -> Usage:
        """The whole run's. Add to it only inside a step's action, or a replay would add again."""
        return self.execution.journal.usage

    @property
    def origin(self) -> str:
        """The run's id; in a retry, that of the run which was first tried."""
        earlier = self.execution.journal.earlier
        return earlier.origin if earlier else self.run.id

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this step, retries included, and for no other step."""
        return digest(f"{self.origin}/{self.path}/{self.given}")

    def child(self, name: str) -> Context:
        """Each step needs a path of its own, and the same one on every resume."""
        path = f"{self.path}/{name}" if self.path else name
        return Context(self.execution, path, self.inherited, self.given)

    def providing(self, key: Hashable, value: Any) -> Context:
        """The same place, where everything beneath finds `value` in `inherited`."""
        return Context(self.execution, self.path, {**self.inherited, key: value}, self.given)

    def depending_on(self, input: bytes) -> Context:
        """The same place. A retry uses its steps' results again if `input` is the same."""
        given = digest(self.path.encode() + input)[:16]
        return Context(self.execution, self.path, self.inherited, given)

    async def step(
        self,
        kind: str,
        action: Action,
        *,
        signature: str = "",
        subject: str = "",
        announce: Announce | None = None,
        once: Once | None = None,
        adopt: Callable[[Any], Any] = lambda earlier: earlier,
    ) -> Any:
        """The recorded result at this path; failing that, runs `action` and commits its result.

        The result comes back as JSON would hold it, and a failure as a `RunError`, live and
        replayed alike. `action` is a leaf: it takes no steps and waits for no signal itself.
        A recorded step with another `kind`, `signature` or place in the order fails the run as
        `replay_diverged`. In a retry, `adopt` fits an earlier run's result to this one.
        `subject` is the model or tool that metrics and traces name.
        """
        execution = self.execution
        if self.path in execution.visited:
            self.fail_run(
                "duplicate_step", "Two steps share a path. Give each its own ctx.child()."
            )
        execution.visited.add(self.path)
        step = Record(kind, signature, given=self.given)
        record = self._replay(self.path, step)
        started = self._replay(self.path + STARTED, step)
        # A task that the engine did not start has no fixed order.
        if branch := execution.branch_tasks.get(asyncio.current_task()):
            known = record or started
            step.at = execution.check_order(
                self.path, execution.journal.order.step, branch, self.path, known and known.at
            )
        if record:
            if branch and not record.reused:
                branch.changed = True
            return _result(record)
        if not execution.open:
            await execution.pass_gate()
        if started:
            if once:
                action, once = partial(_as_async, once.if_interrupted), None
            else:  # the tool has been declared idempotent since
                execution.journal.unknown_outcomes.pop(self.path, None)
        elif old := self._reusable(step, branch):
            action, once = partial(_as_async, lambda: adopt(_result(old))), None
        if branch and not step.reused:
            branch.changed = True
        work = self._perform(step, subject, action, announce, once)
        return await (execution.protect(work) if once else work)

    def is_recorded(self) -> bool:
        """Whether `step` would replay here."""
        return self.path in self.execution.journal.records

    def has_result(self, kind: str, signature: str = "") -> bool:
        """Whether `step` would replay here, or in a retry take over an earlier result."""
        if (recorded := self.is_recorded()) or not (earlier := self.execution.journal.earlier):
            return recorded
        branch = self.execution.branch_tasks.get(asyncio.current_task())
        step = Record(kind, signature, given=self.given)
        return earlier.find(self.path, step, not branch or branch.changed) is not None

    def was_started(self) -> bool:
        """Whether an earlier process started a `Once` step here."""
        return self.path + STARTED in self.execution.journal.records

    def emit(self, type: str, /, **data: Any) -> bool:
        """Publishes an event, unless an earlier process published this type at this path."""
        new = (type, self.path) not in self.execution.journal.emitted
        if new:
            self.execution.journal.add_event(type, self.path, data)
        return new

    def emit_live(self, type: str, /, **data: Any) -> None:
        """Publishes an event from inside a step's action, however many came before."""
        self.execution.journal.add_event(type, self.path, data)

    def effect(self, name: str, *args: str) -> None:
        """Has a Lua effect run in the next commit.

        Call it in a step's action with no `await` after it, and it commits with that step.
        """
        self.execution.journal.pending.effects.append((name, *args))

    def audit(self, event_type: str, /, **data: Any) -> None:
        """Adds a row to the audit trail. Like `effect`, it commits with the step that calls it."""
        self.effect("audit", event_type, encode_strict({**data, "path": self.path}).decode())

    async def wait(self, signal: str, **about: Any) -> Any:
        """The value of a signal. The run parks if it has nothing else to do meanwhile.

        `about` is what the run shows in `waiting_on`.
        """
        waits = self.execution.waits
        if signal not in waits.signals:
            self._require_branch()
            await waits.block(signal, {**about, "path": self.path})
        return waits.signals[signal]

    async def sleep(self, seconds: float, **about: Any) -> None:
        """A step that outlasts restarts. A long one parks the run."""
        until = await self.step("timer", partial(_as_async, lambda: time.time() + seconds))
        await self.idle_until(until, **about)

    async def idle_until(self, until: float, **about: Any) -> None:
        """Waits for an epoch time, parked if it is far. No step: a replay may ask for another."""
        if until > time.time():
            self._require_branch()
            shown = {"type": "timer", **about, "until": from_epoch_ms(int(until * 1000))}
            await self.execution.waits.block(None, {**shown, "path": self.path}, until)

    async def invoke(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a user's function, sync or async, without blocking the loop. Records nothing."""
        return await self.runtime.invoke(function, *args, **kwargs)

    def failure_of(self, error: BaseException) -> dict[str, Any]:
        """An exception from here, as it may be stored and shown."""
        failure = RunError.of(error, self.path)
        if scrub := self.inherited.get(SCRUB_ERRORS):
            failure.message, failure.details = scrub(failure.message), scrub(failure.details)
        return failure.to_json()

    def keep_partial(self, output: Any) -> None:
        """What the run shows as its output if it fails or is cancelled from here on."""
        self.execution.partial_output = output

    def fail_run(self, code: str, message: str) -> NoReturn:
        """Ends the whole run, past any `except Exception` or `on_error="collect"`."""
        self.execution.fail(RunError(**self.failure_of(RunError(code, message))))
        raise asyncio.CancelledError

    async def fail_run_gently(self, error: RunError) -> NoReturn:
        """Like `fail_run`, but steps in flight commit first, so that what is paid for is kept."""
        self.execution.fail_when_idle(error)
        await self.execution.pass_gate()
        raise asyncio.CancelledError

    def _replay(self, path: str, step: Record) -> Record | None:
        record = self.execution.journal.records.pop(path, None)
        if record and (record.kind, record.signature) != (step.kind, step.signature):
            was, now = (f"{one.kind} {one.signature}".strip() for one in (record, step))
            self.execution.diverge(
                self.path, f"The log has '{was}' where the code now has '{now}'."
            )
        return record

    def _reusable(self, step: Record, branch: Branch | None) -> Record | None:
        earlier = self.execution.journal.earlier
        if earlier and (path := earlier.find(self.path, step, not branch or branch.changed)):
            step.reused = path
            return earlier.steps.pop(path)
        return None

    async def _perform(
        self,
        record: Record,
        subject: str,
        action: Action,
        announce: Announce | None,
        once: Once | None,
    ) -> Any:
        execution, journal = self.execution, self.execution.journal
        cause = None
        execution.steps_in_flight += 1
        try:
            if once:
                journal.add_step(self.path + STARTED, replace(record, value=once.name))
                await journal.commit()
                if execution.stopping:
                    raise asyncio.CancelledError
            execution.observer.step_began(self.path)
            began_ns = time.time_ns()
            try:
                record.value = await action()
                record = journal.add_step(self.path, record, announce)
            except (Exception, SystemExit) as error:
                cause, failure = error, self.failure_of(error)
                record = journal.add_step(self.path, replace(record, value=None, error=failure))
            except BaseException:
                if once:  # if the run is ending, no replay will find the lone start
                    journal.unknown_outcomes[self.path] = once.name
                raise
            done = DoneStep(self.path, record, subject, began_ns, time.time_ns(), journal.pending)
            execution.observer.step_done(done)
            await journal.commit()
            if execution.stopping:
                raise asyncio.CancelledError
        finally:
            execution.steps_in_flight -= 1
            execution.reconsider()
        return _result(record, cause)

    def _require_branch(self) -> None:
        # The engine cannot tell whether the siblings of a foreign task have work to do.
        if asyncio.current_task() not in self.execution.branch_tasks:
            self.fail_run(
                "unmanaged_task", "Start branches with stepfleet's gather, not asyncio's."
            )


def _result(record: Record, cause: BaseException | None = None) -> Any:
    if record.error:
        raise RunError(**record.error) from cause
    return record.value


async def _as_async(function: Callable[[], Any]) -> Any:
    return function()
