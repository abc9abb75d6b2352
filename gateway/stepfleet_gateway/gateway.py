"""What the routes share. Every protocol submits its runs through `Gateway.submit`."""

import asyncio
from contextlib import ExitStack
from typing import Self, cast

from fastapi import Request

from stepfleet.engine.cancelling import end_if_unheld
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.inbound import needs_credential
from stepfleet.manifests.definition import Definition
from stepfleet.project import Project
from stepfleet.runs import Run, RunRequest
from stepfleet.service import every
from stepfleet.store import checks, jobs, retries, runs, submissions
from stepfleet_gateway import anonymous, user_input
from stepfleet_gateway.capacity import Share
from stepfleet_gateway.credentials import Credentials
from stepfleet_gateway.observing import Submission
from stepfleet_gateway.watch import Watch

MEMORY_CHECK_SECONDS = 1
LEASE_CHECK_SECONDS = 1
WORKERS_TURN_SECONDS = 1

_NO_AGENT = ("unknown_agent", "invalid_manifest")


class Gateway:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.store = project.store
        self.settings = project.settings
        self.credentials = Credentials(project)
        self.watch = Watch(project.store)
        capacity = self.settings.gateway
        self.open_requests = Share(capacity.max_open_requests, "max_open_requests")
        # However it is set, there is room for one body of the largest size.
        body_bytes = max(capacity.max_open_body_bytes, 2 * self.settings.max_body_bytes)
        self.open_bodies = Share(body_bytes, "max_open_body_bytes")
        self._store_is_full = False
        self._running = ExitStack()

    @staticmethod
    def of(request: Request) -> Gateway:
        return cast(Gateway, request.app.state.gateway)

    async def submit(
        self,
        caller: Principal,
        request: RunRequest,
        *,
        idempotency_key: str | None,
        make_thread: bool = False,
    ) -> Run:
        """The new run, or the one that this key made before."""
        if caller.is_anonymous:
            anonymous.check_request(caller, request)
        try:
            return await self._accept(caller, request, idempotency_key, make_thread)
        except RefusedError as refusal:
            # The run is under way, whatever has happened to the store or the agent since.
            if idempotency_key and refusal.status not in (401, 403):
                earlier = await submissions.accepted_before(
                    self.store, caller, request, idempotency_key, make_thread=make_thread
                )
                if earlier:
                    return earlier
            if caller.is_anonymous and refusal.code in _NO_AGENT:
                raise needs_credential() from None
            raise

    async def _accept(
        self, caller: Principal, request: RunRequest, idempotency_key: str | None, make_thread: bool
    ) -> Run:
        self._require_room()
        pin = await self.project.catalog.pin(caller.tenant, request.agent)
        if not pin.inbound.admits(caller):
            pin = await self.project.catalog.latest_pin(caller.tenant, request.agent)
            pin.inbound.check(caller)
        guarded = await user_input.guarded(self.project, caller, request)
        submission = Submission(pin.traced, self.settings.telemetry.trace_ratio)
        try:
            run = await submissions.accept(
                self.store,
                caller,
                guarded,
                pin,
                idempotency_key,
                make_thread=make_thread,
                traceparent=submission.traceparent,
            )
            return submission.accepted(run)
        except submissions.StalePinError:
            self.project.catalog.forget(caller.tenant, request.agent)
            return await self._accept(caller, request, idempotency_key, make_thread)

    async def check_retry(self, caller: Principal, ended: Run) -> None:
        """A retry runs the manifests that the run pinned, so their rules hold beside today's."""
        self._require_room()
        if pinned := await retries.pinned_definition(self.store, caller.tenant, ended.id):
            Definition.model_validate_json(pinned).inbound(ended.agent).check(caller)
        try:
            pin = await self.project.catalog.latest_pin(caller.tenant, ended.agent)
        except RefusedError:  # the agent is gone or broken, and has no rules now
            return
        pin.inbound.check(caller)

    def _require_room(self) -> None:
        if self._store_is_full:
            reason = "Redis is over 90% of its memory, and takes no new runs until some is free."
            raise RefusedError(503, "store_full", reason, retry_after=5)

    async def cancel(self, caller: Principal, run_id: str) -> Run:
        """The run once it has ended, or as it is a second later."""
        run = await runs.get(self.store, caller, run_id)
        key = runs.run_key(self.store, caller.tenant, run_id)
        if not await runs.cancel(self.store, caller.tenant, run_id):
            await end_if_unheld(self.store, key)  # unless a worker has claimed it meanwhile
        # A worker can replay the run, and so end it with all that it had so far.
        run = await self.watch.until_ended(caller, run, WORKERS_TURN_SECONDS)
        if not run.ended:
            await end_if_unheld(self.store, key)
            run = await runs.get(self.store, caller, run_id)
        return run

    async def __aenter__(self) -> Self:
        self._running.enter_context(self.watch.listening())
        checking = asyncio.create_task(every(MEMORY_CHECK_SECONDS, self._check_memory))
        self._running.callback(checking.cancel)
        self._running.callback(asyncio.create_task(self._take_back_lapsed_jobs()).cancel)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._running.close()

    async def _take_back_lapsed_jobs(self) -> None:
        # Consumers renew through gateways. So a lease lapses only if one was there to renew it.
        await asyncio.sleep(self.settings.lease_seconds)
        await every(LEASE_CHECK_SECONDS, lambda: jobs.take_back_lapsed(self.store))

    async def _check_memory(self) -> None:
        self._store_is_full = await checks.is_nearly_full(self.store)
