"""The `user_input` guardrail. It acts before a run is accepted, so that no match is ever stored."""

from stepfleet.errors import RefusedError
from stepfleet.governance.guardrails import BLOCKED, Screen, as_row, refusal
from stepfleet.identity import Principal
from stepfleet.project import Project
from stepfleet.runners.governed import Governed
from stepfleet.runs import RunRequest
from stepfleet.store import audit


async def guarded(
    project: Project, caller: Principal, request: RunRequest, *, fresh: bool = False
) -> RunRequest:
    """The request as it may be stored."""
    screen = await _screen_of(project, caller.tenant, request.agent)
    if not (screen and screen.guards("user_input")):
        return request
    sent = request.input
    said = [message.content for message in sent] if isinstance(sent, list) else sent
    texts, kinds = await screen.redacted("user_input", said)
    if not kinds:
        return request
    if (blocked := screen.blocks("user_input")) and not fresh:
        # Only accepting a run finds out that a manifest has been replaced.
        project.catalog.forget(caller.tenant, request.agent)
        return await guarded(project, caller, request, fresh=True)
    row, about = as_row("user_input", kinds, blocked=blocked), {"agent": request.agent}
    await audit.add(
        project.store, caller.tenant, "guardrail_block", row, actor=caller.owner, **about
    )
    if blocked:
        raise RefusedError(422, BLOCKED, refusal("user_input", kinds))
    if isinstance(sent, list):
        texts = [m.model_copy(update={"content": t}) for m, t in zip(sent, texts, strict=True)]
    return request.model_copy(update={"input": texts})


async def _screen_of(project: Project, tenant: str, agent: str) -> Screen | None:
    if manifest := (await project.catalog.resolve(tenant, agent)).manifest:
        guardrails = manifest.spec.guardrails
        return Screen([guardrails]) if guardrails.providers else None
    runner = project.app.runners[agent]
    return runner.screen if isinstance(runner, Governed) else None
