"""`stepfleet run --inputs`.

Nothing is kept on this machine. Each row's idempotency key follows from the batch's name and the
row's content, so the same command finds the runs that it made before.
"""

import asyncio
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from io import StringIO
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from stepfleet.client import Client
from stepfleet.codec import digest, encode, in_key_order
from stepfleet.errors import ConfigError, RefusedError
from stepfleet.runs import Run
from stepfleet.usage import Usage
from stepfleet_cli import project
from stepfleet_cli.batch_file import JSON_SUFFIXES, Row, read_rows
from stepfleet_cli.batch_results import Results
from stepfleet_cli.following import doubts, spent
from stepfleet_cli.steps import waiting_for
from stepfleet_cli.terminal import one_line, printable

SLOW_SECONDS = 10

_ROWS_OWN_FAULT = (400, 409, 413, 422)
_OUT_OF_ORDER = "its thread has already run in another order. Give its rows a new thread_id."


def run_batch(
    agent: str, path: Path, output: Path | None, name: str | None, concurrency: int, *, json: bool
) -> None:
    rows = read_rows(path)
    with ExitStack() as stack:
        file: TextIO = sys.stdout
        if output:
            json = json or output.suffix.lower() in JSON_SUFFIXES
            file = stack.enter_context(_replacing(output, path, json=json))
        elif sys.stdout.isatty():  # the results would tear the progress bar
            file = held = StringIO()
            stack.callback(lambda: print(printable(held.getvalue()), end=""))
        batch = Batch(agent, path, name, rows, Results(rows, file, json=json))
        project.with_client(lambda client: batch.run(client, concurrency))
    print(batch.summary(), file=sys.stderr)
    sys.exit(int(batch.counts["succeeded"] < len(rows)))


class Batch:
    def __init__(
        self, agent: str, path: Path, name: str | None, rows: list[Row], results: Results
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._agent, self._path, self._rows, self._results = agent, path, rows, results
        self._name = name or os.path.relpath(path)
        self._usage = Usage()
        self._reused = 0
        self._began = datetime.now(UTC)
        self._threads: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._last_on_thread: dict[str, str] = {}
        self._disordered: set[str] = set()
        self._progress = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            "{task.description}",
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._bar = self._progress.add_task("", total=len(rows))

    async def run(self, client: Client, concurrency: int) -> None:
        for row in self._rows:
            if row.fault:
                self._tell(row, row.fault)
        waiting = self._keyed_rows()

        async def work() -> None:
            for index, row, key in waiting:
                self._finish(index, None if row.fault else await self._run_row(client, row, key))

        workers = [asyncio.create_task(work()) for _ in range(concurrency)]
        try:
            with nullcontext() if self._progress.disable else self._progress:
                await asyncio.gather(*workers)
        except asyncio.CancelledError:
            done = f"{self.counts.total()} of {len(self._rows)}"
            told = f"Detached after {done} rows. Those under way go on."
            print(f"{told} The same command resumes.", file=sys.stderr)
            raise
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    def summary(self) -> str:
        lines = [f"{self._tally()}. {spent(self._usage)}."]
        if self._reused:
            lines.append(
                f"{self._reused} had run before in this batch, and cost nothing now. "
                "To run them anew, give a new name with --batch."
            )
        if self.counts["failed"]:
            lines.append("The same command retries those that failed.")
        return "\n".join(lines)

    def _keyed_rows(self) -> Iterator[tuple[int, Row, str]]:
        """A key has no line number in it, so rows can be added, mended or moved."""
        repeats: Counter[str] = Counter()
        for index, row in enumerate(self._rows):
            content = digest(encode([self._name, self._agent, in_key_order(row.request)]))
            repeats[content] += 1
            yield index, row, f"batch-{content}-{repeats[content]}"

    async def _run_row(self, client: Client, row: Row, key: str) -> Run | None:
        thread = row.request.get("thread_id")
        async with self._threads[thread] if thread else nullcontext():  # in the file's order
            if thread in self._disordered:
                self._reject(row, _OUT_OF_ORDER)
                return None
            try:
                run = await client.submit(
                    self._agent, idempotency_key=key, priority="batch", **row.request
                )
            except RefusedError as refusal:
                if refusal.status not in _ROWS_OWN_FAULT or refusal.code == "invalid_manifest":
                    raise
                self._reject(row, refusal.message)
                return None
            if thread and not self._follows_on(thread, run):
                self._reject(row, _OUT_OF_ORDER)
                return None
            run = await self._latest_try(client, row, run)
            if run.ended and run.created_at < self._began:
                self._reused += 1
            else:
                run = await self._wait(client, row, run)
                self._charge(run.usage)
        if run.status != "succeeded":
            self._tell(row, f"{run.id} {run.status}. {run.error.message if run.error else ''}")
        for doubt in doubts(run):
            self._tell(row, doubt)
        return run

    def _follows_on(self, thread: str, run: Run) -> bool:
        """A run that is older than the row above's answered another conversation."""
        if run.created_at < self._began and run.id < self._last_on_thread.get(thread, ""):
            self._disordered.add(thread)
        self._last_on_thread[thread] = run.id
        return thread not in self._disordered

    async def _latest_try(self, client: Client, row: Row, run: Run) -> Run:
        """A run has one retry, so this walks past the earlier ones and starts at most one."""
        while run.status == "failed" and run.created_at < self._began:
            try:
                run = await client.retry(run.id)
            except RefusedError as refusal:
                if refusal.status != 409:
                    raise
                if refusal.code != "already_retried":
                    self._tell(row, f"it cannot be retried. {refusal.message}")
                    break
                run = await client.get(refusal.members["run_id"])
        return run

    async def _wait(self, client: Client, row: Row, run: Run) -> Run:
        while not run.waiting_on:
            with suppress(TimeoutError):
                return await client.wait(run.id, SLOW_SECONDS)
            run = await client.get(run.id)
        self._tell(row, f"{run.id} is {waiting_for(run.waiting_on)}")
        return await client.wait(run.id)

    def _charge(self, usage: Usage) -> None:
        total = self._usage
        total.model_calls += usage.model_calls
        total.tool_calls += usage.tool_calls
        total.input_tokens += usage.input_tokens
        total.output_tokens += usage.output_tokens
        if usage.model_calls:
            total.add_cost(usage.cost_usd)

    def _finish(self, index: int, run: Run | None) -> None:
        self.counts[run.status if run else "invalid"] += 1
        self._results.add(index, run)
        self._progress.update(self._bar, advance=1, description=self._tally())

    def _tally(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in self.counts.most_common())

    def _reject(self, row: Row, fault: str) -> None:
        row.fault = fault
        self._tell(row, fault)

    def _tell(self, row: Row, news: str) -> None:
        print(one_line(f"{self._path}, line {row.line}: {news}", 500), file=sys.stderr)


@contextmanager
def _replacing(output: Path, inputs: Path, *, json: bool) -> Iterator[TextIO]:
    """Earlier results stay until the new ones are whole."""
    if output.exists() and output.samefile(inputs):
        raise ConfigError("--output would overwrite the inputs. Name another file.")
    if not json and output.suffix.lower() != ".csv":
        raise ConfigError("--output must end in .csv or .jsonl.")
    if output.exists() and not output.is_file():
        raise ConfigError(f"--output must be a plain file, and {output} is not.")
    draft = output.with_name(f"{output.name}.partial")
    try:
        # Without the mark, Excel reads a CSV in the system's code page.
        with draft.open("w", encoding="utf-8" if json else "utf-8-sig", newline="") as file:
            yield file
        draft.replace(output)
    except OSError as error:
        raise ConfigError(f"{output} cannot be written: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
