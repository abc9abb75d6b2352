"""One claimed run, from reading its log until the worker lets it go."""

import logging
import time
from typing import Any

from cachetools import LRUCache

from stepfleet.codec import decode
from stepfleet.engine.context import Context
from stepfleet.engine.execution import Execution, RunInfo
from stepfleet.engine.thread_log import ThreadLog
from stepfleet.project import Project
from stepfleet.runners.governed import run_on_fleet
from stepfleet.runners.runner import Runner
from stepfleet.store import leases
from stepfleet.store.entries import Release
from stepfleet.store.outages import despite_outages
from stepfleet.telemetry.runs import RunObserver, log_about

MAX_RUNNERS_CACHED = 512

logger = logging.getLogger(__name__)


class Runners:
    """Builds each pinned definition once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._built: LRUCache[tuple[str, str, str], Runner] = LRUCache(MAX_RUNNERS_CACHED)

    async def for_claim(self, claim: leases.Claim) -> Runner:
        store, tenant = self._project.store, claim.principal.tenant
        key = tenant, claim.agent, claim.definition
        if key not in self._built:
            definition = b""
            if claim.definition:
                definition = await despite_outages(lambda: leases.read_definition(store, claim))
            self._built[key] = await self._project.catalog.build(tenant, claim.agent, definition)
        return self._built[key]


class HeldRun:
    def __init__(self, claim: leases.Claim, project: Project, runners: Runners) -> None:
        self.claim = claim
        self.claimed_at = time.monotonic()
        self._project = project
        self._runners = runners
        self._execution: Execution | None = None
        self._asked_to_release: Release | None = None
        self._disowned = False

    async def advance(self) -> None:
        claim, store = self.claim, self._project.store
        log_about(claim)
        try:
            history = await despite_outages(lambda: leases.read_history(store, claim))
            log = await ThreadLog.open(store, claim)
            if self._disowned:
                return
            run = RunInfo(claim.run_id, claim.agent, claim.principal, claim.hops)
            execution = Execution(run, self._project.runtime, log, history)
            execution.conversation = log.conversation
            execution.observer = RunObserver(claim, history, execution.visited)
            del history
            self._execution = execution
            if self._asked_to_release:
                execution.give_way(to_back=self._asked_to_release.to_back)
            await execution.drive(self._main(Context(execution)))
        except Exception:
            logger.exception("Run %s was dropped. It goes on when its lease ends.", claim.run_id)

    def give_way(self, *, to_back: bool = False) -> None:
        self._asked_to_release = Release(to_back)
        if self._execution:
            self._execution.give_way(to_back=to_back)

    def abandon(self) -> None:
        if self._execution:
            self._execution.abandon()

    def disown(self) -> None:
        self._disowned = True
        if self._execution:
            self._execution.disown()

    def fetch_signals(self) -> None:
        if self._execution:
            self._execution.journal.flush()

    def renewed(self, signals_sent: int | None) -> None:
        if signals_sent is None:
            self.disown()
        elif self._execution and signals_sent > self._execution.journal.signals_seen:
            self.fetch_signals()

    async def _main(self, ctx: Context) -> Any:
        runner = await self._runners.for_claim(self.claim)
        if sealed := self.claim.sealed_context:
            ctx.execution.caller_context = decode(self._project.store.vault.unseal(sealed))
        return await run_on_fleet(ctx, runner, self.claim.limits or {})
