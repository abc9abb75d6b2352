"""`stepfleet run`."""

import asyncio
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from stepfleet_cli import project
from stepfleet_cli.terminal import Flag, JsonFlag

if TYPE_CHECKING:
    from stepfleet.events import Event
    from stepfleet.runs import Run

ROWS_AT_ONCE = 50


def run(
    agent: str,
    text: str | None = None,
    /,
    *,
    thread: str | None = None,
    local: Flag = False,
    detach: Flag = False,
    inputs: Path | None = None,
    output: Path | None = None,
    batch: str | None = None,
    concurrency: Annotated[
        int | None, Parameter(validator=validators.Number(gte=1, lte=1000))
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Submit a run and follow it, or run a batch.

    The answer goes to standard output, and the steps to standard error. Ctrl-C only detaches.

    Args:
        agent: A manifest's name, or a name given to `app.add`.
        text: The input, in quotes. If it starts with a dash, put `--` before it.
        thread: The conversation to continue, or to start.
        local: Run in this process, with no Redis. Nothing is stored.
        detach: Print the run's id, and do not wait.
        inputs: A batch: CSV or JSON Lines with an `input` column. Give it again to resume.
        output: Where a batch's results go: a .csv or .jsonl file. By default, standard output.
        batch: The batch's name; by default its file's. Under a new name, every row runs anew.
        concurrency: How many rows of a batch may be under way at once. By default 50.
    """
    if inputs:
        _refuse("with --inputs", TEXT=text, thread=thread, local=local, detach=detach)
        from stepfleet_cli.batch import run_batch

        return run_batch(agent, inputs, output, batch, concurrency or ROWS_AT_ONCE, json=json)
    _refuse("without --inputs", output=output, batch=batch, concurrency=concurrency)
    if not text:
        sys.exit('error: Give the input, as in: stepfleet run AGENT "TEXT". Or give --inputs FILE.')
    from stepfleet_cli.following import print_ending, start_and_follow

    if local:
        _refuse("with --local, which stores nothing", thread=thread, detach=detach)
        return print_ending(asyncio.run(_run_here(agent, text)), json=json)
    return start_and_follow(
        lambda client: client.submit(agent, text, thread_id=thread), detach=detach, json=json
    )


def _refuse(when: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            sys.exit(f"error: {name if name.isupper() else '--' + name} cannot be used {when}.")


async def _run_here(agent: str, text: str) -> Run:
    from contextlib import suppress

    from stepfleet.engine.runtime import Runtime
    from stepfleet.identity import LOCAL
    from stepfleet.manifests.catalog import Catalog
    from stepfleet.manifests.deps import BuildDeps
    from stepfleet.project import load_app
    from stepfleet.runners.runner import RunFailedError, run_in_process
    from stepfleet.runs import Run
    from stepfleet_cli.live_tree import showing

    settings = project.settings()
    app = load_app(settings)
    events: list[Event] = []

    def on_event(event: Event) -> None:
        events.append(event)
        show(event)

    async with Runtime(settings, models=app.models) as runtime, showing() as show:
        catalog = Catalog(BuildDeps(app, runtime))
        pin = await catalog.pin(LOCAL.tenant, agent)
        runner = await catalog.build(LOCAL.tenant, agent, pin.definition)
        with suppress(RunFailedError):  # the last event tells of it
            await run_in_process(runner, text, runtime, name=agent, on_event=on_event)
    first, last = events[0], events[-1]
    times = {"created_at": first.time, "started_at": first.time, "ended_at": last.time}
    about = {"id": last.run_id, "agent": agent, "agent_version": pin.version}
    status = last.type.removeprefix("run.")
    return Run.model_validate({**about, **times, **last.data, "status": status})
