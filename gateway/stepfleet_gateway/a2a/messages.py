"""Sending a message, and following the task that it starts."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from a2a import types
from a2a.utils.errors import InvalidParamsError, UnsupportedOperationError

from stepfleet.a2a import tasks
from stepfleet.a2a.tasks import Json
from stepfleet.errors import StoreUnavailableError
from stepfleet.runs import Run, RunRequest
from stepfleet.store import runs
from stepfleet_gateway.a2a import published, push_configs
from stepfleet_gateway.a2a.call import Call
from stepfleet_gateway.a2a.parts import as_input
from stepfleet_gateway.answers import LOOK_SECONDS, NoAnswerError, Patience
from stepfleet_gateway.disconnects import while_connected
from stepfleet_gateway.live_text import LiveText

Updates = AsyncGenerator[Json | None]
"""None is a heartbeat."""

_MAY_CHANGE_STATE = ("run.", "approval.")


async def send(call: Call, params: types.SendMessageRequest) -> Json:
    run = await _submit(call, params)
    if not params.configuration.return_immediately:
        run = await while_connected(call.request, _until_it_stops(call, run))
    return {"task": tasks.task_of(run)}


async def send_streaming(call: Call, params: types.SendMessageRequest) -> Updates:
    run = await _submit(call, params)
    return _updates(call, run, stopped=run.ended or _awaits_approval(run))


async def subscribe(call: Call, params: types.SubscribeToTaskRequest) -> Updates:
    if (run := await call.run(params.id)).ended:
        raise UnsupportedOperationError("This task has ended. Get it, to read its result.")
    return _updates(call, run, stopped=False)


async def _submit(call: Call, params: types.SendMessageRequest) -> Run:
    message, input = params.message, as_input(call, params.message)
    if message.task_id:
        if _awaits_approval(run := await call.run(message.task_id)):
            return run  # its status says how to decide
        raise UnsupportedOperationError(
            "This task takes no more messages. Leave taskId out, and send its contextId."
        )
    hops = call.request.headers.get(tasks.HOPS_HEADER, "0")
    if not re.fullmatch("[0-9]{1,6}", hops):
        raise InvalidParamsError(f"The header {tasks.HOPS_HEADER} must be a whole number.")
    wanted = RunRequest(
        agent=call.agent,
        input=input,
        thread_id=message.context_id or None,
        metadata=call.sent.get("metadata") or {},
        peer_hops=int(hops),
    )
    pushes = params.configuration.HasField("task_push_notification_config")
    config = params.configuration.task_push_notification_config
    if pushes:
        push_configs.check(call, config)
    await published.require(call.gateway, call.caller, call.agent)
    key = f"a2a {call.agent} {message.context_id} {message.message_id}"
    run = await call.gateway.submit(call.caller, wanted, idempotency_key=key, make_thread=True)
    if pushes:
        await push_configs.put(call, run, config)
    return run


async def _until_it_stops(call: Call, run: Run) -> Run:
    """A run that stays parked is given as it is, for the client to poll or subscribe to."""
    patience = Patience(call.gateway, call.caller)
    with suppress(NoAnswerError):
        while not (run.ended or _awaits_approval(run)):
            await patience.check(run)
            run = await call.gateway.watch.until_ended(call.caller, run, LOOK_SECONDS)
    return run


async def _updates(call: Call, run: Run, *, stopped: bool) -> Updates:
    """The text is told from its start, so it does not matter when a client joins."""
    yield {"task": (task := tasks.task_of(run))}
    ids, status = {"taskId": run.id, "contextId": task["contextId"]}, task["status"]

    def addition(output: object, *, append: bool, last: bool = False) -> Json:
        update = {"artifact": tasks.answer(output), "append": append, "lastChunk": last}
        return {"artifactUpdate": ids | update}

    if stopped:
        yield {"statusUpdate": ids | {"status": status}}
        return
    gateway, text = call.gateway, LiveText()
    following = gateway.watch.follow(call.caller.tenant, run.id, 0, heartbeat_seconds=LOOK_SECONDS)
    async with aclosing(following) as batches:
        async for events in batches:
            if not events or any(event.type.startswith(_MAY_CHANGE_STATE) for event in events):
                with suppress(StoreUnavailableError):
                    run = await runs.get(gateway.store, call.caller, run.id)
            before, status = status, tasks.status_of(run)
            # Between two looks, a run can go from one approval to the next. Its message names them.
            changed = any(status.get(part) != before.get(part) for part in ("state", "message"))
            stops = changed and (run.ended or status["state"] == tasks.INPUT_REQUIRED)
            if changed and not stops:
                yield {"statusUpdate": ids | {"status": status}}
            for piece in text.take(events):
                yield addition(piece.text, append=piece.continues)
            if run.status == "succeeded":
                if rest := isinstance(run.output, str) and text.up_to(run.output):
                    yield addition(rest.text, append=rest.continues, last=True)
                else:
                    yield addition(run.output, append=False, last=True)
            if stops:
                yield {"statusUpdate": ids | {"status": status}}
                return
            if not events:
                yield None


def _awaits_approval(run: Run) -> bool:
    return run.status == "waiting" and tasks.status_of(run)["state"] == tasks.INPUT_REQUIRED
