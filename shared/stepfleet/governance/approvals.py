"""Approvals: a call waits, parked, for a person."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from stepfleet.codec import digest, encode, encode_strict
from stepfleet.engine.context import Context
from stepfleet.governance.conditions import may_hold
from stepfleet.governance.rules import ApprovalRule, matches
from stepfleet.ids import new_id
from stepfleet.tools.gate import DeniedError
from stepfleet.tools.tool import Tool

DENIED = "approval_denied"


def needed(
    rules: Iterable[ApprovalRule], met: set[str], tool: str, sent: dict[str, Any], validated: Any
) -> list[ApprovalRule]:
    """The rules that ask for a person, but for those that one has `met`."""
    open_rules = [r for r in rules if matches(r.tools, [tool]) and _identity(r) not in met]
    if not any(rule.when for rule in open_rules):
        return open_rules
    # As the tool will get them, or "yes" would slip past `force == true` and then become true.
    plain = to_jsonable_python(validated, serialize_unknown=True, bytes_mode="base64")
    arguments = sent | plain if isinstance(plain, dict) else sent
    return [rule for rule in open_rules if rule.when is None or may_hold(rule.when, arguments)]


async def ask(
    ctx: Context,
    step: Context,
    tool: Tool,
    arguments: dict[str, Any],
    rules: Sequence[ApprovalRule],
) -> tuple[dict[str, Any], set[str]]:
    """The decision, and the rules that it answers. `ctx` is the call's."""
    if not (ctx.runtime.store or step.is_recorded()):
        reason = f"{tool.name} needs approval ({rules[0].id}), and only a fleet can ask for one."
        raise DeniedError(DENIED, reason)

    async def request() -> dict[str, Any]:
        about = {
            "id": (id := new_id("apr")),
            "run_id": ctx.run.id,
            "agent": ctx.run.agent,
            "path": ctx.path,
            "tool": tool.name,
            "arguments": arguments,
            "requested_by": ctx.run.principal.owner,
            "rules": [{"id": rule.id, "description": rule.description} for rule in rules],
            "required_scopes": sorted({scope for rule in rules for scope in rule.required_scopes}),
        }
        ttl_ms = round(min(rule.ttl_seconds for rule in rules) * 1000)
        texts = (encode_strict(part).decode() for part in (about, tool.spec.parameters))
        ctx.effect("request_approval", id, str(ttl_ms), tool.name, ctx.path, *texts)
        row = {"approval_id": id, "tool": tool.name, "rules": [rule.id for rule in rules]}
        ctx.audit("approval_request", **row)
        step.emit("approval.requested", **row, arguments=arguments)
        return {"id": id, "rules": list(map(_identity, rules))}

    asked = await step.step("approval", request)
    decision = await ctx.wait(asked["id"], type="approval", approval_id=asked["id"], tool=tool.name)
    return {"approval_id": asked["id"], **decision}, set(asked["rules"])


def announce(step: Context, tool: Tool, decision: dict[str, Any]) -> None:
    """Raises unless the call was approved."""
    expired = decision["status"] == "expired"
    step.emit("approval.expired" if expired else "approval.decided", tool=tool.name, **decision)
    if expired:
        raise DeniedError(
            DENIED, f"The request expired with no decision. {tool.name} was not called."
        )
    if decision["status"] != "approved":
        note = f" Their note: {decision['note']}" if decision.get("note") else ""
        raise DeniedError(DENIED, f"An approver refused. {tool.name} was not called.{note}")


def _identity(rule: ApprovalRule) -> str:
    """A bundle that replaces a rule with one for other approvers asks again."""
    return digest(encode((rule.id, sorted(rule.required_scopes))))[:16]
