"""Policies: a caller needs every scope of every policy that covers a tool."""

from collections.abc import Iterable
from typing import Any, NoReturn

from stepfleet.engine.context import Context
from stepfleet.governance.rules import Policy, matches
from stepfleet.identity import Principal
from stepfleet.tools.gate import DeniedError


class Audited(set[tuple[str, ...]]):
    """The decisions to allow that this worker has audited for a run."""


def check(
    ctx: Context, caller: Principal | None, policies: Iterable[Policy], tool: str
) -> list[str]:
    """The ids of the policies that the caller meets. None is a caller whose keys are revoked."""
    if caller is None:
        _deny(
            ctx,
            f"The key that started this run is revoked, so {tool} was not called.",
            tool=tool,
            revoked=True,
        )
    met = []
    for policy in policies:
        if matches(policy.tools, [tool]):
            if missing := [scope for scope in policy.required_scopes if not caller.has(scope)]:
                reason = (
                    f"Policy {policy.id!r} lets only callers with the scope {', '.join(missing)} "
                    f"use {tool}. {policy.description}"
                )
                _deny(ctx, reason.strip(), tool=tool, policies=[policy.id], missing_scopes=missing)
            met.append(policy.id)
    return met


def allow(ctx: Context, met: list[str], tool: str) -> None:
    """A repeat of the decision shows in the call's `tool_call` row alone, at half the cost."""
    if met:
        audited = ctx.inherited.get(Audited, set())
        if (decision := (tool, *met)) not in audited:
            audited.add(decision)
            ctx.audit("policy_decision", decision="allow", tool=tool, policies=met)


def _deny(ctx: Context, reason: str, **row: Any) -> NoReturn:
    ctx.audit("policy_decision", decision="deny", **row)
    ctx.emit("governance.policy_denied", **row)
    raise DeniedError("policy_denied", reason)
